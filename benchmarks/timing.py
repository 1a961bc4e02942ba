"""Timing that treats all contestants alike."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping


def best_times(
    calls: Mapping[str, Callable[[], object]], rounds: int = 15, seconds: float = 0.01
) -> dict[str, float]:
    """Seconds per call. Contestants take turns, so that a noisy moment hits them all."""

    def timed(call: Callable[[], object], repeats: int) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        return (time.perf_counter() - start) / repeats

    repeats = {}
    for name, call in calls.items():
        call()
        repeats[name] = max(int(seconds / timed(call, 2)), 1)
    best = dict.fromkeys(calls, float("inf"))
    for _ in range(rounds):
        for name, call in calls.items():
            best[name] = min(best[name], timed(call, repeats[name]))
    return best
