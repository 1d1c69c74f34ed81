"""Reaching this machine's own servers."""

import os

_HOSTS = ("127.0.0.1", "localhost", "::1")


def bypass_proxy() -> None:
    """HTTP clients follow HTTP_PROXY even to loopback, where a proxy on another machine would find only itself."""
    hosts = [host.strip() for host in os.environ.get("no_proxy", os.environ.get("NO_PROXY", "")).split(",")]
    if "*" not in hosts:
        os.environ["no_proxy"] = os.environ["NO_PROXY"] = ",".join(dict.fromkeys([*filter(None, hosts), *_HOSTS]))
