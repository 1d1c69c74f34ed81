"""Off-policy evaluation that says when not to trust the answer."""

from ope.api import evaluate, history, plan
from ope.errors import ConfigError, InputError
from ope.result import CandidateResult, Result

__all__ = ["CandidateResult", "ConfigError", "InputError", "Result", "evaluate", "history", "plan"]
