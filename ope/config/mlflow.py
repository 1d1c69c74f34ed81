"""Where results are recorded."""

import re
from dataclasses import dataclass, field
from typing import Annotated

from annotated_types import Interval

from ope.config.section import Section
from ope.errors import require


@dataclass(frozen=True, kw_only=True)
class Mlflow(Section):
    # May hold a password; if absent, MLFLOW_TRACKING_URI, or else SQLite in the state folder.
    uri: str | None = field(default=None, repr=False)
    ui_url: str | None = None  # the server's address in people's browsers, if that is not `uri`
    port: Annotated[int, Interval(ge=1, le=65535)] = 5000  # of the server that `ope ui` starts
    launch_alias: str | None = None  # a registry alias, moved to the version that may launch

    def __post_init__(self) -> None:
        require(self.ui_url is None or self.ui_url.startswith(("http://", "https://")), "ui_url must start with http.")
        require(
            self.launch_alias is None or re.fullmatch(r"(?!(?i:latest|v\d+)$)[\w-]{1,255}", self.launch_alias),
            f"launch_alias is {self.launch_alias!r}; MLflow takes letters, digits, _ and -, but not latest or v1.",
        )
