"""The `arms` commands: beside a worker, beside one that is frozen, and with none."""

import json
import signal

import pytest
from typer.testing import CliRunner

from evenhand.bandits.errors import InvalidInput
from evenhand.cli.main import app
from evenhand.streams.kafka.topics import ensure_topics
from tests.operations.shop import command

CATALOGUE = """\
sku,stock,published,expires
007,0,,
now,1,2020-01-01,2999-01-01
soon,1,2999-01-01,
over,1,,2020-01-01
"""


@pytest.fixture
def catalogue(tmp_path):
    (path := tmp_path / "catalogue.csv").write_text(CATALOGUE)
    return path


def listed(system, *ids):
    arms = json.loads(command(system, "arms", "list", *ids, "--json").stdout)["arms"]
    return {arm["id"]: arm for arm in arms}


def explained(system):
    answer = command(system, "explain", "--user", "ann", "--features", "{}", "--json")
    return {arm["arm"] for arm in json.loads(answer.stdout)["policies"]["random"]["arms"]}


def test_only_live_arms_are_offered_and_explained(system, catalogue):
    system.set(
        policy="random", partitions=1, snapshot_interval=0.2, session_timeout=60, patience=60
    )
    worker = system.start("worker").ready()
    done = command(system, "arms", "import", catalogue, "--timezone", "UTC")
    assert done.stdout == "Arms on offer: 2\nNot on offer: 1 not yet published, 1 expired\n"
    assert "Read 4 arms" in done.stderr and "warning" not in done.stderr
    arms = listed(system)
    assert [arm["state"] for arm in arms.values()] == ["offered", "offered", "scheduled", "expired"]
    assert [arm["offered"] for arm in arms.values()] == [True, True, False, False]
    assert arms["007"]["attributes"] == {"stock": [0]}
    row = command(system, "arms", "list", "soon").stdout.splitlines()[1]
    assert row.split() == ["soon", "scheduled", "0", "2999-01-01T00:00:00Z", "stock=1"]
    assert explained(system) == {"007", "now"}

    command(system, "arms", "add", "soon", "--published", "1700000000")
    command(system, "arms", "add", "now", "--expires", "2021-01-01T00:00Z")
    command(system, "arms", "delete", "007")
    assert explained(system) == {"soon"}
    assert "007" not in listed(system)

    worker.send_signal(signal.SIGSTOP)
    done = command(system, "arms", "add", "late", "--patience", 0.1)
    assert "did not confirm the change in time. It is kept" in done.stderr
    assert done.exit_code == 0 and listed(system, "late")["late"]["offered"]


def test_with_no_worker_every_change_is_kept_and_says_so(system, catalogue):
    ensure_topics(system.settings)
    for change in (
        ("import", catalogue, "--timezone", "UTC"),
        ("add", "new"),
        ("retire", "now"),
        ("delete", "007"),
        ("delete", "007"),  # as a script that retries would
    ):
        done = command(system, "arms", *change)
        assert done.exit_code == 0 and "no worker is running" in done.stderr
    states = {id: arm["state"] for id, arm in listed(system).items()}
    assert states == {"now": "retired", "soon": "scheduled", "over": "expired", "new": "offered"}

    assert "leaves" in command(system, "arms", "add", "soon", "--features", "{}").stderr
    assert listed(system)["soon"]["features"] == {"stock": 1}
    command(system, "arms", "add", "soon", "--features", '{"a": null}')
    assert listed(system)["soon"]["features"] == {}


def test_a_refused_change_leaves_nothing_behind(system, catalogue, tmp_path):
    ensure_topics(system.settings)
    command(system, "arms", "add", "boots")
    (many := tmp_path / "many.csv").write_text("id\n" + "\n".join(map(str, range(10_000))))
    for change, cause in [
        (("import", catalogue), "line 3: published .* --timezone"),
        (("import", many), "at most 10,000 arms, not 10,001"),
        (("delete", "boots", "boot"), "did you mean 'boots'"),
        (("add", "a", "--expires", "01/02/2030"), "--expires is '01/02/2030'"),
        (("add", "a", "--timezone", "Paris"), "such as Europe/Paris"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            command(system, "arms", *change)
    assert len(system.records("catalogue")) == 1


def test_a_dry_run_needs_no_kafka_and_prints_what_imports_alike(catalogue, tmp_path):
    def dry_run(*arguments):
        words = ["arms", "import", "--dry-run", *map(str, arguments)]
        return CliRunner().invoke(app, words, catch_exceptions=False).stdout

    printed = dry_run(catalogue, "--timezone", "UTC")
    assert printed.splitlines()[0] == '{"id":"007","features":{"stock":0}}'
    (again := tmp_path / "again.jsonl").write_text(printed)
    assert dry_run(again) == printed
