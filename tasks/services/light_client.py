"""An experiment's and its runs' tags. A server is asked through its REST API, as MLflow takes seconds to import."""

import json
import os
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol
from urllib.parse import unquote, urlencode, urlsplit

from ope.config.pipeline import Config
from ope.errors import ServiceError
from ope.tasks.services import mlflow_address

_PATIENCE = 5  # seconds

Tags = dict[str, str]


class Experiment(Protocol):
    tags: Tags

    def run_tags(self, key: str, value: str) -> list[Tags]: ...
    def set_tag(self, key: str) -> None: ...
    def delete_tag(self, key: str) -> None: ...


@contextmanager
def experiment_of(config: Config) -> Iterator[Experiment | None]:
    uri = mlflow_address.tracking_uri(config)
    if mlflow_address.is_server(uri):
        found = _call(uri, f"experiments/get-by-name?{urlencode({'experiment_name': config.name})}").get("experiment")
        yield _OverRest(uri, found) if found and found["lifecycle_stage"] == "active" else None
    elif (file := mlflow_address.sqlite_file(uri)) and not file.exists():
        yield None
    else:
        from ope.tasks.services.mlflow import connect

        with connect(config) as connection:
            yield _OverClient(connection)


class _OverRest:
    def __init__(self, uri: str, found: dict[str, Any]) -> None:
        self.uri, self.id, self.tags = uri, found["experiment_id"], _tags(found)

    def run_tags(self, key: str, value: str) -> list[Tags]:
        query = {"experiment_ids": [self.id], "filter": f"tags.`{key}` = '{value}'", "max_results": 5000}
        return [_tags(run["data"]) for run in _call(self.uri, "runs/search", query).get("runs", ())]

    def set_tag(self, key: str) -> None:
        _call(self.uri, "experiments/set-experiment-tag", {"experiment_id": self.id, "key": key, "value": "true"})

    def delete_tag(self, key: str) -> None:
        _call(self.uri, "experiments/delete-experiment-tag", {"experiment_id": self.id, "key": key})


class _OverClient:
    def __init__(self, connection: Any) -> None:
        self.connection, self.id, self.tags = (
            connection,
            connection.experiment.experiment_id,
            connection.experiment.tags,
        )

    def run_tags(self, key: str, value: str) -> list[Tags]:
        return [run.data.tags for run in self.connection.runs({key: value})]

    def set_tag(self, key: str) -> None:
        self.connection.client.set_experiment_tag(self.id, key, "true")

    def delete_tag(self, key: str) -> None:
        self.connection.client.delete_experiment_tag(self.id, key)


def _tags(holder: dict[str, Any]) -> Tags:
    return {tag["key"]: tag.get("value", "") for tag in holder.get("tags", ())}


def _call(uri: str, endpoint: str, body: dict[str, Any] | None = None) -> dict[str, Any]:
    """Empty if the thing does not exist. Credentials come from where MLflow's own client finds them."""
    import ssl
    from http.client import HTTPException
    from urllib.error import HTTPError
    from urllib.request import Request, urlopen

    address, given, environment = mlflow_address.without_secrets(uri).rstrip("/"), urlsplit(uri), os.environ.get
    request = Request(f"{address}/api/2.0/mlflow/{endpoint}", json.dumps(body).encode() if body else None)
    request.add_header("Content-Type", "application/json")
    user = environment("MLFLOW_TRACKING_USERNAME") or unquote(given.username or "")
    password = environment("MLFLOW_TRACKING_PASSWORD") or unquote(given.password or "")
    if user or environment("MLFLOW_TRACKING_TOKEN"):
        basic = f"Basic {b64encode(f'{user}:{password}'.encode()).decode()}"
        token = environment("MLFLOW_TRACKING_TOKEN", "").strip()
        request.add_unredirected_header("Authorization", basic if user else f"Bearer {token}")
    try:
        authority = environment("MLFLOW_TRACKING_SERVER_CERT_PATH")
        context = ssl.create_default_context(cafile=authority) if authority else None
        with urlopen(request, timeout=_PATIENCE, context=context) as response:
            answer: dict[str, Any] = json.load(response)
            return answer
    except HTTPError as error:
        if b"RESOURCE_DOES_NOT_EXIST" in error.read():
            return {}
        cause = f"HTTP {error.code} {error.reason}"
    except OSError as error:
        cause = str(getattr(error, "reason", error))
    except (HTTPException, ValueError):
        cause = "its answer is not MLflow's"
    raise ServiceError(f"MLflow at {address} failed: {cause}.")
