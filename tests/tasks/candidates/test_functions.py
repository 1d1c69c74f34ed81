import shutil
import subprocess
import sys
import threading

import numpy as np
import polars as pl
import pytest

import ope
from ope.tasks.candidates.fingerprint import candidate_fingerprint
from ope.tasks.config import load_config

LOGS = pl.DataFrame({"action": [0, 1], "x": [0.8, 0.8], "Reward": [1, 0]})


def judge(function, logs=LOGS, **keys):
    candidates = {"code": {"function": function, **keys} if keys else function, "other": {"uniform": 2}}
    result = ope.evaluate(logs, propensity=0.5, action="action", candidates=candidates)
    assert result.candidates["other"].mean_weight == 1
    return result.candidates["code"]


@pytest.mark.parametrize(
    ("function", "keys", "value"),
    [
        (lambda batch: (batch["action"] - batch["x"]).abs(), {}, 0.8),
        (lambda batch: (pl.col("action") - pl.col("x")).abs(), {}, 0.8),
        (lambda batch: batch.to_pandas()["x"].to_numpy()[:, None], {}, 0.8),
        (lambda batch: batch["x"].log(), {"scale": "log"}, 0.8),
        (lambda batch: batch["action"] == 0, {}, 1),
        (lambda batch: ["0"] * len(batch), {"returns": "action"}, 1),
        (lambda batch: np.zeros(len(batch)), {"returns": "action", "epsilon": 0.2, "actions": 2}, 0.9),
        (lambda batch: np.ones((len(batch), 2)), {"returns": "scores"}, 0.5),
        (lambda batch: np.c_[batch["x"], 1 - batch["x"]], {"returns": "probabilities", "actions": [1, 0]}, 0.2),
        (lambda batch: {1.0: 1 - batch["x"], 0.0: batch["x"]}, {"returns": "probabilities"}, 0.8),
        (lambda batch: {1: 1 - batch["x"], 0: batch["x"]}, {"returns": "probabilities"}, 0.8),
        (lambda batch: batch.to_pandas()[["x"]].rename(columns={"x": 0}), {"returns": "scores"}, 1),
    ],
)
def test_what_a_function_may_return(function, keys, value):
    assert judge(function, **keys).estimate("ips").value == pytest.approx(value)


@pytest.mark.parametrize(
    ("function", "keys", "message"),
    [
        (lambda batch: 1 / 0, {}, "ZeroDivisionError: division by zero"),
        (lambda batch: sys.exit(0), {}, "SystemExit"),
        (lambda batch: batch["Reward"], {}, "ColumnNotFoundError"),
        (lambda batch: None, {}, "returned a NoneType"),
        (lambda batch: [0.5], {}, "1 rows, for a batch of 2"),
        (lambda batch: np.ones((2, 2)), {}, "several values a row"),
        (lambda batch: batch["action"], {}, 'returns = "action"'),
        (lambda batch: batch["x"] * 2, {}, "must lie in [0, 1]"),
        (lambda batch: batch["x"] * np.nan, {}, "must lie in [0, 1]"),
        (lambda batch: np.ones((2, 2)), {"returns": "probabilities"}, "sum to 1"),
        (lambda batch: batch["x"], {"returns": "scores"}, "must hold a list"),
        (lambda batch: batch["x"], {"features": ["y"]}, "Column 'y' is missing"),
        (lambda batch: np.ones((2, 2)), {"returns": "scores", "actions": ["1", "1.0"]}, "'1' is named twice"),
        ("nowhere_at_all:choose", {"returns": "action"}, "ModuleNotFoundError"),
    ],
)
def test_a_broken_function_spoils_only_its_candidate(function, keys, message):
    candidate = judge(function, **keys)
    assert candidate.verdict == "invalid"
    assert message in candidate.reasons[0].message


def test_a_function_runs_in_the_callers_thread_and_never_sees_a_reward():
    seen = []

    def policy(batch):
        seen.append((threading.get_ident(), *batch.columns))
        return batch["x"] / 1.6

    assert judge(policy, LOGS.sample(700_000, with_replacement=True, seed=0)).mean_weight == 1
    assert len(seen) > 1
    assert {*seen} == {(threading.get_ident(), "action", "x")}


def test_a_failure_in_a_late_batch_leaves_no_figures():
    answers = [lambda batch: batch["x"] / 1.6]
    candidate = judge(lambda batch: answers.pop()(batch), LOGS.sample(700_000, with_replacement=True, seed=0))
    assert (candidate.verdict, candidate.value) == ("invalid", None)


def test_scores_for_many_actions_are_asked_for_in_small_batches():
    sizes = []
    scores = lambda batch: sizes.append(len(batch)) or np.zeros((len(batch), 20_000))  # noqa: E731
    candidate = judge(scores, LOGS.sample(300, with_replacement=True, seed=0), returns="scores")
    assert candidate.mean_weight == pytest.approx(2 / 20_000)
    assert max(sizes) <= 64 and sum(sizes) == 300


@pytest.fixture(params=["ranker.py:choose", "ranker:choose"])
def project(request, tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    LOGS.write_csv(folder / "logs.csv")
    (folder / "ranker.py").write_text("from ranker_parts import BEST\ndef choose(b):\n    return [BEST] * len(b)\n")
    (folder / "ranker_parts.py").write_text("BEST = 0\n")
    (folder / "weights.bin").write_text("1")
    (folder / "ope.toml").write_text(
        '[logs]\npath = "logs.csv"\npropensity = 0.5\naction = "action"\n'
        f'[candidates.code]\nfunction = "{request.param}"\nreturns = "action"\nfiles = ["weights.bin"]\n'
    )
    return folder


def version(folder):
    return candidate_fingerprint(load_config(folder / "ope.toml"), "code")


def test_changed_code_is_a_new_version_and_is_what_runs(project):
    versions = [version(project)]
    assert ope.evaluate(config=project / "ope.toml").candidates["code"].estimate("ips").value == 1
    for name, text in (("ranker_parts.py", "BEST = 1\n"), ("weights.bin", "2")):
        (project / name).write_text(text)
        versions.append(version(project))
    assert ope.evaluate(config=project / "ope.toml").candidates["code"].estimate("ips").value == 0
    assert len({*versions}) == 3


def test_a_version_is_the_same_elsewhere_and_imports_nothing_heavy(project, tmp_path):
    copy = shutil.copytree(project, tmp_path / "elsewhere")
    (copy / "ranker_parts.py").write_bytes(b"BEST = 0\r\n")
    script = (
        "import sys; from ope.tasks.config import load_config; from ope.tasks.candidates.fingerprint import *;"
        "print(candidate_fingerprint(load_config(), 'code'), *{'polars', 'numpy', 'mlflow', 'ranker'} & {*sys.modules})"
    )
    answer = subprocess.run([sys.executable, "-c", script], cwd=copy, capture_output=True, text=True, check=True)
    assert answer.stdout.strip() == version(project)


def test_a_vowpal_label_is_hidden_under_all_its_names(tmp_path):
    (tmp_path / "log.vw").write_text("1:-1:0.5 | a\n2:0:0.5 | b\n")
    seen = set()
    assert judge(lambda batch: seen.update(batch.columns) or [0.5, 0.5], tmp_path / "log.vw").mean_weight == 1
    assert "features" in seen and not seen & {"reward", "cost"}


def test_a_nested_reward_is_hidden_too(tmp_path):
    (tmp_path / "log.jsonl").write_text('{"x": 1, "out": {"click": 1}}\n')
    seen, keywords = set(), {"propensity": 0.5, "reward": "out.click"}
    ope.evaluate(tmp_path / "log.jsonl", candidates={"code": lambda b: seen.update(b.columns) or [0.5]}, **keywords)
    assert seen == {"x"}


@pytest.mark.parametrize("helper", ["helper", "parts/helper"])
def test_each_function_gets_its_own_modules_even_if_it_imports_them_when_called(tmp_path, helper):
    for name, chance in (("v1", 0.9), ("v2", 0.1)):
        (tmp_path / name / "parts").mkdir(parents=True)
        (tmp_path / name / f"{helper}.py").write_text(f"P = {chance}")
        code = f"def f(batch):\n    from {helper.replace('/', '.')} import P\n    return [P] * len(batch)"
        (tmp_path / name / "policy.py").write_text(code)
    candidates = {name: {"function": f"{tmp_path}/{name}/policy.py:f"} for name in ("v1", "v2")}
    results = ope.evaluate(LOGS, propensity=0.5, candidates=candidates).candidates
    assert [each.mean_weight for each in results.values()] == pytest.approx([1.8, 0.2])


def test_an_installed_packages_other_modules_are_part_of_the_version(tmp_path, monkeypatch):
    package = tmp_path / "src" / "their_ranker"
    package.mkdir(parents=True)
    (package / "policy.py").write_text("from their_ranker.weights import P")
    monkeypatch.syspath_prepend(package.parent)
    (tmp_path / "ope.toml").write_text('[candidates.code]\nfunction = "their_ranker.policy:f"')
    before, after = ((package / "weights.py").write_text(text) and version(tmp_path) for text in ("P = 1", "P = 0"))
    assert before != after


def test_a_password_in_an_error_is_left_out():
    def policy(batch):
        raise OSError("API request to http://me:s3cret@models.invalid/api failed")

    assert "request to http://models.invalid/api failed" in judge(policy).reasons[0].message


def test_a_plain_column_is_not_taken_for_a_rewards_holder():
    logs = pl.DataFrame({"item": [0.5], "item.clicked": [1]})
    result = ope.evaluate(logs, propensity=0.5, reward="item.clicked", candidates={"code": lambda b: b["item"]})
    assert result.candidates["code"].mean_weight == 1


def test_a_returned_expression_may_import_from_the_functions_folder(tmp_path):
    (tmp_path / "beside.py").write_text("P = 0.5")
    code = "import polars as pl\ndef one(x):\n    from beside import P\n    return P\n"
    (tmp_path / "lazy.py").write_text(f"{code}def f(batch):\n    return pl.col('x').map_elements(one, pl.Float64)")
    assert judge(f"{tmp_path}/lazy.py:f", returns="probability").mean_weight == 1
