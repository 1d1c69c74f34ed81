"""The private tags on our runs. Readers use `candidate`, `date`, `verdict` and `latest`."""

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
COLOUR = "mlflow.runColor"
SOURCE = "mlflow.source.name"  # the one tag in the default table, to which MLflow returns when a view is reloaded
DESCRIPTION = "mlflow.note.content"
