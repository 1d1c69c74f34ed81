"""Harmed segments are flagged, and only on evidence."""

import numpy as np
import polars as pl
import pytest

import ope

ROW = np.arange(12_000)
FAVOURED, COUNTRY = ROW % 2, np.array(["DE", "FR", "US"])[ROW // 4000]


def logs(target=0.1 + 0.8 * FAVOURED):
    """The favoured action pays 0.2 more than the other, except in DE, where it pays 0.2 less."""
    rate = 0.4 + 0.2 * FAVOURED * np.where(COUNTRY == "DE", -1, 1)
    reward = ((100 * rate).round() > ROW // 2 % 100) * 1.0
    return pl.DataFrame({"reward": reward, "propensity": 0.5, "target": target, "country": COUNTRY})


def judge(frame, **keywords):
    return ope.evaluate(frame, segments=["country"], reward_range=(0, 1), **keywords).candidates["target"]


def harmed(outcome):
    return [segment.segment for segment in outcome.segments if segment.harmed]


def test_a_harmed_segment_is_flagged_and_does_not_decide():
    outcome = judge(logs())
    assert (outcome.verdict, harmed(outcome)) == ("launch", ["DE"])
    assert [segment.lift for segment in outcome.segments] == pytest.approx([-0.08, 0.08, 0.08])


def test_for_a_cost_a_rise_is_the_harm():
    assert harmed(judge(logs(), goal="minimize")) == ["FR", "US"]


def test_a_segment_of_a_few_rows_or_users_is_not_flagged():
    assert not harmed(judge(logs().filter(ROW >= 3980)))
    assert not harmed(judge(logs().with_columns(user=ROW // 1000), user="user"))


def test_what_the_logs_do_not_show_of_a_segment_may_make_up_for_it():
    assert not harmed(judge(logs(target=(0.1 + 0.8 * FAVOURED) * np.where(COUNTRY == "DE", 0.7, 1))))


def test_one_oddly_spelled_value_among_thousands_joins_its_segment():
    logs = pl.DataFrame(
        {"shop": ["a", "7"] * 2000 + [" a", "7.0", None], "reward": 1, "propensity": 0.5, "target": 0.5}
    )
    outcome = ope.evaluate(logs, segments=["shop"]).candidates["target"].segments
    assert [(each.segment, each.rows) for each in outcome] == [("(missing)", 1), ("7", 2001), ("a", 2001)]


def test_rounding_harms_no_segment():
    rng = np.random.default_rng(0)
    logs = pl.DataFrame(
        {"shop": rng.integers(30, size=3000), "reward": 3, "propensity": 0.5, "target": rng.random(3000)}
    )
    outcome = ope.evaluate(logs, segments=["shop"]).candidates["target"].segments
    assert [each.harmed for each in outcome] == [False] * 30
