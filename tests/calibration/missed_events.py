"""How often the test of uneven events holds healthy logs, and how often a tie with uneven events still launches."""

import sys

import numpy as np
import polars as pl

import ope

ROWS, SECOND = 10_000, np.timedelta64(1, "s")
# The two arms' click rates, the share of each arm's clicks that come late, and the rate of late unprompted events.
WORLDS = {
    "healthy: a third of all clicks are late": ((0.2, 0.23), (0.33, 0.33), 0),
    "healthy: users also click unprompted": ((0.2, 0.23), (0.05, 0.05), 0.1),
    "tie: a tenth of one arm's clicks are late": ((0.2, 0.2), (0.1, 0), 0),
    "tie: 35% against 20% are late": ((0.2, 0.2), (0.35, 0.2), 0),
}


def candidate(seed, rates, late, unprompted):
    rng = np.random.default_rng(seed)
    action, user = rng.integers(0, 2, ROWS), rng.integers(0, 2000, ROWS)
    made = np.datetime64("2024-03-04", "us") + np.arange(ROWS) * 8 * SECOND
    logs = pl.DataFrame({"id": np.arange(ROWS), "user": user, "action": action, "ts": made})
    keenness = rng.gamma(4, 1 / 4, 2000)[user]
    delay = np.where(rng.random(ROWS) < np.take(late, action), 3600, 5) * SECOND
    clicks = logs.with_columns(ts=made + delay).filter(rng.random(ROWS) < np.take(rates, action) * keenness)
    others = logs.with_columns(ts=made + 2000 * SECOND).filter(rng.random(ROWS) < unprompted * keenness)
    events = {"path": pl.concat([clicks, others]), "time": "ts", "on": ["id"], "window": "10m", "value": 1}
    keys = {"time": "ts", "user": "user", "action": "action", "production": {"uniform": 2}}
    rewards = {"click": {"events": events | {"max_silence": "1h"}}}
    return ope.evaluate(logs, rewards=rewards, candidates={"new": {"always": 1}}, **keys).candidates["new"]


def main(logs=400):
    print("| Logs | Held as uneven | Launch |\n|---|---|---|")
    for name, world in WORLDS.items():
        results = [candidate(seed, *world) for seed in range(logs)]
        held = sum(any(reason.check == "uneven_events" for reason in each.reasons) for each in results)
        print(f"| {name} | {held} of {logs} | {sum(each.verdict == 'launch' for each in results)} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
