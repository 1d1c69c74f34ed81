"""The private tags on our runs. Readers use `candidate`, `date`, `verdict` and `latest`."""

from collections.abc import Mapping

KIND = "ope.kind"  # "night", "trend" or "launch"
SUBJECT = "ope.subject"  # a digest of the candidate's name
DATE = "ope.date"
ORDER = "ope.order"  # sorts by date, then by the time at which the attempt finished
ORIGIN = "ope.logs"  # where the logs were; nights on other logs never replace each other
SHOWN = "ope.shown"  # `latest`, but on production's row and the families' curves too
VIEW = "ope.view"  # "candidates" or "families": the saved view that it belongs in
EMPTY = "ope.empty"  # on the runs of a night whose window had no logs
PROVISIONAL = "ope.provisional"  # on those of a day that was not over
VERDICT = "ope.standing"  # a `VerdictRecord`
LABEL = "ope.label"  # the candidate's name as the table shows it
RATE = "ope.rate"  # on a candidate's run, if the deciding reward is a share
WITHHELD = "ope.withheld"  # while its night is run again: the tags that showed its verdict
FIRST_NIGHT = "ope.first_night"  # on a trend: the date of its step 1
COLOUR = "mlflow.runColor"
# On a reload, MLflow returns to its default table. Of all tags, that shows only these two.
NAME = "mlflow.runName"
SOURCE = "mlflow.source.name"
DESCRIPTION = "mlflow.note.content"


def label_of(tags: Mapping[str, str]) -> str:
    """Earlier releases named a run by its label alone."""
    return tags.get(LABEL, tags.get(NAME, ""))


def without_verdict(tags: Mapping[str, str], status: str, description: str) -> dict[str, str]:
    """The tags that put a `status`, such as "superseded", wherever a run shows its verdict."""
    changes = {key: status for key in ("verdict", "why", "reason", SOURCE) if key in tags}
    label = label_of(tags)
    return changes | {LABEL: label, NAME: f"{label}: {status}", DESCRIPTION: f"**{status.upper()}** {description}"}
