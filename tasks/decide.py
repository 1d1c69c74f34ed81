"""The task that reaches the verdicts."""

from dataclasses import replace
from datetime import UTC, date, datetime
from uuid import uuid4

from prefect import get_run_logger

from ope.formatting import one_line
from ope.tasks.report import wording
from ope.tasks.scan.evaluate import scan_result
from ope.tasks.services.prefect import step
from ope.tasks.state.fingerprints import candidate_parameters, config_fingerprints, parameters
from ope.tasks.state.input_files import input_files, logs_origin
from ope.tasks.state.run_record import RunRecord
from ope.tasks.state.runs import RunStore
from ope.tasks.state.window import WindowPlan, WindowSummary
from ope.tasks.validation.window import Validation


@step
def decide(window: WindowSummary, validation: Validation, backfill: bool = False) -> RunRecord:
    """The result, with all that it is bound to. Nothing is stored yet."""
    night = run_record(window, validation, backfill)
    for name, candidate in night.result.candidates.items():
        line = f"{candidate.verdict.upper()} {name}: {' '.join(wording.paragraph(night.result, name))}"
        get_run_logger().info("%s", one_line(line))
    return night


def run_record(window: WindowSummary, validation: Validation, backfill: bool = False) -> RunRecord:
    plan, config = window.plan, window.plan.config
    with_rows = [day for day, summary in window.scan.days.items() if summary.logged.rows]
    read = sorted({day or plan.last for day in with_rows if day in window.days_read | validation.days_read})
    portable, in_place = config_fingerprints(config)
    return RunRecord(
        attempt=uuid4().hex,
        date=plan.last,
        finished=datetime.now(UTC),
        result=replace(scan_result(plan.study, window.scan, validation.checks), date=plan.last, days_read=read),
        config_version=portable,
        config_version_in_place=in_place,
        candidate_versions={name: version.fingerprint for name, version in plan.candidate_versions.items()},
        data_fingerprint=plan.fingerprint([*plan.days, None]),
        newest_logs=max(filter(None, with_rows), default=None) or _newest_listed(plan),
        parameters=parameters(config),
        candidate_parameters={name: candidate_parameters(config, name) for name in config.candidates},
        expectations=validation.expectations,
        backfill=backfill,
        origin=logs_origin(config),
        upgraded=RunStore(config).is_upgraded(plan.last),
        input_files=input_files(plan),
        opened=sorted(window.scan.opened),
        provisional=plan.timed and not plan.is_over(plan.last),
    )


def _newest_listed(plan: WindowPlan) -> date | None:
    logs = plan.listings.get(None)
    return max((day for day in logs.logged_days if day <= plan.last), default=None) if logs else None
