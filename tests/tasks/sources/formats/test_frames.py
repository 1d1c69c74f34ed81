import pandas as pd
import pytest

import ope

LOGS = pd.DataFrame({"reward": [1, 0, 1, 1], "propensity": 0.5, "target": [0.8, 0.2, 1, 0]})


@pytest.mark.parametrize(
    ("column", "labels"),
    [
        (pd.cut([1, 2, 7, 99], [0, 5, 10]), {"(0, 5]", "(5, 10]", "(missing)"}),
        (pd.PeriodIndex(["2024-01", "2024-01", "2024-02", None], freq="M"), {"2024-01", "2024-02", "(missing)"}),
        (pd.to_timedelta([1, 1, 2, 2], unit="D"), {"1d", "2d"}),
    ],
)
def test_types_of_its_own_serve_as_segments(column, labels):
    candidate = ope.evaluate(LOGS.assign(group=column), segments="group").candidates["target"]
    assert {each.segment for each in candidate.segments} == labels


@pytest.mark.parametrize("index", ["reward", ["target", "reward"]])
def test_a_named_index_is_a_column(index):
    assert ope.evaluate(LOGS.set_index(index)).candidates["target"].estimate("ips").value == pytest.approx(0.9)
