"""Candidates as users have them. Each becomes a column: its probability of the logged action."""
