"""Feeds from end to end, against hand arithmetic and the simulated feed's exact truth."""

import numpy as np
import polars as pl
import pytest

import ope
from tests.feeds import CANDIDATE, PRODUCTION, Feed, by_position
from tests.tasks.slates.kit import LONG, TOP_K, WEIGHTINGS, WIDE, drawn, evaluate, one_request, only, said


@pytest.mark.parametrize("layout", [WIDE, LONG])
@pytest.mark.parametrize(
    ("weighting", "value"),
    [
        # The ratios are 1/6 to 1/2, and then 3/5 to 1/3 given the item above, or 7/20 to 1/4 whatever it is.
        ("whole", 11 * (1 / 3) * (9 / 5)),
        ("cascade", 1 / 3 + 10 * (1 / 3) * (9 / 5)),
        ("independent", 1 / 3 + 10 * (7 / 5)),
        ("pseudo_inverse", 11 * (1 / 3 + 7 / 5 - 1)),
        ("position_based", (1 / 6 + 1 / 8) / (1 / 2 + 7 / 40) + 10 * (1 / 2 + 7 / 40) / (1 / 6 + 1 / 8)),
    ],
)
def test_hand_arithmetic(layout, weighting, value):
    examination = {"examination": [1, 0.5]} if weighting == "position_based" else {}
    assert only(one_request(), CANDIDATE, layout, weighting, **examination).estimate("ips").value == pytest.approx(
        value
    )


@pytest.mark.parametrize("layout", [WIDE, LONG])
@pytest.mark.parametrize(
    ("candidate", "weight"),
    [
        ({"uniform": "offered"}, (1 / 3) * (1 / 2) * 6),
        ({"uniform": 3}, (1 / 3) * (1 / 2) * 6),
        ({"uniform": ["a", "b", "c", "d"]}, (1 / 4) * (1 / 3) * 6),
        (TOP_K | {"epsilon": 0.3}, 0.1 * (0.7 + 0.15) * 6),
        (TOP_K, 0),
        (CANDIDATE | {"epsilon": 0.5}, (1 / 12 + 1 / 6) * (3 / 10 + 1 / 4) * 6),
        ({"probabilities": {"a": 0.5, "b": 0.25, "c": 0.25}}, (1 / 4) * (2 / 3) * 6),
    ],
)
def test_shown_items_leave_every_kind_of_draw(layout, candidate, weight):
    assert only(one_request(), candidate, layout).estimate("ips").value == pytest.approx(11 * weight)


@pytest.mark.parametrize("weighting", WEIGHTINGS)
@pytest.mark.parametrize("form", ["list", "function", "table"])
def test_odds_fill_a_slate_without_repeats_in_every_form_and_both_layouts(tmp_path, form, weighting):
    odds = [1 / 2, 1 / 3, 1 / 6]
    pl.DataFrame({"shown": ["a", "b", "c"], "probability": odds}).write_csv(tmp_path / "odds.csv")
    candidate = {
        "list": {"probabilities": "odds", "actions": "offered"},
        "function": {"function": lambda rows: rows["odds"], "returns": "probabilities", "actions": "offered"},
        "table": {"table": str(tmp_path / "odds.csv"), "on": ["shown"]},
    }[form]
    expected = only(one_request(), CANDIDATE, WIDE, weighting).estimate("ips").value
    for layout in (WIDE, LONG):
        assert only(one_request(odds=odds), candidate, layout, weighting).estimate("ips").value == pytest.approx(
            expected
        )


def test_probabilities_that_differ_between_a_slates_positions_are_its_marginals():
    logs = by_position(pl.concat([one_request(), one_request(request_id=1)]), "clicks")
    logs = logs.with_columns(given=pl.Series([[0.2, 0.3, 0.5], [0.5, 0.3, 0.2], *[[1 / 2, 1 / 3, 1 / 6]] * 2]))
    candidate = only(logs, {"probabilities": "given", "actions": "offered"}, dict(LONG), "independent")
    as_marginals, as_odds = 0.5 / (1 / 2) + 10 * 0.5 / (1 / 4), 1 / 3 + 10 * (7 / 5)
    assert candidate.estimate("ips").value == pytest.approx((as_marginals + as_odds) / 2)


@pytest.mark.parametrize("candidate", [{"target": "target"}, CANDIDATE])
def test_whether_an_item_may_repeat_is_up_to_the_logs_and_not_the_candidates(candidate):
    logs = one_request(shown=["c", "c"], propensity=0.5, target=0.5)
    with pytest.raises(ope.InputError, match=r"logs\.repeats"):
        only(logs, candidate, LONG, production=None)
    assert only(logs, candidate, LONG, production=None, repeats=True).verdict == "hold"


def test_a_uniform_candidate_needs_neither_the_items_nor_production():
    logs = pl.DataFrame({"slate": [1, 1], "position": [1, 2], "propensity": [1 / 5, 1 / 4], "reward": [1, 0]})
    candidate = ope.evaluate(logs, slate="slate", position="position", candidates={"new": {"uniform": 5}})
    assert candidate.candidates["new"].mean_weight == pytest.approx(1)


@pytest.mark.parametrize(
    ("settings", "weight"),
    [
        ({}, 6),
        ({"epsilon": 0.3, "actions": "offered"}, 0.8 * 0.85 * 6),
        ({"epsilon": 0.3, "actions": 3}, 0.8 * 0.85 * 6),
    ],
)
def test_a_choice_may_be_the_candidates_whole_slate(settings, weight):
    candidate = only(one_request(own=["c", "a"]), {"choice": "own"} | settings)
    assert candidate.estimate("ips").value == pytest.approx(11 * weight)


@pytest.mark.parametrize("layout", [WIDE, LONG])
@pytest.mark.parametrize("weighting", WEIGHTINGS)
def test_production_against_itself_is_exactly_itself(layout, weighting):
    candidate = only(drawn(1500), CANDIDATE, layout, weighting)
    assert (candidate.mean_weight, candidate.max_weight, candidate.lift, candidate.unsupported) == (1, 1, 0, 0)
    assert candidate.verdict == "hold"


@pytest.mark.parametrize("weighting", ["whole", "cascade", "independent", "position_based"])
def test_values_match_the_exact_truth(weighting):
    feed = Feed.build(sharper=1.5, noise=0.2)
    logs = feed.draw(30_000, np.random.default_rng(1))
    # Each item's expected clicks stand in for the clicks, which leaves little noise for an error to hide in.
    context, shown = logs["user_id"].to_numpy() % len(feed.items), np.array(logs["shown"].to_list())
    places = (feed.items[context][:, None] == shown[:, :, None]).argmax(axis=2)
    logs = logs.with_columns(clicks=pl.Series(feed.examination * feed.appeal[context[:, None], places]))
    candidate, lift = only(logs, weighting=weighting, user=False), feed.value("candidate") - feed.value("production")
    estimate = candidate.estimate("ips")
    assert estimate.value == pytest.approx(feed.value("candidate"), abs=3 * estimate.stderr)
    assert 0 < candidate.lift_lower < lift < candidate.lift_upper < 1.2 * lift


def test_pseudo_inverse_is_right_where_positions_are_drawn_on_their_own_and_holds_where_they_are_not():
    rng, pays = np.random.default_rng(0), np.array([0.1, 0.5, 0.9])
    shown = rng.choice(3, (20_000, 2), p=[0.5, 0.3, 0.2])
    logs = pl.DataFrame({"shown": shown.tolist(), "clicks": pays[shown] @ [1, 0.5]})
    production, candidate = ({"probabilities": dict(enumerate(p))} for p in ([0.5, 0.3, 0.2], [0.3, 0.3, 0.4]))
    result = only(logs, candidate, weighting="pseudo_inverse", production=production, repeats=True)
    assert (result.verdict, result.estimate("ips").value) == ("launch", pytest.approx(1.5 * 0.54, rel=0.02))
    result = only(drawn(20_000, sharper=2), weighting="pseudo_inverse")
    assert result.verdict == "hold" and "never shows an item twice" in said(result)


@pytest.mark.parametrize("weighting", WEIGHTINGS)
def test_lists_of_any_lengths_give_the_same_figures_in_both_layouts(weighting):
    length = 1 + pl.col("request_id") % 4
    logs = drawn(1200, sharper=1.3).with_columns(pl.col("shown", "clicks", "revenue").list.head(length))
    more = {"offered": -1, "production_scores": -9.0, "candidate_scores": 0.0}
    logs = logs.with_columns(pl.concat_list(k, v).list.head(10 + pl.col("request_id") % 2) for k, v in more.items())
    wide, long = (evaluate(logs, CANDIDATE, layout, weighting) for layout in (WIDE, LONG))
    assert (wide.rows, wide.counts["evaluated"], long.rows) == (1200, 1200, 3000)
    for figure in ("value", "lift_lower", "lift_upper", "ess", "mean_weight"):
        assert getattr(wide.candidates["new"], figure) == pytest.approx(getattr(long.candidates["new"], figure))


@pytest.mark.parametrize("weighting", ["whole", "independent", "position_based"])
def test_what_production_could_not_show_is_known_exactly(weighting):
    logs = one_request(shown=["c"], clicks=[1], wider=["a", "b", "c", "d"])
    assert only(logs, {"uniform": "wider"}, weighting=weighting).unsupported == pytest.approx(1 / 4)


@pytest.mark.parametrize(("weighting", "share"), [("independent", 1 / 2), ("position_based", 1 / (1 + 2**0.7))])
def test_the_positions_that_a_candidate_cannot_fill_are_unsupported(weighting, share):
    assert only(one_request(few=["c"]), {"uniform": "few"}, weighting=weighting).unsupported == pytest.approx(share)


def test_a_family_gives_each_setting_its_own_figures():
    logs = drawn(2000, sharper=1.2)
    family = evaluate(logs, CANDIDATE | {"temperature": [0.5, 2]}).candidates
    for temperature in (0.5, 2):
        assert family[f"new/{temperature}"].value == only(logs, CANDIDATE | {"temperature": temperature}).value


def test_a_function_is_asked_once_for_each_slate():
    logs, rows = drawn(300, sharper=1.2), []

    def scores(frame):
        rows.append(frame.height)
        return frame["candidate_scores"]

    function = {"function": scores, "returns": "scores", "actions": "offered", "temperature": 1}
    assert (only(logs, function).value, sum(rows)) == (only(logs).value, 300)


def test_scores_that_change_down_the_slate_serve_only_the_conditional_weightings():
    logs = by_position(drawn(200)).with_columns(pl.col("candidate_scores") * (1 + pl.col("position")))
    assert evaluate(logs, layout=dict(LONG), weighting="cascade").candidates["new"].verdict == "hold"
    with pytest.raises(ope.InputError, match="row 2 are not those of its slate's first row"):
        evaluate(logs, layout=dict(LONG), weighting="independent")


@pytest.mark.parametrize("weighting", ["whole", "position_based"])
@pytest.mark.parametrize("wrong", [{"temperature": 1.2}, {"temperature": None}, {"scores": "candidate_scores"}])
def test_a_wrong_production_is_invalid_without_any_propensity(weighting, wrong):
    production = {key: value for key, value in (PRODUCTION | wrong).items() if value}
    assert only(drawn(5000, noise=0.5), weighting=weighting, production=production).verdict == "invalid"


@pytest.mark.parametrize(
    ("weighting", "right"),
    [
        ("whole", [1 / 2, 1 / 3]),
        ("whole", 1 / 6),
        *((weighting, [1 / 2, second]) for weighting in ("independent", "position_based") for second in (1 / 3, 1 / 4)),
    ],
)
def test_logged_propensities_audit_production_row_by_row(weighting, right):
    plain = only(one_request(), weighting=weighting).estimate("ips").value
    candidate = only(one_request(propensity=right), weighting=weighting)
    assert (candidate.verdict, candidate.estimate("ips").value) == ("hold", pytest.approx(plain))
    wrong = only(one_request(propensity=(0.9 * np.array(right)).tolist()), weighting=weighting)
    assert wrong.verdict == "invalid" and "row 1" in said(wrong)


@pytest.mark.parametrize(("propensity", "target"), [([1 / 2, 1 / 3], [1 / 6, 3 / 5]), (1 / 6, 1 / 10)])
def test_probabilities_may_be_logged_as_lists_or_for_the_whole_slate(propensity, target):
    logs = one_request(propensity=propensity, target=target)
    assert only(logs, {"target": "target"}, production=None).estimate("ips").value == pytest.approx(11 * 0.6)


def test_each_slates_propensities_may_be_in_a_sense_of_their_own():
    logs = pl.concat([one_request(propensity=[1 / 2, 1 / 3]), one_request(propensity=[1 / 2, 1 / 4])])
    assert only(logs, weighting="position_based").verdict == "hold"


def test_a_true_two_percent_launches_and_a_copy_holds():
    feed = Feed.build(sharper=1.14)
    rewards = {"clicks": {"range": [0, 1]}, "revenue": {"margin": "2%"}}
    result = evaluate(
        feed.draw(200_000, np.random.default_rng(0)),
        user="user_id",
        looks=30,
        rewards=rewards,
        candidates={"new": CANDIDATE, "copy": PRODUCTION},
    )
    assert 0.02 < feed.value("candidate") / feed.value("production") - 1 < 0.025
    assert (result.candidates["new"].verdict, result.candidates["copy"].verdict) == ("launch", "hold")
