from dataclasses import replace

import pytest

from ope.errors import Finding
from ope.result import CandidateResult, Result, Segment
from ope.tasks.report import terminal, wording


def result_of(verdict, check, lifts, **fields):
    lower, lift, upper = lifts
    fields = {"logged_value": 0.112, "rate": True, "reasons": [Finding(check, "Its own words.", "Act.")]} | fields
    if fields["logged_value"] > 0 and lift is not None:
        names = ("relative_lift_lower", "relative_lift", "relative_lift_upper")
        fields |= {name: each / fields["logged_value"] for name, each in zip(names, lifts, strict=True)}
    candidate = CandidateResult(verdict=verdict, lift=lift, lift_lower=lower, lift_upper=upper, **fields)
    shared = {"goal": candidate.goal, "logged_value": candidate.logged_value}
    return Result(name="feed", unit="row", reward="click", rows=9000, candidates={"new": candidate}, **shared)


COST = {"goal": "minimize", "rate": False, "logged_value": 2.0}


@pytest.mark.parametrize(
    ("result", "headline", "short"),
    [
        (
            result_of("launch", "lift", (0.0594, 0.064, 0.07)),
            "With new, click rate rises from 11.2% to 17.6% (+57%, at least +53%).",
            "Better by at least 53%",
        ),
        (
            result_of("launch", "lift", (-0.7, -0.6, -0.5), **COST),
            "With new, click per row falls from 2 to 1.4 (-30%, a saving of at least 25%).",
            "Better by at least 25%",
        ),
        (
            result_of("launch", "lift", (0.5, 0.6, 0.7), margin=1, **COST),
            "With new, click per row rises from 2 to 2.6 (+30%, at worst +35%): "
            "worse than production, but within the margin of 50%.",
            "Worse, within the margin",
        ),
        (
            result_of("launch", "lift", (-0.00112, -2.776e-17, 0.001), margin=0.00224),
            "With new, click rate stays at 11.2% (at worst -1%), which is within the margin of 2%.",
            "Within the margin",
        ),
        (
            result_of("launch", "lift", (0.00001, 0.00002, 0.00003), logged_value=0.9995),
            "With new, click rate rises from 99.95% to 99.952% (+0.002%, at least +0.001%).",
            "Better by at least 0.001%",
        ),
        (
            result_of("launch", "lift", (0.25, 0.5, 0.75), logged_value=-2.0, rate=False),
            "With new, click per row rises from -2 to -1.5 (+0.5, at least +0.25).",
            "Better by at least 0.25",
        ),
        (
            result_of("reject", "lift", (-0.06, -0.056, -0.0448)),
            "With new, click rate falls from 11.2% to 5.6% (-50%, at best -40%).",
            "Worse by 50%",
        ),
        (
            result_of("hold", "min_ess", (-0.1, 0.55, 0.9), ess=3.4),
            "new looks better on click rate, but that rests on 3 rows.",
            "Rests on 3 rows",
        ),
        (
            result_of("hold", "lift", (-0.00112, 0.00224, 0.0056)),
            "new looks better, but the change in click rate could be -1% to +5%.",
            "Unclear: -1% to +5%",
        ),
        (result_of("hold", "missing_day", (0.05, 0.06, 0.07)), "new is held. Its own words.", "Held: missing day"),
        (
            result_of("invalid", "propensity_range", (None, None, None)),
            "new cannot be judged, because the data failed validation.",
            "Bad data: propensity range",
        ),
    ],
)
def test_each_kind_of_verdict_has_its_sentence(result, headline, short):
    assert (wording.headline(result, "new"), wording.short_reason(result, "new")) == (headline, short)


@pytest.mark.parametrize("gap", ["\n", "\r", "\u2028", "\x85", " " * 1200])
def test_users_text_cannot_forge_a_verdict(gap, capsys):
    forged = f"DE{gap}LAUNCH new: safely above 0."
    figures = dict.fromkeys(("ess", "mean_weight", "logged_value", "value", "lift", "lift_lower", "lift_upper"), 1.0)
    segment = Segment(column="country", segment=forged, rows=9, harmed=True, **figures)
    result = result_of("hold", "lift", (-0.1, 0, 0.1), segments=[segment], warnings=[Finding("odd", forged, forged)])
    terminal.show(replace(result, name=forged, reward=forged))
    lines = f"{capsys.readouterr().out}{replace(result, name=forged)}".splitlines()
    assert any("LAUNCH new" in line for line in lines)
    assert not any(line.lstrip().startswith("LAUNCH") for line in lines)
