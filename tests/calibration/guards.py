"""The price of the guards: how many nights on healthy logs they hold, of those on which the bounds alone would launch.

Each log is a fortnight in which production is retrained every day and drifts, weekends are quiet and pay less, and one
holiday is quieter still and pays more. Users are Zipf-distributed, keep their own hours and differ in their rewards.
Two segments are declared, and ten spare columns describe the context, the action or the outcome. The
candidate's gain is about twice what a launch needs, so that a guard which narrows the evidence shows too.
"""

from collections import Counter
from dataclasses import replace
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from scipy.special import expit, softmax

from ope.analyse import judged
from ope.inference.support import Misstatement
from ope.tasks.scan.evaluate import scan_checks, scan_result
from ope.tasks.validation.completeness import watch_checks
from tests.calibration.trials import seeded
from tests.nights import START, Project

DAYS, ROWS_A_DAY, USERS, ITEMS, SHOWN = 14, 3000, 20_000, 12, 3
_ACTIVITY = np.arange(1, USERS + 1) ** -0.8  # The heaviest user has 3% of the rows.

_SHARED = """
[window]
days = 14
[rewards.click]
range = [0, 1]
[rewards.revenue]
margin = "2%"
[logs]
path = "logs"
time = "ts"
segments = ["country", "device"]
"""
_SOFTMAXES = """
[production]
scores = "old"
temperature = 1
[candidates.new]
scores = "new"
temperature = 1
"""
_USER = 'user = "user_id"\n'
_SINGLE = _USER + 'action = "item"\n'
_FEED = _USER + 'shown = "item"\nweighting = "cascade"\nassume = ["top_down"]\n'
_TARGET = '[candidates.new]\ntarget = "target"'
KINDS = {
    "Logged propensities": _SINGLE + _TARGET,
    "The same, with neither action nor user declared": _TARGET,
    "Production declared": _SINGLE + _SOFTMAXES,
    "A feed, under `cascade`": _FEED + _SOFTMAXES,
    "An A/B test whose users keep their arm": _SINGLE + "propensity = 0.5\n[candidates.new]\nalways = 1",
}


def _context(rng):
    """Who came when, and the log odds of a click that this gives them."""
    weekend = (np.arange(DAYS) + rng.integers(7)) % 7 >= 5
    holiday = np.arange(DAYS) == rng.integers(DAYS)
    day = np.repeat(np.arange(DAYS), rng.poisson(ROWS_A_DAY * np.where(holiday, 0.55, np.where(weekend, 0.7, 1))))
    user = rng.choice(USERS, len(day), p=_ACTIVITY / _ACTIVITY.sum())
    hour = (rng.normal(17, 4, USERS)[user] + rng.normal(0, 2, len(day))) % 24
    country = rng.choice(12, USERS, p=softmax(-np.arange(12) / 2))[user]
    by_day = rng.normal(0, 0.03, DAYS) - 0.2 * weekend + 0.35 * holiday
    log_odds = -1.3 + by_day[day] + rng.normal(0, 0.5, USERS)[user] + 0.15 * np.cos(hour / 4) + 0.1 * (country % 3)
    columns = {
        "ts": np.datetime64(START, "us") + ((24 * day + hour) * 3600e6).astype("timedelta64[us]"),
        "user_id": rng.integers(2**40, size=USERS)[user],
        "country": country,
        "device": rng.integers(3, size=USERS)[user],
        "household": rng.integers(USERS // 3, size=USERS)[user],
        "visit": (user * DAYS + day) * 24 + hour.astype(int),
        "page": rng.zipf(1.5, len(day)) % 2000,
        "model_version": day,
        "trace": rng.integers(2**62, size=len(day)),
    }
    return columns, day, user, log_odds


def fortnight(kind, rng):
    columns, day, user, log_odds = _context(rng)
    rows = np.arange(len(day))[:, None]
    if "A/B" in kind:
        item = rng.integers(2, size=USERS)[user, None]
        appeal = 1.0 * item
    else:
        quality = np.linspace(-0.6, 0.6, ITEMS) + rng.normal(0, 0.4, (len(day), ITEMS))
        retrained = rng.normal(0, 0.05, (DAYS, ITEMS)).cumsum(axis=0) + rng.normal(0, 0.1, (DAYS, ITEMS))
        old = quality + retrained[day] + rng.normal(0, 0.5, quality.shape)
        new = old + 0.13 * quality + rng.normal(0, 0.35, quality.shape)
        item = np.argsort(-old - rng.gumbel(size=old.shape), axis=1)[:, : SHOWN if "feed" in kind else 1]
        appeal = quality[rows, item]
        if "[production]" in KINDS[kind]:
            columns |= {"old": old, "new": new}
        else:
            columns |= {"propensity": softmax(old, axis=1)[rows, item], "target": softmax(new, axis=1)[rows, item]}
    click = rng.random(item.shape) < expit(log_odds[:, None] + appeal)
    columns |= {"item": item, "click": click * 1, "revenue": click * rng.lognormal(0, 0.5, item.shape)}
    columns |= {
        "category": item[:, 0] // 3,
        "price": (5 + item[:, 0] + rng.normal(size=len(day))).round(2),
        "seconds_viewed": rng.poisson(5 + 40 * click[:, 0]),
        "order": np.where(click[:, 0], rows[:, 0], 0),
    }
    logs = pl.DataFrame({name: each[:, 0] if each.shape[1:] == (1,) else each for name, each in columns.items()})
    return logs.with_columns(title=pl.format("item {}", pl.Series(item[:, 0]))).sort("ts")


@np.errstate(all="ignore")
def night(kind, trial):
    """None unless the bounds alone would launch. Otherwise the guard that held the night, or "" if none did."""
    with TemporaryDirectory() as folder:
        project = Project(folder, _SHARED + KINDS[kind])
        project.write("logs/0.parquet", fortnight(kind, seeded("guards", kind, trial)))
        window = project.window(DAYS - 1)
        study, scan = window.plan.study, window.scan
        checks = judged([*watch_checks(window), *scan_checks(study, scan)])
    analyses = scan.window(study, checks).judged("new")
    if any(replace(each, misstated=Misstatement()).status != "pass" for each in analyses):
        return None
    candidate = scan_result(study, scan, checks).candidates["new"]
    if candidate.verdict == "launch":
        return ""
    return "a charge for bias" if analyses[0].misstated.size else candidate.reasons[0].check


def row(label, outcomes):
    would_launch = [each for each in outcomes if each is not None]
    held = Counter(filter(None, would_launch))
    share = f"{held.total()} ({held.total() / max(len(would_launch), 1):.1%})"
    by = ", ".join(f"{guard} {count}" for guard, count in held.most_common())
    return [label, f"{len(outcomes):,}", f"{len(would_launch):,}", share, by]
