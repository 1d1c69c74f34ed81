"""Servers that a run starts or talks to."""
