"""Each entry of a tape as our layers.

Where it can, a layer takes one step with each reading. What is not the same at every step, such as
a convolution that pads the window's end, or a decoder, runs on the whole window in each call.
"""

from __future__ import annotations

import copy
from dataclasses import fields, replace
from typing import Any, assert_never

import numpy as np

from edge_lstm.build.importing.errors import untranslatable
from edge_lstm.build.importing.readers.common import BACKWARDS, floats
from edge_lstm.build.importing.tape import (
    Activation,
    Cell,
    Constant,
    Entry,
    Foreign,
    Linear,
    Readings,
    Reduction,
    Scaled,
    Softmax,
    Tape,
    activated,
)
from edge_lstm.build.importing.translation.signals import (
    HOME_MADE,
    NOTHING,
    NUMBER,
    Grid,
    Signals,
    Vectors,
    numbers,
)
from firmware_ref.elementwise import Fold, Rectifier
from firmware_ref.ir.graph import Array
from firmware_ref.layers import Convolution, Dense, Recurrent
from firmware_ref.over_time import MAX_UNROLLED, History, Pool, Unrolled

_DEEPEST = 150  # entries in a row, from the readings to an output


def _folded(weights: Array, bias: Array | float, given: Vectors) -> tuple[Array, Array]:
    """A matrix and a bias that take in their input's gain and offset."""
    return floats(weights * given.gain), floats(bias + weights.astype(float) @ given.offset)


class Lowering:
    """The original is fed our features times `gain`, plus `offset`."""

    def __init__(self, tape: Tape, gain: Array, offset: Array) -> None:
        self._tape, self._needed, self._scaling = tape, tape.needed(), (gain, offset)
        self.signals = Signals(len(gain), tape.length)
        self._table, self._done, self._depth = np.zeros(tape.size, NUMBER), set[Entry](), 0

    def numbers(self, ids: Array) -> Array:
        self._depth += 1
        if self._depth > _DEEPEST:
            untranslatable(HOME_MADE)
        for entry in self._tape.makers(ids):
            if entry not in self._done:
                self._table[entry.ids] = self._lowered(entry).reshape(entry.ids.shape)
                self._done.add(entry)
        self._depth -= 1
        return np.array(self._table[ids], ndmin=1)

    def _lowered(self, entry: Entry) -> Array:
        operation = entry.operation
        if isinstance(operation, Foreign):
            untranslatable(operation.name)
        inputs = [self.numbers(ids) for ids in entry.inputs]
        match operation:
            case Readings():
                steps, width = entry.ids.shape
                return numbers(0, np.arange(steps)[:, None], np.arange(width), *self._scaling)
            case Constant(values):
                return numbers(NOTHING, 0, 0, 0, values)
            case Scaled(gain, offset):
                (x,) = inputs
                x["gain"], x["offset"] = x["gain"] * gain, x["offset"] * gain + offset
                return x
            case Linear(weights):
                return self._linear(inputs[0].reshape(-1, weights.shape[1]), weights)
            case Activation(function):
                return self._activation(inputs[0].reshape(-1), function)
            case Reduction(how):
                return self._reduction(inputs[0].reshape(entry.ids.size, -1), how)
            case Softmax():
                untranslatable("a softmax before the last layer, as in attention")
            case Cell(layer):
                layer = replace(layer, gives_cell_state=bool(self._needed[entry.ids[1:]].any()))
                return np.resize(self._cell(layer, *inputs), entry.ids.shape)
        assert_never(operation)

    def _block(self, rows: Array) -> Vectors:
        """All the rows at the window's end, with the gain and offset that each row has."""
        whole = self.signals.at_the_end(rows.reshape(-1))
        gain, offset = whole.gain.reshape(rows.shape), whole.offset.reshape(rows.shape)
        if (gain == gain[0]).all() and (offset == offset[0]).all():
            return replace(whole, gain=gain[0], offset=offset[0])
        return Vectors(self.signals.plain(whole), whole.times, np.ones_like(gain[0]), 0 * gain[0])

    def _linear(self, rows: Array, weights: Array) -> Array:
        if (rows["node"] == NOTHING).all():
            return numbers(NOTHING, 0, 0, 0, rows["offset"] @ weights.T)
        seen: dict[bytes, int] = {}
        which = np.array([seen.setdefault(row.tobytes(), len(seen)) for row in rows])
        rows = rows[np.unique(which, return_index=True)[1]]
        stepwise = self.signals.stepwise(rows)
        given, steps = (stepwise, 1) if stepwise else (self._block(rows), len(rows))
        matrix, bias = _folded(weights, 0.0, given)
        layer, source = Dense({"weights": matrix, "bias": bias}, steps=steps), given.node
        behind = self.signals.nodes[source]
        if isinstance(behind.layer, History) and steps == 1 and not self._in_windows(source):
            layer, source = Convolution(layer.weights, kernel=behind.layer.length), behind.inputs[0]
        node = self.signals.after(source, layer, steps * len(weights))
        return np.take(given.results(node, steps * len(weights)).reshape(len(rows), -1), which, 0)

    def _in_windows(self, history: int) -> bool:
        node = self.signals.nodes[history]
        return bool(node.grid or self.signals.nodes[node.inputs[0]].grid)

    def _activation(self, given: Array, function: str | Rectifier) -> Array:
        signals, result = self.signals, self.signals.settled(given)
        slopes = None if isinstance(function, str) else function.slopes
        for node in np.unique(result["node"]).tolist():
            own, applied = result[where := result["node"] == node], function
            if isinstance(function, Rectifier) and slopes is not None:
                each = slopes.reshape(-1)[where]
                if node != NOTHING and (table := signals.by_channel(own, each, 1.0)) is not None:
                    each = table
                elif node != NOTHING:
                    own = signals.apart(own)
                applied = replace(function, slopes=floats(each))
            if node == NOTHING:
                own["offset"] = activated(own["offset"], applied)
            else:
                own["node"] = self._activated(int(own["node"][0]), applied)
            result[where] = own
        return result

    def _activated(self, node: int, function: str | Rectifier) -> int:
        name = str(function)
        if (dense := self.signals.open_dense(node)) and name in ("relu", "tanh", "sigmoid"):
            return self.signals.in_place_of(node, replace(dense, activation=name))
        return self.signals.after(node, Dense({}, name) if isinstance(function, str) else function)

    def _reduction(self, parts: Array, how: str) -> Array:
        """`parts` is (results, parts of each)."""
        signals, count = self.signals, parts.shape[1]
        if (pooled := self._pooled(parts, how)) is not None:
            return pooled
        if how == "product" and count > 2:
            untranslatable("a product along an axis")
        parts, result = signals.settled(parts), np.zeros(len(parts), NUMBER)
        order = np.argsort(times := parts["time"].max(axis=1), kind="stable")
        sizes = np.unique(times, return_counts=True)[1]
        given = None
        if (sizes == sizes[0]).all():
            rows = parts[order].reshape(len(sizes), -1, count).swapaxes(1, 2)
            given = signals.stepwise(rows.reshape(len(sizes), -1))
        given = given or signals.at_the_end(parts[order].T.reshape(-1))
        size = len(given.gain) // count
        node = signals.after(signals.plain(given), Fold(how, count), size)
        result[order] = given.results(node, size).reshape(-1)
        return result

    def _pooled(self, parts: Array, how: str) -> Array | None:
        """If each result is of one channel at all its steps, a running total can stand in."""
        grid, first = Grid.of(parts["time"][0]), parts[:, 0]
        alike = np.broadcast_to(first[:, None], parts.shape).copy()
        alike["time"] = parts["time"][0]
        if how not in ("sum", "maximum") or not grid or (alike != parts).any():
            return None
        first = first if how == "sum" else self.signals.settled(first)
        given = self.signals.stepwise(parts.T if how == "sum" else self.signals.settled(parts.T))
        own = self.signals.nodes[given.node].grid if given else None
        if not given or (
            own != grid if own else 2 * grid.steps * grid.stride < self.signals.length
        ):
            return None
        node = self.signals.add(Pool(how, grid.steps, grid.stride), (given.node,), len(first), grid)
        return numbers(
            node, grid.last, np.arange(len(first)), given.gain, grid.steps * given.offset
        )

    def _cell(self, layer: Recurrent, x: Array, start: Array | None = None) -> Array:
        signals, size = self.signals, layer.hidden * (1 + layer.gives_cell_state)
        given = signals.stepwise(x) if start is None else None
        grid = Grid.of(given.times) if given and (len(x) > 1 or signals.length == 1) else None
        if given and grid and signals.nodes[given.node].grid in (None, grid):
            steps = 0 if grid == signals.whole_window else grid.steps
            layer = replace(self._reading(layer, given), steps=steps, stride=grid.stride)
            rows = given.results(signals.add(layer, (given.node,), size, grid), size)
        else:
            rows = self._unrolled(layer, x, start, size)
        return rows.reshape(len(x), -1, layer.hidden).swapaxes(0, 1)

    @staticmethod
    def _reading(layer: Recurrent, given: Vectors) -> Recurrent:
        weights = copy.deepcopy(layer.weights)
        weights["input_weights"], weights["input_bias"] = _folded(
            weights["input_weights"], weights["input_bias"], given
        )
        return replace(layer, weights=weights)

    def _unrolled(self, layer: Recurrent, x: Array, start: Array | None, size: int) -> Array:
        steps, signals = len(x), self.signals
        if (np.diff(x["time"].max(axis=1)) < 0).any():
            untranslatable(BACKWARDS)
        if steps > MAX_UNROLLED:
            untranslatable(
                f"a cell that must take {steps} steps in each call (the limit is {MAX_UNROLLED})"
            )
        x = x[:1] if (x == x[0]).all() else x
        if start is None:
            given = self._block(x)
            layer, source = self._reading(layer, given), given.node
        else:
            source = signals.plain(signals.at_the_end(np.concatenate([start, x], axis=None)))
        facts: dict[str, Any] = {field.name: getattr(layer, field.name) for field in fields(layer)}
        unrolled = replace(Unrolled(**facts), steps=steps, given_state=start is not None)
        node = signals.add(unrolled, (source,), steps * size, None)
        return numbers(node, signals.length - 1, np.arange(steps * size))
