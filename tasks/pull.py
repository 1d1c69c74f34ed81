"""The task that lists a window's logs."""

from datetime import UTC, date, datetime

from prefect import get_run_logger

from ope.config.pipeline import Config
from ope.tasks.scan.calendar import day_to_run
from ope.tasks.services.prefect import step
from ope.tasks.state.window import WindowPlan, plan_window


@step
def pull(config: Config, day: date | None = None) -> WindowPlan:
    """Plan the window that ends on `day`, by default the last complete one.

    Rows are read only to guess the user, and to fingerprint a source that grows.
    """
    now = datetime.now(UTC)
    plan = plan_window(config.nightly, day_to_run(config.window, day, now), now)
    for listing in plan.listings.values():
        get_run_logger().info("%d files or parts, %d of them new or changed.", len(listing.parts), len(listing.unknown))
    return plan
