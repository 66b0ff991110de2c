from evenhand.agents.worker.server import _warm_up
from evenhand.bandits.policies.spec import parse_specs
from evenhand.bandits.state import policy_partition


def test_no_kernel_is_left_to_compile_in_a_takeover_or_at_the_first_interaction(monkeypatch):
    ready, specialise = set(), policy_partition.specialise

    def note(kernel, *arguments):
        ready.add(kernel.__name__)
        return specialise(kernel, *arguments)

    monkeypatch.setattr(policy_partition, "specialise", note)
    _warm_up(parse_specs(["collaborative"]))
    assert ready >= {"add_pending", "add_shows", "read_shows", "observe_batch"}
