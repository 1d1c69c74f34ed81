"""Models fitted to the logs: of rewards, of values in episodes, and of propensities."""
