"""What a foreign model computes for one window, whatever framework it came from.

Every number that depends on the readings has an id, and a tensor is an array of ids. Reshaping,
slicing and joining only move ids about, so they are followed exactly and leave no entry.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TypeAlias, assert_never

import numpy as np

from edge_lstm.build.importing.errors import check_size
from firmware_ref.cells import cell_named
from firmware_ref.elementwise import Rectifier
from firmware_ref.ir import arithmetic, ops
from firmware_ref.ir.graph import Array, Graph, ancestors
from firmware_ref.ir.op import Op
from firmware_ref.layers import Recurrent
from firmware_ref.tracing import FEATURE, Tracing

REDUCTIONS: dict[str, Callable[..., Array]] = {
    "sum": np.sum,
    "product": np.prod,
    "maximum": np.max,
    "minimum": np.min,
}
_NUMBERS_AT_ONCE = 1 << 24


@dataclass(frozen=True, eq=False)
class Readings:
    """(time, inputs). It is the first entry."""


@dataclass(frozen=True, eq=False)
class Constant:
    values: Array


@dataclass(frozen=True, eq=False)
class Scaled:
    """`x * gain + offset`, all of one shape."""

    gain: Array
    offset: Array


@dataclass(frozen=True, eq=False)
class Linear:
    """A matrix times the last axis."""

    weights: Array


@dataclass(frozen=True, eq=False)
class Activation:
    """tanh, sigmoid, or a rectifier whose slopes have the input's shape."""

    function: str | Rectifier


@dataclass(frozen=True, eq=False)
class Reduction:
    """Over the last axis."""

    how: str


@dataclass(frozen=True, eq=False)
class Softmax:
    """Over the last axis."""

    log: bool


@dataclass(frozen=True, eq=False)
class Cell:
    """(time, inputs), and perhaps (states, units) to start from, to (states, time, units)."""

    layer: Recurrent


@dataclass(frozen=True, eq=False)
class Foreign:
    """What we have no layer for. `function` takes batches; it is needed only if nothing else can
    run the model."""

    name: str
    function: Callable[..., Array] | None = None


Operation: TypeAlias = (
    Readings | Constant | Scaled | Linear | Activation | Reduction | Softmax | Cell | Foreign
)


@dataclass(eq=False)
class Entry:
    operation: Operation
    inputs: tuple[Array, ...]
    ids: Array  # of its result: consecutive

    @property
    def start(self) -> int:
        return int(self.ids.flat[0])


@dataclass
class Tape:
    entries: list[Entry] = field(default_factory=list)
    outputs: list[Array] = field(default_factory=list)
    size: int = 0
    batched: bool = False  # a cell ran several sequences, as when time is taken for the batch
    _owners: Array = field(default_factory=lambda: np.zeros(0, np.int32))

    def add(self, operation: Operation, shape: tuple[int, ...], *inputs: Array) -> Array:
        count = math.prod(shape)
        check_size("what the model computes for one window", 16 * (self.size + count))
        ids = np.arange(self.size, self.size + count).reshape(shape)
        if count:
            if self.size + count > len(self._owners):
                self._owners = np.resize(self._owners, 2 * (self.size + count))
            self._owners[self.size : self.size + count] = len(self.entries)
            self.entries.append(Entry(operation, inputs, ids))
            self.size += count
        return ids

    @property
    def length(self) -> int:
        return len(self.entries[0].ids)

    def makers(self, ids: Array) -> list[Entry]:
        return [self.entries[number] for number in np.unique(self._owners[ids])]

    def maker(self, ids: Array) -> Entry | None:
        """The one entry that made them all, if there is one."""
        first, *others = self.makers(ids)
        return None if others else first

    def needed(self) -> Array:
        """A mask of the ids that the outputs are, or that entries behind the outputs read."""
        mask, pending, seen = np.zeros(self.size, bool), list(self.outputs), set[Entry]()
        while pending:
            ids = pending.pop()
            ids = ids[~mask[ids]]
            mask[ids] = True
            for entry in self.makers(ids):
                if isinstance(entry.operation, Scaled):  # it may stand in for a cell's states
                    own = ids[self._owners[ids] == self._owners[entry.start]] - entry.start
                    pending.append(entry.inputs[0].reshape(-1)[own])
                elif entry not in seen:
                    seen.add(entry)
                    pending += entry.inputs
        return mask

    def evaluate(self, windows: Array, wanted: Array) -> Array:
        """The numbers with the ids `wanted`, for each of (windows, time, inputs)."""
        return np.concatenate([values[:, wanted] for values in self._values(windows, wanted.max())])

    def _values(self, windows: Array, last: int) -> Iterator[Array]:
        at_once = _NUMBERS_AT_ONCE // self.size + 1
        for start in range(0, len(windows), at_once):
            part = windows[start : start + at_once]
            values = np.empty((len(part), self.size), np.float32)
            for entry in (entry for entry in self.entries if entry.start <= last):
                inputs = [values[:, ids] for ids in entry.inputs] or [part]
                with np.errstate(all="ignore"):
                    result = _computed(entry, *inputs)
                values[:, entry.start : entry.start + entry.ids.size] = result.reshape(
                    len(part), -1
                )
            yield values


def _computed(entry: Entry, x: Array, *others: Array) -> Array:
    match operation := entry.operation:
        case Readings():
            return x
        case Constant(values):
            return np.broadcast_to(values, (len(x), *values.shape))
        case Scaled(gain, offset):
            return np.asarray(x * gain + offset)
        case Linear(weights):
            return np.asarray(x @ weights.T)
        case Activation(function):
            return activated(x, function)
        case Reduction(how):
            return REDUCTIONS[how](x, axis=-1)
        case Softmax(log):
            logs = x - np.logaddexp.reduce(x, axis=-1, keepdims=True)
            return np.asarray(logs if log else np.exp(logs))
        case Cell(layer):
            return _run_cell(layer, x, *others)
        case Foreign(_, compute):
            return compute(x, *others) if compute else np.full((len(x), entry.ids.size), np.nan)
    assert_never(operation)


def activated(x: Array, function: str | Rectifier) -> Array:
    if isinstance(function, Rectifier):
        x = x if function.slopes is None else np.where(x < 0, x * function.slopes, x)
        ends = function.low, function.high
        return x if ends == (None, None) else np.clip(x, *ends)
    return np.asarray(np.tanh(x) if function == "tanh" else 0.5 + 0.5 * np.tanh(0.5 * x))


def _run_cell(layer: Recurrent, x: Array, start: Array | None = None) -> Array:
    """The cell's own float ops, whose kernels take a batch as they take windows."""
    given = ops.state("x", x.shape[-1], FEATURE)
    formats = cell_named(layer.cell).state_formats(layer.form())
    befores = [ops.state(name, layer.hidden, format) for name, format in formats.items()]
    afters = layer.advanced(Tracing(), given, befores)
    graph, values = Graph(given, afters[0], (), integer=False), ancestors(afters)
    known = {value: value.arrays["values"] for value in values if value.op == Op.CONSTANT}
    program = [(value, arithmetic.kernel(graph, value)) for value in values if value.inputs]
    history = np.zeros((x.shape[1] + 1, len(befores), len(x), layer.hidden), np.float32)
    history[0] = 0 if start is None else start.swapaxes(0, 1)
    for step in range(x.shape[1]):
        known |= {given: x[:, step], **dict(zip(befores, history[step], strict=True))}
        for value, kernel in program:
            known[value] = kernel(*(known[source] for source in value.inputs))
        history[step + 1] = [known[after] for after in afters]
    return history[1:].transpose(2, 1, 0, 3)
