"""Raw readings to features."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from firmware_ref.ir import ops
from firmware_ref.ir.graph import FLOAT, Array, Value
from firmware_ref.parts import Part
from firmware_ref.remainders import REMAINDER, two_sum
from firmware_ref.tracing import Feature, Sensed, Tracing

READING_LIMIT = 2.0**100  # past this a reading counts as missing, so no difference overflows
_NOT_SUBNORMAL = 2.0**-80


def usable_centre(mean: Array | float) -> Array:
    return np.where(np.abs(mean) > 2.0**-60, mean, 2.0**-60).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Scaling(Part, kind="scaling"):
    """The first layer sees each input's change, then its level; a gain of 0 leaves one out."""

    centre: Array  # never 0, so that no centred reading is subnormal, which some runtimes flush
    drift: Array  # the usual change per step: a meter's rate, and 0 for most sensors
    change_gain: Array
    level_gain: Array
    missing_marker: Array  # what the logger writes for "no reading": one or a row for each input
    remainders: bool = False  # whether readings may have more digits than float32; see that module

    @property
    def markers(self) -> Array:
        """(inputs, most markers of any input), padded with NaN."""
        return self.missing_marker.reshape(len(self.centre), -1)

    @property
    def width(self) -> int:
        return int(np.count_nonzero(self.change_gain) + np.count_nonzero(self.level_gain))

    def sense(self, tracing: Tracing, readings: Value) -> Sensed:
        last = ops.state("last", readings.size, FLOAT)
        limit = ops.filled(READING_LIMIT, readings)
        centred = ops.sub(readings, ops.constant(self.centre))
        for markers in self.markers.T[~np.isnan(self.markers).all(axis=0)]:
            marker = ops.constant(np.nan_to_num(markers, nan=2 * READING_LIMIT))
            centred = ops.select(ops.equal(readings, marker), limit, centred)
        present = ops.named("present", ops.below(centred, limit))
        parts: tuple[Value, ...]
        if self.remainders:
            parts, moved = self._in_two_parts(tracing, readings, present, last)
            level = ops.named("level", ops.add(*parts))
        else:
            expected = self._drifted(last)
            level = ops.named("level", ops.select(present, centred, expected))
            tracing.keep(last, level)
            parts, moved = (level,), ops.sub(level, expected)

        change = None
        if self.change_gain.any():
            seen = ops.state("seen", readings.size, FLOAT)  # the first reading is no change
            change = ops.named("change", ops.mul(moved, seen))
            tracing.keep(seen, ops.select(present, ops.filled(1.0, seen), seen))
        return Sensed(level, change, present, self.centre, self.drift, parts)

    def _drifted(self, last: Value) -> Value:
        return ops.add(last, ops.constant(self.drift)) if self.drift.any() else last

    def _in_two_parts(
        self, tracing: Tracing, readings: Value, present: Value, last: Value
    ) -> tuple[tuple[Value, ...], Value]:
        """The level's large and small part, and how far it moved beyond the drift."""
        given, last_small = (
            ops.state(name, last.size, FLOAT) for name in (REMAINDER, "last_remainder")
        )
        usable = ops.below(given, ops.filled(READING_LIMIT, given))
        remainder = ops.select(usable, given, ops.filled(0, given))
        tracing.keep(given, ops.sub(remainder, remainder))
        large, lost = two_sum(readings, ops.constant(-self.centre))
        small = ops.add(ops.add(lost, remainder), ops.filled(_NOT_SUBNORMAL, lost))
        expected = self._drifted(last_small)
        large = tracing.keep(last, ops.select(present, large, last)).after
        small = tracing.keep(last_small, ops.select(present, small, expected)).after
        return (large, small), ops.add(ops.sub(large, last), ops.sub(small, expected))

    def features(self, sensed: Sensed) -> list[Feature]:
        kinds = (
            ("change", sensed.change, self.change_gain, self.drift),
            ("level", sensed.level, self.level_gain, self.centre),
        )
        return [
            Feature(meaning, tuple(used.tolist()), ops.take(value, used), gain[used], offset[used])
            for meaning, value, gain, offset in kinds
            if value is not None and len(used := np.flatnonzero(gain))
        ]
