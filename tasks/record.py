"""The task that stores a night for the gate."""

from prefect.artifacts import create_table_artifact

from ope.formatting import figure, one_line
from ope.result import Verdict
from ope.tasks.report import view, wording
from ope.tasks.services.prefect import step
from ope.tasks.state.run_record import RunRecord
from ope.tasks.state.runs import RunStore
from ope.tasks.state.window import WindowPlan


@step
def record(plan: WindowPlan, night: RunRecord) -> dict[str, Verdict]:
    """Store the verdicts, put the night in the outbox, and return the verdicts that were the latest until now."""
    store, result = RunStore(plan.config), night.result
    previous = store.latest_verdicts()
    store.finish(night)
    plan.keep_only_recent(store.latest() or night.date)
    table = [
        {
            "candidate": one_line(name),
            "verdict": view.standing(result, name),
            "value": wording.before_and_after(candidate)[1],
            "lift": wording.change(candidate),
            "lift bounds": wording.bounds(candidate),
            "ESS": figure(candidate.ess, digits=3),
            "reason": wording.headline(result, name),
        }
        for name, candidate in result.candidates.items()
    ]
    create_table_artifact(table, key="verdicts", description=f"The verdicts for the window ending {night.date}")
    return previous
