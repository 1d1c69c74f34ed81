"""The environment variables through which other libraries are steered."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

_HOSTS = ("127.0.0.1", "localhost", "::1")


@contextmanager
def set_variable(name: str, value: str) -> Iterator[None]:
    before, os.environ[name] = os.environ.get(name), value
    try:
        yield
    finally:
        if before is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = before


def bypass_proxy() -> None:
    """HTTP clients follow HTTP_PROXY even to loopback, where a proxy on another machine would find only itself."""
    hosts = [host.strip() for host in os.environ.get("no_proxy", os.environ.get("NO_PROXY", "")).split(",")]
    if "*" not in hosts:
        os.environ["no_proxy"] = os.environ["NO_PROXY"] = ",".join(dict.fromkeys([*filter(None, hosts), *_HOSTS]))
