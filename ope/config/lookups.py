"""Other tables, whose columns policies take as features."""

from dataclasses import dataclass

from ope.config.section import Columns
from ope.config.source import Source
from ope.errors import require

ITEM = "item"  # what features and keys call each action that a request offers


@dataclass(frozen=True, kw_only=True)
class Lookup(Source):
    on: Columns  # the keys to join by: columns of the logs or of an earlier lookup, or `item`

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.path or self.table, "A lookup needs a path or a table.")
        require(self.on, "on must name one or more columns.")
