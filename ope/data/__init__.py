"""Batches of rows in canonical columns, and the rules that they must keep."""
