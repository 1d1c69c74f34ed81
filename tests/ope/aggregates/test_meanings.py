"""Propensities that mean something else are invalid, and look-alikes are not."""

import numpy as np
import polars as pl
import pytest

import ope

ROWS = 20_000
CHANCES = [(0.32, 0.75), (0.85, 0.85), (0.1, 0.3), (0.52, 0.6), (0.45, 0.55)]


def reasons(logs, **keywords):
    try:
        (candidate,) = ope.evaluate(logs, **keywords).candidates.values()
    except ope.InputError as error:
        return {finding.check for finding in error.findings}
    return {reason.check for reason in candidate.reasons}


@pytest.mark.parametrize("span", CHANCES)
def test_the_chance_of_treatment_on_every_row(span):
    rng = np.random.default_rng(0)
    chance = rng.uniform(*span, ROWS)
    treated = rng.random(ROWS) < chance
    logs = pl.DataFrame({"action": treated, "reward": rng.random(ROWS), "propensity": chance})
    keywords = {"action": "action", "candidates": {"nobody": {"always": False}}}
    assert "chance_of_treatment" in reasons(logs, **keywords)
    assert "chance_of_treatment" not in reasons(
        logs.with_columns(propensity=np.where(treated, chance, 1 - chance)), **keywords
    )


def test_two_arms_of_three_are_no_uplift_table():
    logs = pl.DataFrame({"action": np.arange(ROWS) % 2, "reward": 1.0, "propensity": 1 / 3, "target": 0.5})
    assert "chance_of_treatment" not in reasons(logs, action="action")


def test_a_slates_probability_on_each_of_its_rows():
    items = np.random.default_rng(0).integers(2, size=(3000, 3))
    own, row = np.where(items, 0.53, 0.47), np.arange(9000)
    logs = pl.DataFrame({"slate": row // 3, "position": row % 3, "reward": items.ravel()})
    keys = {"slate": "slate", "position": "position"}
    assert "joint_probability" in reasons(
        logs.with_columns(propensity=0.125, target=own.prod(axis=1).repeat(3)), **keys
    )
    assert "joint_probability" not in reasons(logs.with_columns(propensity=0.5, target=own.ravel()), **keys)
    assert "joint_probability" not in reasons(logs.with_columns(propensity=0.5, target=0.5), **keys)
