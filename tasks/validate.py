"""The task that has Great Expectations judge a window."""

from prefect import get_run_logger

from ope.formatting import one_line
from ope.tasks.services.prefect import FaultFound, step
from ope.tasks.state.window import WindowSummary
from ope.tasks.validation.window import Validation, validate_window


@step
def validate(window: WindowSummary) -> Validation:
    """Invalid data fails the task in Prefect. The call still returns, since the verdict must be recorded."""
    validation, log = validate_window(window), get_run_logger()
    failed = [check for check in validation.checks if not check.passed]
    log.info("%d of %d checks pass.", len(validation.checks) - len(failed), len(validation.checks))
    for check in failed:
        log.warning("%s", one_line(f"{check.severity.upper()} {check.candidate or 'logs'}: {check.message}"))
    if faults := [one_line(check.message) for check in failed if check.severity == "invalid"]:
        raise FaultFound(" ".join(dict.fromkeys(faults)), validation)
    return validation
