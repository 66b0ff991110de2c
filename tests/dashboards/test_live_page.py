"""The live page in Chromium, served by its real routes."""

import asyncio
import math
import threading
from shutil import which

import pytest
from aiohttp import web
from playwright.sync_api import expect, sync_playwright

from evenhand.dashboards.live_page import CurveHistory, live_data, live_routes
from tests.dashboards.examples import measured, measures
from tests.support import need

expect.set_options(timeout=30_000)


class Monitor:
    """Serves the page with whatever figures a test shows it."""

    def __init__(self):
        self.history, self.age, self.name = CurveHistory(), 0.5, "shop"
        self.show({"linucb": measured([0, 0.5, 1, 1])})
        app = web.Application()
        app.add_routes(live_routes(self.data))
        self.loop, self.runner = asyncio.new_event_loop(), web.AppRunner(app)
        threading.Thread(target=self.loop.run_forever, daemon=True).start()
        self.wait(self.runner.setup())
        self.wait(web.TCPSite(self.runner, "127.0.0.1", 0).start())
        self.url = f"http://127.0.0.1:{self.runner.addresses[0][1]}/"

    def data(self):
        return live_data(
            self.name, self.policy_measures, self.history, self.age, {"dataset": self.name}
        )

    def show(self, policy_measures):
        self.history.record(self.history.time + 5, policy_measures)
        self.policy_measures = policy_measures

    def wait(self, coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()

    def stop(self):
        if self.runner.addresses:
            self.wait(self.runner.cleanup())
            self.loop.call_soon_threadsafe(self.loop.stop)


@pytest.fixture(scope="module")
def browser():
    chromium = need(which("chromium") or which("chromium-browser"), "Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def monitor():
    monitor = Monitor()
    yield monitor
    monitor.stop()


@pytest.fixture
def page(browser, monitor):
    """A page that must log no error and ask no other host, whatever the test does with it."""
    page = browser.new_page()
    errors, asked = [], []
    page.on("pageerror", errors.append)
    page.on("console", lambda message: monitor.runner.addresses and errors.append(message.text))
    page.on("request", lambda request: asked.append(request.url))
    yield page
    page.close()
    assert errors == []
    assert asked and all(url.startswith(monitor.url) for url in asked)


def figures(page):
    return page.locator("#policies .figure")


def test_it_updates_without_a_reload(page, monitor):
    loads = []
    page.on("load", loads.append)
    page.goto(monitor.url)
    expect(figures(page)).to_have_text(["62.5%", "25.0%", "80.0%"])
    expect(page.locator("#status")).to_have_text("Live")
    monitor.show({"linucb": measured([0, 1, 1, 1, 1], recent=measures([0, 0, 0, 1]))})
    expect(figures(page)).to_have_text(["80.0%", "20.0%", "80.0%"])
    assert page.locator("#accuracy path").get_attribute("d").count("L") == 1
    page.get_by_text("Recent", exact=True).click()
    expect(figures(page)).to_have_text(["25.0%", "75.0%", "80.0%"])
    assert len(loads) == 1


def test_it_says_when_a_worker_or_the_monitor_has_gone_silent(page, monitor):
    monitor.age = 45
    page.goto(monitor.url)
    expect(page.locator("#status")).to_have_text("Stale: a worker has been silent for 45 s")
    monitor.age = 1
    expect(page.locator("#status")).to_have_text("Live")
    monitor.stop()
    expect(page.locator("#status")).to_contain_text("Stale: the monitor has not answered")
    expect(figures(page).first).to_have_text("62.5%")


@pytest.mark.parametrize("policy_measures", [{}, {"linucb": measured([])}])
def test_before_any_round_it_waits_and_shows_no_figure(page, monitor, policy_measures):
    monitor.age = math.inf
    monitor.show(policy_measures)
    page.goto(monitor.url)
    expect(page.locator("#status")).to_have_text("Waiting for the workers")
    expect(page.locator("#accuracy")).to_have_text("No settled rounds")
    expect(figures(page)).to_have_text(["–"] * 3 * len(policy_measures))


def test_names_from_data_are_text_and_long_ones_fit_a_phone(page, monitor):
    markup = "<b>bold</b><img src=x>" + "w" * 200
    named = {"plays": {markup: 40}, "segments": {markup: (40, 25)}, "members": {markup: 40}}
    monitor.name = markup
    monitor.show({markup: measured(**named)})
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(monitor.url)
    for place in ("#name", "#facts", "#policies", "#arms", "#segments", "#members"):
        expect(page.locator(place)).to_contain_text(markup)
    assert page.locator("b, img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_axes_suit_a_click_rate_of_two_percent(page, monitor):
    monitor.show({"thompson": measured([0.01] * 199 + [1])})
    monitor.history = CurveHistory()
    page.goto(monitor.url)
    for chart in ("#accuracy", "#users"):
        levels = page.locator(f"{chart} text", has_text="%")
        expect(levels.first).to_have_text("0%")
        assert float(levels.last.text_content().rstrip("%")) <= 5
