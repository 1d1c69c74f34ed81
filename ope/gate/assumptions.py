"""Weights that rest on an assumption may launch or reject only when the config declares it."""

from collections.abc import Iterator

from ope.config.logs import Assumption
from ope.config.study import Study
from ope.errors import Finding
from ope.gate.window import Window

MEANINGS: dict[Assumption, str] = {
    "top_down": "a position's reward does not depend on the items below it",
    "independent_positions": "a position's reward depends only on its own item, and the probabilities are marginal",
    "additive_rewards": "a slate's reward is a sum of one effect for each position's item",
    "independent_draws": "the logger fills each position independently of the others",
    "position_based": "an item is clicked if its position is examined and it appeals, whatever is shown around it",
    "no_direct_effect": "actions of one category earn the same",
    "mixed_baseline": "the policy to beat is the mixture of all the loggers, not the best or the latest",
}
_OF_WEIGHTING: dict[str, tuple[Assumption, ...]] = {
    "cascade": ("top_down",),
    "independent": ("independent_positions",),
    "position_based": ("position_based",),
    "pseudo_inverse": ("additive_rewards", "independent_draws"),
}


def has_unknown_bias(study: Study, name: str) -> bool:
    return study.smoothed(name) and study.logs.max_slope is None


def undeclared(window: Window, name: str) -> Iterator[Finding]:
    logs, loggers = window.study.logs, window.summary(name).extras.loggers
    needed = [*_OF_WEIGHTING.get(logs.weighting, ())] if window.analyses(name)[0].summary.horizon > 1 else []
    if logs.embedding:
        needed.append("no_direct_effect")
    if (loggers and len(loggers.labels) > 1) or (logs.mixture_propensity and not logs.logger):
        needed.append("mixed_baseline")
    for assumption in needed:
        if assumption not in logs.assume:
            message = f"A verdict would assume that {MEANINGS[assumption]}, and the config does not declare it."
            yield Finding("assumption", message, f'If that is true, add "{assumption}" to the list logs.assume.')
    if has_unknown_bias(window.study, name):
        message = "The figures are for the candidate with the kernel's noise added; without it, its value may differ."
        remedy = "Declare logs.max_slope, the most that the mean reward changes per unit of action."
        if logs.episode:
            remedy = 'To decide, give the density of a candidate that adds such noise, with scale = "density".'
        yield Finding("assumption", message, remedy)
