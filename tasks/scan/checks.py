"""Checks on what the pass saw of the rows' meaning."""

from collections.abc import Iterator

from ope.config.study import Study
from ope.errors import Check
from ope.summarise import Days
from ope.tasks.scan.unmatched_events import join_checks


def scan_checks(study: Study, days: Days) -> Iterator[Check]:
    yield from join_checks(study, days)
