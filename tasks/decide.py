"""From a window's summaries to the record of its night."""

from dataclasses import replace
from datetime import UTC, date, datetime
from uuid import uuid4

from ope.expectations.custom_checks import suite_checks
from ope.gate.checks import Judge
from ope.tasks.scan.evaluate import conclude
from ope.tasks.state.fingerprints import candidate_parameters, config_versions, parameters
from ope.tasks.state.incremental import LogWindow
from ope.tasks.state.run_record import RunRecord
from ope.tasks.validation.completeness import watch_checks
from ope.tasks.validation.custom_suite import suite_outcomes
from ope.tasks.validation.judge import ProfileJudge


def decide(window: LogWindow, backfill: bool = False, judge: Judge | None = None) -> RunRecord:
    """Great Expectations judges, unless another judge is given."""
    config, gx, outcomes = window.config, ProfileJudge(), suite_outcomes(window)
    result = conclude(config, window.reading, [*watch_checks(window), *suite_checks(outcomes)], judge or gx)
    with_rows = [day for day, found in window.reading.days.items() if found.logged.rows]
    read = sorted({day or window.last for day in with_rows if day in window.days_read})
    portable, in_place = config_versions(config)
    return RunRecord(
        attempt=uuid4().hex,
        date=window.last,
        finished=datetime.now(UTC),
        result=replace(result, date=window.last, days_read=read).to_dict(),
        config_version=portable,
        config_version_in_place=in_place,
        candidate_versions=window.versions,
        data_fingerprint=window.fingerprint([*window.days, None]),
        newest_logs=max(filter(None, with_rows), default=None) or _newest_listed(window),
        parameters=parameters(config),
        candidate_parameters={name: candidate_parameters(config, name) for name in config.candidates},
        expectations=[*gx.results, *outcomes],
        backfill=backfill,
    )


def _newest_listed(window: LogWindow) -> date | None:
    logs = window.listings.get(None)
    return max((day for day in (*logs.days, *logs.folders) if day <= window.last), default=None) if logs else None
