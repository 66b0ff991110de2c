"""`status` finds the segment that does worst, over several partitions and with no setting."""

import json

from benchmarks.users import planted_visits
from tests.operations.shop import command
from tests.system import System

ROUNDS = 4000


def test_status_names_a_planted_segment_first_and_otherwise_none(broker, tmp_path):
    with System(broker, tmp_path) as system:
        system.set(policy="planted=random plain=random", arms="tea,jam", partitions=4)
        system.start("worker").ready()
        contexts, rewards = [], []
        for label, kind in (("planted", "flag"), ("plain", None)):
            for n, (user, features, reward) in enumerate(planted_visits(0, kind, ROUNDS, 0.2)):
                features["member" if kind else "plan"] = features.pop("plan")
                event = {"id": f"{label}-{n}", "user": user}
                contexts.append(event | {"policy": label, "features": features})
                rewards.append(event | {"reward": reward})
        system.send("rewards", *rewards)
        system.send("contexts", *contexts)
        system.drained()
        status = json.loads(command(system, "status", "--json").stdout)
        text = command(system, "status").stdout
    [worst] = status["policies"]["planted"]["worst_segments"]
    assert (worst["name"], worst["accuracy"]) == ("member = false", 0)
    assert {arm["arm"] for arm in worst["offered"]} == {"tea", "jam"}
    assert status["policies"]["plain"]["worst_segments"] == []
    assert status["policies"]["plain"]["estimated_user_accuracy"]["p50"] > 0.1
    assert "  member = false: " in text and "plain: no segment does worse" in text
    assert "true rates: an estimate" in text and "user-" not in text
