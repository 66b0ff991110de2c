"""The live page in Chromium, served by its real routes."""

import asyncio
import math
import threading
import time

import numpy as np
import pytest
from aiohttp import web
from msgspec.structs import replace
from playwright.sync_api import expect

from evenhand.bandits.metrics.measures import PolicyMeasures, UnservedRule
from evenhand.bandits.metrics.off_policy.shadow_estimate import ShadowEstimate
from evenhand.bandits.metrics.off_policy.weighted_sums import Estimate
from evenhand.bandits.metrics.requests import RequestCounts
from evenhand.bandits.metrics.segments import SegmentArm, WorstSegment
from evenhand.dashboards.live_page import LivePage, SystemReport
from tests.dashboards.examples import measured, measures

expect.set_options(timeout=30_000)


class Monitor:
    """Serves the page with whatever figures a test shows it."""

    def __init__(self, name="shop"):
        self.page = LivePage(name, UnservedRule(), interval=1, recent=300)
        self.show({"linucb": measured([0, 0.5, 1, 1] * 10)})
        app = web.Application()
        app.add_routes(self.page.routes())
        self.loop, self.runner = asyncio.new_event_loop(), web.AppRunner(app)
        threading.Thread(target=self.loop.run_forever, daemon=True).start()
        self.wait(self.runner.setup())
        self.wait(web.TCPSite(self.runner, "127.0.0.1", 0).start())
        self.url = f"http://127.0.0.1:{self.runner.addresses[0][1]}/"

    def show(self, policy_measures, **report):
        """The report is dated a little ahead, so that it does not go stale on a slow machine."""
        usual = {"serving": list(policy_measures), "age": 0.5, "idle": 0.5}
        report = SystemReport(policy_measures=policy_measures, **(usual | report))
        self.page.update(time.time() + 60 * (report.age < 1), report)

    def wait(self, coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()

    def stop(self):
        if self.runner.addresses:
            self.wait(self.runner.cleanup())
            self.loop.call_soon_threadsafe(self.loop.stop)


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


def cells(page, title, table="policies"):
    return page.locator(f'#{table} td[data-title^="{title}"]')


def figures(page, title, table="policies"):
    return cells(page, title, table).locator(".figure, .unknown")


def table(page, id):
    """Return the texts of a table's body, once it has one."""
    expect(page.locator(f"#{id} tbody tr").first).to_be_visible()
    script = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    return page.locator(f"#{id} tbody tr").evaluate_all(script)


def show_recent(page):
    page.get_by_text("Recent", exact=True).click()


def test_it_updates_without_a_reload(page, monitor):
    loads = []
    page.on("load", loads.append)
    page.goto(monitor.url)
    expect(figures(page, "Accuracy")).to_have_text("62.5%")
    expect(figures(page, "Unserved")).to_have_text("25.0%")
    expect(figures(page, "Diversity")).to_have_text("80.0%")
    monitor.show({"linucb": measured([0, 1, 1, 1, 1] * 10, recent=measures([0, 0, 0, 1]))})
    expect(page.locator("#summary")).to_contain_text("accuracy of 80.0% over 500 rounds")
    assert page.locator("#accuracy path").get_attribute("d").count("L") == 1
    show_recent(page)
    expect(figures(page, "Accuracy")).to_have_text("25.0%")
    assert len(loads) == 1


def test_it_is_live_only_while_requests_come_and_the_workers_and_the_monitor_answer(page, monitor):
    def dot():
        return status.evaluate("node => getComputedStyle(node, '::before').backgroundColor")

    status, policies = page.locator("#status"), {"linucb": measured()}
    page.goto(monitor.url)
    expect(status).to_have_text("Live")
    green = dot()
    monitor.show(policies, idle=180)
    expect(status).to_have_text("Idle: no request for 3 min")
    assert dot() != green
    monitor.show(policies, age=600)
    expect(status).to_have_text("Stale: a worker has been silent for 10 min")
    monitor.stop()
    expect(status).to_contain_text("Stale: the monitor has not answered")
    expect(figures(page, "Accuracy")).to_have_text("62.5%")


def test_recent_figures_stay_as_they_were_while_nothing_happens(page, monitor):
    users = [0, 1, 1, 1] * 20
    monitor.show({"linucb": measured(users, recent=measures([0, 1] * 20))}, idle=20)
    page.goto(monitor.url)
    show_recent(page)
    expect(page.locator("#held")).to_be_visible()
    before = page.locator("main").inner_html()
    for left in ([1, 1], []):  # the older half of the period drops out, and then the newer
        monitor.show({"linucb": measured(users, recent=measures(left))}, idle=300)
    expect(page.locator("#status")).to_have_text("Idle: no request for 5 min")
    assert page.locator("main").inner_html() == before
    monitor.show({"linucb": measured([*users, 1], recent=measures([1]))})
    expect(figures(page, "Accuracy")).to_have_text("100.0%")
    expect(page.locator("#held")).to_be_hidden()


@pytest.mark.parametrize("policy_measures", [{}, {"linucb": measured([])}])
def test_before_any_round_it_waits_and_shows_no_figure(page, monitor, policy_measures):
    monitor.show(policy_measures, age=math.inf)
    page.goto(monitor.url)
    expect(page.locator("#status")).to_have_text("Waiting for the workers")
    expect(page.locator("#summary")).to_contain_text("No round has settled")
    expect(page.locator("#policies .figure")).to_have_text(["–"] * 5 * len(policy_measures))


def test_every_arm_of_a_small_catalogue_is_listed_in_order_of_its_plays(page, monitor):
    plays = {f"arm {n}": 100 - n for n in range(18)}
    trial = dict.fromkeys(plays, 0) | {"arm 17": 1}  # all of a policy's plays, but only one
    monitor.show({"trial": measured(plays=trial), "main": measured(plays=plays)})
    page.goto(monitor.url)
    rows = table(page, "arms")
    assert [row[0] for row in rows] == list(plays)
    assert (rows[0][1:], rows[-1][1:]) == (["0%", "6.1%"], ["100.0%", "5.0%"])


def test_a_hundred_thousand_arms_are_ten_leaders_and_the_rest(page, monitor):
    plays = {f"arm {n}": n % 2 for n in range(100_000)}
    both = ({"arm 0": 49_999, "arm 1": 2}, {"arm 99998": 50_000})
    monitor.show({f"p{n}": measured(plays=plays | own) for n, own in enumerate(both)})
    page.goto(monitor.url)
    rows = table(page, "arms")
    assert rows[:3] == [
        ["arm 99998", "<0.1%", "50.0%"],
        ["arm 0", "50.0%", "<0.1%"],
        ["arm 1", "<0.01%", "<0.01%"],
    ]
    assert rows[10:] == [["All other arms", "50.0%", "50.0%"]]
    expect(page.locator("#live-arms")).to_have_text("100,000 arms can be shown now.")
    expect(figures(page, "Coverage", "catalogue")).to_have_text(["50.0%"] * 2)
    expect(figures(page, "Top 1,000 arms", "catalogue")).to_have_text(["51.0%"] * 2)
    assert len(monitor.page.data(0)) < 10_000


def test_every_chart_has_a_legend_and_a_retired_policy_is_marked_in_each(page, monitor):
    monitor.show({"ucb": measured([0, 1] * 20), "personal": measured()}, serving=["personal"])
    page.goto(monitor.url)
    expect(page.locator("#policies tbody th")).to_contain_text(["personal", "ucbNo longer served"])
    charts = page.locator("figure:has(.chart)").all()
    assert len(charts) == 5
    for chart in charts:
        entries = chart.locator(".legend li")
        expect(entries).to_contain_text(["personal", "ucb (no longer served)"])
        expect(entries.last).to_be_visible()
    dashes = "paths => paths.map(path => getComputedStyle(path).strokeDasharray != 'none')"
    assert page.locator("#accuracy .curve").evaluate_all(dashes) == [False, True]


def test_a_winner_is_marked_only_beyond_chance_and_by_one_threshold(page, monitor):
    monitor.show({"a": measured([0, 0.5, 1, 1] * 10), "b": measured([0, 0.6, 1, 1] * 10)})
    page.goto(monitor.url)
    expect(page.locator("#summary")).to_contain_text("No policy is ahead of all the others")
    assert page.locator("mark").count() == 0
    # By its own threshold, a policy that serves everyone equally badly leaves no one out.
    monitor.show({"poor": measured([0.05] * 100), "good": measured([0] * 10 + [1] * 90)})
    expect(page.locator("#summary")).to_contain_text("good does best, with an accuracy of 90.0%")
    expect(figures(page, "Unserved")).to_have_text(["100.0%", "10.0%"])
    expect(page.locator("#policies tr", has_text="good").locator("mark")).to_have_text(
        ["best", "fewest"]
    )
    assert page.locator("mark").count() == 2


def test_the_estimate_is_labelled_has_its_range_and_stands_beside_the_measured_figure(
    page, monitor
):
    many = measured(np.random.default_rng(0).binomial(10, 0.1, 5000) / 10)
    monitor.show({"many": many, "few": measured([0, 0.1])})
    page.goto(monitor.url)
    estimate = many.lifetime.estimate
    value, low, high = (
        f"{x:.1%}" for x in (estimate.percentiles["p10"], *estimate.intervals["p10"])
    )
    expect(cells(page, "Worst tenth, estimated")).to_have_text(
        [f"{value}{low} to {high}measured: 0%", "Too little to tellmeasured: 0%"]
    )
    expect(figures(page, "Unserved")).to_have_text(["Too little to tell"] * 2)
    assert page.locator("#estimated .band").count() == 1
    expect(page.locator("#estimated + figcaption")).to_contain_text("few (too little to tell)")


def test_a_shadow_is_shown_as_an_estimate_or_with_its_doubt(page, monitor):
    sound = ShadowEstimate(900, 0.04, Estimate(0.05, 0.03, 0.07), Estimate(0.01, -0.01, 0.03))
    shadows = {"next": sound, "young": ShadowEstimate(3, 0, doubt="Wait.")}
    monitor.show({"linucb": measured()}, shadows=shadows)
    page.goto(monitor.url)
    _, (name, estimate), (_, doubted) = table(page, "policies")
    assert name.startswith("nextShadow: it serves no one")
    assert estimate.startswith("5.0%is an estimate") and "(3.0% to 7.0%)" in estimate
    assert estimate.endswith("earned 4.0%. The difference may be chance.")
    assert doubted == "Too little to tellWait."


def test_requests_are_shown_since_the_start_and_recently(page, monitor):
    slow, quick = RequestCounts(fallbacks=7), RequestCounts(fallbacks=1)
    slow.add_decisions(900, [0] * 50)
    quick.add_decisions(4, [0] * 950)
    for later, totals in ((1000, slow), (2000, slow + quick)):
        monitor.page.update(time.time() + later, SystemReport(requests=totals))
    page.goto(monitor.url)
    expect(page.locator("#requests .figure")).to_have_text(["1,000", "≤ 5 ms", "≤ 1 s", "8"])
    show_recent(page)
    expect(page.locator("#requests .figure")).to_have_text(["950", "≤ 5 ms", "≤ 5 ms", "1"])


def test_names_from_data_are_text_and_long_ones_fit_a_phone(page, monitor):
    markup = "<b>bold</b><img src=x>" + "w" * 200
    named = {"plays": {markup: 40}, "segments": {markup: (40, 25)}, "members": {markup: 40}}
    arm = [SegmentArm(markup, 1, 0.5)]
    worst = WorstSegment(markup, "", "", 40, 20, 0.5, 0.1, (0, 0.2), 0.5, arm, arm)
    both = replace(measures(**named), worst_segments=[worst])
    labels = [markup, "__proto__", *"abcd"]
    monitor.show(dict.fromkeys(labels, PolicyMeasures(both, both)), facts={"dataset": markup})
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(monitor.url)
    for id in ("facts", "summary", "policies", "picker", "worst", "arms", "segments", "members"):
        expect(page.locator(f"#{id}")).to_contain_text(markup)
    assert page.locator("b, img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_axes_suit_a_click_rate_of_two_percent(page, monitor):
    monitor.show({"thompson": measured([0.01] * 199 + [1])})
    page.goto(monitor.url)
    for chart in ("#accuracy", "#users"):
        levels = page.locator(f"{chart} text", has_text="%")
        expect(levels.first).to_have_text("0%")
        assert float(levels.last.text_content().rstrip("%")) <= 5


def test_a_real_monitor_names_a_planted_segment_first_and_none_where_there_is_none(browser, system):
    """A tenth of the users take nothing from one policy, among 20 features that do not matter."""
    system.set(policy="sound=random planted=random", arms="tea coffee", partitions=2, seed=1)
    worker, monitor = system.start("worker"), system.start("monitor")
    random, contexts, rewards = np.random.default_rng(0), [], []
    for user in range(600):
        features = {f"f{n}": "abc"[value] for n, value in enumerate(random.integers(3, size=20))}
        features["member"] = user % 10 > 0
        for visit, policy in enumerate(["sound", "planted"] * 2):
            event = {"id": f"e{visit}", "user": f"secret-{user}"}
            is_taken = random.random() < 0.4 * (features["member"] or policy == "sound")
            contexts.append(event | {"features": features, "policy": policy})
            rewards.append(event | {"reward": float(is_taken)})
    worker.ready()
    system.send("contexts", *contexts)
    system.send("rewards", *rewards)
    with browser.new_page() as page:
        page.goto(f"http://127.0.0.1:{monitor.ready().port}/")
        expect(page.locator("#policies tbody th")).to_contain_text(
            ["1,200 rounds"] * 2, timeout=120_000
        )
        expect(page.locator("#summary")).to_contain_text("member = false do worst under planted")
        [[segment, accuracy, _, offered, taken]] = table(page, "worst")
        assert segment == "member = false10.0% of roundsat least 60 users"
        assert accuracy.startswith("0%0% to ") and taken == "nothing so far"
        assert "tea" in offered and "coffee" in offered
        page.locator("#picker label", has_text="sound").click()
        expect(page.locator("#no-worst")).to_be_visible()
        expect(page.locator("#worst")).to_be_hidden()
        expect(page.locator("#requests .figure").first).to_have_text("2,400")
        expect(page.locator("#status")).to_contain_text("Idle: no request for")
    assert "secret" not in monitor.get("/live.json")
