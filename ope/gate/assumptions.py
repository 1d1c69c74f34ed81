"""Weights that rest on an assumption may launch or reject only when the config declares it."""

from collections.abc import Iterator

from ope import weights
from ope.config.study import Study
from ope.errors import Finding
from ope.gate.window import Window


def has_unknown_bias(study: Study, name: str) -> bool:
    return study.smoothed(name) and study.logs.max_slope is None


def undeclared(window: Window, name: str) -> Iterator[Finding]:
    logs, loggers = window.study.logs, window.summary(name).extras.loggers
    horizon = window.analyses(name)[0].summary.horizon
    for assumption, meaning in weights.assumptions(logs, horizon, len(loggers.labels) if loggers else 1).items():
        if assumption not in logs.assume:
            message = f"A verdict would assume that {meaning}, and the config does not declare it."
            yield Finding("assumption", message, f'If that is true, add "{assumption}" to the list logs.assume.')
    if has_unknown_bias(window.study, name):
        message = "The figures are for the candidate with the kernel's noise added; without it, its value may differ."
        remedy = "Declare logs.max_slope, the most that the mean reward changes per unit of action."
        if logs.episode:
            remedy = 'To decide, give the density of a candidate that adds such noise, with scale = "density".'
        yield Finding("assumption", message, remedy)
