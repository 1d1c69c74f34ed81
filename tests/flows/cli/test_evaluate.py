import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.projects import OPE

BANDIT = Path(__file__).parents[2] / "reference" / "bandit.csv"


def ope(*arguments, cwd=None):
    done = subprocess.run([OPE, *map(str, arguments)], capture_output=True, text=True, cwd=cwd)
    assert "Traceback" not in done.stderr
    return done


def test_flags_mirror_the_keywords():
    flags = "--candidate new=target --q-logged q_logged --v-target new=v_target --caps 2,5 --set min_ess=500 --json"
    done = ope("evaluate", BANDIT, *flags.split())
    candidate = json.loads(done.stdout, parse_constant=pytest.fail)["candidates"]["new"]
    assert (done.returncode, candidate["verdict"], candidate["reasons"][0]["check"]) == (0, "hold", "min_ess")
    assert [each["cap"] for each in candidate["estimates"] if each["estimator"] == "dr"] == [2, 5, None]


def test_the_default_config_is_used_and_users_text_stays_text(tmp_path):
    (tmp_path / "ope.toml").write_text(f"logs.path = '{BANDIT}'\ncandidates.\"[red]\\u001b[2J\".target = 'target'")
    done = ope("evaluate", cwd=tmp_path)
    assert r"LAUNCH [red]\x1b[2J" in done.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["ope.toml"]


@pytest.mark.parametrize(
    ("arguments", "code"), [([BANDIT, "--propensity", "action"], 5), ([BANDIT, "--min-ess", "-1"], 2), ([], 2)]
)
def test_failures_have_their_exit_code_and_one_json_document(tmp_path, arguments, code):
    done = ope("evaluate", *arguments, "--json", cwd=tmp_path)
    assert done.returncode == code
    assert json.loads(done.stdout)


def test_one_look_imports_no_service():
    script = f"import ope, sys; ope.evaluate({str(BANDIT)!r}); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "polars" in modules
    assert not {"prefect", "great_expectations", "mlflow", "pandas", "matplotlib", "sklearn"} & {*modules}


def test_init_proposes_a_config_that_gives_a_verdict_and_never_overwrites_one(tmp_path):
    assert json.loads(ope("init", BANDIT, "--json", cwd=tmp_path).stdout)["text"] == (tmp_path / "ope.toml").read_text()
    assert "LAUNCH" in ope("evaluate", cwd=tmp_path).stdout
    assert ope("init", BANDIT, cwd=tmp_path).returncode == 2


def test_a_config_that_names_no_logs_is_wrong_usage(tmp_path):
    (tmp_path / "ope.toml").touch()
    done = ope("evaluate", cwd=tmp_path)
    assert (done.returncode, "`path`" in done.stderr) == (2, True)


NOISY = """
import atexit, ctypes, os, subprocess
print("import")
atexit.register(print, "exit")

def f(batch):
    print("python")
    os.write(1, b"descriptor\\n")
    subprocess.run(["echo", "child"])
    ctypes.CDLL(None).puts(b"library")
    return batch["target"]
"""


def test_what_a_candidate_prints_stays_out_of_the_document(tmp_path):
    (tmp_path / "noisy.py").write_text(NOISY)
    (tmp_path / "ope.toml").write_text(f"logs.path = '{BANDIT}'\ncandidates.noisy.function = 'noisy.py:f'")
    done = ope("evaluate", "--json", cwd=tmp_path)
    assert list(json.loads(done.stdout)["candidates"]) == ["noisy"]
    assert set(done.stderr.split()) == {"import", "python", "descriptor", "child", "library", "exit"}


def test_an_error_keeps_to_its_line_and_tells_no_secret(tmp_path):
    done = ope("evaluate", "--config", os.fsdecode(b"caf\xe9\nLAUNCH c.toml?sig=HUSH"), "--json", cwd=tmp_path)
    assert done.returncode == 2 and "LAUNCH c.toml" in done.stderr and json.loads(done.stdout)["errors"]
    assert "\nLAUNCH" not in done.stderr and "HUSH" not in done.stdout + done.stderr


def test_policies_filters_and_margins_are_flags(tmp_path):
    rows = [f"{n % 2},{n % 2},{'ab'[n < 400]}" for n in range(1000)]
    (tmp_path / "logs.csv").write_text("\n".join(["action,reward,site", *rows]))
    flags = ["--action", "action", "--production", "{uniform=2}", "--where", "site = 'a'", "--user", "false"]
    flags += ["--candidate", "c={probabilities={0=0.2, 1=0.8}, blend=[0.5, 1]}", "--margin", "2%", "--json"]
    result = json.loads(ope("evaluate", "logs.csv", *flags, cwd=tmp_path).stdout)
    assert result["rows"] == 600
    figures = {name: (each["value"], each["margin"]) for name, each in result["candidates"].items()}
    assert figures == {"c/0.5": pytest.approx((0.65, 0.01)), "c/1": pytest.approx((0.8, 0.01))}
