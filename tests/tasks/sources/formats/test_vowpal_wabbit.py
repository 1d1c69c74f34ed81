import json

import pytest

import ope
from ope.data import columns as c
from ope.tasks.sources.formats import text
from tests.tasks.sources.reading import KEY, NUMBER, RAW, refusal, rows

LABEL = {"action": KEY, "reward": NUMBER, "propensity": NUMBER}
UNIFORM = {"uniform": {"uniform": "actions"}}
ADF = "shared |u a\n| x\n0:-1:0.5 | y\n\nshared |u b\n0:2:0.25 'tag| x:3\n| y\n| z\n\n"


@pytest.fixture
def save(tmp_path):
    def save(content):
        lines = content if isinstance(content, str) else "".join(json.dumps(event) + "\n" for event in content)
        (tmp_path / "log.txt").write_text(lines)
        return tmp_path / "log.txt"

    return save


def event(cost, **more):
    label = {"_label_cost": cost, "_label_probability": 0.5, "_label_Action": 2, "_labelIndex": 1}
    return label | {"a": [2, 1], "p": [0.5, 0.5], "c": {"User": {"id": "a"}}} | more


def summary(logs, **settings):
    result = ope.evaluate(logs, **settings).to_dict()
    (candidate,) = result["candidates"].values()
    return result | candidate | {e["estimator"]: e["value"] for e in candidate["estimates"] if e["cap"] is None}


def test_public_cb_log(public_data):
    figures = summary(public_data / "vw_cb_eval_rcv1.txt", reward="cost", goal="minimize")
    assert (figures["ips"], figures["snips"], figures["ess"]) == pytest.approx((0.506, 0.510081, 496), abs=1e-6)


@pytest.mark.parametrize(
    ("name", "logged", "ips", "ess"),
    [("vw_cb_adf_egreedy.txt", 0.58, 0.285854, 5.77), ("dsjson_cb.jsonl", 12 / 23, 0.153453, 5.68)],
)
def test_public_logs_with_action_sets(public_data, name, logged, ips, ess):
    figures = summary(public_data / name, candidates=UNIFORM)
    assert (figures["logged_value"], figures["ips"]) == pytest.approx((logged, ips), abs=1e-6)
    assert figures["ess"] == pytest.approx(ess, abs=0.005)


@pytest.mark.parametrize(
    ("reward", "mean"),
    [("reward", 2.703), ("reward_mean", 2.703), ("reward_sum", 7.59), ("reward_first", 2.79), ("reward_max", 3.83)],
)
def test_public_log_with_several_observations(public_data, reward, mean):
    figures = summary(public_data / "dsjson_multi_reward.jsonl", reward=reward, candidates=UNIFORM)
    assert figures["logged_value"] == pytest.approx(mean, abs=1e-6)


@pytest.mark.parametrize("settings", [{}, {"drop_probability": "pdrop"}])
def test_pdrop_weighs_rows_whether_or_not_it_is_asked_for(save, settings):
    figures = summary(save([event(-1, pdrop=0.9), event(0)]), candidates=UNIFORM, **settings)
    assert (figures["snips"], figures["ess"]) == pytest.approx((10 / 11, 121 / 101))
    with pytest.raises(ope.InputError):
        summary(save([event(-1, pdrop=1), event(0)]), candidates=UNIFORM, **settings)


def test_skipped_events_are_left_out(save):
    logs = save([event(-9, _skipLearn=True), event(-3, _original_label_cost=-3), {"RewardValue": 1, "EventId": "x"}])
    table = rows(logs, reward=NUMBER, **{"c.User.id": KEY})
    assert table[c.LEFT_OUT].to_list() == ["marked _skipLearn", None, "reward without a decision"]
    assert table["c.User.id"][0] == "a"
    assert summary(logs, candidates=UNIFORM)["logged_value"] == 3


def test_p_runs_parallel_to_a(save):
    logs = save([{"_label_cost": 0, "_labelIndex": 1, "a": [2, 1, 3], "p": [0.7, 0.2, 0.1]}])
    assert rows(logs, **LABEL, actions=NUMBER).select(*LABEL, "actions").row(0) == (2, 0, 0.7, 3)


def test_cb_labels_tags_and_unlabelled_lines(save):
    table = rows(save("1:2:0.4 | a:1:2\n\n1 3:-1:0.25 4 'a:b| b\n| c\n2:0:1 |d\n"), **LABEL)
    assert table.select(c.ROW, *LABEL, c.LEFT_OUT).rows() == [
        (1, "1", -2, 0.4, None),
        (3, "3", 1, 0.25, None),
        (4, None, None, None, "no label"),
        (5, "2", 0, 1, None),
    ]


@pytest.mark.parametrize("block", [25, 40, 1 << 20])
def test_adf_actions_are_places_in_their_event(save, monkeypatch, block):
    monkeypatch.setattr(text, "BLOCK", block)
    table = rows(save((ADF * 3).strip()), **LABEL, actions=NUMBER)
    assert table.select(*LABEL, "actions").rows() == [(2, 1, 0.5, 2), (1, -2, 0.25, 3)] * 3
    assert table[c.ROW].to_list() == [1, 5, 10, 14, 19, 23]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1:2:0.4 | a\n1:2:0.", "cut off"),
        ("1:2:0.4 | a\n1:2 | a\n", "unreadable label on line 2"),
        ("1:2:0.4 | a\n1:x:0.5 | a\n", "unreadable label on line 2"),
        (ADF + "shared |u c\n0:0:0.5 | x\n", "cut off"),
        (ADF.replace("\n\n", "\n", 1), "shared features inside an event on line 4"),
        (ADF.replace("| z", "0:1:0.5 | z"), "second label in one event on line 8"),
        (ADF.replace("| x\n", "| x\n\n"), "rest of an event after a blank line on line 4"),
        ([event(0), {"_outcomes": [event(0)]}], "slate"),
        ("1:2:0.4 | a\n1:2:0 2:1 | a\n", "unreadable label on line 2"),
        ([event(-1, _original_label_cost=-1), event(0, _original_label_cost=-1)], "apprentice mode: on line 2"),
        ([event(0), event("n/a")], "unexpected type"),
    ],
)
def test_what_cannot_be_read_with_certainty_is_named(save, content, message):
    assert message in refusal(save(content), **LABEL)


def test_days_with_and_without_pdrop_add_up(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(event(-1, pdrop=0.9, Timestamp="2024-05-01T10:00:00Z")) + "\n")
    (tmp_path / "b.json").write_text(json.dumps(event(0, Timestamp="2024-05-02T10:00:00Z")) + "\n")
    assert ope.evaluate(tmp_path, time="time", candidates=UNIFORM).logged_value == pytest.approx(10 / 11)


@pytest.mark.parametrize("label", [0.5, 0.5 * 0.97])
def test_pdrop_is_counted_once_whether_or_not_the_label_holds_it(save, label):
    assert rows(save([event(0, _label_probability=label, pdrop=0.03)]), propensity=NUMBER)["propensity"][0] == 0.5


def test_checkpoints_are_skipped_and_observations_may_be_objects(save):
    checkpoint = [{"offset": 1234}]
    logs = save([checkpoint, event(-1, o=[{"v": {"dwell": 3}}]), checkpoint, event(-2, o=[{"v": {}}, {"v": 5}])])
    assert rows(logs, reward=NUMBER, reward_sum=NUMBER).drop(c.PART, c.DROP_PROBABILITY).rows() == [
        (2, 1, 1),
        (4, 2, 5),
    ]


def test_a_context_may_be_a_list_of_objects(save):
    contexts = [[{"hour": 1}, {"user": "a"}], {"user": 7}, [{"hour": 2}], None]
    logs = save([event(0, c={"FromUrl": context}) for context in contexts])
    assert rows(logs, **{"c.FromUrl.user": KEY})["c.FromUrl.user"].to_list() == ["a", "7", None, None]


def test_item_ids_run_parallel_to_p(save):
    actions = [{"_tag": "tea"}, {"i": {"id": "juice"}}, {"_tag": "milk"}]
    logs = save([event(0, a=[2, 3, 1], p=[1, 0, 0], c={"_multi": actions}), event(0), {"RewardValue": 1}])
    table = rows(logs, item=KEY, items=RAW, a=RAW, p=RAW).select("item", "items", "a", "p")
    assert table.row(0) == ("juice", ["juice", "milk", "tea"], [2, 3, 1], [1, 0, 0])
    assert table.row(1) == (None, None, [2, 1], [0.5, 0.5])


def test_a_label_may_list_other_actions_and_their_costs(save):
    logs = save("1:5 2:-1:0.5 3:0:0 tag| x\n1 2:-1:0.5 | x\n1:0:2.5e-1 2 3 4 | x\n2:1:0.5 1:0:0.5 | x\n")
    table = rows(logs, **LABEL, actions=NUMBER, target=NUMBER)
    assert table.drop(c.PART, c.ROW).rows() == [
        ("2", 1, 0.5, 3),
        ("2", 1, 0.5, 2),
        ("1", 0, 0.25, 4),
        ("2", -1, 0.5, 2),
    ]


@pytest.mark.parametrize(("ids", "actions"), [((0, 0), ["a tea", "a juice"]), ((1, 2), ["1", "2"])])
def test_a_place_is_no_action_where_the_shown_one_comes_first(save, ids, actions):
    pair = f"{ids[0]}:0:0.5 |a tea\n|a juice\n\n{ids[1]}:-1:0.5 |a juice\n|a tea\n\n"
    assert rows(save(pair * 20), action=KEY)["action"].to_list() == actions * 20
