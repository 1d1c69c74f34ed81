"""Results in MLflow. Importing MLflow takes seconds, so it waits for the first `connect`."""

from ope.tasks.tracking.ab_tests import launches
from ope.tasks.tracking.delivery import deliver
from ope.tasks.tracking.views import links

__all__ = ["deliver", "launches", "links"]
