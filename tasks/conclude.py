"""From what a pass found to the result."""

from collections.abc import Iterator, Sequence

from ope.additive import total
from ope.assess import assess
from ope.checks import Check, Judge, failure, within_bounds
from ope.errors import InputError
from ope.result import Result
from ope.settings.study import Study
from ope.tasks.policies.load import load_policy
from ope.tasks.summarise import Reading


def conclude(study: Study, reading: Reading, checks: Sequence[Check] = (), judge: Judge = within_bounds) -> Result:
    faults = [failure(finding) for finding in reading.unreadable.values()]
    faults += [failure(finding, name) for name, findings in reading.broken.items() for finding in findings]
    return assess(study, reading.days, [*faults, *checks, *_unlogged_actions(study, reading)], judge)


def _unlogged_actions(study: Study, reading: Reading) -> Iterator[Check]:
    audit = total(day.logged.audit for day in reading.days.values())
    if not audit or not audit.complete:
        return
    for name in (name for name in study.candidates if name not in reading.broken):
        try:
            mass = load_policy(study, name).unsupported(audit.actions)
        except InputError as error:
            yield from (failure(finding, name) for finding in error.findings)
            continue
        yield Check(
            check="unlogged_actions",
            candidate=name,
            kind="support",
            severity="warning",
            observed=mass,
            high=1e-9,
            message=f"The candidate puts {mass:.1%} of its probability on actions that were never logged.",
            remedy="Have production explore those actions; until then the gate prices them at the worst reward.",
        )
