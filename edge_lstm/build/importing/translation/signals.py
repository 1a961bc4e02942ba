"""Our layers as they are being wired up, and how a tensor's numbers are found among their outputs.

A layer gives one vector with each reading. A number of the original is one channel of one layer's
output, at one time in the window, times a gain plus an offset. Those two are carried along
until a matrix can take them in.
"""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np

from edge_lstm.build.importing.errors import MAX_PARAMETERS, untranslatable
from edge_lstm.build.importing.readers.common import floats
from firmware_ref import EdgeLstmError
from firmware_ref.elementwise import Affine, Gather
from firmware_ref.ir.graph import Array
from firmware_ref.layers import Dense, Layer
from firmware_ref.over_time import History

NOTHING = -1  # the node of a constant, which is all offset
NUMBER = np.dtype(
    [("node", "i4"), ("time", "i4"), ("channel", "i4"), ("gain", "f8"), ("offset", "f8")]
)
HOME_MADE = "a recurrence that is no standard cell, or that feeds its own output back"
_MOST_NODES = 2000


def numbers(node: Any, time: Any, channel: Any, gain: Any = 1.0, offset: Any = 0.0) -> Array:
    columns = np.broadcast_arrays(node, time, channel, gain, offset)
    return np.asarray(np.rec.fromarrays(columns, dtype=NUMBER), NUMBER)


class Grid(NamedTuple):
    """The times in the window at which a layer with a state for each window steps."""

    last: int
    stride: int
    steps: int

    @classmethod
    def of(cls, times: Array) -> Grid | None:
        strides = set(np.diff(times).tolist()) or {1}
        regular = len(strides) == 1 and min(strides) > 0
        return cls(int(times[-1]), min(strides), len(times)) if regular else None

    @property
    def times(self) -> Array:
        return self.last - self.stride * np.arange(self.steps)[::-1]


@dataclass(frozen=True)
class Node:
    layer: Layer | None  # None for the features
    inputs: tuple[int, ...]
    size: int
    grid: Grid | None  # None if its output is the same for all windows that are under way


@dataclass(frozen=True)
class Vectors:
    """Rows of numbers as a node's whole output at some times, but for a gain and an offset."""

    node: int
    times: Array
    gain: Array
    offset: Array

    def results(self, node: int, size: int) -> Array:
        """The rows of a node that reads these."""
        return numbers(node, self.times[:, None], np.arange(size))


def _fingerprint(item: Any) -> Any:
    if isinstance(item, Layer):
        return item.kind, *(_fingerprint(getattr(item, f.name)) for f in fields(item))  # type: ignore[arg-type]
    if isinstance(item, dict):
        return tuple(map(_fingerprint, item.values()))
    return (item.shape, item.tobytes()) if isinstance(item, np.ndarray) else item


class Signals:
    def __init__(self, inputs: int, length: int) -> None:
        self.nodes, self.length = [Node(None, (), inputs, None)], length
        self._known: dict[Any, int] = {}
        self._parameters = 0

    @property
    def whole_window(self) -> Grid:
        return Grid(self.length - 1, 1, self.length)

    def add(self, layer: Layer, inputs: tuple[int, ...], size: int, grid: Grid | None) -> int:
        """The same layer on the same inputs is one node, so a loop over time folds up by itself."""
        key = _fingerprint(layer), inputs, grid
        if key not in self._known:
            self._parameters += sum(array.size for array in layer.weights.values())
            if len(self.nodes) > _MOST_NODES:
                untranslatable(HOME_MADE)
            if (
                self._parameters > 3 * MAX_PARAMETERS
            ):  # a matrix may be here before and after folding
                raise EdgeLstmError(f"the model has over {MAX_PARAMETERS:,} parameters, the limit")
            self._known[key] = len(self.nodes)
            self.nodes.append(Node(layer, inputs, size, grid))
        return self._known[key]

    def after(self, source: int, layer: Layer, size: int | None = None) -> int:
        """Adds a layer that keeps no state."""
        node = self.nodes[source]
        return self.add(layer, (source,), size or node.size, node.grid)

    def open_dense(self, node: int) -> Dense | None:
        layer = self.nodes[node].layer
        is_open = isinstance(layer, Dense) and layer.weights and layer.activation == "linear"
        return layer if is_open and isinstance(layer, Dense) else None

    def in_place_of(self, node: int, layer: Layer) -> int:
        old = self.nodes[node]
        return self.add(layer, old.inputs, old.size, old.grid)

    def scaled(self, node: int, gain: Array, offset: Array) -> int:
        if (gain == 1).all() and not offset.any():
            return node
        if dense := self.open_dense(node):
            gains, offsets = (array.reshape(dense.steps, -1) for array in (gain, offset))
            if (gains == gains[0]).all() and (offsets == offsets[0]).all():
                weights = {
                    "weights": floats(dense.weights["weights"] * gains[0][:, None]),
                    "bias": floats(dense.weights["bias"] * gains[0] + offsets[0]),
                }
                return self.in_place_of(node, replace(dense, weights=weights))
        return self.after(node, Affine(floats(gain), floats(offset)))

    def by_channel(self, own: Array, values: Array, otherwise: float) -> Array | None:
        """A value for each channel of the node that `own` are all from, if they agree on one."""
        table = np.full(self.nodes[own["node"][0]].size, otherwise)
        table[own["channel"]] = values
        return table if (table[own["channel"]] == values).all() else None

    def settled(self, wanted: Array) -> Array:
        """The same numbers with no gain or offset left over, constants apart."""
        result = wanted.copy()
        for node in np.unique(wanted["node"][wanted["node"] != NOTHING]).tolist():
            own = wanted[where := wanted["node"] == node]
            gain = self.by_channel(own, own["gain"], 1.0)
            offset = self.by_channel(own, own["offset"], 0.0)
            if gain is None or offset is None:
                result[where] = self.apart(own)
            else:
                result[where] = numbers(
                    self.scaled(node, gain, offset), own["time"], own["channel"]
                )
        return result

    def apart(self, wanted: Array) -> Array:
        """The same numbers, each in a channel of its own, with no gain or offset."""
        return numbers(self.plain(self.at_the_end(wanted)), self.length - 1, np.arange(len(wanted)))

    def plain(self, vectors: Vectors) -> int:
        return self.scaled(vectors.node, vectors.gain, vectors.offset)

    def stepwise(self, rows: Array) -> Vectors | None:
        """If each row is the same choice of numbers, each at a later time than the row before."""
        constant = rows["node"] == NOTHING
        times = np.where(constant, -1, rows["time"]).max(axis=1)
        grids = {self.nodes[k].grid for k in np.unique(rows["node"][~constant])} - {None}
        grid = grids.pop() if grids else None
        on_grid = not grids and (grid is None or np.isin(times, grid.times).all())
        if not on_grid or times[0] < 0 or (np.diff(times) <= 0).any():
            return None
        if (padding := constant & ~constant[-1]).any():
            if rows["offset"][~constant].any():  # the padding is 0 only after the offset
                return self.stepwise(self.settled(rows))
            grid = grid or self.whole_window
        lags = np.where(constant[-1], 0, times[-1] - rows["time"][-1])
        expected = np.broadcast_to(rows[-1], rows.shape).copy()
        expected["time"] = np.where(constant[-1], 0, times[:, None] - lags)
        if grid and padding.any():
            expected[(expected["time"] < grid.times[0]) & ~constant[-1]] = numbers(NOTHING, 0, 0, 0)
        if (expected != rows).any():
            return None
        tapped = {
            node: self._tapped(node, int(lags[rows["node"][-1] == node].max()), own or pads)
            for node in dict.fromkeys(rows["node"][-1][~constant[-1]].tolist())
            for own, pads in [(self.nodes[node].grid, grid if padding.any() else None)]
        }
        return self._gathered(rows[-1], lags, tapped, times, grid)

    def at_the_end(self, wanted: Array) -> Vectors:
        """Any numbers of the window, as one vector at its last step."""
        end, tapped = self.length - 1, {}
        lags = np.where(wanted["node"] == NOTHING, 0, end - wanted["time"])
        for node in dict.fromkeys(wanted["node"][wanted["node"] != NOTHING].tolist()):
            own, grid = wanted["node"] == node, self.nodes[node].grid
            late = end - grid.last if grid else 0  # readings that a stride leaves unused
            lags[own] -= late
            source, stride, newest = self._tapped(node, int(lags[own].max()), grid)
            if late:
                size = (late + 1) * self.nodes[source].size
                source = self.add(History(late + 1), (source,), size, None)
            tapped[node] = source, stride, newest
        if not tapped:
            untranslatable("an output that does not depend on the readings")
        grids = {self.nodes[source].grid for source, _, _ in tapped.values()}
        grid = grids.pop() if len(grids) == 1 else None
        return self._gathered(wanted, lags, tapped, np.array([end]), grid)

    def _tapped(self, node: int, lag: int, grid: Grid | None) -> tuple[int, int, int]:
        """A node that reaches `lag` back, the time between its steps, and the newest's place."""
        if not lag:
            return node, 1, 0
        stride, steps = (grid.stride, grid.steps) if grid else (1, 0)
        history = History(lag // stride + 1, steps, stride)
        size = history.length * self.nodes[node].size
        return self.add(history, (node,), size, grid), stride, history.length - 1

    def _gathered(
        self,
        wanted: Array,
        lags: Array,
        tapped: dict[int, tuple[int, int, int]],
        times: Array,
        grid: Grid | None,
    ) -> Vectors:
        positions, start = np.full(len(wanted), -1, np.int32), 0
        for node, (source, stride, newest) in tapped.items():
            own = wanted["node"] == node
            step = newest - lags[own] // stride
            positions[own] = start + step * self.nodes[node].size + wanted["channel"][own]
            start += self.nodes[source].size
        sources = tuple(source for source, _, _ in tapped.values())
        if len(sources) > 1 or not np.array_equal(positions, np.arange(start)):
            sources = (self.add(Gather(positions), sources, len(positions), grid),)
        gain = np.where(wanted["node"] == NOTHING, 1, wanted["gain"])
        return Vectors(sources[0], times, gain, wanted["offset"])

    def wired(self, last: int) -> tuple[tuple[Layer, ...], tuple[tuple[int, ...], ...]]:
        """The layers that `last` depends on, and what each reads; nothing, for a plain chain."""
        needed = {0, last}
        for number in range(last, 0, -1):
            needed.update(self.nodes[number].inputs if number in needed else ())
        order = sorted(needed)
        nodes = [self.nodes[number] for number in order[1:]]
        wiring = tuple(tuple(map(order.index, node.inputs)) for node in nodes)
        is_chain = wiring == tuple((k,) for k in range(len(nodes)))
        return tuple(node.layer for node in nodes if node.layer), () if is_chain else wiring
