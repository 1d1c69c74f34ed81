"""Checks on a window's days."""
