"""How often a policy's lookups had no row for it. Its code is then given nulls, as it might be in serving."""

from collections.abc import Iterator

from ope._base import Ints
from ope.config.study import Study
from ope.errors import Check
from ope.formatting import percent
from ope.summarise import DaySummary


def _by_policy(window: DaySummary) -> Iterator[tuple[str | None, str, Ints]]:
    """Production's come under None."""
    policies = {None: window.logged.lookups} | {name: each.lookups for name, each in window.candidates.items()}
    return ((policy, lookup, counts) for policy, own in policies.items() for lookup, counts in own.items())


def match_notes(window: DaySummary) -> dict[str, int]:
    """For each lookup, the most searches that failed for any one policy."""
    notes: dict[str, int] = {}
    for _, lookup, (_, missing) in _by_policy(window):
        note = f"missing {lookup} matches"
        notes[note] = max(notes.get(note, 0), int(missing))
    return notes


def match_checks(study: Study, window: DaySummary) -> Iterator[Check]:
    """Sparse lookups are common, so only one that never matches is taken for a failed join."""
    for policy, name, (searched, missing) in _by_policy(window):
        lookup = study.lookups[name]
        in_time = f" whose {lookup.time} is at or before the decision" if lookup.time else ""
        history = " A lookup with a time needs its history, not just its latest rows." if lookup.time else ""
        yield Check(
            check="missing_matches",
            column=name,
            candidate=policy,
            kind="watch",
            severity="hold" if missing == searched else "warning",
            observed=int(missing),
            message=f"In {missing:,} of {searched:,} searches ({percent(missing / max(searched, 1))}), lookups.{name} "
            f"had no row for the {' and '.join(lookup.on)}{in_time}, so {policy or 'production'} was given nulls.",
            remedy=f"If serving would have found those rows, check that both sides spell the keys alike.{history}",
        )
