import numpy as np
import polars as pl
import pytest

import ope

ITEMS, KINDS, ROWS = 30, 4, 2000


@pytest.fixture
def world(tmp_path):
    """Two contexts, with a logger's and a candidate's table."""
    rng = np.random.default_rng(0)
    policies = dict(zip(("logger", "new"), rng.dirichlet(np.ones(ITEMS), (2, 2)), strict=True))
    for name, probabilities in policies.items():
        country, item = np.indices(probabilities.shape).reshape(2, -1)
        rows = {"country": country, "item": item, "probability": probabilities.ravel()}
        pl.DataFrame(rows).write_csv(tmp_path / f"{name}.csv")
    country = rng.integers(2, size=ROWS)
    item = (policies["logger"][country].cumsum(axis=1) < rng.random((ROWS, 1))).sum(axis=1)
    return policies, pl.DataFrame({"country": country, "item": item, "reward": rng.random(ROWS)})


def evaluate(folder, logs, **keys):
    logger, new = ({"table": str(folder / f"{name}.csv"), "on": ["country", "item"]} for name in ("logger", "new"))
    candidates = {"new": new, "uniform": {"uniform": ITEMS}, "always": {"always": 3}}
    marginals = {"table": str(folder / "kinds.csv"), "logger": logger, **keys}
    return ope.evaluate(logs, action="item", embedding="kind", marginals=marginals, candidates=candidates)


@pytest.mark.parametrize("drawn", [False, True])
def test_weights_equal_the_matrix_products(tmp_path, world, drawn):
    (policies, logs), rng = world, np.random.default_rng(1)
    given = rng.dirichlet(np.ones(KINDS), ITEMS) if drawn else np.eye(KINDS)[np.arange(ITEMS) % KINDS]
    items, kinds = np.nonzero(given)
    pl.DataFrame({"item": items, "kind": kinds, "p": given[items, kinds]}).write_csv(tmp_path / "kinds.csv")
    country, kind = logs["country"].to_numpy(), (given[logs["item"]].cumsum(axis=1) < rng.random((ROWS, 1))).sum(axis=1)
    result = evaluate(tmp_path, logs.with_columns(kind=kind), probability="p") if drawn else evaluate(tmp_path, logs)
    policies |= {"uniform": np.full((2, ITEMS), 1 / ITEMS), "always": np.eye(ITEMS)[[3, 3]]}
    for name, candidate in result.candidates.items():
        weight = (policies[name] @ given / (policies["logger"] @ given))[country, kind]
        assert candidate.estimate("ips").value == pytest.approx((weight * logs["reward"].to_numpy()).mean())
        assert candidate.verdict == "hold" and candidate.reasons[0].check == "assumption"


@pytest.mark.parametrize(
    ("items", "extra", "message"),
    [
        (range(1, ITEMS), {}, "Action '0' has no category"),
        ([0, *range(ITEMS)], {}, "'0' has neither"),
        (range(ITEMS), {"item": 99}, "action 99, not in marginals.table"),
        (range(ITEMS), {"country": 5}, "country=5, embedding="),
    ],
)
def test_gaps_in_the_tables_are_named(tmp_path, world, items, extra, message):
    pl.DataFrame({"item": items, "kind": "all"}).write_csv(tmp_path / "kinds.csv")
    with pytest.raises(ope.InputError, match=message):
        evaluate(tmp_path, world[1].with_columns(**extra))
