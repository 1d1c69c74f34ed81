"""The task that hands recorded nights to MLflow."""

from ope.config.pipeline import Config
from ope.tasks import tracking
from ope.tasks.report import render
from ope.tasks.services.prefect import step
from ope.tasks.state.runs import RunStore
from ope.tasks.tracking import verdicts


@step
def deliver(config: Config) -> dict[str, str]:
    """Tonight's, and those that MLflow missed. Returns links to its pages, or raises `ServiceError` if it is down."""
    store, launches = RunStore(config), tracking.launches(config)
    for night in store.outbox.drain():
        verdicts.post_unfinished(config, night.date)  # MLflow may have been down when it began
        tracking.deliver(config, night, render(night.result, launches=launches), superseded=store.supersedes(night))
        if store.outbox.attempts_at(night.date) == 1 and night.date not in store.unfinished():
            verdicts.clear_unfinished(config, night.date)
    return tracking.links(config)
