"""Policies as users have them. Each becomes a column: its probability of the logged action.

Loading. `load` turns a candidate's settings into a `policy`, through the file for its kind: `choices`, `scores`,
`table` (with `table_rules` and `lookup`), `function` (with `mlflow_model`), `marginals` or `sampler`. `fingerprint`
gives its version.

Scoring. `candidates` cuts a batch into `slices`, which turn a policy's scores over `action_sets` into a `distribution`.
For serving code, `sampling` and `pool` do that from draws. `mixtures` allows for canaries and blends.

Comparing. `audit` tests production's distribution against the logs, and `support` finds what it does not cover.
"""
