import json
import re
from dataclasses import replace
from html import unescape
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

import ope
from ope.result import Result
from ope.tasks.keywords import study_from
from ope.tasks.report import forest, render, tables, terminal, view, wording
from ope.tasks.scan.evaluate import evaluate_logs
from tests.calibration.decisiveness import fortnight
from tests.ope.gate.test_incumbent import KEYS, bucket
from tests.ope.gate.test_incumbent import POLICIES as POLICIES_IN_A_BUCKET
from tests.tasks.tracking.nights import POLICIES, logs

pytestmark = pytest.mark.filterwarnings(
    "error",
    "ignore::ResourceWarning",
    "ignore::pytest.PytestUnraisableExceptionWarning",  # other tests' garbage
)
REFERENCE = Path(__file__).parents[2] / "reference"
HOSTILE = '_<img src=x onerror="alert(1)"> $\\bad{$ 模型\x1b'

LONG_NAMES = [
    name
    for number in range(10)
    for name in (
        f"recommendation_ranker_two_tower_{number}_with_diversity_reranking_and_freshness",
        f"おすすめランキングモデル第{number}版・多様性と鮮度を考慮した再ランキング付き",
    )
]


def page(rows, **keywords):
    return render(evaluate_logs(study_from(None, keywords), rows))


def charts(html):
    """The texts of each chart, which must be well-formed."""
    _, *parts = re.split(r'id="chart-(\w+)"', html)
    pictures = [map(ElementTree.fromstring, re.findall(r"<svg.*?</svg>", part, re.DOTALL)) for part in parts[1::2]]
    texts = ["".join(text.text for svg in svgs for text in svg.iterfind(".//{*}text")) for svgs in pictures]
    return dict(zip(parts[::2], texts, strict=True))


def episodes(count, steps):
    rng = np.random.default_rng(0)
    rows = {"episode": np.repeat(range(count), steps), "step": np.tile(range(steps), count), "propensity": 0.5}
    return pl.DataFrame(rows | {"reward": rng.random(count * steps), "target": rng.choice([0.2, 0.8], count * steps)})


def family():
    rng = np.random.default_rng(0)
    action = rng.integers(3, size=6000)
    reward = (rng.random(len(action)) < np.array([0.1, 0.15, 0.2])[action]).astype(float)
    rows = pl.DataFrame({"action": action, "reward": reward, "scores": np.tile([0.0, 1, 2], (len(action), 1))})
    candidates = {"v7": {"scores": "scores", "temperature": [0.1, 0.2, 0.3, 0.5, 0.7, 1, 2, 3, 5, 10]}}
    return ope.evaluate(rows, action="action", propensity=1 / 3, candidates=candidates)


def test_the_safest_launch_leads_and_not_the_highest_estimate():
    result = ope.evaluate(logs(20_000, 700), candidates=list(POLICIES), time="ts", segments=["country"])
    assert max(result.candidates, key=lambda name: result.candidates[name].value) == "long-shot"
    html = render(result)
    assert "ranker-v7 is ready to launch" in html and "but loses head to head" in html
    assert list(charts(html)) == ["lifts", "weights", "sweep", "clipping", "days"]
    assert re.findall("|".join(POLICIES), charts(html)["lifts"])[:4:3] == ["ranker-v7", "popularity"]
    assert "popularity: 3 of 3 shown to be harmed" in html and "ranker-v7: none of 3" in html
    assert all(reason.message in unescape(html) for one in result.candidates.values() for reason in one.reasons)


def test_no_bar_falls_by_more_than_everything():
    result = ope.evaluate(logs(100), candidates=["long-shot"])
    (candidate,) = result.candidates.values()
    assert candidate.lift_lower < -candidate.logged_value
    ((span,), relative) = forest.spans([candidate])
    assert (relative, span[1], wording.bounds(candidate).split()[0]) == (True, -1, "-100%")


def test_with_a_cost_lower_is_better():
    keywords = {"candidates": ["ranker-v7", "popularity"], "goal": "minimize", "reward_range": (0, 1)}
    result = ope.evaluate(logs(20_000), **keywords)
    assert list(view.ranked(result)) == ["popularity", "ranker-v7"]
    pair = view.rivals(result, "popularity")["ranker-v7"]
    assert view.lead(result, pair) == 1 and pair.lower < pair.difference < pair.upper < 0


def test_users_text_stays_text():
    rows = logs().with_columns(pl.col("reward").alias(HOSTILE), country=pl.lit(HOSTILE))
    candidates = {HOSTILE: "ranker-v7", "_$a$ <b> 模型": "popularity"}
    html = page(rows, name=HOSTILE, reward=HOSTILE, candidates=candidates, segments=["country"])
    assert "<img" not in html and "\x1b" not in html and "&lt;img src=x" in html
    assert {"_$a$ <b> 模型" in texts for texts in charts(html).values()} == {True}


@pytest.mark.parametrize(
    ("change", "headline"),
    [
        (lambda rows: rows.with_columns(propensity=0.0), "The data failed validation"),
        (lambda rows: rows.drop("reward"), "The data failed validation"),
        (lambda rows: rows.clear(), "The data failed validation"),
        (lambda rows: rows.with_columns(target=0.0), "Nothing is ready"),
        (lambda rows: rows.with_columns(reward=0.0), "Nothing is ready"),
        (lambda rows: rows.head(1), "Nothing is ready"),
        (lambda rows: rows.with_columns(target="popularity"), "Keep the production policy"),
    ],
)
def test_absent_figures_are_never_spelled_as_code(change, headline):
    html = page(change(logs().with_columns(target="propensity")))
    assert f"<h2>{headline}" in html
    assert not re.search(
        r"\b(None|nan)\b|>[+-]?inf\b|\de[+-]\d", re.sub(r"<(path|use|g|clipPath) .*?>", "", html, flags=re.DOTALL)
    )


@pytest.mark.parametrize(("count", "steps"), [(300, 12), (5, 4000)])
def test_episodes_show_the_sample_size_by_step(count, steps):
    assert "Steps into the episode" in charts(page(episodes(count, steps), episode="episode", step="step"))["steps"]


def test_long_episodes_show_where_the_sample_runs_out():
    """Half of the episodes end after five steps, and the candidate takes one of two actions for certain."""
    episode, step = pl.col("episode"), pl.col("step")
    rows = episodes(1024, 20).with_columns(target=((episode // 2**step) % 2).cast(float))
    html = page(rows.filter((step < 5) | (episode >= 512)), episode="episode", step="step")
    assert "runs out at step 4 of 20, which is reached by 1,024 episodes. There it is worth 64 episodes" in html
    assert "episodes that reach the step" in charts(html)["steps"] and "a launch: 100" in charts(html)["steps"]
    assert re.search(r">Step 6</th>\s*<td[^>]*>512<", html)


def test_the_sample_does_not_last_through_steps_that_few_episodes_reach():
    rows = episodes(300, 12).with_columns(target=0.5).filter((pl.col("step") < 5) | (pl.col("episode") == 0))
    assert "lasts for 5 steps of 12, and fewer than 100 episodes" in page(rows, episode="episode", step="step")


def test_twenty_long_names_are_all_told_apart_and_detailed():
    html = page(logs(500), candidates=dict.fromkeys(LONG_NAMES, "ranker-v7"))
    assert all(name in texts for name in LONG_NAMES for texts in charts(html).values())
    assert all(f"<summary>{name}</summary>" in html for name in LONG_NAMES)


def test_each_metric_shows_its_direction_limit_and_status():
    rows = logs(40_000).with_columns(cost=1 + 3 * pl.col("reward"), wait=200 - 100 * pl.col("reward"))
    limits = {"cost": ((0, 4), "50%"), "wait": ((0, 200), "2%")}
    rewards = {name: {"goal": "minimize", "range": span, "margin": margin} for name, (span, margin) in limits.items()}
    result = ope.evaluate(rows, rewards=rewards, candidates=["ranker-v7", "popularity"])
    shown = [
        [
            (row["Metric"].note, row["Must be"], row["Result"].text, row["Result"].tone)
            for row in tables.metrics(result, candidate)
        ]
        for candidate in result.candidates.values()
    ]
    assert shown == [
        [("lower is better", "below +50%", "pass", "warning"), ("lower is better", "below +2%", "pass", "good")],
        [("lower is better", "below +50%", "pass", "good"), ("lower is better", "below +2%", "fail", "bad")],
    ]
    assert wording.headline(result, "ranker-v7").endswith("worse than production, but within the margin of 50%.")
    assert wording.headline(result, "popularity").startswith("popularity breaks a guardrail: wait per row rises")


def test_a_family_is_one_verdict_with_a_chart_of_its_settings(capsys):
    result = family()
    best, html = result.best["v7"], render(result)
    assert list(view.listed(result)) == [best] and html.count('class="card') == 1
    assert f"The best temperature of v7 is {result.candidates[best].setting:g}: of those that may launch" in html
    assert all(f"<small>{name}</small>" in html for name in result.candidates)
    assert "Temperature" in "".join(ElementTree.fromstring(result.charts()["families"]).itertext())
    terminal.show(result)
    assert len(capsys.readouterr().out.splitlines()) < 10 + len(result.candidates[best].assumptions)


def test_every_sentence_of_the_banner_names_its_candidate():
    rows = fortnight("a loss for the last 3 days", np.random.default_rng(0), 10_000)
    rows = rows.with_columns(fading="target", steady=pl.col("propensity"))
    result = ope.evaluate(rows, time="ts", candidates=["steady", "fading"], margin="1%")
    assert [each.verdict for each in result.candidates.values()] == ["launch", "hold"]
    first, second = wording.summary(result)
    assert first.startswith("With steady, reward rate") and second.startswith("fading is held. The lift in reward")


def test_a_launch_says_what_it_assumes_and_a_slate_has_positions(capsys):
    slates = {"slate": "slate", "position": "position", "weighting": "cascade", "assume": ["top_down"], "min_ess": 10}
    result = ope.evaluate(REFERENCE / "slates.csv", margin="90%", **slates)
    (candidate,), html = result.candidates.values(), unescape(render(result))
    terminal.show(result)
    assert (candidate.verdict, candidate.assumptions[0].name) == ("launch", "top_down")
    for shown in (html, capsys.readouterr().out, repr(result)):
        assert all(each.sentence in shown for each in candidate.assumptions)
    assert "Position by position" in html and not re.search(r"\b[Ss]teps?\b", re.sub(r"<.*?>", " ", html))


def test_invalid_logs_show_no_lift(capsys):
    rows = logs(20_000).with_columns(pl.col("propensity") * 0.7)
    result = ope.evaluate(rows, candidates=["ranker-v7", "popularity"], time="ts", segments=["country"])
    assert result.invalid and result.candidates["ranker-v7"].lift
    terminal.show(result)
    html = render(result)
    assert list(charts(html)) == ["weights", "days"] and not re.search(r'pill good">(better|pass)<', html)
    assert not re.search(r"[+-][\d.]+%", re.sub(r"<.*?>", " ", html, flags=re.DOTALL) + capsys.readouterr().out)


def test_a_held_card_shows_what_holds_it():
    result = ope.evaluate(logs(20_000), candidates=["ranker-v7"], min_ess=10**6)
    rows = tables.metrics(result, result.candidates["ranker-v7"])
    assert [row["Result"].text for row in rows] == ["pass", "holds it"]


def test_a_segment_that_earns_almost_nothing_gives_no_absurd_bounds():
    result = ope.evaluate(logs(), candidates=["ranker-v7"], segments=["country"])
    (candidate,) = result.candidates.values()
    poor = replace(candidate.segments[0], logged_value=1e-4, lift=3e-4, lift_lower=-0.1177, lift_upper=0.1184)
    (row,) = tables.segments(result, replace(candidate, segments=[poor]))
    assert row["Change"].text == "too few to tell"


def test_a_hopeless_candidate_does_not_set_the_scale():
    result = ope.evaluate(logs(40_000, 700), candidates=["ranker-v6", "popularity", "long-shot"])
    candidates = list(result.candidates.values())
    low, high = forest.limits(forest.spans(candidates)[0], candidates)
    assert low < 0 and candidates[0].relative_lift_upper < high < 2 * candidates[0].relative_lift_upper


def test_checks_show_plain_figures_and_none_passes_on_a_missing_column():
    study = study_from(None, {"candidates": ["long-shot"]})
    result = evaluate_logs(study, logs())
    observed = {row["Check"].text: row["Observed"] for row in tables.checks(result, passed=True)}
    measured = float(observed["mean weight"].note.split()[-1])
    assert measured == pytest.approx(result.candidates["long-shot"].mean_weight, rel=1e-3)
    for row in tables.checks(result, passed=True):
        seen, required = (float(text.split()[-1].replace(",", "")) for text in (row["Observed"].text, row["Required"]))
        assert seen >= required if row["Required"].startswith("at least") else seen <= required
    passed = list(tables.checks(evaluate_logs(study, logs().drop("reward")), passed=True))
    assert passed and "column reward" not in [row["Check"].note for row in passed]


def test_a_result_of_the_first_release_renders():
    html = render(Result.from_dict(json.loads(Path(__file__).with_name("first_release.json").read_text())))
    assert "cheap is ready to launch" in html and "a saving of at least" in html and "It breaks a guardrail" in html
    assert "higher is better" not in html  # It did not store that the guardrail is a cost.


def test_what_was_asked_for_beside_the_verdict_is_shown():
    rewards = {"reward": {}, "again": {"column": "reward"}}
    extras = {"choose": ["slope"], "shrinkage": [10], "risk": [0.1], "logger": "country", "rewards": rewards}
    html = page(logs(), candidates=["ranker-v7"], **extras)
    for mark in ("chosen by slope", 'class="variants', 'class="loggers', 'class="risk', "again rate", "outcomes"):
        assert mark in html


def test_estimated_propensities_are_labelled():
    rows = logs(600).with_columns(action=pl.col("propensity").rank("dense")).drop("propensity")
    html = page(rows, candidates=["ranker-v7"], action="action", models={"propensity": {"features": ["country"]}})
    assert ">estimated propensities</span>" in html and "calibration error" in html


@pytest.mark.parametrize(
    ("file", "keywords"),
    [
        ("slates", {"slate": "slate", "position": "position", "weighting": "cascade"}),
        ("continuous", {"kernel": "gaussian", "bandwidth": 0.5, "candidates": ["target_action"]}),
        ("multilogger", {"q_logged": "q_logged", "v_target": "v_target", "quantiles": [0.9], "caps": [0.5]}),
    ],
)
def test_other_kinds_of_log(file, keywords):
    assert "none" in charts(page(REFERENCE / f"{file}.csv", **keywords))["sweep"]


def against_an_incumbent():
    rewards = {
        "reward": {},
        "costly": {"expression": "action = 2", "goal": "minimize", "range": [0, 1], "at_most": 0.1},
    }
    candidates = POLICIES_IN_A_BUCKET | {"dear": {"probabilities": {1: 0.5, 2: 0.5}}}
    return ope.evaluate(bucket(), **KEYS, candidates=candidates, rewards=rewards, time="ts", segments=["context"])


def test_an_incumbent_is_the_yardstick_everywhere(capsys):
    result = against_an_incumbent()
    new, today = result.candidates["new"], result.candidates["today"]
    terminal.show(result)
    html, printed = unescape(render(result)), capsys.readouterr().out
    assert f"rises from today's {100 * today.value:.3g}% to {100 * new.value:.3g}%" in wording.headline(result, "new")
    assert "INCUMBENT today" in printed and "HOLD" not in printed
    assert "<h2>Against today</h2>" in html and ">Production<" not in html and ">hold<" not in html
    by_hand = bucket().filter(action=0).group_by("context").agg(pl.mean("reward")).sort("context")["reward"]
    assert [row["Incumbent"] for row in tables.segments(result, new)] == [f"{100 * rate:.3g}%" for rate in by_hand]
    assert (
        wording.title(replace(result, candidates={"today": today, "dear": result.candidates["dear"]})) == "Keep today"
    )


def test_an_absolute_guardrail_shows_the_value_against_its_limit():
    result = against_an_incumbent()
    dear = result.candidates["dear"]
    _, row = tables.metrics(result, dear)
    lower, upper = (float(end.rstrip("%")) for end in row["Could be"].split(" to "))
    assert (row["Must be"], row["Result"].text, 45 < lower < 50 < upper < 55) == ("at most 10%", "fail", True)
    assert wording.headline(result, "dear") == f"dear breaks a guardrail: {dear.reasons[0].message}"
    assert f"at least {lower:g}%" in dear.reasons[0].message


def test_the_terminal_lists_shared_assumptions_once(capsys):
    terminal.show(ope.evaluate(logs(20_000), candidates=["ranker-v7", "ranker-v6"]))
    first, second = capsys.readouterr().out.split("LAUNCH ")[1:]
    assert "Assumes: " in first and second.splitlines()[1:] == ["  Assumes the same as ranker-v7."]
