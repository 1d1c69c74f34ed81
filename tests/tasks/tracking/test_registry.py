from dataclasses import replace
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest
from mlflow.store._unity_catalog.registry.uc_oss_rest_store import UnityCatalogOssStore
from mlflow.store.model_registry.sqlalchemy_store import SqlAlchemyStore

from ope.config.pipeline import Mlflow
from ope.errors import ConfigError
from ope.tasks.config import parse
from ope.tasks.services.mlflow import client_of
from ope.tasks.tracking.delivery import deliver
from tests.tasks.tracking.nights import night

VERSIONS = {"popularity": 1, "ranker-v7": 2}


@pytest.fixture
def hand_off(config):
    """Delivers a night on two versions of a model, and returns their verdicts and the aliases."""
    model = f"ranker {uuid4()}"
    with client_of(config) as client:
        client.create_registered_model(model)
        for _ in VERSIONS:
            client.create_model_version(model, "file:///models/ranker")

    def run(day=1, alias="approved", superseded=False, versions=VERSIONS, days_late=1, production=None, **changes):
        record = night(day, rows=20_000)
        finished = datetime(2026, 3, day, 3, tzinfo=UTC) + timedelta(days_late)
        pinned = {name: f"digest models:/{model}/{number}" for name, number in versions.items()}
        record = replace(record, finished=finished, attempt=uuid4().hex, candidate_versions=pinned, **changes)
        settings = replace(config.mlflow, launch_alias=alias, production_logs=production)
        deliver(replace(config, mlflow=settings), record, "", superseded=superseded)
        with client_of(config) as client:
            verdicts = [client.get_model_version(model, number).tags.get("ope.verdict") for number in ("1", "2")]
            return verdicts, {key: int(number) for key, number in client.get_registered_model(model).aliases.items()}

    return run


def test_versions_are_tagged_and_the_alias_moves_only_if_asked(hand_off):
    assert hand_off(1, alias=None) == (["reject", "launch"], {})
    assert hand_off(3) == (["reject", "launch"], {"approved": 2})
    assert hand_off(2, versions={"popularity": 2, "ranker-v7": 1}) == (["reject", "launch"], {"approved": 2})


@pytest.mark.parametrize("why", [{"backfill": True}, {"superseded": True}, {"provisional": True}, {"days_late": 9}])
def test_only_a_current_night_moves_the_alias(hand_off, why):
    assert hand_off(**why)[1] == {}


def test_a_launch_that_other_logs_dispute_is_not_handed_off(hand_off):
    production = night(rows=20_000).result
    rejected = replace(production, candidates=dict.fromkeys(VERSIONS, production.candidates["popularity"]))
    hand_off(result=rejected)
    assert hand_off(origin="logs on a laptop") == (["reject", "reject"], {})


@pytest.mark.parametrize("day", [1, 9])
def test_a_trial_does_not_hand_off_a_version_that_production_never_launched(hand_off, day):
    hand_off(1)
    trial = hand_off(day, origin="logs on a laptop", versions={"ranker-v7": 1})
    assert trial == (["reject", "launch"], {"approved": 2})


def test_only_a_declared_production_hands_off(hand_off):
    declared = {"production": "logs on production"}
    assert hand_off(origin="logs on a laptop", versions={"ranker-v7": 1}, **declared) == ([None, None], {})
    assert hand_off(**declared) == (["reject", "launch"], {"approved": 2})


def test_a_version_that_is_gone_does_not_hold_up_the_night(hand_off, caplog):
    assert hand_off(versions={"popularity": 1, "ranker-v7": 9}) == (["reject", None], {})
    assert "version 9" in caplog.text


@pytest.mark.parametrize("method", ["set_model_version_tag", "set_registered_model_alias"])
def test_a_registry_without_tags_or_aliases_gives_a_warning_and_takes_the_other(hand_off, monkeypatch, caplog, method):
    monkeypatch.setattr(SqlAlchemyStore, method, getattr(UnityCatalogOssStore, method))
    assert hand_off() == (([None, None], {"approved": 2}) if "tag" in method else (["reject", "launch"], {}))
    assert "The registry did not take" in caplog.text


@pytest.mark.parametrize("alias", ["latest", "v2", "two words", ""])
def test_an_alias_that_mlflow_would_refuse_is_a_config_error(alias):
    with pytest.raises(ConfigError, match="launch_alias"):
        parse(Mlflow, {"launch_alias": alias}, "ope.toml")
