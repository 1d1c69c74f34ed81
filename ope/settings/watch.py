"""How each day's logs are checked against the earlier ones."""

from dataclasses import dataclass

from ope.settings.section import Section


@dataclass(frozen=True, kw_only=True)
class Watch(Section):
    suite: str | None = None  # a Great Expectations suite of the user's, run on the rows
