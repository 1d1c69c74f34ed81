"""Results in MLflow. Importing MLflow takes seconds, so it waits for the first `connect`.

`runs.py` says what a night's runs hold, under the names in `tags.py`. `delivery.py` writes them, and then updates
`trends.py`, `views.py` and `registry.py`. `verdicts.py` is what the gate reads back, and `ab_tests.py` records tests.
"""
