"""How requests were answered: how many, how quickly, and how many not in time."""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate

import msgspec

# Stored counts go by position, so these may not change. One more count holds all that is slower.
LATENCY_BOUNDS_MS = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000, 60_000)


class RequestCounts(msgspec.Struct):
    """Running totals, which add up over partitions."""

    latencies: list[int] = msgspec.field(default_factory=lambda: [0] * (len(LATENCY_BOUNDS_MS) + 1))
    fallbacks: int = 0  # requests whose callers stopped waiting
    last_decided: int = 0  # milliseconds on the broker's clock, or 0 for never

    def add_decisions(self, time: int, asked_at: Iterable[int]) -> None:
        """Count decisions that reached the log at `time`, from when their contexts did."""
        latencies = self.latencies
        for asked in asked_at:
            latencies[bisect_left(LATENCY_BOUNDS_MS, time - asked)] += 1
        self.last_decided = max(self.last_decided, time)

    @property
    def decisions(self) -> int:
        return sum(self.latencies)

    def latency_ms(self, rank: int) -> int | None:
        """Return the least bound within which `rank` percent of decisions were made, if any.

        >>> counts = RequestCounts()
        >>> counts.add_decisions(1000, [997] * 9 + [880])
        >>> counts.latency_ms(50), counts.latency_ms(99)
        (5, 200)
        """
        within = zip(LATENCY_BOUNDS_MS, accumulate(self.latencies), strict=False)
        return next((ms for ms, n in within if n and 100 * n >= rank * self.decisions), None)

    def copy(self) -> "RequestCounts":
        return RequestCounts(list(self.latencies), self.fallbacks, self.last_decided)

    def __add__(self, other: "RequestCounts") -> "RequestCounts":
        latencies = [a + b for a, b in zip(self.latencies, other.latencies, strict=True)]
        last_decided = max(self.last_decided, other.last_decided)
        return RequestCounts(latencies, self.fallbacks + other.fallbacks, last_decided)

    def since(self, earlier: "RequestCounts") -> "RequestCounts":
        latencies = [a - b for a, b in zip(self.latencies, earlier.latencies, strict=True)]
        return RequestCounts(latencies, self.fallbacks - earlier.fallbacks, self.last_decided)
