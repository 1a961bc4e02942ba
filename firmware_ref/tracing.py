"""What the parts of a network share while its step is traced."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from firmware_ref.ir import ops
from firmware_ref.ir.graph import Array, CellSpan, Format, Span, State, Value
from firmware_ref.parts import Part

FEATURE = Format("feature", 2.0**-11)  # standard deviations, clamped at ±16
Stack: TypeAlias = Callable[[Value], Value]  # the layers


def spanning(name: str, reach: float) -> Format:
    """The 16-bit format that holds ±`reach`."""
    return Format(name, reach / 32768)


def vector(numbers: Sequence[float] | Array, format: Format = FEATURE) -> Value:
    return ops.constant(np.asarray(numbers, np.float32), format)


@dataclass(frozen=True)
class Feature:
    """Floats on their way into the input conversion, each made from one input."""

    meaning: str
    inputs: tuple[int, ...]
    value: Value
    gain: Array
    offset: Array  # what was subtracted from the quantity that `meaning` names


def unitless(meaning: str, value: Value, gain: float = 1, inputs: tuple[int, ...] = ()) -> Feature:
    """A flag, a count or the like. One that is of no input is listed under the first."""
    ones = np.ones(value.size, np.float32)
    return Feature(meaning, inputs or (0,) * value.size, value, ones * np.float32(gain), 0 * ones)


@dataclass(frozen=True)
class Sensed:
    """The readings, centred, with any that are missing filled in."""

    level: Value
    change: Value | None
    present: Value
    centre: Array
    drift: Array
    level_parts: tuple[Value, ...]  # whose exact sum is the level; two if there are remainders

    def presence(self) -> Value:
        """1 for each input that was measured, and 0 for the others."""
        return ops.select(self.present, ops.filled(1, self.level), ops.filled(0, self.level))


@dataclass(frozen=True)
class HeadInput:
    """What a head makes its result from."""

    sensed: Sensed
    features: Value  # those of `Scaling`, in fixed point
    own_features: Value | None  # those that the head asked for, if any
    all_features: Value  # both, in that order
    stack: Stack
    by_meaning: Mapping[str, Value]  # each of the features


@dataclass
class Tracing:
    states: list[State] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)  # of the layers that keep state, in order
    observed: dict[Part, dict[str, Value]] = field(default_factory=dict)
    learnt_from: tuple[Value, ...] = ()  # all that the trainable part reads
    head: Value | None = None  # and what it gives

    @property
    def cells(self) -> list[CellSpan]:
        return [span for span in self.spans if isinstance(span, CellSpan)]

    def keep(self, before: Value, after: Value) -> State:
        self.states.append(State(before, after))
        return self.states[-1]

    def observe(self, part: Part, **values: Value) -> None:
        """Asks calibration to pass samples of these values to `part.calibrated`.

        Values whose names differ only after a `#` are samples of the same thing.
        """
        self.observed.setdefault(part, {}).update(values)
