import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from ope.errors import ConfigError
from ope.flows.cli.gate import commands
from ope.flows.history import history
from ope.result import Result
from ope.tasks.report import terminal
from ope.tasks.state.storage import study_folder
from tests.nights import Project, day

ODD = '<img src=x> | [a](http://b) *c* `d` @e #1 ]]> &amp;\n# "ü" \\'


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project")).log(0, 1, 2, 3)
    project.append(f"[candidates.{json.dumps(ODD)}]\nuniform = 2")
    project.night(2), project.night(3)
    return project


def command(project, *words):
    done = CliRunner().invoke(commands, [*words, "--config", str(project.path)], catch_exceptions=False)
    return done.exit_code, done.stdout


def gate(project, *words):
    return command(project, "gate", *words, "--date", str(day(3)))


def test_all_exits_0_if_any_may_launch(project):
    code, output = gate(project, "--all", "--json")
    answers = json.loads(output)["candidates"]
    assert (code, [answer["exit"] for answer in answers.values()]) == (0, [0, 4, 3])
    assert answers["good"] == json.loads(gate(project, "good", "--json")[1])
    assert (answers["good"]["model_uri"], answers["good"]["relative_lift"]) == (None, pytest.approx(0.4, abs=0.05))
    assert command(project, "gate", "--all")[0] == 6


@pytest.mark.parametrize("words", [(), ("good", "--all"), ("good", "--json", "--format", "junit")])
def test_an_unclear_question_is_refused(project, words):
    with pytest.raises(ConfigError, match="Give either"):
        gate(project, *words)


def test_a_name_stays_text_in_the_terminal_and_in_markdown(project):
    assert [line.split()[0] for line in gate(project, "--all")[1].splitlines() if line[0] != " "] == [
        *("LAUNCH", "REJECT", "HOLD")
    ]
    page = MarkdownIt().enable("table").render(gate(project, "--all", "--format", "markdown")[1])
    root = ElementTree.fromstring(f"<page>{page}</page>")
    assert {each.tag for each in root.iter()} == {"page", "h3", "table", "thead", "tbody", "tr", "th", "td", "strong"}
    names = [row[0].text.replace("\u2060", "") for row in root.find("table/tbody")]
    assert names == ["good", "bad", ODD.replace("\n", r"\n")]


def test_a_launch_says_what_it_assumes_and_no_headline_is_said_again(project):
    assumed = [each["sentence"] for each in json.loads(gate(project, "good", "--json")[1])["assumptions"]]
    lines = gate(project, "good")[1].splitlines()[1:]
    assert assumed and sorted(line.partition(": ")[2] for line in lines) == sorted(assumed)
    assert gate(project, "bad")[1].splitlines()[1:] == ["  Next: Do not launch it."]


def test_a_fault_of_the_logs_is_told_once(tmp_path, capsys):
    terminal.show(Result.from_dict(Project(tmp_path).log(0, 2, 3).night(3)))
    assert capsys.readouterr().out.count(f"There are no logs for {day(1)}") == 1


def test_junit_passes_only_a_launch(project):
    (suite,) = ElementTree.fromstring(gate(project, "--all", "--format", "junit")[1])
    assert suite.attrib == {"name": "shop", "tests": "3", "failures": "2", "errors": "0"}
    cases = [(case.get("name"), case[0].tag) for case in suite]
    assert cases == [("good", "system-out"), ("bad", "failure"), (ODD.replace("\n", r"\n"), "failure")]
    assert 'errors="1"' in command(project, "gate", "good", "--format", "junit")[1]


def test_history_lists_every_night(project):
    nights = history(project.path).filter(candidate="bad")
    assert nights.select("date", "verdict").rows() == [(day(2), "reject"), (day(3), "reject")]
    assert [row["lift"] for row in json.loads(command(project, "history", "bad", "--json")[1])["nights"]] == [
        *nights["lift"]
    ]
    assert len(command(project, "history")[1].splitlines()) == 7


def test_history_starts_empty_and_includes_the_first_releases_nights(tmp_path):
    project = Project(tmp_path)
    assert history(project.path).columns[:3] == ["date", "candidate", "verdict"] and history(project.path).is_empty()
    shutil.copytree(Path(__file__).parents[2] / "tasks/state/format-1", study_folder(project.config))
    assert history(project.path)[:, :3].rows() == [(day(0), "bad", "reject"), (day(0), "good", "launch")]
