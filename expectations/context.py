"""Running a suite on a frame."""

import json
import threading
from collections.abc import Callable
from typing import Any

import great_expectations as gx
import pandas as pd
from great_expectations.data_context.types.base import (
    DataContextConfig,
    InMemoryStoreBackendDefaults,
    ProgressBarsConfig,
)

_ONE_AT_A_TIME = threading.Lock()  # Great Expectations' context is global, and threads that share it get wrong results


def validate(frame: pd.DataFrame, suite: Callable[[], gx.ExpectationSuite], result_format: str) -> dict[str, Any]:
    """Great Expectations' result, as strict JSON. The suite is made here, since it binds to the current context."""
    with _ONE_AT_A_TIME:
        stores = InMemoryStoreBackendDefaults(init_temp_docs_sites=False)
        quiet = DataContextConfig(store_backend_defaults=stores, progress_bars=ProgressBarsConfig(globally=False))
        context = gx.get_context(quiet, mode="ephemeral")
        asset = context.data_sources.add_pandas("opegate").add_dataframe_asset("frame")
        batch = asset.add_batch_definition_whole_dataframe("whole").get_batch({"dataframe": frame})
        outcome: Any = batch.validate(suite(), result_format=result_format)  # type: ignore[call-overload]
    return dict(json.loads(json.dumps(outcome.to_json_dict(), default=str), parse_constant=lambda _: None))
