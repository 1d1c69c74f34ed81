"""Only a browser can tell whether text is cut off."""

import shutil
import subprocess

import polars as pl
import pytest
from playwright.sync_api import expect, sync_playwright

import ope
from ope.tasks.report import render
from tests.tasks.report.test_report import LONG_NAMES, episodes, family
from tests.tasks.tracking.nights import POLICIES, logs

pytestmark = pytest.mark.slow
QUIET = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
A4 = 703  # pixels between the margins

# Each piece of text that leaves its cell, its chart or the page, is too small to read, or breaks mid-word.
FAULTY_TEXT = """() => {
    const faults = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    while (walker.nextNode()) {
        const text = walker.currentNode.data.trim(), parent = walker.currentNode.parentElement;
        const range = document.createRange();
        range.selectNodeContents(walker.currentNode);
        const box = range.getBoundingClientRect();
        if (!text || !box.width) continue;
        if (parent.closest("thead") && [...text.matchAll(/\\w+/g)].some(word => {
            const part = document.createRange();
            part.setStart(walker.currentNode, word.index);
            part.setEnd(walker.currentNode, word.index + word[0].length);
            return part.getClientRects().length > 1;
        })) faults.push("broken word: " + text);
        const frame = parent.closest("svg, td, th, body").getBoundingClientRect();
        const scale = parent.getScreenCTM ? parent.getScreenCTM().a : 1;
        if (box.left < frame.left - 1 || box.right > Math.min(frame.right, innerWidth) + 1) faults.push("cut: " + text);
        if (parseFloat(getComputedStyle(parent).fontSize) * scale < 10) faults.push("small: " + text);
    }
    return faults;
}"""


def crowded():
    """Long names, a guardrail, tiny figures, and every optional table."""
    rows = logs().with_columns(
        tiny=pl.col("reward") * 3e-7, wait=123_456 + pl.col("reward"), q=0.2, country=pl.col("country") + "W" * 60
    )
    rewards = {"tiny": {"q_logged": "q"}, "wait": {"goal": "minimize", "range": (0, 200_000), "margin": "2%"}}
    candidates = dict(zip(LONG_NAMES[:8], [*POLICIES] * 2, strict=True))
    extras = {"segments": ["country"], "risk": [0.1], "shrinkage": [10], "choose": ["slope"], "v_target": "q"}
    return ope.evaluate(rows, rewards=rewards, candidates=candidates, time="ts", **extras)


def long_episodes():
    return ope.evaluate(episodes(300, 20), episode="episode", step="step")


def long_plan():
    """With millions of rows, and options that need a longer window."""
    rewards = {"reward": {}, "wait": {"goal": "minimize", "range": (0, 200), "margin": "5%"}}
    rows, window = logs().with_columns(wait=100 + pl.col("reward")), {"time": "ts", "date": "2026-03-07", "days": 7}
    return ope.plan(rows, lift="9%", candidates=["long-shot", "ranker-v7"], rewards=rewards, **window)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        yield browser
        browser.close()


@pytest.fixture(scope="module", params=[crowded, long_episodes, family, long_plan])
def html(request, tmp_path_factory):
    file = tmp_path_factory.mktemp("pages") / "page.html"
    request.param().report(file)
    return file.read_text(encoding="utf-8")


@pytest.mark.parametrize(("media", "width"), [("screen", 390), ("screen", 730), ("screen", 1440), ("print", A4)])
def test_no_text_is_cut_off_or_too_small(browser, html, media, width):
    with browser.new_page(viewport={"width": width, "height": 800}) as page:
        page.emulate_media(media=media)
        page.set_content(html.replace("<details", "<details open"))
        assert page.evaluate(FAULTY_TEXT) == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_overview_leads_to_each_card_and_back(browser, tmp_path):
    ope.evaluate(logs(500), candidates=dict.fromkeys(LONG_NAMES, "ranker-v7")).report(tmp_path / "report.html")
    with browser.new_page(viewport={"width": 1100, "height": 800}) as page:
        page.goto((tmp_path / "report.html").as_uri())
        link, card = page.get_by_role("link", name=LONG_NAMES[2]), page.locator(".card h3", has_text=LONG_NAMES[2])
        for step, shown in ((link.click, card), (page.reload, card), (page.go_back, link)):
            step()
            expect(shown).to_be_in_viewport()
        assert page.locator("#chart-lifts svg:visible").bounding_box()["width"] > 1000


def test_print_has_the_closed_sections_and_the_colours(browser, tmp_path):
    result, file = ope.evaluate(logs(), candidates=["ranker-v7"]), tmp_path / "report.pdf"
    with browser.new_page() as page:
        page.set_content(render(result))
        page.pdf(path=file, format="A4")
    text = subprocess.check_output(["pdftotext", "-layout", file, "-"], text=True)
    assert all(word in text for word in ("Pareto k", "beta_ips", "No cap", "Observed", "Required", "Mean weight"))
    first_page = subprocess.check_output(["pdftoppm", "-r", "30", "-singlefile", file])
    assert bytes.fromhex("e6f4ea") * 50 in first_page  # the banner's green
