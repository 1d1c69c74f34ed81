"""Off-policy evaluation that says when not to trust the answer."""

from ope import display
from ope.api import evaluate, history, plan
from ope.errors import Check, ConfigError, Finding, InputError
from ope.planning.plan import CandidatePlan, Option, Plan
from ope.result import Assumption, CandidateResult, Comparison, Estimate, Outcome, Result, Segment, Variant

Result._display = Plan._display = display

__all__ = [
    "Assumption",
    "CandidatePlan",
    "CandidateResult",
    "Check",
    "Comparison",
    "ConfigError",
    "Estimate",
    "Finding",
    "InputError",
    "Option",
    "Outcome",
    "Plan",
    "Result",
    "Segment",
    "Variant",
    "evaluate",
    "history",
    "plan",
]
