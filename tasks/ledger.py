"""The side channel of a pass, for what the batches themselves cannot carry."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import date

from ope.errors import Finding


@dataclass
class Ledger:
    unreadable: dict[str, Finding] = field(default_factory=dict)  # by the name of the part
    counts: defaultdict[date | None, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))  # by day
    part_days: defaultdict[str, set[date | None]] = field(default_factory=lambda: defaultdict(set))  # by part name
