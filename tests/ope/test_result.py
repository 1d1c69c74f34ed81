import json

import polars as pl

import ope


def test_a_result_comes_back_whole_from_json():
    logs = pl.DataFrame({"reward": [1, 0] * 200, "propensity": 0.5, "target": [0.8, 0.2] * 200, "ts": "2024-03-01"})
    result = ope.evaluate(logs, time="ts", segments="target")
    assert ope.Result.from_dict(json.loads(json.dumps(result.to_dict()))) == result
