"""Prefect: how our tasks are declared, and the API that a command talks to, the user's own or a local one."""

import gc
import gzip
import os
import sqlite3
import sys
import traceback
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import wraps
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ParamSpec, TypeVar

import prefect
from filelock import FileLock, Timeout
from prefect import Task, get_client
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext
from prefect.settings import PREFECT_API_URL, Settings, temporary_settings

from ope.errors import Finding, InputError, ServiceError
from ope.formatting import printable
from ope.tasks.services.environment import bypass_proxy, set_variable
from ope.tasks.services.process import LOOPBACK, free_port, started

P = ParamSpec("P")
R = TypeVar("R")

_URL = "PREFECT_API_URL"
_RETRY_DELAYS = [1.0, 5.0]  # seconds
# The shell outlasts the server, and removes its folder even if we were killed outright.
_THEN_REMOVE = 'trap : TERM; "$@"; rm -rf "$0"'


class FaultFound(Exception):
    """A step did its work and found the data at fault. Prefect shows it as failed, but its caller gets `result`."""

    def __init__(self, message: str, result: object = None) -> None:
        super().__init__(message)
        self.result = result


class _Step(Task[P, R]):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().__call__(*args, **kwargs)
        except FaultFound as fault:
            return fault.result


def step(work: Callable[P, R]) -> Task[P, R]:
    """A task that is tried again if a service fails, and never for bad data or a bad config.

    The state folder is the cache. Prefect's own would hash and store every input and result.
    """

    @wraps(work)  # Used as a decorator, the context manager would hold a generator, which Dask cannot pickle.
    def redacting(*args: P.args, **kwargs: P.kwargs) -> R:
        with redacted_errors():
            return work(*args, **kwargs)

    return _Step(
        redacting,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(_RETRY_DELAYS),
        retry_delay_seconds=_RETRY_DELAYS,
        retry_condition_fn=lambda _task, _run, state: isinstance(state.result(raise_on_failure=False), ServiceError),
    )


def name_run(name: str) -> None:
    """Rename the flow's run. A night's date may be known only once the run has read its config."""
    context = FlowRunContext.get()
    if context and context.flow_run:
        get_client(sync_client=True).set_flow_run_name(context.flow_run.id, name)
        context.flow_run.name = name


@contextmanager
def redacted_errors() -> Iterator[None]:
    """Prefect stores an error's text and traceback, so one that is not fit to print gives way to a clean copy."""
    try:
        yield
    except Exception as error:
        whole = "".join(traceback.format_exception(error))
        if printable(whole) == whole:
            raise
        if isinstance(error, InputError):
            findings = (Finding(each.check, printable(each.message), printable(each.remedy)) for each in error.findings)
            raise type(error)(*findings) from None
        if isinstance(error, ServiceError | OSError):
            raise ServiceError(printable(str(error))) from None
        raise RuntimeError(printable(whole)) from None


@contextmanager
def prefect_api(state: str, *, ui: bool = False, meanwhile: Callable[[], object] = lambda: None) -> Iterator[str]:
    """Point Prefect, here and in child processes, at a working API, and yield its URL.

    With `ui`, a local server has its pages and scheduler and keeps its history in the state folder, and other
    commands use it while it runs. `meanwhile` is called before the API is needed, so while any server starts.
    """
    bypass_proxy()
    folder = Path(state, "prefect")
    with ExitStack() as stack:
        if url := configured_url() or _served_url(folder):
            meanwhile()
        else:
            url = stack.enter_context((_lasting if ui else temporary_server)(folder, meanwhile))
        stack.enter_context(set_variable(_URL, url))
        stack.enter_context(temporary_settings({PREFECT_API_URL: url}))
        if error := get_client(sync_client=True).api_healthcheck():
            raise ServiceError(
                printable(f"Prefect at {url} does not answer ({type(error).__name__}). ")
                + f"Start it, or unset {_URL} to use a local server."
            )
        stack.callback(_flush)
        yield url


def configured_url() -> str | None:
    return os.environ.get(_URL) or Settings().api.url


def _served_url(folder: Path) -> str | None:
    """The server of a running `ope serve`, which holds the lock."""
    if (folder / "url").is_file():
        try:
            with FileLock(folder / "lock", timeout=0):
                return None
        except Timeout:
            return (folder / "url").read_text()
    return None


@contextmanager
def temporary_server(folder: Path, meanwhile: Callable[[], object] = lambda: None) -> Iterator[str]:
    """A server with a database of its own, so that any number can run at once and none is left damaged.

    Prefect's migrations take ten seconds, so the folder keeps a copy of the empty database for the next server.
    """
    template = folder / f"empty-{prefect.__version__}.db.gz"
    with TemporaryDirectory(prefix="ope-prefect-") as scratch:
        database = Path(scratch, "prefect.db")
        with suppress(OSError, EOFError, zlib.error):  # A damaged copy fails its checksum, and is made again.
            database.write_bytes(gzip.decompress(template.read_bytes()))
        migrated, shell = database.exists(), ["sh", "-c", _THEN_REMOVE, scratch]
        settings = {"PREFECT_SERVER_UI_ENABLED": "false"}
        with _server(f"{__name__}:temporary_app", database, folder / "run.log", settings, meanwhile, shell) as url:
            if not migrated:
                with suppress(OSError), closing(sqlite3.connect(database)) as connection:
                    template.write_bytes(gzip.compress(connection.serialize(), 1))
            yield url


def temporary_app() -> Any:
    """Prefect's API without its scheduler and other services."""
    gc.disable()  # Start-up makes millions of objects and frees none.
    from prefect.server.api.server import create_app

    app = create_app(ephemeral=True, final=True)
    gc.freeze()
    gc.enable()
    return app


@contextmanager
def _lasting(folder: Path, meanwhile: Callable[[], object]) -> Iterator[str]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / "lock", timeout=1).acquire()
    except Timeout:
        raise ServiceError(f"Another command is starting a Prefect server in {folder}; try again shortly.") from None
    with lock:
        (folder / "url").unlink(missing_ok=True)
        app = "prefect.server.api.server:create_app"
        settings = {"PREFECT_SERVER_UI_STATIC_DIRECTORY": str(folder / "ui")}
        with _server(app, folder / "prefect.db", folder / "server.log", settings, meanwhile) as url:
            (folder / "url").write_text(url)
            yield url


@contextmanager
def _server(
    app: str,
    database: Path,
    log: Path,
    settings: Mapping[str, str],
    meanwhile: Callable[[], object],
    shell: Sequence[str] = (),
) -> Iterator[str]:
    port = free_port()
    origin = f"http://{LOOPBACK}:{port}"
    url = f"{origin}/api"
    environment = {
        _URL: url,
        "PREFECT_SERVER_UI_API_URL": url,
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"sqlite+aiosqlite:///{database}",
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": origin,  # not any page that the user has open
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    }
    command = [*shell, sys.executable, "-P", "-m", "uvicorn", "--factory", app, "--host", LOOPBACK, "--port", str(port)]
    command += ["--log-level", "warning", "--timeout-graceful-shutdown", "1"]
    with started(command, log, {**environment, **settings}) as server:
        meanwhile()
        server.wait_until_healthy(f"{url}/health")
        yield url


def _flush() -> None:
    """Logs and events are sent in the background, and must arrive before the server goes."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    APILogWorker.drain_all(timeout=5)
    EventsWorker.drain_all(timeout=5)
