"""The Prefect API that a command talks to: the user's own, or a local server that ends with the command."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ope.config.pipeline import Config
from ope.errors import ServiceError
from ope.tasks.services.mlflow_address import without_secrets
from ope.tasks.services.process import LOOPBACK, Server, free_port, started

_URL = "PREFECT_API_URL"


@contextmanager
def prefect_api(config: Config, *, ui: bool = False, meanwhile: Callable[[], object] = lambda: None) -> Iterator[str]:
    """Point Prefect, here and in child processes, at a working API, and yield its URL.

    With `ui`, a local server has its pages and scheduler and keeps its history in the state folder, and other
    commands use it while it runs. `meanwhile` is called while the server starts.
    """
    folder = Path(config.state, "prefect")
    with ExitStack() as stack:
        url, server = _configured_url() or _served_url(folder), None
        if not url:
            url, server = stack.enter_context(_lasting(folder) if ui else throwaway(folder / "run.log"))
        stack.enter_context(pointed_at(url))
        meanwhile()
        if server:
            server.wait_until_healthy(f"{url}/health")
            if ui:
                (folder / "url").write_text(url)
        else:
            _require_answer(url)
        stack.callback(_flush)
        yield url


def _configured_url() -> str | None:
    if url := os.environ.get(_URL):
        return url
    from prefect.settings import Settings

    return Settings().api.url


def _require_answer(url: str) -> None:
    from prefect import get_client

    client = get_client(sync_client=True)  # not entered, which would raise in Prefect's own words
    if error := client.api_healthcheck():
        raise ServiceError(
            f"Prefect at {without_secrets(url)} does not answer ({type(error).__name__}). "
            f"Start it, or unset {_URL} to use a local server."
        )


def _served_url(folder: Path) -> str | None:
    """The server of a running `ope serve`, which holds the lock."""
    with suppress(FileNotFoundError):
        url = (folder / "url").read_text()
        try:
            with FileLock(folder / "lock", timeout=0):
                return None
        except Timeout:
            return url
    return None


@contextmanager
def throwaway(log: Path) -> Iterator[tuple[str, Server]]:
    """A server with a database of its own, so that any number can run at once and none is left damaged."""
    port = free_port()
    with started([sys.executable, "-P", "-m", "ope.tasks.services.prefect_throwaway", str(port)], log) as server:
        yield f"http://{LOOPBACK}:{port}/api", server


@contextmanager
def _lasting(folder: Path) -> Iterator[tuple[str, Server]]:
    folder.mkdir(parents=True, exist_ok=True)
    port = free_port()
    url = f"http://{LOOPBACK}:{port}/api"
    environment = {
        _URL: url,
        "PREFECT_SERVER_UI_API_URL": url,
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(folder / "ui"),
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"sqlite+aiosqlite:///{folder / 'prefect.db'}",
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": url.removesuffix("/api"),  # not any page that the user has open
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    }
    command = [sys.executable, "-P", "-m", "uvicorn", "--factory", "prefect.server.api.server:create_app"]
    command += ["--host", LOOPBACK, "--port", str(port), "--log-level", "warning"]
    try:
        lock = FileLock(folder / "lock", timeout=1).acquire()
    except Timeout:
        raise ServiceError(f"Another command is starting a Prefect server in {folder}; try again shortly.") from None
    with lock:
        (folder / "url").unlink(missing_ok=True)
        with started(command, folder / "server.log", environment) as server:
            yield url, server


@contextmanager
def pointed_at(url: str) -> Iterator[None]:
    before, os.environ[_URL] = os.environ.get(_URL), url
    try:
        from prefect.settings import PREFECT_API_URL, temporary_settings

        with temporary_settings({PREFECT_API_URL: url}):
            yield
    finally:
        del os.environ[_URL]
        os.environ.update({_URL: before} if before else {})


def _flush() -> None:
    """Logs and events are sent in the background, and must arrive before the server goes."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    APILogWorker.drain_all(timeout=5)
    EventsWorker.drain_all(timeout=5)
