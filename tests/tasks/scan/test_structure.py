"""Rows that belong together are treated so, or held, though the config says nothing."""

import numpy as np
import polars as pl
import pytest

import ope
from tests.nights import Project, decisions, failed, verdicts

ROW = np.arange(6000)
CHANCE = np.random.default_rng(0).integers(1 << 30, size=(2, 6000))


def good(columns, **keywords):
    logs = decisions(0, 6000).drop("user", "id").with_columns(**{k: pl.Series(v) for k, v in columns.items()})
    return ope.evaluate(logs, reward="click", candidates="good", **keywords).candidates["good"]


@pytest.mark.parametrize(
    ("columns", "key"),
    [
        ({"request_id": ROW // 10, "position": ROW % 10}, "slate"),
        ({"auctionId": (ROW % 2000).astype(str), "Slot": 1 + ROW // 2000}, "slate"),
        ({"slate_id": ROW // 4}, "slate"),
        ({"request_id": ROW // 4}, "slate"),
        ({"search_id": ROW // 4, "rank": ROW % 4 * 2}, "slate"),
        ({"request_id": ROW % 2000, "position": (ROW // 2000).astype(str)}, "slate"),
        ({"user_id": ROW // 40, "position": ROW % 4}, "slate"),
        ({"conversation_id": ROW // 4, "turn_number": ROW % 4}, "episode"),
        ({"eps_id": ROW // 3000, "t": ROW % 3000}, "episode"),
        ({"session_id": ROW // 5, "step": ROW % 5}, "episode"),
        ({"mdp_id": ROW // 5, "sequence_number": 1_714_550_000 + 7 * ROW}, "episode"),
        ({"episode_id": CHANCE[0] % 80}, "episode"),
        ({"episode_id": ROW // 50, "user_id": ROW // 10}, "episode"),
        ({"episode_id": ROW // 50, "user_id": [None if row > 99 else row for row in range(6000)]}, "episode"),
        ({"episode_id": ROW // 50, "session_id": ROW}, "episode"),
        ({"request_id": ROW % 1500, "user_id": ROW % 500}, "slate"),
        ({"terminals": ROW % 5 == 4}, "episode"),
        ({"terminations": ROW % 5 == 4, "truncations": ROW < 0}, "episode"),
    ],
)
def test_undeclared_sequences_hold_until_dismissed(columns, key):
    held = good(columns)
    assert held.verdict == "hold"
    assert f"{key} = false" in held.reasons[0].remedy
    assert good(columns, user=False, **{key: False}).verdict == "launch"


@pytest.mark.parametrize(
    "columns",
    [
        {"user_id": ROW},
        {"position": CHANCE[0] % 3},
        {"request_id": ROW, "position": CHANCE[0] % 3},
        {"session_id": ROW // 2, "position": CHANCE[0] % 2},
        {"user_id": CHANCE[1] % 2000, "item_id": CHANCE[1] % 40, "rank": CHANCE[0] % 10, "t": ROW},
        {"user": ROW % 2 == 0, "is_new_user": ROW % 2},
        {"position": CHANCE[0] % 2},
        {"rank": ROW},
        {"request_id": ROW % 1000},
        {"request_id": ROW % 1000, "user_id": CHANCE[0] % 2000},
        {"episode_id": CHANCE[0] % 80, "listener_id": CHANCE[1] % 2000},
        {"user_id": np.where(ROW % 2, -1, ROW)},
        {"user_id": np.where(ROW % 2, "Anonymous", ROW.astype(str))},
        {"ranking": CHANCE[0] % 50},
        {"subject": np.array(["Hello", "Sale", "New"])[CHANCE[0] % 3]},
        {"account_id": ROW * 0, "customer": ROW % 2},
        {"user": [{"age": 3}] * 6000},
        {"user_id": [None if row % 2 else row // 4 for row in range(6000)]},
    ],
)
def test_single_decisions_still_launch(columns):
    assert good(columns).verdict == "launch"


def test_shuffled_rankings_show_in_their_times():
    requests = {"request_id": ROW % 1500}
    assert good(requests | {"at": 1_714_550_000 + ROW % 1500}, time="at").reasons[0].check == "undeclared_slate"
    assert good(requests | {"at": 1_714_550_000 + ROW}, time="at").verdict == "launch"


def test_a_declared_user_has_no_stand_ins():
    assert good({"user_id": np.where(ROW % 2, -1, ROW)}, user="user_id").verdict == "hold"


@pytest.mark.parametrize("dtype", [pl.Int64, pl.String])
def test_logged_out_rows_are_users_of_their_own_under_a_declared_user_too(dtype):
    columns = {"user_id": pl.Series([None if row % 10 == 0 else row // 3 for row in range(6000)]).cast(dtype)}
    declared, guessed = good(columns, user="user_id"), good(columns)
    assert (declared.verdict, declared.lift_lower) == ("launch", guessed.lift_lower)


def test_a_logged_out_episode_is_one_user_and_its_rows_are_counted():
    logs = decisions(0, 600).with_columns(run=ROW[:600] // 2, step=ROW[:600] % 2, user=pl.lit(None, pl.Int64))
    result = ope.evaluate(logs, reward="click", candidates="good", episode="run", step="step", user="user")
    assert result.notes["rows_without_user"] == 600
    assert result.candidates["good"].effective_users == pytest.approx(300, rel=0.05)


def test_a_guessed_user_is_as_good_as_a_declared_one():
    columns = {"customerId": CHANCE[0] % 40}
    guessed, declared = good(columns), good(columns, user="customerId")
    assert guessed.lift_lower == declared.lift_lower != good(columns, user=False).lift_lower
    assert "customerId" in guessed.warnings[0].message


@pytest.mark.parametrize("having", [0, 1, 2])
def test_a_user_is_found_in_whichever_file_has_the_column(tmp_path, having):
    for number in range(3):
        logs = decisions(number).drop("user", "id").with_columns(user_id=pl.row_index() % 3)
        logs.drop([] if number == having else ["user_id"]).write_parquet(tmp_path / f"{number}.parquet")
    good = ope.evaluate(tmp_path, reward="click", candidates="good").candidates["good"]
    assert good.effective_users == pytest.approx(6000**2 / (2000**2 / 3 + 4000), rel=0.05)


@pytest.mark.parametrize("name", ["cust_id", "user_id_hash", "hashed_user", "email", "DriverID"])
def test_a_user_is_found_beside_a_category(name):
    columns = {"player_id": ROW % 2, name: CHANCE[0] % 40}
    assert good(columns).lift_lower == good(columns, user=name).lift_lower


@pytest.mark.parametrize("form", ["frame", "jsonl", "parquet"])
def test_a_user_is_found_inside_a_struct(tmp_path, form):
    logs = decisions(0, 6000).drop("user", "id").with_columns(context=pl.struct(user_id=pl.row_index() % 3))
    logs.write_ndjson(tmp_path / "logs.jsonl")
    logs.write_parquet(tmp_path / "logs.parquet")
    source = logs if form == "frame" else tmp_path / f"logs.{form}"
    held = ope.evaluate(source, reward="click", candidates="good").candidates["good"]
    assert (held.verdict, held.lift_lower) == ("hold", good({"user_id": ROW % 3}).lift_lower)


def test_a_segment_is_a_category():
    assert good({"customer": ROW % 9}, segments=["customer"]).lift_lower == good({}).lift_lower


def test_a_few_users_are_still_users():
    assert good({"user_id": ROW % 3}).verdict == "hold"


def test_nights_see_what_one_look_sees(tmp_path):
    project = Project(tmp_path)
    for half in (0, 1):  # Each file alone holds single decisions.
        rows = decisions(3, seed=half).with_columns(request_id=ROW[:2000], position=half)
        project.write(f"logs/{half}.parquet", rows.drop("user") if half == 0 else rows)
        night = project.night(3)
    assert failed(night)["undeclared_slate"] == failed(project.scratch(3))["undeclared_slate"] == "hold"
    assert verdicts(night) == verdicts(project.scratch(3))
