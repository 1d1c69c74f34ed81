"""Sums of weighted units. They are small, and they add up."""
