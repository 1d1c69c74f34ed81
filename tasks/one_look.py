"""One evaluation with nothing recorded: what `ope.evaluate` and `ope evaluate` do."""

import os
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, date, datetime
from typing import Any

from ope.result import Result
from ope.settings.study import Study
from ope.tasks.clock import window_days
from ope.tasks.conclude import conclude
from ope.tasks.pull import Job
from ope.tasks.sources import frame_part, list_parts
from ope.tasks.sources.copies import copies
from ope.tasks.sources.parts import refuse_undated
from ope.tasks.summarise import summarise


def look(
    study: Study, logs: Any = None, last: date | None = None, progress: Callable[[int], object] = lambda _: None
) -> Result:
    """Evaluate the window that ends on `last`, or else all the logs. `logs` is a path or a frame."""
    if isinstance(logs, str | os.PathLike):
        study, logs = replace(study, logs=replace(study.logs, path=os.fspath(logs))), None
    zone = study.window.timezone
    parts = list_parts(study.logs, zone) if logs is None else [frame_part(logs)]
    refuse_undated(study.logs, parts)
    events = {name: list_parts(reward.events, zone) for name, reward in study.rewards.items() if reward.events}
    job = Job(parts, window_days(study, last) if last else None, events, datetime.now(UTC))
    reading = summarise(study, job, progress=progress)
    used = [part for part in parts if not reading.part_days.get(part.name, set()).isdisjoint(reading.days)]
    reading.unreadable.update(copies(study.logs, used))
    return replace(conclude(study, reading), date=last)
