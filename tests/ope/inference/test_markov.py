"""State weights: their estimate, their bounds, the check of their assumption, and the verdicts that they give."""

from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

import ope
from ope.aggregates import transitions
from tests.calibration.state_weights import FALSE, TRUE, trials
from tests.episodes import declared
from tests.ope.families_kit import close, only, reference

EPISODES = {"episode": "episode", "step": "step", "markov_state": "state"}
LAKE, TAXI, MAZE = TRUE["FrozenLake"], TRUE["Taxi"], TRUE["A random maze"]


def judged(task, policy, logs=None, **keys):
    logs = task.draw(np.random.default_rng(0)) if logs is None else logs
    return ope.evaluate(logs, **task.keys | {"candidates": {"new": declared(policy)}} | keys).candidates["new"]


def with_columns(task, policy, logger=None):
    """Logs that give only the logged action's two probabilities, and the keys that read them."""
    logger = task.production if logger is None else logger
    logs = task.world.draw(logger, task.episodes, np.random.default_rng(0))
    taken = logs["state"].to_numpy(), logs["action"].to_numpy()
    keys = {key: each for key, each in task.keys.items() if key != "production"} | EPISODES
    return logs.with_columns(propensity=logger[taken], target=policy[taken]), keys


def checks(findings):
    return [each.check for each in findings]


def assumed(outcome):
    return {each.name: each.checked for each in outcome.assumptions}


class TestTheEstimate:
    def test_by_hand(self):
        # The candidate reaches b with probability 0.8, and there earns 1.5 / 2 of 10; in c it earns 4.
        logs = {
            "episode": [0, 0, 1, 1, 2, 2],
            "step": [1, 2] * 3,
            "state": list("ababac"),
            "target": [0.4, 0.75, 0.4, 0.25, 0.2, 0.5],
            "reward": [1.0, 10.0, 1.0, 0.0, 0.0, 4.0],
        }
        outcome = only(logs, **EPISODES, propensity=0.5, discount=0.5)
        assert outcome.variant("state_ips").value == pytest.approx(0.8 + 0.5 * (0.8 * 7.5 + 0.2 * 4))
        assert (outcome.verdict, outcome.warnings[-1].check) == ("hold", "markov_state")

    def test_it_is_the_doubly_robust_sum(self):
        """With V and nu from linear algebra, in a world whose episodes end long before the horizon."""
        logs, keys = with_columns(LAKE, LAKE.world.epsilon_greedy(0.6), LAKE.world.epsilon_greedy(0.8))
        state, reward, weight = logs["state"].to_numpy(), logs["reward"].to_numpy(), logs["target"] / logs["propensity"]
        first, weight = (logs["step"] == 0).to_numpy(), weight.to_numpy()
        following = np.where(np.roll(first, -1), 16, np.roll(state, -1))
        moves, total = np.zeros((17, 17)), np.bincount(state, weight, 17).clip(1e-9)
        np.add.at(moves, (state, following), weight / total[state])
        inverse = np.linalg.inv(np.eye(17) - moves)
        values, nu = inverse @ (np.bincount(state, weight * reward, 17) / total), inverse[0] * first.sum() / total
        terms = first * values[state] + nu[state] * weight * (reward + values[following] - values[state])
        by_episode = np.bincount(logs["episode"], terms)
        estimate = only(logs, **keys | {"horizon": 1000}).variant("state_ips")
        assert estimate.value == pytest.approx(by_episode.mean(), rel=1e-6)
        assert estimate.stderr == pytest.approx(by_episode.std() / np.sqrt(len(by_episode)), rel=0.3)

    def test_a_horizon_that_no_episode_nears_costs_no_time(self):
        policy = LAKE.world.epsilon_greedy(0.1)
        near, far = (judged(LAKE, policy, horizon=horizon).value for horizon in (10_000, 10**9))
        assert near == pytest.approx(far)

    def test_actions_that_were_never_logged_are_not_blamed_on_thin_states(self):
        outcome = judged(LAKE, LAKE.production, candidates={"new": {"always": 9}})
        assert outcome.verdict == "hold" and "thin_states" not in checks(outcome.reasons)

    def test_one_step_and_one_state_give_snips(self):
        logs = reference("bandit")[0].with_row_index("episode").with_columns(step=0, state=0)
        outcome = only(logs, **EPISODES)
        assert outcome.variant("state_ips").value == pytest.approx(outcome.estimate("snips").value)
        assert outcome.variant("state_ips").mean_weight == close(outcome.mean_weight)
        assert outcome.variant("state_ips").ess == close(outcome.ess)

    @pytest.mark.parametrize("horizon", [None, 30])
    def test_the_horizon_is_not_taken_for_an_ending(self, horizon):
        greedy = MAZE.world.epsilon_greedy(0)
        outcome = judged(MAZE, greedy, horizon=horizon)
        assert outcome.value == pytest.approx(MAZE.world.value(greedy), rel=0.01)

    def test_a_row_that_stands_for_two_counts_twice(self):
        logs, keys = with_columns(replace(LAKE, episodes=300), LAKE.world.epsilon_greedy(0.1))
        twice = pl.concat([logs, logs.filter(pl.col("episode") < 100).with_columns(pl.col("episode") + 300)])
        thinned = logs.with_columns(drop=0.5 * (pl.col("episode") < 100))
        estimates = only(twice, **keys), only(thinned, **keys, drop_probability="drop")
        assert estimates[0].variant("state_ips").value == close(estimates[1].variant("state_ips").value)

    def test_a_candidate_that_matches_nothing_has_no_estimate(self):
        logs, keys = with_columns(LAKE, 0 * LAKE.production)
        outcome = only(logs, **keys)
        assert (outcome.variant("state_ips").value, outcome.variant("state_ips").mean_weight) == (None, 0)
        assert outcome.verdict == "hold"

    @pytest.mark.parametrize("episodes", [1, 2, 5])
    def test_very_few_episodes_hold(self, episodes):
        outcome = judged(replace(TAXI, episodes=episodes), TAXI.world.epsilon_greedy(0.1))
        assert outcome.verdict == "hold"
        assert -2000 <= outcome.lower <= outcome.value <= outcome.upper <= 4000

    @pytest.mark.parametrize("limit", ["MAX_STATES", "MAX_MOVES"])
    def test_too_many_states_are_refused(self, monkeypatch, limit):
        monkeypatch.setattr(transitions, limit, 10)
        with pytest.raises(ope.InputError, match="coarser states"):
            judged(LAKE, LAKE.production)


@pytest.mark.parametrize("horizon", [None, 200])
def test_row_order_and_the_split_into_days_change_no_figure(tmp_path, horizon):
    """Each day lacks some states, has its own longest episode, and keeps more groups than the whole."""
    task = replace(TRUE["3,000 rare states"], episodes=1500)
    logs = task.draw(np.random.default_rng(0)).filter(pl.col("step") <= pl.col("episode") // 300)
    logs = logs.with_columns(seen=pl.format("s{}", "seen"))
    for (day,), rows in logs.sample(fraction=1, shuffle=True, seed=0).group_by(pl.col("episode") // 250):
        (tmp_path / f"date=2024-03-0{day + 1}").mkdir()
        rows.write_parquet(tmp_path / f"date=2024-03-0{day + 1}" / "logs.parquet")
    whole, split = (judged(task, task.ties[0], each, horizon=horizon) for each in (logs, tmp_path))
    for figure in ("value", "lower", "upper", "lift_lower", "lift_upper", "ess"):
        assert getattr(split, figure) == pytest.approx(getattr(whole, figure), rel=1e-7)


class TestVerdicts:
    @pytest.mark.parametrize("name", ["Taxi", "FrozenLake"])
    def test_distant_candidates_get_the_right_one(self, name):
        table = trials(name, TRUE[name], logs=2)
        assert table.filter(~pl.col("tie"))["right"].all()
        assert not table.filter("tie")["launch"].any()

    def test_only_a_declared_assumption_decides(self):
        greedy = LAKE.world.epsilon_greedy(0)
        declaring, silent = judged(LAKE, greedy, min_ess=500), judged(LAKE, greedy, min_ess=500, assume=[])
        assert (declaring.verdict, assumed(declaring)["markov"], declaring.warnings) == ("launch", True, [])
        assert (silent.verdict, "markov" in assumed(silent)) == ("hold", False)
        assert silent.ess < 500 < declaring.ess == declaring.variant("state_ips").ess
        assert "min_ess" in checks(judged(LAKE, greedy, min_ess=1900).reasons)

    def test_a_copy_of_production_has_no_lift(self):
        outcome = judged(LAKE, LAKE.production)
        assert (outcome.verdict, outcome.lift, outcome.lift_lower, outcome.lift_upper) == ("hold", 0, 0, 0)

    def test_harm_in_states_that_are_seldom_seen_is_charged(self):
        """A rare state's one visit cannot show what the candidate changes there, so the chain sees only the gain."""
        task = TRUE["3,000 rare states"]
        outcome = judged(task, task.ties[0])
        assert outcome.lift > 3 * outcome.variant("state_ips").stderr
        assert (outcome.verdict, checks(outcome.reasons)) == ("hold", ["thin_states"])

    def test_a_candidate_that_gets_stuck_is_rejected(self):
        """At the start it walks into the lake's edge for ever."""
        stuck = LAKE.world.epsilon_greedy(0).copy()
        stuck[:4] = np.eye(4)[3]
        outcome = judged(LAKE, stuck)
        assert (outcome.verdict, outcome.value) == ("reject", pytest.approx(0, abs=0.01))

    @pytest.mark.parametrize("production_is_known", [True, False])
    def test_actions_that_production_never_takes_are_priced_at_the_worst(self, production_is_known):
        """But for one action in one state, the candidate is far better than production."""
        logger, candidate = LAKE.production.copy(), LAKE.world.epsilon_greedy(0).copy()
        logger[4], candidate[4] = [0.85, 0, 0.075, 0.075], [0.1, 0.9, 0, 0]
        candidate[9] = logger[9]
        assert LAKE.world.value(candidate) < LAKE.world.value(logger)
        logs, keys = with_columns(LAKE, candidate, logger)
        policies = {"production": declared(logger), "candidates": {"new": declared(candidate)}}
        (outcome,) = ope.evaluate(logs, **keys, **policies if production_is_known else {}).candidates.values()
        assert outcome.verdict == "hold"
        assert outcome.lower <= LAKE.world.value(candidate) <= outcome.upper

    def test_the_logged_probabilities_are_enough_where_the_worst_is_near(self):
        logs, keys = with_columns(LAKE, LAKE.world.epsilon_greedy(0))
        assert only(logs, **keys).verdict == "launch"

    def test_users_widen_the_bounds(self):
        """Each user has ten copies of one episode, which are worth no more than one."""
        logs = replace(LAKE, episodes=400).draw(np.random.default_rng(0)).with_columns(user="episode")
        copies = pl.concat(logs.with_columns(pl.col("episode") + 400 * copy) for copy in range(10))
        once, tenfold = (judged(LAKE, LAKE.world.epsilon_greedy(0.1), each, user="user") for each in (logs, copies))
        assert tenfold.variant("state_ips").stderr == pytest.approx(once.variant("state_ips").stderr)

    def test_a_production_that_changed_widens_the_bounds(self):
        """Its pooled moves are not those of any policy that ran, and earn something else within the horizon."""
        task, rng = replace(LAKE, episodes=6000), np.random.default_rng(0)
        loggers, candidate, halves = map(LAKE.world.epsilon_greedy, (0.02, 1)), LAKE.world.epsilon_greedy(0.2), []
        for index, logger in enumerate(loggers):
            logs = task.world.draw(logger, task.episodes, rng).with_columns(pl.col("episode") + index * task.episodes)
            taken = logs["state"].to_numpy(), logs["action"].to_numpy()
            halves.append(logs.with_columns(propensity=logger[taken], target=candidate[taken]))
        outcome = only(pl.concat(halves), **with_columns(LAKE, candidate)[1])
        assert "markov" in assumed(outcome)
        misfit = abs(outcome.value - outcome.variant("state_ips").value)
        assert outcome.lift - outcome.lift_lower > misfit > 0.01
        assert outcome.lower < LAKE.world.value(candidate) < outcome.upper


class TestTheCheck:
    @pytest.mark.parametrize(
        "name", ["Taxi, less the passenger and the goal", "FrozenLake, less the column", "A cost one step later"]
    )
    def test_a_state_that_hides_something_is_caught(self, name):
        outcome = judged(FALSE[name], FALSE[name].ties[0])
        assert (outcome.verdict, checks(outcome.reasons)[0]) == ("hold", "markov")
        assert "markov" not in assumed(outcome)

    def test_a_reward_that_comes_only_at_the_horizon_needs_the_step_in_the_state(self):
        logs = MAZE.draw(np.random.default_rng(0)).with_columns(pl.col("reward") * (pl.col("step") == 29))
        timed = logs.with_columns(seen=pl.format("{} {}", "state", "step"))
        outcomes = [judged(MAZE, MAZE.world.epsilon_greedy(0.2), each, reward_range=[0, 1]) for each in (logs, timed)]
        assert ["markov" in assumed(each) for each in outcomes] == [False, True]

    def test_whole_episodes_still_decide_what_they_can(self):
        task = FALSE["Taxi, less the passenger and the goal"]
        outcome = judged(task, task.world.epsilon_greedy(0.36))
        assert (outcome.verdict, "markov" in checks(outcome.warnings)) == ("reject", True)


class TestWithTheRestOfTheGate:
    LOGS = LAKE.draw(np.random.default_rng(0)).with_columns(steps=1.0, at_start=1.0 * (pl.col("state") == 0))

    def evaluate(self, epsilons, rewards=None, logs=LOGS, **keys):
        candidates = {str(each): declared(LAKE.world.epsilon_greedy(each)) for each in epsilons}
        keys = LAKE.keys | keys
        rewards = {"reward": {"return_range": keys.pop("return_range")}} | (rewards or {})
        return ope.evaluate(logs, **keys, candidates=candidates, rewards=rewards)

    @staticmethod
    def total(reward, epsilon):
        """The exact return of another reward, given as an array [state, action, outcome]."""
        world = replace(LAKE.world, reward=np.broadcast_to(reward, LAKE.world.reward.shape))
        return world.value(LAKE.world.epsilon_greedy(epsilon))

    @pytest.mark.parametrize(
        ("limit", "verdict"),
        [
            ({"margin": 5}, "reject"),
            ({"margin": 40}, "launch"),
            ({"at_most": 30}, "reject"),
            ({"at_most": 55}, "launch"),
        ],
    )
    def test_guardrails(self, limit, verdict):
        outcome = self.evaluate([0], {"steps": {"goal": "minimize", "range": [0, 1]} | limit}).candidates["0"]
        assert outcome.verdict == verdict
        assert outcome.rewards["steps"].lower < self.total(1.0, 0) < outcome.rewards["steps"].upper

    def test_a_ratio(self):
        outcome = self.evaluate([0], {"at_start": {"per": "steps", "range": [0, 1], "margin": "50%"}}).candidates["0"]
        share, truth = outcome.rewards["at_start"], self.total(np.eye(16)[0][:, None, None], 0) / self.total(1.0, 0)
        assert share.value == pytest.approx(truth, rel=0.1)
        assert (outcome.verdict, share.lower < truth < share.upper) == ("launch", True)

    @pytest.mark.parametrize("key", ["baseline", "incumbent"])
    def test_another_candidate_to_beat(self, key):
        result = self.evaluate([0, 0.05, 0.1], **{key: "0.05"})
        verdicts = [result.candidates[name].verdict for name in ("0", "0.1")]
        assert verdicts == ["launch", "hold" if key == "baseline" else "reject"]
        gap, truth = result.comparisons[0], self.total(LAKE.world.reward, 0) - self.total(LAKE.world.reward, 0.05)
        assert 0 < gap.lower < truth < gap.upper

    def by_day(self, logs):
        days = pl.Series([date(2024, 3, 1) + timedelta(day) for day in range(10)])
        return logs.with_columns(time=days.gather(logs["episode"] % 10).cast(pl.Datetime))

    def test_each_day_has_its_lift(self):
        outcome = self.evaluate([0], logs=self.by_day(self.LOGS), time="time").candidates["0"]
        assert (outcome.verdict, len(outcome.days)) == ("launch", 10)
        assert all(abs(day.lift - outcome.lift) < 4 * day.lift_stderr < 0.3 for day in outcome.days)

    def test_a_lift_that_has_gone_holds(self):
        """In the last two days it is the holes that pay."""
        falls = (
            (pl.col("step") == pl.col("step").max().over("episode")) & (pl.col("step") < 99) & (pl.col("reward") == 0)
        )
        logs = self.by_day(self.LOGS).with_columns(
            reward=pl.when(pl.col("episode") % 10 < 8).then("reward").otherwise(falls)
        )
        outcome = self.evaluate([0], logs=logs, time="time").candidates["0"]
        assert (outcome.verdict, checks(outcome.reasons)) == ("hold", ["lift_changed"])

    def test_a_plan_is_for_the_state_weights(self):
        task, candidate = replace(LAKE, episodes=60), LAKE.world.epsilon_greedy(0)
        logs, keys = task.draw(np.random.default_rng(0)), task.keys | {"candidates": {"new": declared(candidate)}}
        assert checks(judged(task, candidate, logs).reasons)[0] == "min_ess"
        plan = ope.plan(logs, lift=0.5, **keys).candidates["new"]
        assert len(logs) < plan.rows_needed < 8 * len(logs)
