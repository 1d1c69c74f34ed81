"""Weights over the action's category, worked out from the policies' tables."""

from dataclasses import dataclass

from ope.settings.candidates import Candidate
from ope.settings.section import Section


@dataclass(frozen=True, kw_only=True)
class Marginals(Section):
    table: str  # each action's category, under the names of `logs.action` and `logs.embedding`
    probability: str | None = None  # a column of it, if an action's category is drawn at random and logged
    logger: Candidate  # production, described as a candidate is
