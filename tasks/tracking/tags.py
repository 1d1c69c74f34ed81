"""The private tags on our runs. Readers use `candidate`, `date`, `verdict` and `latest`."""

KIND = "ope.kind"  # "night", "trend" or "launch"
SUBJECT = "ope.subject"  # a digest of the candidate's name
DATE = "ope.date"
ORDER = "ope.order"  # sorts by date, then by the time at which the attempt finished
SHOWN = "ope.shown"  # `latest`, but on the reference row too
EMPTY = "ope.empty"  # on the runs of a night whose window had no logs
COLOUR = "mlflow.runColor"
