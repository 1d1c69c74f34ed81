"""The task that tells people of a night."""

from collections.abc import Mapping

from ope.config.pipeline import Config
from ope.formatting import one_line
from ope.result import Result
from ope.tasks.report import view, wording
from ope.tasks.services import alerts
from ope.tasks.services.prefect import step
from ope.tasks.state.run_record import RunRecord
from ope.tasks.state.runs import RunStore


@step
def notify(config: Config, night: RunRecord, previous: Mapping[str, str], link: str | None = None) -> None:
    """Alert and send the heartbeat, unless the night is a backfill, is not over, or has been overtaken."""
    if not (night.backfill or night.provisional) and (RunStore(config).latest() or night.date) <= night.date:
        announce(config, night, previous, link)
        alerts.heartbeat(config.alerts)


def announce(config: Config, night: RunRecord, previous: Mapping[str, str], link: str | None) -> None:
    """One message for the night, if a verdict differs from `previous` or any data is invalid."""
    result, listed = night.result, view.listed(night.result)
    news = [
        name
        for name, candidate in view.ranked(result).items()
        if view.standing(result, name) != view.INCUMBENT
        if candidate.verdict == "invalid" or candidate.verdict != previous.get(name)
        if name in listed or previous.get(name) == "launch"  # a family speaks through one member, but for a lost launch
    ]
    if news:
        paragraphs = [f"{one_line(name)}: " + "\n  ".join(wording.paragraph(result, name)) for name in news]
        subject = f"{'invalid data' if result.invalid else 'new verdict'} for {night.date}"
        # The link and the verdicts lead, since a long message is cut to what its service takes.
        verdicts = "\n".join(_verdict(result, name, previous.get(name)) for name in news)
        body = "\n\n".join(filter(None, [link, verdicts, *paragraphs]))
        alerts.send(config, subject, body, "failure" if result.invalid else "info")


def _verdict(result: Result, name: str, before: str | None) -> str:
    verdict = result.candidates[name].verdict
    change = f" (was {before})" if before not in (None, verdict) else ""
    return f"{verdict.upper()} {one_line(name)}{change}"
