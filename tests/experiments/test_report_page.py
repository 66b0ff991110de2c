"""What a report's page says, and how a browser lays it out."""

import io
import re
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.image import imread
from typer.testing import CliRunner

from benchmarks.users import measure_users
from evenhand.bandits.metrics.comparison import compare_runs
from evenhand.cli.main import app
from evenhand.experiments.reports.comparison import write_report
from evenhand.experiments.reports.conclusion import conclusion
from evenhand.experiments.trials import compare
from evenhand.replay.datasets import load_dataset
from evenhand.replay.experiment import Experiment

EXPERIMENT = Experiment(8000)
ODD = "<i>a-long-name-with-no-space-in-it-that-would-push-a-phone-sideways</i>"


def said(**rates):
    """Return the conclusion on policies that give 1,000 users these rates, over 60 rounds each."""
    rounds, luck = np.full(1000, 60), np.random.default_rng(0).random((60, 1000))
    runs = {
        label: [measure_users(rounds, (luck < np.resize(each, 1000)).sum(axis=0))]
        for label, each in rates.items()
    }
    return conclusion(runs, compare_runs(runs))


def test_the_conclusion_names_a_clear_winner_and_whom_the_other_serves_better():
    text = said(even=[0.4], greedy=[0.01, 0.8, 0.8])
    assert text.startswith("greedy did best") and len(re.findall(r"\.(?: |$)", text)) == 2
    assert "even is surely best for the worst-served tenth" in text
    assert "greedy is surely best for the median user" in text


def test_the_conclusion_names_no_winner_among_equals_nor_too_early():
    assert said(a=[0.3], b=[0.302]).startswith("No policy is clearly ahead")
    early = said(a=[0.00005], b=[0])
    assert early.startswith("It is too early") and "too little to tell" in early


def test_a_report_names_the_options_of_its_run(tmp_path):
    flags = "--policy a=ucb:explore=0.1 --rounds 500 --seed 7 --delay 3 --keep-features 0.5"
    words = ["simulate", "control", *flags.split(), "--report", str(tmp_path / "r.html")]
    assert CliRunner().invoke(app, words, catch_exceptions=False).exit_code == 0
    given = dict(re.findall("<dt>(.*?)</dt><dd>(.*?)</dd>", (tmp_path / "r.html").read_text()))
    assert (given["policies"], given["seeds"]) == ("a=ucb:explore=0.1", "7")
    assert (given["delay"], given["dataset flags"]) == ("3 rounds", "--keep-features=0.5")


@pytest.fixture(scope="module", params=[1, 6])
def report(request, tmp_path_factory):
    """Nothing pleases the users of one column, whose name is markup."""
    control = load_dataset("control")
    is_planted = control.features[:, [0]].toarray() > 0
    columns = (f"plan={ODD}", *control.columns[1:])
    dataset = replace(control, columns=columns, payoffs=control.table * ~is_planted)
    policies = ["linucb", *(f"{ODD}{n}=linucb:alpha={n}" for n in range(2, 7))][: request.param]
    path = tmp_path_factory.mktemp("report") / "r.html"
    write_report(path, dataset, compare(dataset, policies, EXPERIMENT, range(1)), EXPERIMENT)
    return path


@pytest.mark.parametrize(("width", "theme"), [(390, "dark"), (1440, "light")])
def test_a_report_reads_on_a_phone_and_on_a_desk(browser, report, width, theme):
    with browser.new_page(viewport={"width": width, "height": 900}, color_scheme=theme) as page:
        page.goto(report.as_uri())
        assert f"does worst where plan = {ODD}" in page.locator("h1 + p").inner_text()
        assert page.locator("i").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == width
        hidden = "all => all.filter(each => each.scrollWidth > each.clientWidth).length"
        assert page.locator(".table").evaluate_all(hidden) == 0
        # A chart's type is 9.5 points where it is drawn at its natural width.
        scale = "all => Math.min(...all.map(each => each.width / each.naturalWidth))"
        assert page.locator("img").evaluate_all(scale) > 0.8

        terms = set(page.locator("dt").all_inner_texts())
        assert set(page.locator("table").first.locator("th").all_text_contents()) <= terms

        # The title of a chart must stand out from the page behind it.
        pixels = imread(io.BytesIO(page.locator("img").first.screenshot()))[:25, :, :3]
        assert np.ptp(pixels) > 0.6 and (np.median(pixels) < 0.5) == (theme == "dark")
