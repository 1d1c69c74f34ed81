"""A local web server that stands in for a chat service or a heartbeat monitor."""

import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread
from types import SimpleNamespace


@contextmanager
def receiver():
    """Paths under /refuse get a 500, and those under /stall no answer."""
    messages, fetched, closing = [], [], Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.answer(fetched, self.path)

        def do_POST(self):
            self.answer(messages, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

        def answer(self, received, item):
            if self.path.startswith("/stall"):
                closing.wait()
                return
            if accepted := not self.path.startswith("/refuse"):
                received.append(item)
            self.send_response(200 if accepted else 500)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield SimpleNamespace(address=f"127.0.0.1:{server.server_port}", messages=messages, fetched=fetched)
        finally:
            closing.set()
            server.shutdown()
