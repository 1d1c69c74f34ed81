"""Local servers that never outlive us, even when we are killed outright."""

import os
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

from ope.errors import ServiceError

LOOPBACK = "127.0.0.1"
# The shell waits on a pipe from us. When that closes, however we ended, it ends its whole process group.
_TETHER = '("$@"; kill 0) & read -r _; kill 0'


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


class Server:
    def __init__(self, process: subprocess.Popen[bytes], log: Path) -> None:
        self.process, self.log = process, log

    def wait_until_healthy(self, url: str, seconds: float = 180) -> None:
        deadline = time.monotonic() + seconds
        with httpx.Client(trust_env=False, timeout=5) as client:
            while self.process.poll() is None and time.monotonic() < deadline:
                with suppress(httpx.TransportError):
                    if client.get(url).is_success:
                        return
                time.sleep(0.1)
        raise ServiceError(f"The server for {url} did not start. Its log is {self.log}.")


@contextmanager
def started(command: Sequence[str], log: Path, environment: Mapping[str, str] | None = None) -> Iterator[Server]:
    """Start a server without waiting for it, so that other work can overlap its start-up."""
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("wb") as output:
        process = subprocess.Popen(
            ["sh", "-c", _TETHER, "ope-server", *command],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env={**os.environ, **(environment or {})},
            start_new_session=True,
        )
    try:
        yield Server(process, log)
    finally:
        family = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
        process.communicate()
        deadline = time.monotonic() + 10
        while (family := [member for member in family if _alive(member)]) and time.monotonic() < deadline:
            time.sleep(0.05)
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()


def _alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
