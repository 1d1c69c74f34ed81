"""Candidates that are MLflow models. MLflow is imported only to load one."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from ope.config.study import Study
from ope.errors import Finding, InputError
from ope.tasks.services.environment import set_variable
from ope.tasks.services.mlflow import tracking_uri
from ope.tasks.user_code.registry import as_config

if TYPE_CHECKING:
    import polars as pl

Predict = Callable[["pl.DataFrame"], Any]

_ESTIMATORS = {"sklearn", "lightgbm", "xgboost"}  # the flavours whose own model is asked for names and probabilities


def local_folder(folder: str, uri: str) -> Path | None:
    """The model's folder, if it is named by a path."""
    if uri.startswith("file:"):
        return Path(folder, unquote(uri.removeprefix("file:").removeprefix("//")))
    return None if re.match(r"[\w+-]{2,}:", uri) else Path(folder, uri)


def load_model(study: Study, uri: str, for_all: bool) -> tuple[Predict, list[str]]:
    """The model as a function of a batch, and the columns that it asks for. `for_all` wants every action's number."""
    import polars as pl
    from mlflow.pyfunc import PyFuncModel

    model = _loaded(study, uri)
    signature, schema = model.metadata.signature, model.metadata.get_input_schema()
    inner: Any = model.get_raw_model() if _ESTIMATORS & model.metadata.flavors.keys() else None
    is_named = bool(schema and schema.has_input_names())
    names = list(schema.input_names() if is_named else _trained_columns(inner))
    types = dict(zip(names, schema.numpy_types(), strict=True)) if is_named else {}
    by_class = for_all and hasattr(inner, "predict_proba")
    if by_class:  # MLflow's wrapper holds the input to the signature, which the estimator alone would not.
        model = PyFuncModel(model.metadata, inner, predict_fn="predict_proba")

    def predict(batch: pl.DataFrame) -> Any:
        has_all = names and {*names} <= {*batch.columns}  # If not, MLflow or the model says which it lacks.
        columns = [batch.get_column(name) for name in (names if has_all else batch.columns)]
        inputs = pl.DataFrame([_as_declared(column, types.get(column.name)) for column in columns])
        if is_named:
            model.metadata.signature = _allowing_nulls(signature, inputs)
        answer = model.predict(inputs.to_pandas())
        return dict(zip(inner.classes_, answer.T, strict=True)) if by_class else answer

    return predict, names


def _loaded(study: Study, uri: str) -> Any:
    import mlflow

    # Loading finds the registry as `client_of` does, but from MLflow's process-wide setting, which is the caller's.
    # The variable is blanked meanwhile, or it would pass for that setting and be put back as such.
    location = tracking_uri(as_config(study))
    with set_variable("MLFLOW_TRACKING_URI", ""):
        before = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None  # type: ignore[no-untyped-call]
        mlflow.set_tracking_uri(location)
        try:
            return mlflow.pyfunc.load_model(str(local_folder(study.folder, uri) or uri), suppress_warnings=True)
        except mlflow.MlflowException as error:
            if not (error.error_code == "RESOURCE_DOES_NOT_EXIST" and re.fullmatch(r"models:/[^/@]+", uri)):
                raise
            message = f"{uri} names no version, so MLflow takes it for the id of a logged model, and has none such."
            remedy = f"Name a version, as {uri}/1 or {uri}@ALIAS, or set retrained = true to use each in its turn."
            raise InputError(Finding("candidate_code", message, remedy)) from None
        finally:
            mlflow.set_tracking_uri(before)  # type: ignore[arg-type]


def _trained_columns(estimator: Any) -> Sequence[str]:
    """As scikit-learn, XGBoost and LightGBM keep them. LightGBM makes up names for the columns of an array."""
    names = estimator.feature_name() if hasattr(estimator, "feature_name") else None
    for attribute in ("feature_names_in_", "feature_names"):
        names = getattr(estimator, attribute, None) if names is None else names
    return [] if names is None or "Column_0" in names else names


def _allowing_nulls(signature: Any, inputs: "pl.DataFrame") -> Any:
    """One missing match makes a column of integers floats in pandas, which a signature would refuse."""
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, Schema

    gappy = {column.name for column in inputs if column.dtype.is_integer() and column.has_nulls()}
    if not gappy or signature.inputs.is_tensor_spec():
        return signature
    columns = [ColSpec("double", each.name, each.required) if each.name in gappy else each for each in signature.inputs]
    return ModelSignature(Schema(columns), signature.outputs, signature.params)


def _as_declared(column: "pl.Series", declared: Any) -> "pl.Series":
    """MLflow refuses to take an Int64 for a double or an Int32, but text files have no such widths."""
    import numpy as np
    import polars as pl

    kind = "" if declared is None else declared.kind
    if (kind == "f" and column.dtype.is_numeric()) or (kind == "i" and column.dtype.is_integer()):
        return column.cast(pl.Series(np.empty(0, declared)).dtype)
    return column
