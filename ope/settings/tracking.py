"""Where results are recorded."""

from dataclasses import dataclass, field

from ope.errors import require
from ope.settings.section import Section


@dataclass(frozen=True, kw_only=True)
class Mlflow(Section):
    uri: str | None = field(default=None, repr=False)  # may hold a password
    ui_url: str | None = None  # the server's address in people's browsers, if that is not `uri`
    port: int = 5000  # of the server that `ope ui` starts

    def __post_init__(self) -> None:
        require(1 <= self.port <= 65535, f"port is {self.port}; it must lie in [1, 65535].")
        require(self.ui_url is None or self.ui_url.startswith(("http://", "https://")), "ui_url must start with http.")
