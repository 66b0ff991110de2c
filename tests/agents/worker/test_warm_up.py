from evenhand.agents.worker.server import _warm_up
from evenhand.bandits.kernels import slot_kernels
from evenhand.bandits.policies.spec import parse_specs


def test_no_kernel_is_left_to_compile_in_a_takeover_or_at_the_first_interaction(monkeypatch):
    ready, specialise = set(), slot_kernels.specialise

    def note(kernel, *arguments):
        ready.add(kernel.__name__)
        return specialise(kernel, *arguments)

    monkeypatch.setattr(slot_kernels, "specialise", note)
    _warm_up(parse_specs(["collaborative"]))
    assert ready >= {"add_pending", "add_shows", "read_shows", "observe_batch"}
