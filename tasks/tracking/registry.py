"""Handing a night's verdicts to the model registry."""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from mlflow import MlflowClient, MlflowException

from ope.formatting import one_line
from ope.tasks.candidates.fingerprint import pinned_model
from ope.tasks.report import view
from ope.tasks.state.run_record import RunRecord
from ope.tasks.user_code.registry import registered

_log = logging.getLogger(__name__)


def hand_off(client: MlflowClient, night: RunRecord, alias: str | None, disputed: Collection[str]) -> None:
    """Tag each evaluated version with its best candidate's verdict, and move the alias to a model's best launch.

    A launch that a run on other logs disputes is left out. The registry's refusal must not hold up later nights.
    """
    tagged, aliased = set(), set()
    for name, candidate in view.ranked(night.result).items():
        version = registered(pinned_model(night.candidate_versions.get(name)) or "")
        launches = candidate.verdict == "launch"
        if not version or version in tagged:
            continue
        if launches and name in disputed:
            message = f"The registry was not told that {name} may launch, since a night on other logs disagrees."
            _log.warning("%s Set mlflow.production_logs to say which logs are production's.", one_line(message))
            continue
        tagged.add(version)
        model, number = version
        tags = {"verdict": candidate.verdict, "date": night.date, "candidate": name, "study": night.result.name}
        with _warning_if_refused(f"the verdict on {model}, version {number}"):
            for key, value in tags.items():
                client.set_model_version_tag(model, number, f"ope.{key}", one_line(str(value))[:5000])
        if alias and launches and model not in aliased:
            aliased.add(model)
            with _warning_if_refused(f"the alias {alias} for {model}, version {number}"):
                client.set_registered_model_alias(model, alias, number)


@contextmanager
def _warning_if_refused(what: str) -> Iterator[None]:
    try:
        yield
    except (MlflowException, NotImplementedError) as error:  # Open-source Unity Catalog has no tags or aliases.
        _log.warning("%s", one_line(f"The registry did not take {what}: {error}"))
