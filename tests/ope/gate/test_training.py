import pytest

import ope
from tests.nights import day, decisions


def evaluate(candidates, **keys):
    return ope.evaluate(decisions(0), time="ts", action="action", reward="click", candidates=candidates, **keys)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"target": "good"}, ["c was neither trained nor tuned on these logs."]),
        ({"target": "good", "trained_until": day(-1)}, ["c was neither trained nor tuned on rows after 2024-03-03."]),
        ({"always": 1}, []),
    ],
)
def test_that_a_candidate_has_not_seen_the_logs_is_assumed(keys, words):
    assumptions = evaluate({"c": keys}).candidates["c"].assumptions
    assert [each.sentence for each in assumptions if each.name == "not_trained_on" and not each.checked] == words


def test_rows_that_were_left_out_for_another_reason_are_not_put_down_to_training():
    candidate = evaluate({"c": {"target": "good", "canary": 0.1, "canary_since": day(5)}}).candidates["c"]
    said = " ".join(f"{each.check} {each.message} {each.remedy}" for each in candidate.reasons)
    assert candidate.verdict == "hold" and "2,000 count as outside_canary" in said and "train" not in said


def test_the_incumbents_training_is_named_as_its_own():
    candidates = {"c": {"target": "good"}, "old": {"target": "bad", "trained_until": day(0)}}
    reasons = evaluate(candidates, incumbent="old").candidates["c"].reasons
    assert "trained_until of c" not in str(reasons) and "old" in reasons[0].message
