import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ope
from ope.tasks.candidates import lookup, table
from ope.tasks.candidates.fingerprint import candidate_fingerprint
from ope.tasks.keywords import study_from
from ope.tasks.sources import shuffle

LOGS = pl.DataFrame({"item": [7, 7], "position": [1, 3], "reward": [1, 0]})
WHOLE = "item,position,probability\n7,3,0.2\n8,3,0.8\n7,1,0.8\n8,1,0.2\n"


@pytest.fixture
def judge(tmp_path):
    def run(text, logs=LOGS, action="item", on=("item", "position"), **keys):
        if text is not None:
            (tmp_path / "policy.csv").write_text(text)
        candidates = {"table": {"table": str(tmp_path / "policy.csv"), "on": on, **keys}, "other": {"uniform": 2}}
        return ope.evaluate(logs, propensity=0.5, action=action, candidates=candidates).candidates["table"]

    return run


def ips(candidate):
    return candidate.estimate("ips").value


def complaint(candidate):
    assert candidate.verdict == "invalid"
    return " ".join(map(str, candidate.reasons))


@pytest.mark.parametrize("action", ["item", None])
@pytest.mark.parametrize("dtype", [pl.Int8, pl.Float64, pl.String])
def test_positions_are_joined_by_value_whatever_their_type(judge, action, dtype):
    assert ips(judge(WHOLE, LOGS.cast({"item": dtype, "position": dtype}), action)) == pytest.approx(0.8)


def test_leading_zeros_make_another_id(judge):
    text = "item,probability\n007,0.9\n7,0.1\n"
    assert ips(judge(text, on=["item"])) == pytest.approx(0.1)
    assert ips(judge(text, LOGS.with_columns(item=pl.lit("007")), on=["item"])) == pytest.approx(0.9)


def test_an_uncovered_row_shows_its_keys_unless_declared_zero(judge):
    text = "item,position,probability\n7,1,1\n8,3,1\n"
    assert "row 2: item=7, position=3" in complaint(judge(text))
    assert judge(text, uncovered="zero").mean_weight == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (WHOLE + "7,1,0.8\n", "item=7, position=1: 2 rows"),
        (WHOLE.replace("8,1,0.2", "8,1,0.5"), "position=1: 1.3"),
        (WHOLE.replace("8,1,0.2", "8,1,0.1"), "position=1: 0.9"),
        (WHOLE.replace("8,1,0.2", "8,1,"), "item=8, position=1: empty"),
        (WHOLE.replace("8,1,0.2", "8,1,-0.2"), "no probability in [0, 1]"),
        (WHOLE.replace("probability", "prob"), "no column 'probability'"),
        ("item,position,probability\n", "has no rows"),
    ],
)
@pytest.mark.parametrize("action", ["item", None])
def test_a_broken_table_spoils_only_its_candidate(judge, text, message, action):
    assert message in complaint(judge(text, action=action))


def test_a_partial_table_may_fall_short_of_one_but_not_exceed_it(judge):
    assert ips(judge("item,position,probability\n7,1,0.8\n7,3,0.2\n", partial=True)) == pytest.approx(0.8)
    assert "position=1: 1.3" in complaint(judge(WHOLE.replace("8,1,0.2", "8,1,0.5"), partial=True))


def test_rounding_is_tolerated_only_as_far_as_the_digits_explain(judge):
    rows = "item,probability\n" + "".join(f"{item},{{0}}\n" for item in range(34))
    assert ips(judge(rows.format(0.029), on=["item"])) == pytest.approx(0.029)
    assert "0.98634" in complaint(judge(rows.format(0.02901), on=["item"]))


def test_mass_on_actions_never_logged_is_reported(judge):
    (warning,) = (each for each in judge(WHOLE).warnings if each.check == "unlogged_actions")
    assert "50.0%" in warning.message and "'8'" in warning.message


def test_tables_of_scores_and_of_choices(judge):
    scores = "item,position,s\n7,1,5\n8,1,5\n9,1,-1\n7,3,0\n8,3,1\n"
    assert ips(judge(scores, scores="s")) == pytest.approx(0.5)
    assert ips(judge(scores, scores="s", epsilon=0.3)) == pytest.approx(0.35 + 0.1)
    choices = {"text": "position,pick\n1,7\n3,8\n", "on": ["position"], "choice": "pick"}
    assert judge(**choices).mean_weight == 1
    assert ips(judge(**choices, epsilon=0.2, actions=2)) == pytest.approx(0.9)
    assert "position=3" in complaint(judge(**choices | {"text": "position,pick\n1,7\n"}))


def test_a_table_is_read_once_until_it_changes(judge, monkeypatch):
    reads, read = [], table.read
    monkeypatch.setattr(table, "read", lambda *arguments: reads.append(arguments) or read(*arguments))
    assert ips(judge(WHOLE)) == ips(judge(None)) == pytest.approx(0.8)
    assert len(reads) == 1
    assert ips(judge(WHOLE.replace("7,1,0.8", "7,1,0.75").replace("8,1,0.2", "8,1,0.25"))) == pytest.approx(0.75)


def test_a_tables_folders_are_part_of_its_version(tmp_path):
    pl.DataFrame({"item": [7], "probability": [1.0]}).write_parquet(tmp_path / "t/shop=a/0.parquet", mkdir=True)
    study = study_from(None, {"candidates": {"t": {"table": str(tmp_path / "t"), "on": ["shop", "item"]}}})
    before = candidate_fingerprint(study, "t")
    (tmp_path / "t/shop=a").rename(tmp_path / "t/shop=b")
    assert candidate_fingerprint(study, "t") != before


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(lookup, "ROWS_IN_MEMORY", 100)
    monkeypatch.setattr(shuffle, "ROWS_IN_MEMORY", 1000)


def test_a_table_too_large_for_memory_gives_the_columns_answer(tmp_path, little_memory):
    rng, rows = np.random.default_rng(0), 3000
    logs = pl.DataFrame(
        {"request": rng.permutation(rows), "item": rng.integers(2, size=rows), "first": rng.random(rows)}
    )
    logs = logs.with_columns(reward=rng.random(rows), target=(pl.col("item") - pl.col("first")).abs())
    for item, chance in enumerate((pl.col("first"), 1 - pl.col("first"))):  # a context spans both files
        own = logs.select(pl.col("request").cast(pl.String), item=item, probability=chance)
        own.write_parquet(tmp_path / f"{item}.parquet")
    candidates = {"column": "target", "table": {"table": str(tmp_path), "on": ["request", "item"]}}
    result = ope.evaluate(logs, propensity=0.5, action="item", candidates=candidates)
    assert ips(result.candidates["table"]) == pytest.approx(ips(result.candidates["column"]), rel=1e-12)
    own.slice(5, 1).write_parquet(tmp_path / "again.parquet")
    result = ope.evaluate(logs, propensity=0.5, action="item", candidates=candidates)
    assert f"request={logs['request'][5]}, item=1: 2 rows" in complaint(result.candidates["table"])


@pytest.mark.parametrize("action", ["item", None])
def test_a_table_of_decisions_gives_the_logged_actions_probability(judge, action):
    logs = pl.DataFrame({"request": ["c", "a", "b"], "item": 7, "reward": [1, 0, 0]})
    assert ips(judge("request,probability\na,0.7\nb,0.8\nc,0.6\n", logs, action, ["request"])) == pytest.approx(0.4)


@given(
    st.dictionaries(st.tuples(st.integers(-5, 5), st.none() | st.text("ab", max_size=2)), st.floats(0, 1), min_size=1)
)
def test_both_lookups_equal_a_dictionary(values):
    schema = {"id": pl.Int64, "text": pl.String}
    asked = [(number, text) for number in range(-5, 6) for text in (None, "", "a", "b", "ab", "ba")]
    rows = pl.DataFrame(list(values), schema, orient="row").with_columns(pl.Series(lookup.VALUE, values.values()))
    for find in (lookup.InMemory(rows.cast({"id": pl.String})), lookup.OnDisk(rows.iter_slices(3), list(schema))):
        assert find(pl.DataFrame(asked, schema, orient="row")).to_list() == [values.get(key) for key in asked]


def test_a_million_rows_over_a_hundred_thousand_items(tmp_path):
    rng, items = np.random.default_rng(0), 100_000
    chance, item = rng.dirichlet(np.ones(items)), rng.integers(items, size=1_000_000)
    pl.DataFrame({"item": np.arange(items), "probability": chance}).write_parquet(tmp_path / "policy.parquet")
    logs = pl.DataFrame({"item": item, "reward": item % 2})
    candidate = {"table": str(tmp_path / "policy.parquet"), "on": ["item"]}
    result = ope.evaluate(logs, propensity=1 / items, action="item", candidates={"table": candidate})
    assert ips(result.candidates["table"]) == pytest.approx((chance[item] * items * (item % 2)).mean())


@pytest.mark.parametrize("partial", [False, True])
def test_contexts_that_a_table_lacks_are_not_taken_to_be_supported(judge, partial):
    logs = pl.DataFrame({"position": range(2000), "item": [7, 8] * 1000, "reward": [0.91, 0.9] * 1000})
    text = "item,position,probability\n" + "".join(f"7,{position},1\n" for position in range(20, 2000))
    candidate = judge(text, logs, partial=partial, uncovered="zero")
    assert (candidate.verdict, candidate.unsupported) == ("hold", None)
