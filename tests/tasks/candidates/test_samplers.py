"""A team's serving code as production and as a candidate."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import ope
from ope.errors import ConfigError, InputError
from ope.tasks.report import terminal
from tests.feeds import by_position
from tests.nights import CONFIG, Project, assert_same_figures, read_days
from tests.rankers import Ranked, gaussian, swaps

FEED = Ranked.build("gaussian", better=0.15, offered=12, slots=4)
LOGS = FEED.draw(600, np.random.default_rng(0))
NEW = FEED.policy("candidate_scores")


def on_feed(logs=LOGS, candidates=None, weighting="position_based", production=None, **more):
    keywords = FEED.keywords(weighting, draws=32, **(production or {})) | more
    return ope.evaluate(logs, candidates=candidates or {"new": NEW}, caps=[], **keywords)


def figures(result, name="new"):
    candidate = result.candidates[name]
    return [candidate.lift, candidate.lift_lower, candidate.lift_upper, candidate.unsupported]


def reasons(candidate):
    return " ".join(f"{reason.message} {reason.remedy}" for reason in candidate.reasons)


# Single decisions among three actions, where every probability is known.
MEANS, OLD_ODDS, NEW_ODDS = np.array([0.2, 0.5, 0.8]), np.array([0.7, 0.25, 0.05]), np.array([0.3, 0.3, 0.4])


def drawing(odds):
    return lambda batch, rng: odds.cumsum().searchsorted(rng.random(batch.height))


def decisions(rows, seed=0):
    """Each reward is its action's mean, so that only the draws bring noise."""
    action = np.random.default_rng(seed).choice(3, rows, p=OLD_ODDS)
    return pl.DataFrame({"id": np.arange(rows), "action": action, "reward": MEANS[action]})


def sampled(odds, **more):
    return {"sampler": drawing(odds), "features": ["id"]} | more


def described(odds):
    return {"probabilities": dict(enumerate(odds.tolist()))}


def on_decisions(logs, production, **candidates):
    return ope.evaluate(logs, action="action", id="id", production=production, candidates=candidates, caps=[])


class TestEstimates:
    @pytest.mark.parametrize(("old", "new"), [(sampled, sampled), (sampled, described), (described, sampled)])
    def test_single_decisions_get_the_true_lift(self, old, new):
        candidate = on_decisions(decisions(2000), old(OLD_ODDS), new=new(NEW_ODDS)).candidates["new"]
        assert candidate.verdict == "launch"
        assert candidate.lift_lower < (NEW_ODDS - OLD_ODDS) @ MEANS < candidate.lift_upper
        assert candidate.lift_upper - candidate.lift_lower < 0.08

    def test_with_few_draws_the_weights_and_what_is_outside_the_pool_still_add_up(self):
        """Dividing frequencies would fail here: the best action is missing from most pools."""
        candidate = on_decisions(decisions(4000), sampled(OLD_ODDS, draws=4), new=sampled(NEW_ODDS)).candidates["new"]
        assert candidate.unsupported == pytest.approx(NEW_ODDS @ (1 - OLD_ODDS) ** 5, abs=0.02)
        assert candidate.mean_weight + candidate.unsupported == pytest.approx(1, abs=0.04)

    def test_a_sampled_candidate_needs_only_logged_propensities(self):
        logs = decisions(1000)
        logs = logs.with_columns(propensity=OLD_ODDS[logs["action"].to_numpy()])
        candidate = on_decisions(logs, None, new=sampled(NEW_ODDS)).candidates["new"]
        assert candidate.lower < NEW_ODDS @ MEANS < candidate.upper < candidate.lower + 0.2

    @pytest.mark.parametrize("weighting", ["position_based", "independent"])
    def test_a_feed_gets_its_true_lift_and_a_copy_exactly_none(self, weighting):
        copy = FEED.policy("production_scores") | {"sampler": lambda batch, rng: FEED.sampler(batch, rng)}
        result = on_feed(candidates={"new": NEW, "copy": copy}, weighting=weighting)
        new, copy = result.candidates.values()
        truth = FEED.value("candidate_scores", 100) - FEED.value("production_scores", 100)
        assert truth - 0.03 < new.lift_lower < truth < new.lift_upper
        assert (copy.verdict, copy.lift, copy.unsupported) == ("hold", 0, 0)

    def test_a_sampler_that_draws_as_a_softmax_does_agrees_with_that_softmax(self):
        feed = replace(FEED, scheme=lambda scores, rng: np.argsort(-scores - rng.gumbel(size=scores.shape)))

        def serve(batch, rng):
            scores, offered = (batch[name].list.to_array(12).to_numpy() for name in ("scores", "offered"))
            return np.take_along_axis(offered, feed.scheme(scores, rng)[:, :4], axis=1)

        logs = LOGS.with_columns(shown=serve(LOGS.rename({"production_scores": "scores"}), np.random.default_rng(1)))
        old, new = ({"scores": name, "actions": "offered"} for name in ("production_scores", "candidate_scores"))
        ways = [{"temperature": 1}, {"sampler": serve, "draws": 128}]
        lifts = [
            ope.evaluate(logs, candidates={"new": new | second}, **FEED.keywords() | {"production": old | first})
            for first, second in [(ways[0], ways[0]), (ways[0], ways[1]), (ways[1], ways[0]), (ways[1], ways[1])]
        ]
        exact, *others = (result.candidates["new"].lift for result in lifts)
        assert others == pytest.approx([exact] * 3, abs=0.008)

    def test_families_vary_the_blend_or_the_scale_of_the_scores(self):
        halved = LOGS.with_columns(halved=pl.col("candidate_scores") / 2)
        candidates = {"b": NEW | {"blend": [0.5, 1]}, "t": NEW | {"temperature": [2]}, "h": NEW | {"scores": "halved"}}
        result = on_feed(halved.head(150), candidates).candidates
        assert result["b/0.5"].lift == pytest.approx(result["b/1"].lift / 2)
        assert result["t/2"].lift == result["h"].lift != result["b/1"].lift

    def test_the_examination_is_estimated_from_the_pool(self):
        def shuffled(batch, rng):
            return rng.permuted(np.tile(np.arange(3), (batch.height, 1)), axis=1)

        shown = shuffled(pl.DataFrame({"row": range(1500)}), np.random.default_rng(0))
        logs = pl.DataFrame({"shown": shown, "reward": MEANS[shown] * [1, 0.5, 0.25]})
        policy = {"sampler": shuffled, "draws": 8}
        result = ope.evaluate(
            logs, shown="shown", weighting="position_based", production=policy, candidates={"copy": policy}
        )
        assert result.models["examination"]["by_position"] == pytest.approx([1, 0.5, 0.25], rel=0.1)


@pytest.fixture(scope="module")
def usual():
    return figures(on_feed(LOGS.head(200)))


class TestSameRowsSameFigures:
    def test_whatever_the_order_the_files_or_their_format(self, usual, tmp_path):
        rows = LOGS.head(200).sample(fraction=1, shuffle=True, seed=0)
        rows.head(70).write_parquet(tmp_path / "a.parquet")
        rows.slice(70, 60).write_ndjson(tmp_path / "b.jsonl")
        lists = [name for name, kind in rows.schema.items() if kind == pl.List]
        as_text = [
            pl.format("[{}]", pl.col(name).cast(pl.List(pl.String)).list.join(",")).alias(name) for name in lists
        ]
        rows.tail(70).with_columns(as_text).write_csv(tmp_path / "c.csv")
        assert figures(on_feed(tmp_path)) == pytest.approx(usual, rel=1e-9)

    def test_with_a_row_for_each_position(self, usual):
        positions = by_position(LOGS.head(200), "clicks")
        layout = {"shown": None, "id": None, "slate": "request_id", "position": "position", "action": "shown"}
        assert figures(on_feed(positions, **layout)) == pytest.approx(usual, rel=1e-9)

    def test_beside_another_candidate(self, usual):
        other = NEW | {"draws": 8, "temperature": 3}
        assert figures(on_feed(LOGS.head(200), {"other": other, "new": NEW}, alpha=0.1)) == pytest.approx(usual)

    @pytest.mark.parametrize(
        "form",
        [
            pl.Series,
            lambda items: pl.Series(items).arr.to_list(),
            np.ndarray.tolist,
            lambda items: items.astype(str),
            lambda items: np.tile(items, 2),
            lambda items: pl.Series(np.tile(items, 2)),
        ],
    )
    def test_whatever_the_form_of_the_answer(self, usual, form):
        candidate = NEW | {"sampler": lambda batch, rng: form(FEED.sampler(batch, rng))}
        assert figures(on_feed(LOGS.head(200), {"new": candidate})) == pytest.approx(usual, rel=1e-9)


class TestWhatAHoldNeeds:
    """The candidate moves 30% to the best action, which production takes often, seldom or never."""

    @staticmethod
    def held(share, draws, rows):
        old, new = np.array([0.5, 0.5 - share, share]), np.array([0.5, 0.2 - share, 0.3 + share])
        rng = np.random.default_rng(1)
        action = rng.choice(3, rows, p=old)
        logs = pl.DataFrame({"id": np.arange(rows), "action": action, "reward": rng.random(rows) < MEANS[action]})
        keywords = {"action": "action", "id": "id", "production": sampled(old, draws=draws)}
        keywords |= {"candidates": {"new": sampled(new)}}
        return ope.evaluate(logs, **keywords).candidates["new"], ope.plan(logs, lift="20%", **keywords).candidates[
            "new"
        ]

    def test_more_rows(self):
        candidate, plan = self.held(0.15, 64, 40)
        assert "times as many rows should settle it" in reasons(candidate)
        assert [option.kind for option in plan.options if option.keeps_the_logs] == ["today"]

    def test_more_draws_and_following_that_advice_launches(self):
        candidate, plan = self.held(0.1, 4, 1500)
        assert "It needs more draws: set draws = " in reasons(candidate)
        assert (plan.obstacle, plan.proposed.kind) == ("draws", "draws")
        assert self.held(0.1, int(plan.proposed.config.split()[-1]), 1500)[0].verdict == "launch"

    def test_more_exploration(self):
        candidate, plan = self.held(0, 16, 1500)
        assert "production needs more exploration: it hardly ever shows 29.7%" in reasons(candidate)
        assert plan.obstacle == "support"
        assert "draws" not in [option.kind for option in plan.options]


def test_an_incumbent_is_compared_on_the_same_draws():
    policies = {"old": sampled(np.array([0.6, 0.3, 0.1])), "new": sampled(NEW_ODDS)}
    keywords = {"action": "action", "id": "id", "production": sampled(OLD_ODDS, draws=128), "incumbent": "old"}
    candidate = ope.evaluate(decisions(1500), candidates=policies, **keywords).candidates["new"]
    assert candidate.verdict == "launch"
    assert candidate.lift_lower < (NEW_ODDS - [0.6, 0.3, 0.1]) @ MEANS < candidate.lift_upper


class TestCanaries:
    """Production never takes the best action. From the second of two days, a fifth of the traffic follows `new`."""

    OLD = np.array([0.7, 0.3, 0])

    def evaluate(self, **canary):
        rng, day = np.random.default_rng(0), np.arange(1600) % 2
        is_canary = (day == 1) & (rng.random(1600) < 0.2)
        action = np.where(is_canary, rng.choice(3, 1600, p=NEW_ODDS), rng.choice(3, 1600, p=self.OLD))
        time = np.datetime64("2024-03-04", "us") + (24 * day + 12).astype("timedelta64[h]")
        logs = pl.DataFrame({"id": range(1600), "time": time, "action": action, "reward": MEANS[action]})
        new = sampled(NEW_ODDS, canary=0.2, canary_since="2024-03-05") | canary
        candidates = {"new": new, "worse": sampled(np.array([1.0, 0, 0]))}
        keywords = {"action": "action", "id": "id", "time": "time", "production": sampled(self.OLD, draws=128)}
        return ope.evaluate(logs, candidates=candidates, **keywords).candidates

    def test_production_alone_stays_the_policy_to_beat(self):
        new, worse, _ = self.evaluate().values()
        assert (new.verdict, worse.verdict) == ("launch", "reject")
        assert new.lift_lower < (NEW_ODDS - self.OLD) @ MEANS < new.lift_upper < new.lift_lower + 0.15
        assert worse.lift == pytest.approx(MEANS[0] - self.OLD @ MEANS, abs=0.015)

    @pytest.mark.parametrize("wrong", [{"canary": 0.05}, {"canary_since": "2024-03-04"}])
    def test_a_wrong_share_or_start_is_invalid(self, wrong):
        assert self.evaluate(**wrong)["new"].verdict == "invalid"

    def test_a_canary_reaches_the_items_that_a_feed_never_shows(self):
        old, new = (
            lambda batch, rng, first=first: rng.permuted(np.tile([first, 1], (batch.height, 1)), axis=1)
            for first in (0, 2)
        )
        rng, rows = np.random.default_rng(0), pl.DataFrame({"id": range(1000)})
        shown = np.where(rng.random((1000, 1)) < 0.2, new(rows, rng), old(rows, rng))
        result = ope.evaluate(
            rows.with_columns(shown=pl.Series(shown), reward=pl.Series(MEANS[shown] * [1, 0.5])),
            **{"shown": "shown", "weighting": "position_based", "assume": ["position_based"], "examination": [1, 0.5]},
            production={"sampler": old, "draws": 64},
            candidates={"new": {"sampler": new, "canary": 0.2}},
        ).candidates["new"]
        assert result.verdict == "launch"
        assert result.lift_lower < 0.75 * (MEANS[2] - MEANS[0]) < result.lift_upper

    def test_a_change_to_the_canarys_code_voids_every_verdict(self, tmp_path):
        config = CONFIG.split("[candidates.bad")[0] + '[window]\ndays = 1\n[production]\nsampler = "old.py:serve"\n'
        project = Project(tmp_path, config + 'draws = 8\n[candidates.new]\nsampler = "new.py:serve"\ncanary = 0.1\n')
        for name in ("old", "new"):
            (tmp_path / f"{name}.py").write_text("def serve(batch, rng): return rng.random(batch.height) < 0.5\n")
        project.log(3, rows=400).night(3)
        assert project.gate("good") in ("launch", "hold")
        (tmp_path / "new.py").write_text("def serve(batch, rng): return rng.random(batch.height) < 0.4\n")
        assert project.gate("good") not in ("launch", "hold")

    def test_both_arms_must_be_samplers(self):
        with pytest.raises(ConfigError, match="both must be samplers, or neither"):
            on_decisions(decisions(10), described(OLD_ODDS), new=sampled(NEW_ODDS, canary=0.1))


def test_a_night_draws_only_for_its_new_day_until_the_sampler_changes(tmp_path):
    config = CONFIG.split("[candidates")[0].replace("[rewards", 'id = "id"\n[rewards') + "[window]\ndays = 4\n"
    config += '[production]\nsampler = "serving.py:old"\ndraws = 16\n[candidates.good]\nsampler = "serving.py:new"\n'
    project, code = Project(tmp_path, config).log(0, 1, 2, rows=100), tmp_path / "serving.py"
    code.write_text(
        "def old(batch, rng): return rng.random(batch.height) < 0.5\n"
        "def new(batch, rng): return rng.random(batch.height) < 0.9\n"
    )
    project.night(2)
    night = project.log(3, rows=100).night(3)
    assert (read_days(night), project.gate()) == ([3], "launch")
    assert_same_figures(night, project.scratch(3))
    code.write_text(code.read_text().replace("0.9", "0.1"))
    assert project.gate() not in ("launch", "reject")
    assert (read_days(project.night(3)), project.gate()) == ([0, 1, 2, 3], "reject")


def test_a_long_job_tells_of_its_progress(monkeypatch, capsys):
    monkeypatch.setattr("ope.tasks.scan.summarise._QUIET_SECONDS", 0)
    with terminal.progress("Reading"):
        on_decisions(decisions(500), sampled(OLD_ODDS, draws=16_000), new=described(NEW_ODDS))
    assert capsys.readouterr().err.splitlines() == ["Evaluated 250 rows so far.", "Evaluated 500 rows so far."]


class TestFaults:
    @pytest.mark.parametrize(
        "scheme", [swaps, lambda scores, rng: gaussian(scores / 2, rng), lambda scores, rng: np.argsort(-scores)]
    )
    def test_the_wrong_serving_code_is_invalid(self, scheme):
        candidate = on_feed(production={"sampler": replace(FEED, scheme=scheme).sampler}).candidates["new"]
        assert candidate.verdict == "invalid"
        assert "not drawn from [production]" in reasons(candidate)

    @pytest.mark.parametrize(
        ("sampler", "told"),
        [
            (lambda batch, rng: 1 / 0, "raised ZeroDivisionError"),
            (lambda batch, rng: None, "returned a NoneType"),
            (lambda batch, rng: np.zeros((3, 4)), "3 rows, for a batch of 32"),
            (lambda batch, rng: np.zeros(batch.height), "one value a row"),
            (lambda batch, rng: np.zeros((batch.height, 4, 2)), "3 dimensions"),
            (lambda batch, rng: pl.Series([[[1]]] * batch.height), "cannot be used"),
            (lambda batch, rng: FEED.sampler(batch, np.random.default_rng()), "from the same random numbers"),
        ],
    )
    def test_a_broken_sampler_spoils_only_its_own_policy(self, sampler, told):
        result = on_feed(LOGS.head(20), {"new": NEW, "broken": NEW | {"sampler": sampler}}).candidates
        assert (result["new"].verdict, result["broken"].verdict) == ("hold", "invalid")
        assert told in reasons(result["broken"])
        with pytest.raises(InputError, match=rf"\[production\]: .*{told}"):
            on_feed(LOGS.head(20), production={"sampler": sampler})

    def test_an_empty_position_is_unsupported_for_a_candidate_and_a_fault_of_productions(self):
        def short(batch, rng):
            return FEED.sampler(batch, rng)[:, :3]

        candidate = on_feed(LOGS.head(20), {"new": FEED.policy("production_scores") | {"sampler": short}})
        assert candidate.candidates["new"].unsupported >= FEED.examination[3] / FEED.examination.sum() - 1e-9
        with pytest.raises(InputError, match="left position 4 empty for row 1"):
            on_feed(LOGS.head(20), production={"sampler": short})

    def test_a_row_without_scores_is_a_bad_row(self):
        logs = LOGS.head(50).with_columns(pl.when(pl.col("request_id") != 7).then("candidate_scores"))
        with pytest.raises(InputError, match="1 of 50 rows"):
            on_feed(logs)
        assert on_feed(logs, max_bad_fraction=0.1).candidates["new"].verdict == "hold"

    def test_a_sampler_never_sees_what_was_shown_or_earned(self):
        seen = set()

        def watching(batch, rng):
            seen.update(batch.columns)
            return FEED.sampler(batch, rng)

        on_feed(LOGS.head(5), {"new": {"scores": "candidate_scores", "actions": "offered", "sampler": watching}})
        assert seen == {*LOGS.columns, "scores"} - {"shown", "clicks"}

    @pytest.mark.parametrize(
        ("keywords", "told"),
        [
            ({"weighting": "whole"}, 'Set logs.weighting to "position_based"'),
            ({"candidates": {"new": NEW | {"features": ["shown"]}}}, "'shown' cannot be a feature"),
            ({"candidates": {"new": NEW | {"epsilon": 0.1}}}, "does its own exploring"),
            ({"candidates": {"new": NEW | {"draws": 10**6}}}, "at most 16384"),
            ({"candidates": {"new": {"scores": "candidate_scores", "draws": 8}}}, "how often a sampler is run"),
        ],
    )
    def test_settings_that_cannot_work_are_refused(self, keywords, told):
        with pytest.raises(ConfigError, match=told):
            on_feed(**keywords)
