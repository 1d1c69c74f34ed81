"""What is known, and what is only assumed, about whether a candidate was trained on the rows that judge it."""

from collections.abc import Iterator

from ope.config.candidates import Candidate
from ope.data.profile import EVALUATED, READ
from ope.errors import Finding
from ope.gate.window import WindowAnalysis
from ope.result import Assumption
from ope.summarise import TRAINED_ON


def training_assumptions(window: WindowAnalysis, name: str) -> Iterator[Assumption]:
    """A policy that was fitted to these rows' rewards looks far better on them than it is."""
    candidate = window.study.candidates[name]
    if candidate.always is not None or candidate.uniform is not None:  # There is nothing in these to fit.
        return
    if candidate.retrained:
        sentence = f"Each row was scored by a version of {name} whose training, by the registry, had ended before it."
    elif candidate.is_dated_by_registry:
        sentence = f"{name} is judged only on rows from after its training, whose end the registry gives."
    elif candidate.trained_until:
        sentence = f"{name} was neither trained nor tuned on rows after {candidate.trained_until}."
    else:
        sentence = f"{name} was neither trained nor tuned on these logs."
    yield Assumption(name="not_trained_on", sentence=sentence, checked=candidate.is_dated_by_registry)
    if candidate.retrained:
        sentence = f"The newest version of {name} was made in the same way as those that were scored, and is as good."
        yield Assumption(name="same_recipe", sentence=sentence, checked=False)


def no_rows_left(window: WindowAnalysis, name: str) -> Iterator[Finding]:
    """Why a candidate has no row to be judged on. Those that the incumbent was trained on are left out for it too."""
    counts, start = window.summary(name).profile.counts, f"No row is left to evaluate {name} on"
    if not counts.get(TRAINED_ON):
        reasons = [f"{rows:,} count as {why}" for why, rows in counts.items() if rows and why not in (READ, EVALUATED)]
        message = f"{start}: {', '.join(reasons)}." if reasons else f"{start}."
        yield Finding("no_rows", message, "Wait for logs that cover it, or choose a window that does.")
        return
    for each in dict.fromkeys(filter(None, (name, window.study.gate.incumbent))):
        candidate = window.study.candidates[each]
        if candidate.trained_until:
            message = f"{start}: the trained_until of {each} leaves out those up to {candidate.trained_until}."
            yield Finding("trained_until", message, "Wait for later logs.")
        elif candidate.is_dated_by_registry:
            cause, remedy = _by_the_registry(candidate, has_times=any(window.days))
            yield Finding("trained_until", f"{start}: {cause}", remedy)


def _by_the_registry(candidate: Candidate, has_times: bool) -> tuple[str, str]:
    """The cause and the remedy, where the user has set no `trained_until`."""
    if has_times:
        model = f"the first version of {candidate.model}" if candidate.retrained else candidate.model
        cause = f"{model} may have seen them, since by the registry its training ended after they were logged."
        remedy = "Wait for later logs. If its training data ended earlier, tag the version with ope.trained_until."
    else:
        cause = f"the logs have no times, so {candidate.model} may have been trained on them all."
        remedy = "Set logs.time."
    return cause, remedy if candidate.retrained else f"{remedy} If it never saw these logs, set trained_until = false."
