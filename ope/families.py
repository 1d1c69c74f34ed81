"""Estimator families beyond plain importance weights."""

from ope.columns import Column
from ope.settings.study import Study


def columns(study: Study) -> dict[str, Column]:
    """Further log columns that the declared families need."""
    return {}
