"""The settings, one class for each table of the config."""
