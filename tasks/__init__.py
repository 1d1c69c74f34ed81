"""Everything that touches the outside."""

from ope.telemetry import switch_off

switch_off()
