"""How much of a candidate's probability production does not cover: exactly, or as far as the logged actions show."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from ope._base import Floats, Ints
from ope.aggregates.fixed_split import MOST_ACTIONS
from ope.aggregates.paired import CAPS
from ope.config.candidates import Candidate
from ope.data.compiled import compiled
from ope.errors import Check, nearest
from ope.summarise import CandidateSummary
from ope.tasks.candidates.action_sets import as_action
from ope.tasks.candidates.distribution import Distribution

UNNAMED = ""  # the share of all other actions; no action is spelled so
_NOTHING = 1e-9  # of a probability: what arithmetic leaves behind
_CAPS = np.array(CAPS)


def lost(candidate: Distribution, production: Distribution, blend: Floats | None = None) -> Floats:
    """For each row, the probability that is unsupported; then that which each cap loses, until that stops changing.

    `blend` is the chance that each row follows the candidate, and not production.
    """
    if candidate.row_of is not None and candidate.row_of is production.row_of and blend is None:
        return lost(replace(candidate, row_of=None), replace(production, row_of=None))[:, candidate.row_of]
    candidate, production = candidate.by_decision(), production.by_decision()
    sets, new, old = candidate.sets.aligned(candidate.probabilities, production.sets, production.probabilities)
    new, old = candidate.with_floor(sets, new), production.with_floor(sets, old)
    losses, rows = np.zeros((1 + len(_CAPS), len(sets))), len(sets)
    blend = np.ones(rows) if blend is None else blend
    binding = _add_losses(sets.starts, new, old, _CAPS, blend, losses)
    if candidate.floor is not None:
        # Of the actions that neither policy names, production takes some number. The candidate has the rest alone.
        new_rest, old_rest = (np.where((rest := 1 - sets.totals(each)) > _NOTHING, rest, 0) for each in (new, old))
        floor = np.zeros(rows) if production.floor is None else production.floor
        shared = np.minimum(new_rest, candidate.floor * np.divide(old_rest, floor, np.zeros(rows), where=floor > 0))
        alone = np.where(new_rest - shared > _NOTHING, new_rest - shared, 0)
        new, old = np.c_[shared, alone].ravel(), np.c_[old_rest, np.zeros(rows)].ravel()
        binding = max(binding, _add_losses(2 * np.arange(rows + 1), new, old, _CAPS, blend, losses))
    totals = losses[: 2 + binding] + losses[0]  # The copy lets go of the lines that no cap needs.
    totals[0] = losses[0]
    return np.asarray(totals)


@partial(compiled, reorder=True)
def _add_losses(starts: Ints, new: Floats, old: Floats, caps: Floats, blend: Floats, losses: Floats) -> int:
    """The first line gets what is unsupported, and the others what each cap clips. Returns how many caps clip."""
    binding = 0
    for row in range(len(starts) - 1):
        first, end, share = np.uint64(starts[row]), np.uint64(starts[row + 1]), blend[row]
        for cap in range(len(caps)):
            unsupported = clipped = 0.0
            for cell in range(first, end):
                beyond = max(share * (new[cell] - old[cell]) - (caps[cap] - 1) * old[cell], 0.0)
                unsupported += beyond * (old[cell] <= 0)
                clipped += beyond * (old[cell] > 0)
            if not clipped:
                break
            losses[1 + cap, row] += clipped
            binding = max(binding, 1 + cap)
        losses[0, row] += unsupported
    return binding


def summed_shares(names: pl.Series, totals: Floats, rows: float) -> dict[str, float]:
    """A candidate's probability of each action, summed over so many rows."""
    taken = np.flatnonzero((totals > 0) & names.is_not_null().to_numpy())
    if len(taken) > MOST_ACTIONS:
        taken = taken[np.argpartition(totals[taken], -MOST_ACTIONS)[-MOST_ACTIONS:]]
    shares = dict(zip(names.gather(taken).cast(pl.String).to_list(), totals[taken].tolist(), strict=True))
    return shares | {UNNAMED: max(rows - float(totals[taken].sum()), 0)}


def bounded(shares: dict[str, float]) -> dict[str, float]:
    if len(shares) <= MOST_ACTIONS + 1:
        return shares
    named = {action: share for action, share in shares.items() if action != UNNAMED}
    return summed_shares(pl.Series(list(named)), np.array(list(named.values())), sum(shares.values()))


def window_shares(summary: CandidateSummary) -> dict[str, float]:
    """A candidate's probability of each action, summed over the window's rows: as it said, or as the logs prove."""
    proven = summary.fixed_split.proven if summary.fixed_split else {}
    if not proven or summary.action_shares.keys() != {UNNAMED}:
        return summary.action_shares
    totals = np.array(list(proven.values())) * summary.decisions
    return summed_shares(as_action(pl.Series(list(proven))), totals, summary.decisions)


def unlogged_checks(name: str, candidate: Candidate, shares: Mapping[str, float], logged: pl.Series) -> Iterator[Check]:
    """The candidate's mean probability on actions that the logs never show. There is no check if that is unknown."""
    if not (rows := sum(shares.values())):
        return
    logged = as_action(logged).unique()
    unseen = sorted(shares.keys() - {UNNAMED, *logged}, key=lambda action: (-shares[action], action))
    share, unnamed = sum(shares[action] for action in unseen) / rows, shares.get(UNNAMED, 0) / rows
    if candidate.count:
        spread = min(unnamed, 1 if candidate.uniform or isinstance(candidate.epsilon, str) else candidate.epsilon)
        share, unnamed = share + spread * max(1 - len(logged) / candidate.count, 0), unnamed - spread
    may_lack_rows = candidate.partial and candidate.uncovered == "zero"  # Its shares are of the contexts that it has.
    if (unnamed > _NOTHING or may_lack_rows) and not share:
        return
    share *= 1 if candidate.blend is None else candidate.blend
    examples = f", such as {', '.join(map(repr, unseen[:3]))}" if unseen else ""
    hint = nearest(unseen[0], logged.sort().head(1000)) if unseen and not unseen[0].isdecimal() else ""
    yield Check(
        check="unlogged_actions",
        candidate=name,
        kind="support",
        severity="warning",
        observed=share,
        high=_NOTHING,
        message=f"The candidate puts {'at least ' if unnamed > _NOTHING else ''}{share:.1%} of its probability on "
        f"actions that were never logged{examples}.{hint}",
        remedy="Check that it spells and numbers actions as the logs do. If it does, have production explore those "
        "actions; until then the gate prices them at the worst reward.",
    )


def counted_support_check(name: str, count: int, shares: Mapping[str, float], logged: pl.Series) -> Check:
    """A production that gives only the number of its actions is taken to cover whatever a candidate names. The logs
    bear that out if they show no more than that number, and all that the candidate names.
    """
    logged = as_action(logged).unique()
    unseen = len(shares.keys() - {UNNAMED, *logged}) + (len(shares) > MOST_ACTIONS)  # Past the limit, some are unnamed.
    return Check(
        check="known_support",
        candidate=name,
        kind="support",
        severity="warning",
        observed=unseen + max(len(logged) - count, 0),
        message=f"[production] has {count:,} actions without naming them. The logs show {len(logged):,}, and the "
        f"candidate takes {unseen:,} more, so what production could not take is unknown.",
        remedy="List production's actions, or name a column that holds each row's list.",
    )
