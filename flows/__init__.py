"""The stories: nightly, backfill and serving, and the command line."""

from ope.telemetry import switch_off

switch_off()
