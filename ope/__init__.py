"""Off-policy evaluation that says when not to trust the answer."""

from ope.api import evaluate
from ope.errors import ConfigError, InputError

__all__ = ["ConfigError", "InputError", "evaluate"]
