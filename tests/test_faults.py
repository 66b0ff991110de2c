from types import SimpleNamespace

import msgspec
import pytest

from benchmarks.faults.ledger import Answer, Ledger
from benchmarks.faults.run import fault_run

FAULTS = ("kill_server", "freeze_server", "kill_broker", "kill_oracle", "stop_worker")

ANSWER = Answer("e1", "u1", "shop", ("boots",), (1.0,))
DECISION = msgspec.to_builtins(ANSWER) | {"offset": 5}
REWARD = {"id": "e1", "user": "u1", "reward": 0.5}
CANCEL = {"id": "e1", "user": "u1", "type": "cancel"}


@pytest.mark.servers
def test_nothing_is_lost_or_doubled_through_each_kind_of_fault(tmp_path):
    result = fault_run(tmp_path, contexts=5000, faults=FAULTS, rate=300, http_rate=50, wait=10)
    assert result["decisions"] >= 5000
    assert result["decisions made in the process that was asked"] > 0
    assert result["answers over HTTP"] > 0 and result["rewards counted"] > 0
    assert result["share of the state left by compaction"] < 1


def compare(decisions=(DECISION,), rewards=(REWARD,), rounds=1, earned=0.5, **noted):
    """Compare one answer and its reward with a log and with the workers' totals."""
    ledger, log = Ledger({"shop"}), {"decisions": decisions, "rewards": rewards}
    ledger.note_answer(ANSWER)
    ledger.note_reward(REWARD, 0.5)
    vars(ledger).update(noted)

    def read(kind):
        for offset, value in enumerate(map(msgspec.json.encode, log[kind])):
            yield SimpleNamespace(value=value, partition=0, offset=offset, timestamp=0)

    totals = {"shop": SimpleNamespace(rounds=rounds, accuracy=earned / max(1, rounds))}
    return ledger.compare(read, 10, totals)


def test_the_ledger_allows_a_skipped_decision_and_a_repeated_reward():
    counts = compare([DECISION, DECISION | {"arms": ["tote"]}], [REWARD, REWARD])
    assert (counts["decisions"], counts["decisions skipped"], counts["rewards counted"]) == (
        1,
        1,
        1,
    )


def test_an_answer_that_an_abandoned_try_cancelled_is_counted_apart():
    counts = compare(rewards=[REWARD, CANCEL], rounds=0, earned=0, abandoned={"e1"})
    assert counts["answers cancelled by another try"] == 1


@pytest.mark.parametrize(
    ("harm", "finding"),
    [
        ({"decisions": []}, "not the effective decision"),
        ({"decisions": [DECISION | {"arms": ["tote"]}, DECISION]}, "not the effective decision"),
        ({"decisions": [DECISION, DECISION | {"offset": 6}]}, "second effective decision"),
        ({"decisions": [DECISION, DECISION | {"id": "e2", "offset": 6}]}, "reached no caller"),
        ({"rewards": []}, "reward is not in the log"),
        ({"rewards": [REWARD, CANCEL]}, "an answer was cancelled"),
        ({"fallbacks": {"e2"}}, "fallback was not cancelled"),
        ({"earned": 1.0}, "totals are not the callers'"),
        ({"rounds": 2}, "totals are not the callers'"),
    ],
)
def test_the_ledger_finds_each_kind_of_loss(harm, finding):
    with pytest.raises(AssertionError, match=finding):
        compare(**harm)
