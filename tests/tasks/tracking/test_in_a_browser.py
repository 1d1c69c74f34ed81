"""The saved views use MLflow's internal format, so only a browser can tell that they still work."""

import json
import shutil
import socket
import subprocess
from dataclasses import replace

import pytest
from playwright.sync_api import expect, sync_playwright

from ope.config.pipeline import Mlflow
from ope.tasks.config import load_config
from ope.tasks.report import render
from ope.tasks.report.palette import PALETTE
from ope.tasks.tracking import deliver
from tests.projects import OPE
from tests.services import free_ports
from tests.tasks.tracking.nights import POLICIES, current, night

pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)
UI = [OPE, "ui", "--json"]
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
QUIET += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": 1700, "height": 1000})
        page.set_default_timeout(120_000)
        yield page
        browser.close()


@pytest.fixture(scope="module")
def tonight():
    return night(3, 0, tuple(POLICIES), 20_000)


@pytest.fixture(scope="module")
def served(tmp_path_factory, mlflow_uri, tonight):
    folder, (port,) = tmp_path_factory.mktemp("ui"), free_ports(1)
    (folder / "ope.toml").write_text(f'name = "in a browser"\n[mlflow]\nuri = "{mlflow_uri}"\nport = {port}\n')
    config = load_config(folder / "ope.toml")
    deliver(config, night(2, 0, tuple(POLICIES)), "")
    deliver(config, tonight, render(tonight.result))
    with subprocess.Popen(UI, cwd=folder, stdout=subprocess.PIPE) as ui:
        try:
            yield config, json.loads(ui.stdout.readline())
        finally:
            ui.terminate()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))


def test_the_first_link_lands_on_tonights_candidates(page, served, tonight):
    page.goto(served[1]["candidates"])
    expect(page.get_by_text("5 matching runs")).to_be_visible()
    expect(page.get_by_text("production (logged)")).to_be_visible()
    for name, found in tonight.result["candidates"].items():
        row = page.locator(".ag-row", has=page.get_by_role("link", name=name)).get_attribute("row-id")
        cells = page.locator(f".ag-row[row-id='{row}']")
        expect(cells.get_by_text(found["verdict"], exact=True)).to_be_in_viewport()
        for key in ("ess", "lift", "lift_lower", "value", "mean_weight"):
            expect(cells.get_by_text(repr(found[key])[:12]).first).to_be_in_viewport()


@pytest.mark.parametrize(("view", "axis"), [("sweep", "clipping/cap"), ("trends", "Time")])
def test_the_other_links_land_on_a_line_for_each_candidate(page, served, view, axis):
    page.goto(served[1][view])
    chart = page.locator(".js-plotly-plot").first
    for colour in PALETTE[: len(POLICIES)]:
        red, green, blue = bytes.fromhex(colour[1:])
        expect(chart.locator(f".js-line[style*='rgb({red}, {green}, {blue})']").first).to_be_attached()
    expect(chart.locator(".xtitle")).to_have_text(axis)


def test_the_report_opens_inside_mlflow(page, served):
    page.goto(served[1]["report"])
    expect(page.frame_locator("iframe").get_by_text("ranker-v7 is ready to launch")).to_be_visible()


def test_a_configured_server_is_used_and_standard_output_stays_clean(served, tmp_path, capfd, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "120")
    config, links = served
    remote = replace(config, mlflow=Mlflow(uri=links["sweep"].partition("/#")[0]), name="over http")
    for attempt in (0, 1):
        deliver(remote, night(1, attempt, ("ranker-v7",)), "")
    assert current(remote) == [("ranker-v7", 1, "data-1-1", "true")]
    assert capfd.readouterr().out == ""
    (tmp_path / "ope.toml").write_text(f'name = "in a browser"\n[mlflow]\nuri = "{remote.mlflow.uri}"\n')
    assert json.loads(subprocess.check_output(UI, cwd=tmp_path)) == links


def test_a_busy_port_is_named(served):
    second = subprocess.run(UI, cwd=served[0].folder, capture_output=True, text=True)
    assert second.returncode == 1 and "--port" in second.stderr


def test_the_report_renders_offline(page, tonight, tmp_path):
    file, requests, complaints = tmp_path / "report.html", [], []
    file.write_text(render(tonight.result), encoding="utf-8")
    page.context.set_offline(True)
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(file.as_uri())
    expect(page.locator("#headline")).to_contain_text("ranker-v7 is ready to launch")
    assert [chart.bounding_box()["height"] > 150 for chart in page.locator("svg").all()] == [True] * 5
    assert (requests, complaints) == ([file.as_uri()], [])
