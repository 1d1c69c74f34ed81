"""Great Expectations suites, and running them."""

from ope.telemetry import switch_off

switch_off()
