"""From sums to intervals and bounds on the lift."""
