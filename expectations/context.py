"""Running a suite on a frame."""

import threading
from collections.abc import Callable
from typing import Any

import great_expectations as gx
import pandas as pd
from great_expectations.core import ExpectationSuiteValidationResult
from great_expectations.data_context.types.base import ProgressBarsConfig

_ONE_AT_A_TIME = threading.Lock()  # Great Expectations' context is global, and threads that share it get wrong results


def validate(
    frame: pd.DataFrame, suite: Callable[[], gx.ExpectationSuite], result_format: Any
) -> ExpectationSuiteValidationResult:
    """The suite is made here, since it binds to the current context."""
    with _ONE_AT_A_TIME:
        context = gx.get_context(mode="ephemeral")
        context.variables.progress_bars = ProgressBarsConfig(globally=False)
        asset = context.data_sources.add_pandas("opegate").add_dataframe_asset("frame")
        batch = asset.add_batch_definition_whole_dataframe("whole").get_batch({"dataframe": frame})
        return batch.validate(suite(), result_format=result_format)
