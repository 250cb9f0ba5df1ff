"""Timing calls, with the sides of a comparison taking turns so that a noisy machine slows them alike."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class Timings:
    seconds: list[float] = field(default_factory=list)

    def time(self, call: Callable[[], object]) -> None:
        start = time.perf_counter()
        call()
        self.seconds.append(time.perf_counter() - start)

    @property
    def mean_ms(self) -> float:
        """For throughput: it counts the calls that a flush held up."""
        return 1000 * statistics.fmean(self.seconds)

    @property
    def median_ms(self) -> float:
        return 1000 * statistics.median(self.seconds)

    @property
    def p99_ms(self) -> float:
        return 1000 * sorted(self.seconds)[len(self.seconds) * 99 // 100]


def interleave(seconds: float, *calls: Callable[[], object], turns: int = 8) -> list[Timings]:
    """Repeats each call for about `seconds` in all, after one untimed run. Each gets at least one run in every turn."""
    for call in calls:
        call()
    sides = [Timings() for _ in calls]
    for _ in range(turns):
        for call, timings in zip(calls, sides, strict=True):
            end = time.perf_counter() + seconds / turns
            timings.time(call)
            while time.perf_counter() < end:
                timings.time(call)
    return sides
