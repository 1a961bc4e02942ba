"""Rows to steps. Training, scoring and streaming all treat time through this file."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from firmware_ref.cadence import Cadence
from firmware_ref.ir.graph import Array
from firmware_ref.steps import Steps
from firmware_ref.told import DAY
from firmware_ref.wall_clock import ELAPSED, local_offsets

LATE = 3  # periods that time may go back without a reset
ON_TIME = 0.25  # of a period, by which a reading may be early or late
_STEADY = 3  # equal gaps, after which a feed is taken to be slower, and not to have lost readings
_HOUR = 3600
_CLOCKS_CHANGE_BY = 4 * _HOUR  # after midnight


@dataclass
class Position:
    """Where a timeline stands after a row. It is plain JSON, so that it can be saved."""

    seconds: float = math.nan  # of the row
    tick: float = math.nan  # of the last step
    elapsed: bool = False  # whether those count from some start, and not from 1970
    values: list[float] = field(default_factory=list)
    was_late: bool = False
    sums: list[float] = field(default_factory=list)  # of the readings that wait for their step
    counts: list[float] = field(default_factory=list)
    gap: int = 1  # steps from the row before
    equal_gaps: int = 0

    @property
    def is_settled(self) -> bool:
        """Whether a row that is on time would be one step, and nothing more."""
        return not self.was_late and (self.tick == self.seconds or math.isnan(self.seconds))

    def move_to(self, seconds: float, values: list[float]) -> None:
        """Past rows that were on time."""
        self.tick = self.seconds = seconds
        self.values, self.gap, self.equal_gaps = values, 1, 0


@dataclass(frozen=True)
class Laid:
    """Rows laid out as steps."""

    steps: Steps
    ticks: Array  # for each row, the time of the step that answers it
    guessed: Array  # the steps that are interpolated
    doubtful_from: int | None = None  # the first step of a last row whose stamp may prove wild
    takes_back: bool = False  # the last block's did, so these steps replace that row's


@dataclass
class Timeline:
    """Remembers the last row, so that a stream can be cut into blocks anywhere."""

    cadence: Cadence
    markers: Array | None = None  # for each input, numbers that no mean may include
    position: Position = field(default_factory=Position)
    before_doubt: Position | None = None  # before a last row whose stamp may prove wild

    def lay(self, values: Array, seconds: Array | None, offsets: Array | None = None) -> Laid:
        """`offsets` are as in `wall_clock`."""
        if not self.cadence.period or not len(values):
            return Laid(Steps.of(values), np.full(len(values), np.nan), np.zeros(0, int))
        seconds = np.full(len(values), np.nan) if seconds is None else seconds
        offsets = np.full(len(values), ELAPSED) if offsets is None else offsets
        before, self.before_doubt = self.before_doubt, None
        if before and self.was_wild(before, self.position.seconds, seconds[0]):
            wild, self.position = self.position.values, before
            laid = self.lay(
                np.vstack([wild, values]), *(np.append(np.nan, a) for a in (seconds, offsets))
            )
            steps = replace(laid.steps, of_row=laid.steps.of_row[1:])
            return replace(laid, steps=steps, ticks=laid.ticks[1:], takes_back=True)
        return _Block(self, values, seconds, offsets).laid()

    def is_on_time(self, seconds: Any, before: Any) -> Any:
        period = self.cadence.period
        return (abs(seconds - before - period) <= ON_TIME * period) & (not self.cadence.average)

    def takes_on_time(self, values: list[float], seconds: float) -> bool:
        """A short cut for one row. If it says no, `lay` must take the row."""
        at = self.position
        if (
            taken := self.is_on_time(seconds, at.seconds)
            and at.is_settled
            and not self.before_doubt
        ):
            at.move_to(seconds, values)
        return bool(taken)

    def is_doubtful(self, before: Position, seconds: float) -> bool:
        return abs(seconds - before.seconds) > (LATE + 0.5) * self.cadence.period

    def was_wild(self, before: Position, seconds: float, following: float) -> bool:
        """Whether the next stamp takes no notice of this one, and goes on from the one before."""
        period, longest = self.cadence.period, self.cadence.longest_gap + 0.5
        resumes = 0 <= (following - before.seconds) / period <= longest
        away = (following - seconds) / period
        return resumes and (away < -LATE + 1 or (seconds < before.seconds and away > LATE))

    def to_json(self) -> dict[str, Any]:
        doubt = self.before_doubt and asdict(self.before_doubt)
        return {"position": asdict(self.position), "before_doubt": doubt}

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.position, doubt = Position(**saved["position"]), saved["before_doubt"]
        self.before_doubt = Position(**doubt) if doubt else None


class _Block:
    """One call of `Timeline.lay`. Rows that are on time go in bulk, and the others one by one."""

    def __init__(self, timeline: Timeline, values: Array, seconds: Array, offsets: Array) -> None:
        self._timeline, self._cadence, self._at = timeline, timeline.cadence, timeline.position
        self._values, self._seconds, self._offsets = values, seconds, offsets
        self._to_local = local_offsets(seconds, offsets, self._cadence.zone)
        self._readings: list[Array] = []
        self._clocks: list[Array | list[float]] = []
        self._count = 0
        self._resets: list[int] = []
        self._guessed: list[int] = []
        self._of_row, self._ticks = np.empty(len(values), int), np.empty(len(values))
        self._doubtful_from: int | None = None

    def laid(self) -> Laid:
        row, rows = 0, len(self._values)
        for end in [*self._unusual_rows(), rows]:
            while row < rows and (row <= end or not self._at.is_settled):
                if row < end and self._at.is_settled:
                    self._add_on_time(row, end)
                    row = end
                else:
                    self._add_row(row)
                    row += 1
        readings = np.concatenate([self._values[:0], *self._readings])
        clock = np.concatenate([np.zeros(0), *self._clocks])
        steps = Steps(readings, np.array(self._resets, int), self._of_row, clock)
        return Laid(steps, self._ticks, np.array(self._guessed, int), self._doubtful_from)

    def _unusual_rows(self) -> list[int]:
        on_time = self._timeline.is_on_time(
            self._seconds, np.append(self._at.seconds, self._seconds[:-1])
        )
        untimed = np.isnan(self._seconds)
        usual = np.where(untimed, np.append(False, untimed[:-1]), on_time)
        return list(np.flatnonzero(~usual | self._cadence.average).tolist())

    def _add_on_time(self, first: int, end: int) -> None:
        rows, at = slice(first, end), self._at
        self._of_row[rows], self._ticks[rows] = (
            self._count + np.arange(end - first),
            self._seconds[rows],
        )
        self._add(self._values[rows], self._seconds[rows] + self._to_local[rows])
        last, assumed = (
            self._seconds.item(end - 1),
            at.seconds + (end - first) * self._cadence.period,
        )
        at.move_to(assumed if math.isnan(last) else last, self._values[end - 1].tolist())

    def _add(self, readings: Array, clocks: Array | list[float]) -> None:
        self._readings.append(readings)
        self._clocks.append(clocks)
        self._count += len(readings)

    def _add_row(self, row: int) -> None:
        at, now, timeline = self._at, self._seconds.item(row), self._timeline
        elapsed = self._offsets.item(row) == ELAPSED
        if elapsed != at.elapsed and not math.isnan(now):  # a clock was set, or lost its time
            at.seconds, at.elapsed = math.nan, bool(elapsed)
        if timeline.is_doubtful(at, now):
            if row + 1 == len(self._values):
                timeline.before_doubt, self._doubtful_from = replace(at), self._count
            elif timeline.was_wild(at, now, float(self._seconds[row + 1])):
                now = math.nan
        if math.isnan(now):
            self._add_untimed(row)
        else:
            self._follow_daylight_saving(row, now)
            self._add_timed(row, now)
            at.seconds = now
        at.values = self._values[row].tolist()
        self._of_row[row], self._ticks[row] = (
            self._count - 1,
            math.nan if math.isnan(now) else at.tick,
        )

    def _add_untimed(self, row: int) -> None:
        self._add(self._values[row : row + 1], [math.nan])
        self._at.tick += self._cadence.period
        self._at.seconds += self._cadence.period

    def _follow_daylight_saving(self, row: int, now: float) -> None:
        """A stamp in local time jumps by an hour, in the small hours, though no time has passed."""
        at, cadence = self._at, self._cadence
        if not math.isnan(self._offsets.item(row)) or now % DAY > _CLOCKS_CHANGE_BY:
            return
        gap, usual = now - at.seconds, max(1.5 * cadence.period, cadence.hold)
        jump = -_HOUR if gap < 0 else _HOUR if gap > cadence.longest_gap * cadence.period else 0
        if 0 <= gap - jump <= usual:
            at.seconds, at.tick = at.seconds + jump, at.tick + jump

    def _add_timed(self, row: int, now: float) -> None:
        at, cadence = self._at, self._cadence
        periods, was_late = (now - at.seconds) / cadence.period, at.was_late
        at.was_late = -LATE - 0.5 <= periods < 0
        if periods == 0 and np.array_equal(self._values[row], at.values, equal_nan=True):
            return
        if jumps := periods > cadence.longest_gap + 0.5 or periods < -LATE - 0.5:
            self._resets.append(self._count)
        restarts = jumps or math.isnan(periods)
        if restarts or not cadence.fill or (not cadence.average and (periods <= 0 or was_late)):
            at.tick = self._on_grid(row, now) if cadence.average else now
            at.sums, at.counts = [], []
            self._add(self._values[row : row + 1], [at.tick + self._to_local[row]])
        else:
            self._resample(row, now, max(periods, 0))

    def _on_grid(self, row: int, seconds: float) -> float:
        shift, period = self._to_local.item(row), self._cadence.period
        shift = 0 if math.isnan(shift) else shift
        return float(round((seconds + shift) / period) * period - shift)

    def _resample(self, row: int, now: float, periods: float) -> None:
        """A row makes each step that it is nearer to than the next row is likely to be."""
        at, cadence, values = self._at, self._cadence, self._values[row]
        if periods < 0.5 + ON_TIME / 5:
            at.tick = self._on_grid(row, at.tick)
        due = math.floor((now - at.tick) / cadence.period + min(periods, 1) / 2 + 1e-9)
        if cadence.average and due <= 1:
            self._gather(row)
        if due < 1:
            return
        at.gap, at.equal_gaps = due, at.equal_gaps + 1 if due == at.gap else 1
        readings = np.full((due, len(values)), np.nan)
        if cadence.hold:
            readings[:] = at.values
        elif due > 1 and at.equal_gaps > _STEADY:
            readings[:] = np.linspace(self._usable(at.values), self._usable(values), due + 1)[1:]
            self._guessed += range(self._count, self._count + due - 1)
        elif due > 1 and at.seconds - at.tick > cadence.period / 2:  # it came early for its step
            readings[0] = at.values
        readings[-1] = values
        if at.counts:
            with np.errstate(invalid="ignore"):
                readings[0], at.sums, at.counts = np.divide(at.sums, at.counts), [], []
        keeps_own_time = not cadence.average and periods >= 1 - ON_TIME
        at.tick = now if keeps_own_time else at.tick + due * cadence.period
        self._add(readings, at.tick + self._to_local[row] - cadence.period * np.arange(due)[::-1])

    def _usable(self, values: Array | list[float]) -> Array:
        numbers, markers = np.asarray(values), self._timeline.markers
        numbers = np.where(np.abs(numbers) < 1e30, numbers, np.nan)
        if markers is None:
            return numbers
        return np.where((numbers.astype(np.float32)[..., None] == markers).any(-1), np.nan, numbers)

    @cached_property
    def _usable_values(self) -> Array:
        return self._usable(self._values)

    def _gather(self, row: int) -> None:
        at, numbers = self._at, self._usable_values[row].tolist()
        sums, counts = (own or [0.0] * len(numbers) for own in (at.sums, at.counts))
        at.sums = [total + x if x == x else total for total, x in zip(sums, numbers, strict=True)]
        at.counts = [count + (x == x) for count, x in zip(counts, numbers, strict=True)]
