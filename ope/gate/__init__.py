"""From checks and bounds to a verdict."""
