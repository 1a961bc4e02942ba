"""One sensor's rows, as they come, through a timeline and a stream."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from firmware_ref.ir.graph import Array, Signature
from firmware_ref.steps import Steps
from firmware_ref.timeline import Timeline

if TYPE_CHECKING:
    from firmware_ref.stream import Stream


class Tracked(NamedTuple):
    """For each row."""

    results: Array
    degraded: Array  # whether it comes too soon after a reset, or after missing steps
    ticks: Array  # the time of the step that answers it


@dataclass
class Progress:
    result: list[float]  # the latest, for a row that makes no step
    age: int = 0  # steps since the reset
    blind: int = 0  # steps with no reading, less those that have had one since
    timed: bool = False  # whether the clock has been set


class Track:
    def __init__(self, signature: Signature) -> None:
        self.timeline = Timeline(signature.cadence, signature.markers)
        self.progress, self._signature = Progress([]), signature
        self._before_doubt: tuple[Progress, dict[str, Array]] | None = None

    def advance(
        self,
        stream: Stream,
        values: Array,
        stamps: tuple[Array | None, Array | None],
        coming: Array | None = None,
    ) -> Tracked:
        """`stamps` are seconds and offsets, and `coming` is (rows, known inputs, horizon)."""
        laid, saved = self.timeline.lay(values, *stamps), self._before_doubt
        steps, self._before_doubt = laid.steps, None
        if laid.takes_back and saved:
            self.progress, stream.state = saved
        if coming is not None:
            steps = replace(steps, coming=_by_step(coming, steps))
        if laid.doubtful_from is None:
            return Tracked(*self.follow(stream, steps), laid.ticks)
        sure = replace(steps.between(0, laid.doubtful_from), of_row=steps.of_row[:-1])
        before = self.follow(stream, sure)
        self._before_doubt = replace(self.progress), stream.state
        rest = steps.between(laid.doubtful_from, len(steps))
        last = self.follow(stream, replace(rest, of_row=np.array([len(rest) - 1])))
        results, degraded = map(np.concatenate, zip(before, last, strict=True))
        return Tracked(results, degraded, laid.ticks)

    def takes_on_time(self, values: list[float], seconds: float) -> bool:
        """A short cut for one whole row. If it says yes, the caller steps and sets the result."""
        is_plain = not self.progress.blind and not math.isnan(sum(values))
        if taken := is_plain and self.timeline.takes_on_time(values, seconds):
            self.progress.age += 1
        return taken

    def follow(self, stream: Stream, steps: Steps) -> tuple[Array, Array]:
        """Each row's result, and whether it is degraded."""
        progress, results = self.progress, steps.replay(stream)
        progress.timed |= steps.clock is not None and not np.isnan(steps.clock).all()
        was_degraded = self._is_degraded(progress.age - 1, progress.blind)
        degraded = np.append(self._degraded(steps), was_degraded)
        latest = results[-1].tolist() if len(results) else progress.result
        if (steps.of_row[:1] < 0).any():
            results = np.vstack([results, np.array(progress.result, results.dtype)])
        by_row = with_events(results[steps.of_row], progress.result, self._signature)
        progress.result = latest
        return by_row, degraded[steps.of_row]

    @property
    def _warm_up(self) -> int:
        return self._signature.warm_up if self.progress.timed else self._signature.untimed_warm_up

    def _is_degraded(self, age: Any, blind: Any) -> Any:
        return (age < self._warm_up) | (blind > 1)

    def _degraded(self, steps: Steps) -> Array:
        """A run of missing steps takes as many to get over, but no more than a reset would."""
        progress, count = self.progress, len(steps)
        births = np.append(-progress.age, steps.resets)
        ages = np.arange(count) - births[np.searchsorted(steps.resets, np.arange(count), "right")]
        missing, blind = np.isnan(steps.readings).all(axis=1), np.zeros(count, int)
        if progress.blind or missing.any():
            for step, is_missing in enumerate(np.asarray(missing).tolist()):
                owed = (
                    min(progress.blind + 1, self._warm_up + 1) if is_missing else progress.blind - 1
                )
                blind[step] = progress.blind = max(owed, 0)
        progress.age = int(ages[-1]) + 1 if count else progress.age
        return np.asarray(self._is_degraded(ages, blind))

    def to_json(self) -> dict[str, Any]:
        saved = {"timeline": self.timeline.to_json(), "progress": vars(self.progress).copy()}
        if self._before_doubt:
            progress, state = self._before_doubt
            arrays = {name: (array.dtype.str, array.tolist()) for name, array in state.items()}
            saved["before_doubt"] = {"progress": vars(progress), "state": arrays}
        return saved

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.timeline.restore(saved["timeline"])
        self.progress = Progress(**saved["progress"])
        if doubt := saved.get("before_doubt"):
            state = {
                name: np.array(numbers, kind) for name, (kind, numbers) in doubt["state"].items()
            }
            self._before_doubt = Progress(**doubt["progress"]), state


def with_events(results: Array, before: list[float], signature: Signature) -> Array:
    """A row may be several steps or none, so an alarm's event is moved to its first row."""
    if signature.episode:
        alarm, event = signature.episode
        results[:, event] = np.diff(results[:, alarm], prepend=before[alarm] if before else 0) > 0
    return results


def _by_step(coming: Array, steps: Steps) -> Array:
    """Each step gets what came with the row that made it."""
    rows = np.flatnonzero(np.diff(steps.of_row, prepend=-1))
    if len(rows) == len(steps) == len(coming):
        return coming
    by_step = np.full((len(steps), *coming.shape[1:]), np.nan, np.float32)
    by_step[steps.of_row[rows]] = coming[rows]
    return by_step
