"""A row for each slate: where it may come from, its kinds of reward, and lists that cannot be right."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import permutations

import numpy as np
import polars as pl
import pytest

import ope
from tests.feeds import CANDIDATE, PRODUCTION, by_position
from tests.tasks.slates.kit import LONG, WEIGHTINGS, WIDE, drawn, evaluate, one_request, only, said

START = datetime(2024, 5, 1, tzinfo=UTC)


def figures(candidate):
    return candidate.logged_value, candidate.value, candidate.lift_lower, candidate.ess


def same(candidate, other):
    return figures(candidate) == pytest.approx(figures(other))


def as_json(logs):
    lists = [name for name, dtype in logs.schema.items() if dtype == pl.List]
    return logs.with_columns(pl.format("[{}]", pl.col(name).cast(pl.List(pl.String)).list.join(",")) for name in lists)


@pytest.mark.parametrize("kind", ["parquet", "jsonl", "csv", "delta", "sql", "pandas", "arrays"])
def test_every_source_gives_the_same_figures(tmp_path, monkeypatch, kind):
    logs, path, keywords = drawn(400, sharper=1.3), tmp_path / f"logs.{kind}", {}
    expected, source = only(logs), str(path)
    if kind == "csv":
        as_json(logs).write_csv(path)
    elif kind == "sql":
        with closing(sqlite3.connect(path)) as database, database:
            database.execute(f"create table feed ({', '.join(logs.columns)})")
            database.executemany(f"insert into feed values ({', '.join('?' * logs.width)})", as_json(logs).rows())
        monkeypatch.setenv("OPE_DATABASE_URL", f"sqlite:///{path}")
        source, keywords = None, {"format": "sql", "table": "feed"}
    elif kind == "pandas":
        source = logs.to_pandas()
    elif kind == "arrays":
        source = logs.with_columns(pl.col("shown", "clicks").list.to_array(4), pl.col("offered").list.to_array(10))
    else:
        getattr(logs, f"write_{kind.replace('jsonl', 'ndjson')}")(path)
    assert same(only(source, **keywords), expected)


def test_ids_may_be_text_and_clicks_may_be_flags():
    logs = drawn(400, sharper=1.3)
    named = logs.with_columns(
        pl.col("shown", "offered").list.eval("sku-" + pl.element().cast(pl.String)),
        pl.col("clicks").cast(pl.List(pl.Boolean)),
    )
    assert same(only(named), only(logs))


@pytest.mark.parametrize("weighting", ["whole", "cascade"])
def test_one_number_for_the_slate_takes_the_whole_slates_weight_and_its_range_is_its_own(weighting):
    candidate = only(one_request(clicks=4), weighting=weighting, reward_range=[1, 5])
    assert (candidate.verdict, candidate.logged_value) == ("hold", 4)
    assert candidate.estimate("ips").value == pytest.approx(4 * 0.6)
    with pytest.raises(ope.InputError, match="declared range"):
        only(one_request(clicks=6), weighting=weighting, reward_range=[1, 5])


@pytest.mark.parametrize("weighting", ["independent", "position_based"])
def test_one_number_for_the_slate_is_refused_where_positions_are_weighed_apart(weighting):
    with pytest.raises(ope.InputError, match="'clicks' is one number for each slate"):
        only(one_request(clicks=4), weighting=weighting)


@pytest.mark.parametrize(
    ("reward", "logged", "weighted"),
    [
        ({"expression": "clicks - 2 * hides"}, 9, 1 / 3 + 8 * 0.6),
        ({"expression": "array_sum(clicks) - spend"}, 8, 8 * 0.6),
        ({"column": "clicks", "winsorize_at": 4}, 5, 1 / 3 + 4 * 0.6),
        ({"column": "spend", "winsorize_at": -1}, -1, -0.6),
        ({"column": "clicks", "per": "seen"}, 11 / 3, (1 / 3 + 6) / (2 / 3 + 0.6)),
        ({"column": "clicks", "per": "spend"}, 11 / 3, (1 / 3 + 6) / (3 * 0.6)),
        ({"column": "clicks", "per": "impressions"}, 11 / 2, (1 / 3 + 6) / (1 / 3 + 0.6)),
    ],
)
def test_metrics_are_worked_out_on_lists_and_on_numbers(reward, logged, weighted):
    logs = one_request(hides=[0, 1], spend=3, seen=[2, 1], impressions=2)
    candidate = only(logs, weighting="cascade", reward="metric", rewards={"metric": reward})
    assert (candidate.logged_value, candidate.estimate("ips").value) == pytest.approx((logged, weighted))


@pytest.mark.parametrize("by_item", [True, False])
def test_rewards_may_be_events_of_the_request_or_of_its_items(tmp_path, by_item):
    logs = drawn(600, sharper=1.3).with_columns(time=START + pl.duration(minutes=5 * pl.col("request_id")))
    logs = logs.with_columns(pl.col("shown", "clicks", "revenue").list.head(4 * (pl.col("request_id") % 50 != 7)))
    clicks = by_position(logs).filter(pl.col("clicks") > 0).select("request_id", "time", item="shown")
    clicks = pl.concat([clicks, clicks.head(1).with_columns(time=pl.lit(START + timedelta(days=3)))])
    clicks.with_columns(pl.col("time") + pl.duration(seconds=30)).write_parquet(tmp_path / "clicks.parquet")
    keys = {"on": ["request_id", "shown"], "event_on": ["request_id", "item"]} if by_item else {"on": ["request_id"]}
    events = {"path": str(tmp_path / "clicks.parquet"), "time": "time", "window": "1h", "max_silence": "2d", **keys}
    if not by_item:
        clicks.with_row_index("id").write_parquet(tmp_path / "clicks.parquet")
        events |= {"id": "id", "aggregate": "sum"}
    rewards = {"clicks": {"events": events | {"value": 1}}}
    result = evaluate(logs.drop("clicks"), weighting="cascade", time="time", rewards=rewards)
    logs = logs if by_item else logs.with_columns(pl.col("clicks").list.sum())
    assert result.counts == {"read": 600, "evaluated": 600}
    assert same(result.candidates["new"], only(logs, weighting="cascade", time="time"))


def with_row_7(**columns):
    logs = pl.concat([one_request(request_id=row, shown=["c", "ab"[row % 2]]) for row in range(8)])
    return pl.concat([logs[:6], one_request(request_id=6, **columns), logs[7:]], how="vertical_relaxed")


@pytest.mark.parametrize(
    ("columns", "check", "remedy"),
    [
        ({"shown": ["c", "z"]}, "not_offered", "Log all that production could have shown"),
        ({"shown": ["c", "c"]}, "repeated_item", "logs.repeats"),
        ({"offered": ["a", "c", "c"]}, "repeated_offer", "each offered item once"),
        ({"clicks": [1]}, "list_length", "one value for each shown item"),
        ({"clicks": [1, 0, 0]}, "list_length", "one value for each shown item"),
        ({"shown": [], "clicks": [1]}, "list_length", "one value for each shown item"),
        ({"shown": None}, "empty_slate", "showed nothing"),
        ({"clicks": None}, "not_null", "Fill it in"),
        ({"clicks": [1, None]}, "not_null", "Fill it in"),
    ],
)
@pytest.mark.parametrize("weighting", ["whole", "position_based"])
def test_a_bad_list_is_reported_once_with_its_row_and_its_remedy(columns, check, remedy, weighting):
    with pytest.raises(ope.InputError) as caught:
        only(with_row_7(**columns), weighting=weighting)
    (finding,) = caught.value.findings
    assert finding.check == check and "1 of 8 rows" in finding.message
    assert "row 7" in finding.message and remedy in finding.remedy


def test_a_few_bad_slates_may_be_set_aside_and_are_counted_as_rows():
    logs = drawn(500, sharper=1.3)
    bad = pl.when(pl.col("request_id") < 3).then(pl.col("shown") + 5000).otherwise("shown")
    result = evaluate(logs.with_columns(shown=bad), max_bad_fraction=0.01)
    assert result.counts == {"read": 500, "evaluated": 497, "set_aside": 3}
    assert same(result.candidates["new"], only(logs[3:]))


def test_a_bad_list_of_production_names_its_row():
    with pytest.raises(ope.InputError, match="Row 7 has 2 scores for 3 actions"):
        only(with_row_7(production_scores=[0.0, 1.0]))


@pytest.mark.parametrize("layout", [WIDE, LONG])
def test_a_request_that_offers_an_item_twice_is_one_bad_slate(layout):
    logs = drawn(500, sharper=1.3).drop("user_id")
    twice = pl.concat_list(pl.col("offered").list.head(9), pl.col("offered").list.first())
    odd = logs.with_columns(odd=pl.when(pl.col("request_id") == 0).then(twice).otherwise("offered"))
    result = evaluate(odd.with_columns(offered="odd"), layout=layout, max_bad_fraction=0.01)
    assert same(result.candidates["new"], only(logs[1:], layout=layout))
    candidates = {"new": CANDIDATE | {"actions": "odd"}, "other": CANDIDATE}
    result = evaluate(odd, layout=layout, candidates=candidates, max_bad_fraction=0.01)
    assert result.candidates["new"].value == pytest.approx(only(logs[1:], layout=layout).value)
    assert result.candidates["other"].value == pytest.approx(only(logs, layout=layout).value)
    assert "offered twice" in said(evaluate(odd, layout=layout, candidates=candidates).candidates["new"])


@pytest.mark.parametrize("scores", [[0.0, 1.0], [0.0, np.nan, 1.0], None])
def test_a_candidates_bad_scores_spoil_only_that_candidate(scores):
    result = evaluate(with_row_7(candidate_scores=scores), candidates={"new": CANDIDATE, "copy": PRODUCTION})
    assert [each.verdict for each in result.candidates.values()] == ["invalid", "hold"]
    assert "row 7" in said(result.candidates["new"]).lower()


def test_an_item_shown_twice_is_reported_with_a_row_for_each_position_too():
    with pytest.raises(ope.InputError, match=r"(?s)row 14: item c.*logs\.repeats"):
        only(with_row_7(shown=["c", "c"]), layout=LONG)


def test_a_column_that_is_no_list_or_is_missing_is_named():
    with pytest.raises(ope.InputError, match="must hold a list of item ids"):
        only(one_request(shown="c"))
    for column in ("shown", "clicks", "offered", "candidate_scores"):
        with pytest.raises(ope.InputError, match=f"'{column}'"):
            only(one_request().drop(column))


@pytest.mark.parametrize("propensity", ["p", "propensity"])
def test_a_slates_one_propensity_is_audited_under_any_name(propensity):
    logs = pl.DataFrame({"shown": [[0, 1], [0, 2], [1, 0], [1, 2], [2, 0], [2, 1]] * 20, "reward": 1, "p": 1 / 6})
    uniform = {"uniform": [0, 1, 2]}
    settings = {"shown": "shown", "propensity": propensity, "candidates": {"same": uniform}}
    logs = logs.with_columns(propensity="p")
    assert ope.evaluate(logs, production=uniform, **settings).candidates["same"].verdict == "hold"
    wrong = ope.evaluate(logs, production={"uniform": [0, 1, 2, 3]}, **settings).candidates["same"]
    assert "120 rows of 120 fail" in wrong.reasons[0].message


@pytest.mark.parametrize("requests", [300, 3000])
def test_the_order_of_slates_without_users_moves_no_error(monkeypatch, requests):
    logs = drawn(requests, sharper=1.3).drop("user_id")
    if requests > 1024:  # Times tell the slates apart, and then batches do not matter either.
        logs = logs.with_columns(time=START + pl.duration(seconds="request_id"))
        monkeypatch.setattr("ope.tasks.slates.rankers._MOST_POSITIONS", 7000)
    keywords = {"weighting": "cascade", "production": {"uniform": 10}, "time": "time" if requests > 1024 else None}
    one, other = (only(each, **keywords) for each in (logs, logs.sample(fraction=1, shuffle=True, seed=1)))
    assert same(one, other) and one.estimate("snips").stderr == pytest.approx(other.estimate("snips").stderr)


def test_slates_that_are_alike_count_as_independent():
    logs = pl.concat([one_request(), one_request(shown=["a", "b"], clicks=[0, 1])] * 1000)
    by_id = only(logs.with_columns(request_id=pl.row_index().shuffle(0)), layout=LONG, weighting="cascade")
    assert only(logs, weighting="cascade").estimate("snips").stderr == pytest.approx(
        by_id.estimate("snips").stderr, rel=0.15
    )


@pytest.mark.parametrize(("production", "is_warned"), [({"uniform": 3}, False), ({"choice": "shown"}, True)])
def test_a_logger_is_deterministic_only_if_whole_slates_are_certain(production, is_warned):
    logs = pl.DataFrame({"shown": [*map(list, permutations(range(3)))] * 20, "clicks": [[1, 0, 0], [0, 0, 0]] * 60})
    candidate = only(logs, {"uniform": 3}, production=production)
    assert ("deterministic_logger" in [each.check for each in candidate.warnings]) == is_warned


@pytest.mark.parametrize("weighting", WEIGHTINGS)
@pytest.mark.parametrize("offered", [["a", "b", "c"], []])
def test_a_slate_that_showed_nothing_is_a_slate_with_no_reward(weighting, offered):
    scores = dict.fromkeys(("production_scores", "candidate_scores"), [0.0] * len(offered))
    empty = one_request(shown=[], clicks=[], offered=offered, **scores)
    logs = pl.concat([one_request(), empty], how="vertical_relaxed")
    result, alone = evaluate(logs, weighting=weighting, reward_range=[1, 10]), only(logs[:1], weighting=weighting)
    candidate = result.candidates["new"]
    assert (result.counts, candidate.logged_value, candidate.unsupported) == ({"read": 2, "evaluated": 2}, 5.5, 0)
    assert candidate.estimate("ips").value == pytest.approx(alone.estimate("ips").value / 2)
    assert only(logs[1:], weighting=weighting).mean_weight == 1


@pytest.mark.parametrize(("scale", "on_scale"), [("probability", np.array), ("log", np.log)])
def test_an_empty_slate_needs_no_logged_probability_and_keeps_a_reward_of_its_own(scale, on_scale):
    given = {"propensity": on_scale([1 / 2, 1 / 3]).tolist(), "target": on_scale([1 / 6, 3 / 5]).tolist()}
    empty = (one_request(shown=[], clicks=clicks, propensity=[], target=None) for clicks in (None, 2))
    logs = pl.concat([one_request(clicks=10, **given), *empty], how="vertical_relaxed")
    candidate = only(logs, {"target": "target"}, production=None, scale=scale)
    assert (candidate.logged_value, candidate.estimate("ips").value) == pytest.approx((12 / 3, (6 + 2) / 3))


def test_an_empty_slate_is_no_action_in_the_audit():
    logs = pl.DataFrame({"shown": [[0], [1], []] * 100, "clicks": [[1], [0], []] * 100, "scores": [[1, 0]] * 300})
    candidate = only(logs, {"scores": "scores"}, production={"uniform": 2})
    assert (candidate.verdict, candidate.warnings) == ("launch", [])
    assert only(logs[2::3], {"scores": "scores"}, production={"uniform": 2}).verdict == "hold"


def test_a_sampler_need_not_fill_an_empty_slate():
    def serve(batch, rng):
        return [rng.permutation(offered).tolist() for offered in batch["offered"].to_list()]

    logs = pl.DataFrame({"offered": [[1], []] * 10, "shown": [[1], []] * 10, "clicks": [[1], []] * 10})
    sampled = {"sampler": serve, "features": ["offered"], "draws": 16}
    candidate = only(logs, sampled, weighting="independent", production=sampled)
    assert (candidate.verdict, candidate.value, candidate.lift, candidate.unsupported) == ("hold", 0.5, 0, 0)
