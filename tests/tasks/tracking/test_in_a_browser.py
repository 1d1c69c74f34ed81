"""The saved views use MLflow's internal format, so only a browser can tell that they still work."""

import json
import os
import shutil
import socket
import subprocess
from dataclasses import replace
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from ope.config.pipeline import Mlflow
from ope.tasks.config import load_config
from ope.tasks.report import render, wording
from ope.tasks.report.palette import PALETTE
from ope.tasks.tracking.delivery import deliver
from ope.tasks.tracking.views import links
from tests.projects import OPE
from tests.services import free_ports
from tests.tasks.tracking.nights import POLICIES, current, night

pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)
UI = [OPE, "ui", "--json"]
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
QUIET += ["--host-resolver-rules=MAP mlflow.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": 1440, "height": 900}, timezone_id="Pacific/Auckland")
        page.set_default_timeout(120_000)
        yield page
        browser.close()


@pytest.fixture(scope="module")
def tonight():
    return night(3, 0, tuple(POLICIES), 20_000)


@pytest.fixture(scope="module")
def served(tmp_path_factory, mlflow_uri, tonight):
    folder, (port,) = tmp_path_factory.mktemp("ui"), free_ports(1)
    (folder / "ope.toml").write_text(f'name = "in a browser"\n[mlflow]\nuri = "{mlflow_uri}"\n')
    shared = {  # as the compose file sets them
        "MLFLOW_SERVER_ALLOWED_HOSTS": "127.0.0.1:*,mlflow.test:*",
        "MLFLOW_SERVER_CORS_ALLOWED_ORIGINS": f"http://mlflow.test:{port}",
    }
    config = load_config(folder / "ope.toml")
    deliver(config, night(2, 0, tuple(POLICIES)), "")
    deliver(config, tonight, render(tonight.result))
    with subprocess.Popen(
        [*UI, "--port", str(port)], cwd=folder, env=os.environ | shared, stdout=subprocess.PIPE
    ) as ui:
        try:
            yield config, json.loads(ui.stdout.readline())
        finally:
            ui.terminate()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))


@pytest.fixture
def remote(served, monkeypatch):
    """The same server as a team shares it: by its address, and under another name in browsers."""
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "120")
    uri = served[1]["sweep"].partition("/#")[0]
    return replace(served[0], mlflow=Mlflow(uri=uri, ui_url=uri.replace("127.0.0.1", "mlflow.test")))


def cells(page, name):
    row = page.locator(".ag-row", has=page.get_by_role("link", name=f"{name}: ")).get_attribute("row-id")
    return page.locator(f".ag-row[row-id='{row}']")


@pytest.mark.parametrize("where", ["local", "remote"])
def test_the_first_link_shows_tonights_verdicts_also_after_reload_and_back(page, served, remote, tonight, where):
    page.goto(link := links(remote if where == "remote" else served[0])["candidates"])
    expect(page.get_by_text("5 matching runs")).to_be_visible()
    for name, candidate in tonight.result.candidates.items():
        for text in (candidate.verdict, wording.change(candidate), wording.short_reason(tonight.result, name)):
            cell = cells(page, name).get_by_text(text, exact=True)
            expect(cell).to_be_in_viewport(ratio=1)
            assert cell.evaluate("cell => cell.scrollWidth <= cell.clientWidth"), f"{text} is cut off"

    if where == "local":  # Only there does MLflow open its assistant over the last columns.
        page.locator("[data-component-id='mlflow.assistant.chat_panel.close']").click()

    def back():
        page.get_by_role("link", name="ranker-v7: launch", exact=True).click()
        expect(page.get_by_text("on the window ending 2026-03-03")).to_be_visible()
        page.go_back()

    for step in (page.reload, back):
        step()
        expect(page.get_by_text("5 matching runs")).to_be_visible()
        for name, candidate in tonight.result.candidates.items():
            for text in (f"{name}: {candidate.verdict}", wording.short_reason(tonight.result, name)):
                expect(cells(page, name).get_by_text(text).first).to_be_in_viewport(ratio=1)

    page.goto("about:blank")
    page.goto(link)
    page.get_by_role("button", name="Override saved view").click()
    page.reload()
    expect(cells(page, "ranker-v7").get_by_text(wording.short_reason(tonight.result, "ranker-v7"))).to_be_visible()


def test_a_night_that_was_run_again_says_so_on_reload(page, remote):
    config = replace(remote, name="run again")
    deliver(config, night(1, 0, ("ranker-v7",)), "<p>LAUNCH</p>")
    page.goto(links(config)["report"])
    expect(page.frame_locator("iframe").get_by_text("LAUNCH")).to_be_visible()
    deliver(config, night(1, 1, ("ranker-v7",)), "<p>HOLD</p>")
    page.reload()
    expect(page.frame_locator("iframe").get_by_role("heading")).to_have_text("Superseded")
    expect(page.frame_locator("iframe").locator("code")).to_have_text(links(config)["report"])
    page.get_by_role("tab", name="Overview").click()
    expect(page.get_by_role("link", name="the new result")).to_have_attribute("href", links(config)["report"])


@pytest.mark.parametrize(("view", "axis"), [("sweep", "clipping/cap"), ("trends", "Time")])
def test_the_other_links_land_on_a_line_for_each_candidate(page, served, view, axis):
    page.goto(served[1][view])
    chart = page.locator(".js-plotly-plot").first
    for colour in PALETTE[: len(POLICIES)]:
        red, green, blue = bytes.fromhex(colour[1:])
        expect(chart.locator(f".js-line[style*='rgb({red}, {green}, {blue})']").first).to_be_attached()
    expect(chart.locator(".xtitle")).to_have_text(axis)
    if view == "trends":
        dates = chart.evaluate("chart => chart.data[0].x.map(time => new Date(time).toLocaleDateString('sv'))")
        assert dates == ["2026-03-02", "2026-03-03"]


@pytest.mark.parametrize(("view", "metric"), [("sweep", "sweep/ips"), ("trends", "nightly/ess")])
def test_after_a_reload_the_steps_are_the_caps_and_the_nights(page, served, tonight, view, metric):
    page.set_viewport_size({"width": 1440, "height": 9000})  # MLflow draws only the charts that are in view.
    page.goto(served[1][view])
    expect(page.locator(".js-plotly-plot").first).to_be_visible()
    page.reload()
    card = page.locator("[data-testid='experiment-view-compare-runs-card']", has=page.get_by_title(metric, exact=True))
    expect(card.locator(".xtitle")).to_have_text("Step")
    expect(card.locator(".js-line").first).to_be_attached()
    steps = card.locator(".js-plotly-plot").evaluate("chart => chart.data[0].x")
    caps = [each.cap for each in tonight.result.candidates["ranker-v7"].sweep if each.cap]
    assert (steps[:-1] == caps) if view == "sweep" else (steps == [1, 2])


def test_the_report_opens_inside_mlflow(page, served):
    page.goto(served[1]["report"])
    expect(page.frame_locator("iframe").get_by_text("ranker-v7 is ready to launch")).to_be_visible()


def test_a_configured_server_is_used_and_standard_output_stays_clean(served, tmp_path, capfd, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "120")
    config, pages = served
    remote = replace(config, mlflow=Mlflow(uri=pages["sweep"].partition("/#")[0]), name="over http")
    for attempt in (0, 1):
        deliver(remote, night(1, attempt, ("ranker-v7",)), "")
    assert current(remote) == [("ranker-v7", 1, "data-1-1", "true")]
    assert capfd.readouterr().out == ""
    (tmp_path / "ope.toml").write_text(f'name = "in a browser"\n[mlflow]\nuri = "{remote.mlflow.uri}"\n')
    assert json.loads(subprocess.check_output(UI, cwd=tmp_path)) == pages


def test_a_busy_port_is_named(served):
    second = subprocess.run(
        [*UI, "--port", str(urlsplit(served[1]["sweep"]).port)], cwd=served[0].folder, capture_output=True, text=True
    )
    assert second.returncode == 1 and "--port" in second.stderr


def test_the_report_renders_offline(page, tonight, tmp_path):
    file, requests, complaints = tmp_path / "report.html", [], []
    file.write_text(render(tonight.result), encoding="utf-8")
    page.context.set_offline(True)
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(file.as_uri())
    expect(page.locator("#headline")).to_contain_text("ranker-v7 is ready to launch")
    panels = [
        chart.locator(":is(.wide, .panels:not(.key)) svg").first
        for chart in page.locator("[id^=chart-]:has(svg)").all()
    ]
    assert [panel.bounding_box()["height"] > 150 for panel in panels] == [True] * 5
    assert (requests, complaints) == ([file.as_uri()], [])
