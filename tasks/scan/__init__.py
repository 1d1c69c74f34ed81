"""The one pass over the logs."""
