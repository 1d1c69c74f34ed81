"""The manual's examples run, its configs load, its tables are current and its links lead somewhere."""

import re
import tomllib
from pathlib import Path

import pytest

from ope.config.pipeline import Config
from ope.tasks.config import parse
from tests.manual.guide import followed, saved
from tests.manual.tables import sections, with_tables

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


CONFIGS = [block for page in PAGES for block in blocks(page, "toml")]


def pages_with(text):
    return pytest.mark.parametrize("page", [page for page in PAGES if text in page.read_text()], ids=lambda p: p.name)


@pages_with("```python")
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    namespace = {"__name__": "example"}
    for block in blocks(page, "python"):
        saved(block, tmp_path)
        exec(compile(block, page, "exec"), namespace)


@pages_with("```toml")
def test_configs_load(page):
    for block in blocks(page, "toml"):
        addition = re.match(r"# Add to (.*\n)", block)
        start = next(each for each in CONFIGS if each.startswith(f"# {addition[1]}")) if addition else ""
        assert parse(Config, tomllib.loads(start + block), page.name).candidates


@pages_with("<!-- end -->")
def test_tables_are_current(page):
    assert page.read_text() == with_tables(page.read_text()), "Run `python -m tests.manual`."


def test_every_section_of_the_config_has_a_table():
    marks = re.findall(r"<!-- keys (.*) -->", (ROOT / "docs" / "reference" / "config.md").read_text())
    assert set(sections()) - set(" ".join(marks).split()) == {"Models"}  # It holds only other sections.


@pytest.mark.slow
def test_the_guide_gives_the_verdicts_and_exit_codes_that_it_shows(prefect_server, tmp_path):
    def outcomes(text):
        return re.findall(r"^(?:(?:LAUNCH|HOLD|REJECT|INVALID|NO VERDICT) [^\s:,]+|exit \d)", text, re.MULTILINE)

    for page in sorted((ROOT / "docs" / "guide").glob("*.md")):
        shown = page.read_text()
        assert outcomes(followed(shown, tmp_path)) == outcomes(shown) != [], page.name


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken, reached = [], set()
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = (page.parent / path).resolve() if path else page
            reached.add(target)
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
    assert [page.name for page in PAGES[1:] if page.resolve() not in reached] == []
