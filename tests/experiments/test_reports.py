"""Reports, and the table for the terminal."""

import re
from base64 import b64decode
from dataclasses import replace
from io import StringIO
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure
from rich.console import Console

from evenhand import InvalidInput
from evenhand.bandits.metrics.comparison import compare_policies
from evenhand.dashboards.plots.charts import estimated_percentiles, own_percentiles
from evenhand.dashboards.terminal import measures_table, policy_tables
from evenhand.experiments.reports import charts
from evenhand.experiments.reports.comparison import check_report_path, write_report
from evenhand.experiments.trials import compare
from evenhand.replay.datasets import load_dataset
from evenhand.replay.experiment import Experiment, RunResult

EXPERIMENT = Experiment(4000)
ODD_LABEL = "_$<b>[red]x$"


@pytest.fixture(scope="module")
def control():
    return load_dataset("control")


@pytest.fixture(scope="module")
def results(control):
    return compare(control, ["linucb", f"{ODD_LABEL}=ucb"], EXPERIMENT, range(8))


def words(svg):
    """Return a picture's text, which matplotlib leaves in comments beside its outlines."""
    ElementTree.fromstring(svg)
    return " ".join(re.findall(r"<!-- (.*?) -->", svg))


def lines(chart):
    axes = Figure().add_subplot()
    chart(axes)
    return {line.get_gid(): line.get_xydata() for line in axes.get_lines()}


def test_a_page_stands_alone_and_holds_the_figures(tmp_path, control, results):
    write_report(tmp_path / "r.html", control, results, EXPERIMENT)
    page = (tmp_path / "r.html").read_text()
    accuracies = [run.measures.accuracy for run in results["linucb"]]
    assert f"{np.mean(accuracies):.3f} ± {np.std(accuracies, ddof=1):.3f}" in page
    assert "0.0078 *" in page  # 8 wins of 8
    assert "&lt;b&gt;" in page and "<b>" not in page
    assert not re.search("https?:|<script|<link", page)
    estimated, own, over_time = (b64decode(each) for each in re.findall('base64,(.*?)"', page))
    assert "true rates, estimated" in words(estimated.decode())
    assert "own accuracy" in words(own.decode()) and "over time" in words(over_time.decode())


def test_a_picture_says_what_is_needed_to_judge_it(tmp_path, control, results):
    rated = replace(control, facts={"threshold": "3", "share unrated": "60%"})
    write_report(tmp_path / "r.svg", rated, results, EXPERIMENT)
    text = words((tmp_path / "r.svg").read_text())
    for expected in ("on control", "random play: 0.250", "best single arm: 0.250", "[red]x$"):
        assert expected in text
    for expected in ("visits per user: 4.1", "threshold: 3", "share unrated: 60%"):
        assert expected in text


def test_the_suffix_chooses_the_format_in_any_case(tmp_path, control, results):
    write_report(tmp_path / "r.PNG", control, results, EXPERIMENT)
    assert (tmp_path / "r.PNG").read_bytes().startswith(b"\x89PNG")


def test_bernoulli_arms_get_their_regret_and_its_bounds(tmp_path):
    dataset = load_dataset("bernoulli:1,0")
    results = compare(dataset, ["ucb"], EXPERIMENT, range(1))
    drawn = lines(charts.regret_chart("", dataset, results))
    assert drawn["ucb"][-1] == pytest.approx([4000, results["ucb"][0].measures.arm_plays["1"]])
    write_report(tmp_path / "r.svg", dataset, results, EXPERIMENT)
    picture = (tmp_path / "r.svg").read_text()
    assert "EXP3's bound" in words(picture)
    assert len(set(re.findall("stroke-dasharray: (.*?);", picture))) == 4  # they share a legend


def test_a_picture_neither_hides_rows_seen_again_nor_calls_the_unjudged_served(tmp_path, control):
    paired = replace(control, users=control.users[:500], row_users=control.row_users // 2)
    short = Experiment(200)
    results = compare(paired, ["ucb"], short, range(1))
    write_report(tmp_path / "r.svg", paired, results, short)
    text = words((tmp_path / "r.svg").read_text())
    assert "visits per row: 0.2" in text and "unserved" not in text


def test_the_cdf_passes_through_the_percentiles(results):
    [run] = results[ODD_LABEL][:1]
    accuracy, share = lines(charts.cdf_chart("", {"ucb": [run]}))["ucb"].T
    assert accuracy[np.argmax(share >= 0.75)] == pytest.approx(run.measures.user_accuracy["p75"])
    assert share[-1] == 1


def test_a_live_runs_uneven_points_give_its_rate_between_them(results):
    reward = np.array([0, 5, 5, 95.0])
    run = RunResult(results["linucb"][0].measures, np.array([0, 10, 10, 100]), reward, reward)
    assert lines(charts.accuracy_chart("", {"p": [run]}, {}))["p"].tolist() == [
        [10, 0.5],
        [100, 1],
    ]
    drawn = lines(charts.abandonment_chart("", {"p": [run]}, {"cover": 0.75}))
    assert drawn["p"][:, 1].tolist() == [0.5, 0]
    assert drawn["cover"][0, 1] == 0.25


def test_a_live_run_may_have_one_point_or_none(tmp_path, control, results):
    measures = results["linucb"][0].measures
    sparse = {
        f"{len(points)} points": [
            RunResult(measures, np.array(points, int), *np.array([points] * 2))
        ]
        for points in ([], [4000])
    }
    write_report(tmp_path / "r.svg", control, sparse, replace(EXPERIMENT, slots=2))
    assert "offline greedy cover" in words((tmp_path / "r.svg").read_text())


@pytest.mark.parametrize(
    ("name", "cause"),
    [("r.pdf", ".html, .png or .svg"), ("no/r.html", "no folder"), ("d.html", "is a folder")],
)
def test_a_name_that_cannot_be_written_is_refused(tmp_path, name, cause):
    (tmp_path / "d.html").mkdir()
    with pytest.raises(InvalidInput, match=cause):
        check_report_path(tmp_path / name)


def test_the_terminal_table_fits_80_columns_with_nothing_cut(results):
    summary = results["linucb"][0].measures.summary()
    large = {"rounds": 10**7, "judged_users": 581_012, "unserved_share": 0.113}
    console = Console(file=StringIO(), width=80)
    console.print(measures_table({"[red]x": summary | large, "y" * 40: summary}, "[b]title"))
    text = console.file.getvalue()
    for expected in ("[b]title", "[red]x", "10,000,000", "11.3% of 581k", "diversity"):
        assert expected in text
    assert f"{summary['accuracy']:.3f}" in text and "…" not in text


def test_users_run_along_the_bottom_so_that_a_higher_curve_is_better(results):
    [run] = results[ODD_LABEL][:1]
    ranks, accuracy = lines(own_percentiles("", {"ucb": [run.measures]}))["ucb"].T
    assert accuracy[ranks == 75] == run.measures.user_accuracy["p75"]
    drawn = lines(estimated_percentiles("", {"ucb": run.measures.estimate}))["ucb"]
    assert drawn[2].tolist() == [50, run.measures.estimate.percentiles["p50"]]


def test_policies_in_one_terminal_table_share_the_unserved_rule(results):
    runs = {label: each[0].measures for label, each in results.items()}
    comparison, console = compare_policies(runs), Console(file=StringIO(), width=80)
    console.print(policy_tables({label: m.summary() for label, m in runs.items()}, "", comparison))
    text, shared = console.file.getvalue(), comparison.unserved[ODD_LABEL]
    assert shared.judged_users != runs[ODD_LABEL].judged_users
    assert f"{shared.share:.1%} of {shared.judged_users}" in text
    assert "Highest accuracy: linucb." in text and "an estimate" in text
