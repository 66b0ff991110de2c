"""Runs docs/guide.md as it is written, but for its ports and its broker."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

from evenhand.replay.logs import load_log
from tests.support import free_port, need

GUIDE = Path(__file__).parents[1] / "docs" / "guide.md"


def test_the_shop_keeps_its_rules_and_finds_that_its_bandit_is_ahead(system, tmp_path):
    need(shutil.which("curl") and shutil.which("bash"), "needs curl and bash")
    port = free_port()
    text = GUIDE.read_text().replace(":8080", f":{port}").replace("--folder data", f"--port {port}")
    for name, content in re.findall(r"(?s)Save this as `(\S+)`:\s+```\w+\n(.*?)```", text):
        (tmp_path / name).write_text(content)
    script = "".join(re.findall(r"(?s)```sh\n(.*?)```", text))
    env = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "EVENHAND_BROKER": system.broker,
        "EVENHAND_NAME": system.name,
        "EVENHAND_DECISION_TIMEOUT": "3",  # a busy machine must not turn visits into fallbacks
        "no_proxy": "127.0.0.1",
    }
    shell = subprocess.Popen(
        ["bash", "-ec", script],
        cwd=tmp_path,
        env=env,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    try:
        said, _ = shell.communicate()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    print(said, *(log.read_text() for log in tmp_path.glob("*.log")), sep="\n")

    assert shell.returncode == 0
    assert "Arms on offer: 11" in said
    assert said.splitlines().count('{"id":"visit-1","user":"ann"}') == 2
    assert '{"confirmed":true}' in said.splitlines()
    answers = [json.loads(line) for line in said.splitlines() if '"arms":' in line]
    assert [sorted(answer["arms"]) for answer in answers] == [
        ["boots", "tent", "torch", "voucher"],
        ["boots", "torch", "voucher"],
        ["voucher"],
    ]

    system.run("export", tmp_path / "log.jsonl").check_returncode()
    rounds = {each.id: each for each in load_log(tmp_path / "log.jsonl").rounds}
    assert len(rounds) > 10_000
    assert {each.arms[0] for each in rounds.values()} == {"voucher"}
    shows = Counter((each.user, arm) for each in rounds.values() for arm in each.arms[1:])
    assert set(shows.values()) == {1}
    assert [(user, arm) for user, arm in shows if arm in ("tent", "stove")] == [("ann", "tent")]
    first = rounds["visit-1"]
    assert first.rewards[first.arms.index("tent")] == sum(first.rewards) == 1
    assert {0, 0.2, 1} <= {reward for each in rounds.values() for reward in each.rewards}
    assert system.run("audit").returncode == 0

    # The gap is over five standard errors wide, so chance alone will not fail this.
    early, late = re.findall(r"bandit - control: (.*)", said)
    assert early == "too early to tell"
    assert late.endswith("bandit is ahead")
