from types import SimpleNamespace

import pytest

from evenhand.streams.client import deadline
from evenhand.streams.headers import TIMEOUT


@pytest.mark.parametrize(
    ("timeout", "queued", "milliseconds"),
    [(0.5, 0, 350), (0.5, 0.25, 100), (0.5, 0.375, 0), (0.5, 2, 0), (10, 0, 9000), (10, 4, 5000)],
)
def test_a_worker_gets_the_time_left_less_a_margin(monkeypatch, timeout, queued, milliseconds):
    times = iter([0, queued])
    monkeypatch.setattr(deadline, "time", SimpleNamespace(monotonic=lambda: next(times)))
    name, value = deadline.Deadline(timeout, grace=1.5).header()
    assert name == TIMEOUT and int(value) == pytest.approx(milliseconds, abs=1)
