"""Results in MLflow. Importing MLflow takes seconds, so it waits for the first `connect`."""
