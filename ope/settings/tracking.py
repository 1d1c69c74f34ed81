"""Where results are recorded."""

from dataclasses import dataclass

from ope.settings.section import Section


@dataclass(frozen=True, kw_only=True)
class Mlflow(Section):
    uri: str | None = None
