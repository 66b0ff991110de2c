import pytest

from benchmarks.faults import FAULTS, fault_run


@pytest.mark.servers
def test_nothing_is_lost_or_doubled_through_each_kind_of_fault(tmp_path):
    result = fault_run(tmp_path, rounds=10_000, faults=FAULTS, rate=400)
    assert result["decided_exactly_once"] == result["contexts"] >= 10_000
    assert result["state_left_by_compaction"] < 1
