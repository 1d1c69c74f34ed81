"""Off-policy evaluation that says when not to trust the answer."""

from ope.errors import ConfigError, InputError
from ope.front_door import evaluate

__all__ = ["ConfigError", "InputError", "evaluate"]
