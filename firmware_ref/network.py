"""A model's float parameters, and how they make one step: readings, features, layers, forecast."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from firmware_ref import ops
from firmware_ref.cells import NARROW, Formats, cell_named
from firmware_ref.graph import FLOAT, UNIT, Array, CellSpan, Format, Graph, State, Value

FEATURE = Format("feature", 2.0**-11)  # standard deviations, clamped at ±16
READING_LIMIT = 2.0**100  # past this a reading counts as missing, so no difference overflows
SEASON_RATE = 1 / 8


def spanning(name: str, reach: float) -> Format:
    """The 16-bit format that holds ±`reach`."""
    return Format(name, reach / 32768)


@dataclass
class Tracing:
    """What a step collects while it is traced."""

    states: list[State] = field(default_factory=list)
    cells: list[CellSpan] = field(default_factory=list)

    def keep(self, before: Value, after: Value) -> State:
        self.states.append(State(before, after))
        return self.states[-1]


@dataclass(frozen=True)
class Scaling:
    """Raw readings to features: each input's change, then the level of those that have one."""

    centre: Array
    drift: Array  # the usual change per step: a meter's rate, and 0 for most sensors
    change_gain: Array
    level_gain: Array  # 0 where the level wanders, and so says nothing that will stay true
    missing_marker: Array  # what the logger writes for "no reading"; NaN if it has no such number

    def trace(self, tracing: Tracing, readings: Value) -> tuple[Value, Value]:
        """The centred readings, with any that are missing filled in, and the features."""
        last = ops.state("last", readings.size, FLOAT)
        seen = ops.state("seen", readings.size, FLOAT)
        limit = ops.filled(READING_LIMIT, readings)

        centred = ops.sub(readings, ops.constant(self.centre))
        if not np.isnan(self.missing_marker).all():
            marker = ops.constant(np.nan_to_num(self.missing_marker, nan=2 * READING_LIMIT))
            centred = ops.select(ops.equal(readings, marker), limit, centred)
        present = ops.named("present", ops.below(centred, limit))
        expected = ops.add(last, ops.constant(self.drift)) if self.drift.any() else last
        level = ops.named("level", ops.select(present, centred, expected))
        change = ops.named("change", ops.mul(ops.sub(level, expected), seen))
        tracing.keep(last, level)
        tracing.keep(seen, ops.select(present, ops.filled(1.0, seen), seen))

        steady = np.flatnonzero(self.level_gain)
        parts = [change, ops.take(level, steady)] if len(steady) else [change]
        gain = np.concatenate([self.change_gain, self.level_gain[steady]])
        return level, ops.named("features", ops.quantize(ops.concat(*parts), gain, FEATURE))


@dataclass(frozen=True)
class Recurrent:
    cell: str
    weights: dict[str, Array]
    hidden_bits: int = 8
    cell_reach: float = 32.0

    @property
    def hidden(self) -> int:
        return int(self.weights["hidden_weights"].shape[1])

    def trace(self, tracing: Tracing, x: Value) -> Value:
        cell, number = cell_named(self.cell), len(tracing.cells) + 1
        shapes = {name: array.shape for name, array in self.weights.items()}
        ops.require(shapes == cell.weight_shapes(x.size, self.hidden), "weights do not fit a cell")
        hidden = NARROW if self.hidden_bits == 8 else UNIT
        formats = Formats(hidden, spanning("cell", self.cell_reach))
        before = [
            ops.state(f"{name}{number}", self.hidden, format)
            for name, format in cell.state_formats(formats).items()
        ]
        after = cell.step(self.weights, formats, x, *before)
        states = tuple(map(tracing.keep, before, after))
        tracing.cells.append(CellSpan(self.cell, self.weights, x, states, after[0]))
        return ops.cast(after[0], hidden)


@dataclass(frozen=True)
class Forecast:
    """The last layer's output to forecasts. The model predicts changes from the latest reading.

    Rows run over targets, then steps ahead. With an interval, as many rows again give the
    distance down to the lower bound, and as many the distance up to the upper bound.
    """

    targets: tuple[int, ...]  # positions among the inputs
    horizon: int
    interval: float  # the share of readings that the bounds should cover; 0 for no bounds
    season: int  # steps in the cycle that the model remembers; 0 for none
    gain: Array  # a row's unit, in the target's own units
    weights: dict[str, Array]
    reach: float = 32.0

    @property
    def parts(self) -> tuple[str, ...]:
        return ("forecast", "lower", "upper") if self.interval else ("forecast",)

    def trace_season(self, tracing: Tracing, features: Value) -> Value:
        """The targets' usual changes over the coming steps, from a running mean per phase."""
        width = len(self.targets)
        profile = ops.state("season", self.season * width, FEATURE)
        usual = ops.slice_of(profile, 0, width)
        surprise = ops.sub(ops.take(features, self.targets), usual)
        learnt = ops.scaled(surprise, np.full(width, SEASON_RATE, np.float32), FEATURE)
        later = ops.slice_of(profile, width, profile.size - width)
        tracing.keep(profile, ops.concat(later, ops.add(usual, learnt)))
        return ops.slice_of(profile, width, min(self.horizon, self.season - 1) * width)

    def trace_head(self, h: Value, usual_changes: Value | None) -> Value:
        format, w = spanning("output", self.reach), self.weights
        head = ops.dense(h, w["weights"], w["bias"], format)
        if usual_changes is not None and "season_weights" in w:
            no_bias = np.zeros(head.size, np.float32)
            head = ops.add(head, ops.dense(usual_changes, w["season_weights"], no_bias, format))
        return ops.named("head", head)

    def trace_result(self, head: Value, level: Value, scaling: Scaling) -> Value:
        if self.interval:
            middle, down, up = ops.split(head, 3)
            zero = ops.filled(0.0, middle)
            lower = ops.sub(middle, ops.maximum(down, zero))
            head = ops.concat(middle, lower, ops.add(middle, ops.maximum(up, zero)))
        source = np.tile(np.repeat(self.targets, self.horizon), len(self.parts))
        ahead = np.resize(np.arange(1, self.horizon + 1), len(source))
        base = (scaling.centre[source] + ahead * scaling.drift[source]).astype(np.float32)
        change = ops.dequantize(head, np.tile(self.gain, len(self.parts)))
        return ops.add(ops.add(ops.take(level, source), change), ops.constant(base))


@dataclass(frozen=True)
class Trace:
    """A float graph, and the places where training joins it."""

    graph: Graph
    features: tuple[Value, ...]  # all that the learnt part reads
    level: Value
    head: Value


@dataclass(frozen=True)
class Network:
    scaling: Scaling
    layers: tuple[Recurrent, ...]
    output: Forecast

    def parameters(self) -> list[Array]:
        """The arrays that training changes, in place."""
        return [array for part in (*self.layers, self.output) for array in part.weights.values()]

    def trace(self) -> Trace:
        tracing = Tracing()
        readings = ops.readings(len(self.scaling.centre))
        level, x = self.scaling.trace(tracing, readings)
        usual_changes = None
        if self.output.season:
            usual_changes = self.output.trace_season(tracing, x)
            x = ops.concat(x, ops.slice_of(usual_changes, 0, len(self.output.targets)))
        features = (x,) if usual_changes is None else (x, usual_changes)
        for layer in self.layers:
            x = layer.trace(tracing, x)
        head = self.output.trace_head(x, usual_changes)
        result = self.output.trace_result(head, level, self.scaling)
        graph = Graph(readings, result, tuple(tracing.states), False, tuple(tracing.cells))
        return Trace(graph, features, level, head)
