import json
import signal
import subprocess
import sys
import urllib.request

import psutil
import pytest

from tests.support import eventually

ENDLESS = ("--rounds", "1000000000", "--rate", "200")

pytestmark = pytest.mark.servers


@pytest.fixture
def scratch(tmp_path):
    """Kafka would misread this name in its properties, and keep its data somewhere else."""
    (folder := tmp_path / "café, thé").mkdir()
    return folder


@pytest.fixture
def demo(scratch, monkeypatch):
    """Start a demo, and return it with its roles once rounds are being counted."""
    monkeypatch.setenv("TMPDIR", str(scratch))
    started = []

    def start(*arguments):
        command = [sys.executable, "-m", "evenhand", "demo", "--dataset", "control", "--json"]
        process = subprocess.Popen(
            [*command, "--policy", "linucb", *arguments],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        started.append(process)
        said = ""
        while "rounds; accuracy" not in said:
            line = process.stderr.readline()
            assert line, said
            said += line
            if line.startswith("Live page: "):
                process.page = line.split()[-1]
                urllib.request.urlopen(process.page).close()  # it answers as soon as it is named
        process.roles = psutil.Process(process.pid).children(recursive=True)
        assert len(process.roles) == 5  # with Java
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()


def alive(processes):
    return [p for p in psutil.wait_procs(processes, timeout=0.1)[1] if p.status() != "zombie"]


def test_keep_leaves_it_running_after_the_summary_and_ctrl_c_leaves_nothing(demo, scratch):
    process = demo("--rounds", "3000", "--keep", "--report", str(scratch / "report.png"))
    summary = json.loads(process.stdout.readline())
    assert summary["rounds_per_second"] > 0 and summary["policies"]["linucb"]["rounds"] == 3000
    while "Still running" not in (line := process.stderr.readline()):
        assert line
    with urllib.request.urlopen(process.page) as page:
        assert b"evenhand" in page.read()
    process.send_signal(signal.SIGINT)
    said = process.communicate(timeout=60)[1]
    assert "Traceback" not in said and "--keep" not in said
    assert not alive(process.roles)
    assert [path.name for path in scratch.parent.rglob("*")] == [scratch.name, "report.png"]


def test_a_demo_that_ends_says_how_to_keep_its_page(demo):
    process = demo("--rounds", "500")
    assert "Add --keep" in process.communicate(timeout=60)[1].splitlines()[-1]
    assert process.returncode == 0


def test_no_process_outlives_a_demo_that_is_killed(demo):
    process = demo(*ENDLESS)
    process.kill()
    eventually(lambda: not alive(process.roles), timeout=30)


def test_a_role_that_dies_is_named(demo):
    process = demo(*ENDLESS)
    next(role for role in process.roles if "oracle" in role.cmdline()).kill()
    assert "the oracle was killed by signal 9" in process.communicate(timeout=60)[1]
    assert process.returncode == 1 and not alive(process.roles)
