"""What a verdict rests on. Each source below yields the assumptions of one part of the method."""

from collections.abc import Iterator

from ope import weights
from ope.formatting import figure
from ope.gate.audit.dependence import seeks_units
from ope.gate.training import training_assumptions
from ope.gate.window import WindowAnalysis
from ope.result import Assumption


def assumptions(window: WindowAnalysis, name: str) -> list[Assumption]:
    """Of a candidate that has rows. The ones that its own config brings in come before those of every verdict."""
    sources = (
        _of_the_weights,
        _of_the_slates,
        _of_the_ranges,
        _of_the_horizon,
        _of_the_lookups,
        _of_a_loss,
        training_assumptions,
        _of_the_draws,
    )
    return [assumption for source in sources for assumption in source(window, name)]


def needed_by_the_weights(window: WindowAnalysis, name: str) -> dict[str, str]:
    """The assumptions that `logs.assume` has to declare, each with its meaning."""
    loggers = window.summary(name).extras.loggers
    horizon = window.analyses(name)[0].summary.horizon
    needed = weights.assumptions(window.study.logs, horizon, len(loggers.labels) if loggers else 1)
    return {str(assumption): meaning for assumption, meaning in needed.items()}


def _of_the_weights(window: WindowAnalysis, name: str) -> Iterator[Assumption]:
    logs = window.study.logs
    for assumption, meaning in needed_by_the_weights(window, name).items():
        yield Assumption(name=assumption, sentence=f"{meaning[0].upper()}{meaning[1:]}.", checked=False)
    if window.analyses(name)[0].by_states:
        sentence = (
            f"{logs.markov_state!r} holds all that the past says about what follows, and about what the candidate does."
        )
        yield Assumption(name="markov", sentence=sentence, checked=True)
    if logs.exploration_floor:
        sentence = (
            f"Production gives a probability of at least {logs.exploration_floor:g} to every action that the "
            "candidate can take, even to those that the logs never show."
        )
        yield Assumption(name="exploration_floor", sentence=sentence, checked=False)


def _of_the_slates(window: WindowAnalysis, name: str) -> Iterator[Assumption]:
    logs, analysis = window.study.logs, window.analyses(name)[0]
    if logs.examination and analysis.summary.horizon > 1:
        sentence = "Users look at each position as often as logs.examination says."
        checked = any(check.check == "examination" for check in window.checks)
        if not checked:
            sentence += " Production moves items between positions too seldom for the logs to show that."
        yield Assumption(name="examination", sentence=sentence, checked=checked)
    if not logs.ranked or analysis.has_one_length:
        return
    sentence = "Each slate's length was fixed before it was filled, and does not say how far the user scrolled."
    if weights.layout_of(logs).open_ended:
        sentence = "Where a slate ends does not depend on the items below its end, and those earn nothing."
    yield Assumption(name="slate_length", sentence=sentence, checked=False)


def _of_the_ranges(window: WindowAnalysis, name: str) -> Iterator[Assumption]:
    for analysis in window.judged(name):
        if not (analysis.reward.known_range or analysis.reward.return_range or analysis.needs_range):
            sentence = f"No policy can make {analysis.reward_name} fall below 0."
            yield Assumption(name="reward_range", sentence=sentence, checked=False)


def _of_the_horizon(window: WindowAnalysis, name: str) -> Iterator[Assumption]:
    logs, analysis = window.study.logs, window.analyses(name)[0]
    if logs.episode and not logs.horizon and not analysis.reward.return_range:
        sentence = f"No episode can have more steps than the longest that was logged, {analysis.summary.horizon:,}."
        yield Assumption(name="horizon", sentence=sentence, checked=False)


def _of_a_loss(window: WindowAnalysis, name: str) -> Iterator[Assumption]:
    for analysis in window.judged(name):
        if analysis.status == "fail" and analysis.unsupported != 0:
            hope = figure(analysis.rewards.plausible(-analysis.reward.sign))
            sentence = f"Actions that the logs do not show have a mean {analysis.reward_name} no better than {hope}."
            yield Assumption(name="unseen_actions", sentence=sentence, checked=False)


def _of_the_lookups(window: WindowAnalysis, name: str) -> Iterator[Assumption]:
    for lookup in window.summary(name).lookups:
        if not window.study.lookups[lookup].time:
            sentence = f"The lookup {lookup} has no time, and holds nothing that was learnt after the decisions."
            yield Assumption(name="lookups", sentence=sentence, checked=False)


def _of_the_draws(window: WindowAnalysis, name: str) -> Iterator[Assumption]:
    logs = window.study.logs
    sentence = "The logged actions were drawn with the probabilities that the logs or the config give."
    yield Assumption(name="propensities", sentence=sentence, checked=bool(logs.action))
    unit = "user" if logs.user else logs.unit
    ties = [
        tie for tie, is_tested in (("stretch of time", logs.time), ("column", seeks_units(window.study))) if is_tested
    ]
    if ties:
        sentence = f"No {' or '.join(ties)} groups {unit}s that shared one draw of the action."
        yield Assumption(name="separate_draws", sentence=sentence, checked=True)
    sentence = f"Each {unit} is independent of the others, and its actions change no other {unit}'s rewards."
    if not (logs.id or logs.time or logs.user or logs.slate or logs.episode):
        sentence += " With no id or time, shuffled copies of rows would go unseen."
    yield Assumption(name="independence", sentence=sentence, checked=False)
