"""Checks on what the pass saw of the rows' meaning."""

from collections.abc import Iterator

from ope.config.study import Study
from ope.errors import Check
from ope.summarise import Days
from ope.tasks.scan.formulas import winsorizing_checks
from ope.tasks.scan.ordering import ending_checks
from ope.tasks.scan.repeats import repeat_checks
from ope.tasks.scan.structure import structure_checks
from ope.tasks.scan.undeclared import undeclared_checks
from ope.tasks.scan.unmatched_events import join_checks


def meaning_checks(study: Study, days: Days) -> Iterator[Check]:
    yield from join_checks(study, days)
    yield from repeat_checks(study.logs, days)
    yield from structure_checks(study.logs, days)
    yield from undeclared_checks(days)
    yield from ending_checks(days)
    yield from winsorizing_checks(study.rewards, days)
