"""The speed baseline: what a good engineer writes by hand with Polars and NumPy.

The work is "the nightly suite": 4 candidates x (IPS, SNIPS, DR, SNDR, and IPS and DR at 16 caps),
each with a 95% interval, plus ESS, read from one Parquet file. It validates nothing.
"""

from pathlib import Path

import numpy as np
import polars as pl

CANDIDATES = 4
CAPS = 2.0 ** (np.arange(16) / 2)
Z = 1.959963984540054
COLUMNS = ["reward", "propensity", "q_logged"]
COLUMNS += [f"{name}_{j}" for j in range(CANDIDATES) for name in ("target", "v_target")]
ROW_GROUP = 125_000


def read_only(path: Path) -> None:
    """The limit: decode the columns and do nothing with them."""
    for _ in pl.scan_parquet(path).select(COLUMNS).collect_batches(chunk_size=2 * ROW_GROUP):
        pass


def suite(path: Path) -> list[dict]:
    """Per candidate: "ess", and (value, low, high) for each (estimator, cap)."""
    frame = pl.read_parquet(path, columns=COLUMNS)
    log = {name: frame.drop_in_place(name).to_numpy() for name in COLUMNS}
    r, residual = log["reward"], log["reward"] - log["q_logged"]
    n = len(r)
    w, capped, term = np.empty((3, n))

    def interval(total: float, squares: float) -> tuple[float, float, float]:
        mean, half = total / n, Z * np.sqrt((squares - total * total / n) / (n - 1) / n)
        return mean, mean - half, mean + half

    results = []
    for j in range(CANDIDATES):
        np.divide(log[f"target_{j}"], log["propensity"], out=w)
        v = log[f"v_target_{j}"]
        sum_w, sum_v, sum_vv = w.sum(), v.sum(), v @ v
        figures: dict = {"ess": sum_w**2 / (w @ w)}
        for cap in (None, *CAPS):
            np.minimum(w, cap or np.inf, out=capped)
            np.multiply(capped, r, out=term)
            figures["ips", cap] = interval(term.sum(), term @ term)
            np.multiply(capped, residual, out=term)
            figures["dr", cap] = interval(sum_v + term.sum(), sum_vv + 2 * (v @ term) + term @ term)
        for name, y, model in (("snips", r, 0), ("sndr", residual, v)):
            mean = w @ y / sum_w
            np.subtract(y, mean, out=term)
            term *= w
            term *= n / sum_w
            term += model
            term += mean
            figures[name, None] = interval(term.sum(), term @ term)
        results.append(figures)
    return results
