"""The streaming interface that all engines share, and the NumPy engine that defines it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from firmware_ref.errors import EdgeLstmError
from firmware_ref.files import PathLike, reading_archive, write_archive
from firmware_ref.ir.arithmetic import Kernel, kernel
from firmware_ref.ir.graph import Array, Graph, Value
from firmware_ref.ir.op import Op


class Stream(ABC):
    """One model following one sensor. State carries from each call to the next, until `reset`."""

    engine: str

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.reset()

    @abstractmethod
    def _advance(self, readings: Array) -> Array:
        """Contiguous float32 (time, inputs) to (time, outputs)."""

    @abstractmethod
    def _read_state(self) -> list[Array]: ...

    @abstractmethod
    def _write_state(self, state: list[Array]) -> None: ...

    def step(self, reading: ArrayLike | Mapping[str, float], /) -> Array:
        """Take one number for each input, in order or by name. NaN means missing."""
        row = self._numbers(reading, one=True)
        if row.size != self.graph.readings.size:
            raise self._wrong_width(f"{row.size}")
        return self._advance(row.reshape(1, -1)).reshape(-1)

    def run(self, readings: ArrayLike) -> Array:
        """`step` through (time, inputs), giving (time, outputs)."""
        rows, width = self._numbers(readings), self.graph.readings.size
        if rows.ndim == 1 and (width == 1 or not rows.size):
            rows = rows.reshape(-1, width)
        if rows.ndim != 2 or rows.shape[1] != width:
            raise self._wrong_width(f"an array of shape {rows.shape}")
        return self._advance(rows)

    def reset(self) -> None:
        befores = [state.before for state in self.graph.states]
        self._write_state([np.zeros(value.shape, self.graph.dtype(value)) for value in befores])

    @property
    def state(self) -> dict[str, Array]:
        """A copy of the state, by name. Assign to it to continue from there, in any engine."""
        return {
            state.name: array.astype(self.graph.dtype(state.before)).reshape(state.before.shape)
            for state, array in zip(self.graph.states, self._read_state(), strict=True)
        }

    @state.setter
    def state(self, arrays: Mapping[str, Array]) -> None:
        for state in self.graph.states:
            if state.name not in arrays or not self._holds(state.before, arrays[state.name]):
                raise EdgeLstmError(f"the state {state.name!r} does not fit this model")
        self._write_state([arrays[state.name].copy() for state in self.graph.states])

    def save_state(self, path: PathLike) -> None:
        write_archive(path, "state", self.owner, self.state)

    def load_state(self, path: PathLike) -> None:
        with reading_archive(path, "state") as (header, arrays):
            self.check_owner(header)
            self.state = arrays

    def check_owner(self, header: Mapping[str, Any]) -> None:
        for what, ours in self.owner.items():
            if header[what] != ours:
                raise EdgeLstmError(f"it was saved by another {what}")

    @property
    def owner(self) -> dict[str, str]:
        return {"model": self.graph.signature.model_id, "precision": self.graph.precision}

    def _holds(self, value: Value, array: Array) -> bool:
        if array.shape != value.shape or array.dtype != self.graph.dtype(value):
            return False
        if self.graph.is_integer(value):
            return bool(value.format.lowest <= array.min() <= array.max() <= value.format.highest)
        return bool(np.isfinite(array).all())

    def _numbers(self, readings: Any, *, one: bool = False) -> Array:
        # A pandas row is labelled by column, but a pandas column is labelled by time.
        labelled_row = hasattr(readings, "iloc") and readings.index.dtype.kind == "O"
        if isinstance(readings, Mapping) or hasattr(readings, "columns") or (one and labelled_row):
            readings = self._by_name(readings)
        try:
            with np.errstate(over="ignore"):
                return np.asarray(readings, np.float32, order="C")
        except (TypeError, ValueError, OverflowError) as error:
            raise EdgeLstmError(f"readings must be numbers: {error}") from error

    def _by_name(self, table: Any) -> Any:
        """The model's own columns of a dict or DataFrame, whose order means nothing."""
        names = self.graph.signature.inputs
        keys = {str(key): key for key in table.keys()}  # noqa: SIM118
        if all(name.isdigit() for name in names) and not set(names) <= set(keys):
            keys = {str(position): key for position, key in enumerate(keys.values(), 1)}
        for name in names:
            if name not in keys:
                raise EdgeLstmError(f"the readings have no {name!r}; they have {list(keys)}")
        return np.transpose([table[keys[name]] for name in names])

    def _wrong_width(self, given: str) -> EdgeLstmError:
        names = ", ".join(self.graph.signature.inputs)
        wanted = f"{self.graph.readings.size} reading(s) per step ({names})"
        return EdgeLstmError(f"the model takes {wanted}, but got {given}")


class NumpyStream(Stream):
    engine = "numpy"

    def __init__(self, graph: Graph, kernel: Callable[[Graph, Value], Kernel] = kernel) -> None:
        self._slot = slot = {value: number for number, value in enumerate(graph.values)}
        self._slots: list[Any] = [None] * len(slot)
        for value in graph.values:
            if value.op == Op.CONSTANT:
                self._slots[slot[value]] = _working(value.arrays["values"])
        self._program = [
            (slot[value], kernel(graph, value), [slot[source] for source in value.inputs])
            for value in graph.values
            if value.inputs
        ]
        self._readings = slot[graph.readings]
        self._befores = [slot[state.before] for state in graph.states]
        self._afters = [slot[state.after] for state in graph.states]
        super().__init__(graph)

    def _advance(self, readings: Array) -> Array:
        return self.watch(readings, [self.graph.result])[0].astype(np.float32, copy=False)

    def watch(self, readings: Array, values: Sequence[Value]) -> list[Array]:
        """Step through float32 (time, inputs), and give each of `values` at every step."""
        seen = [np.empty((len(readings), *v.shape), self.graph.dtype(v)) for v in values]
        slots, watched = self._slots, list(zip(seen, [self._slot[v] for v in values], strict=True))
        with np.errstate(all="ignore"):  # spikes overflow to infinity on their way to the clamp
            for time, row in enumerate(readings):
                slots[self._readings] = row
                for target, compute, sources in self._program:
                    slots[target] = compute(*[slots[source] for source in sources])
                for history, slot in watched:
                    history[time] = slots[slot]
                self._store([slots[after] for after in self._afters])
        return seen

    def _read_state(self) -> list[Array]:
        return [self._slots[before] for before in self._befores]

    def _write_state(self, state: list[Array]) -> None:
        self._store([_working(array) for array in state])

    def _store(self, state: list[Array]) -> None:
        for before, array in zip(self._befores, state, strict=True):
            self._slots[before] = array


def _working(array: Array) -> Array:
    return array.astype(np.int32) if array.dtype == np.int16 else array
