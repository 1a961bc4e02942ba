"""The streaming interface that all engines share, and the NumPy engine that defines it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from firmware_ref.errors import EdgeLstmError
from firmware_ref.files import PathLike, reading_archive, write_archive
from firmware_ref.ir.arithmetic import Kernel, kernel
from firmware_ref.ir.graph import Array, Graph, Value
from firmware_ref.ir.op import Op
from firmware_ref.learning import LASTING, LEARN, check_learning
from firmware_ref.readings import as_array, coming_after_each, coming_after_one
from firmware_ref.remainders import (
    REMAINDER,
    RESULT_REMAINDER,
    reading_type,
    result_type,
    run_in_parts,
    split,
)
from firmware_ref.told import Told, told_in
from firmware_ref.track import Track
from firmware_ref.wall_clock import stamps_of


class Copyable(ABC):
    """Copied and pickled as its constructor's arguments and its state.

    So a copy shares nothing that changes, whatever memory or runtime an engine keeps that in.
    """

    _constructor: Callable[[], Self]

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        self = super().__new__(cls)
        self._constructor = partial(cls, *arguments, **options)
        return self

    @abstractmethod
    def __getstate__(self) -> Any: ...

    @abstractmethod
    def __setstate__(self, state: Any) -> None: ...

    def __reduce__(self) -> tuple[Any, ...]:
        return self._constructor, (), self.__getstate__()

    def __deepcopy__(self, _memo: Any) -> Self:
        return copy(self)


class Stream(Copyable):
    """One model following one sensor. State carries from each call to the next, until `reset`."""

    engine: str
    _track: Track | None

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.reading_type, self.result_type = reading_type(graph), result_type(graph)
        self._told_states = told_in(graph)
        self.reset()

    @abstractmethod
    def _advance(self, readings: Array) -> Array:
        """Contiguous float32 (time, inputs) to (time, outputs)."""

    @abstractmethod
    def _read_state(self) -> list[Array]: ...

    @abstractmethod
    def _write_state(self, state: list[Array]) -> None: ...

    def step(
        self,
        reading: ArrayLike | Mapping[str, float],
        /,
        *,
        time: Any = None,
        known: Mapping[str, ArrayLike] | None = None,
    ) -> Array:
        """Take one number for each input, in order or by name. NaN means missing.

        `time` is a datetime, ISO text or seconds; without it, one period has passed. `known` has,
        for any known input, its values at the steps that follow.
        """
        row = as_array(reading, self.graph.signature, self.reading_type, one_step=True)
        if row.size != self.graph.readings.size:
            raise self._wrong_width(f"{row.size}")
        coming = None if known is None else coming_after_one(known, self.graph)[None]
        return self._take(row.reshape(1, -1), time, coming).reshape(-1)

    def run(self, readings: ArrayLike, *, time: Any = None, known: Any = None) -> Array:
        """`step` through (time, inputs), giving (time, outputs).

        `known` has columns that start at the first row, and may go on past the last.
        """
        rows = as_array(readings, self.graph.signature, self.reading_type)
        width = self.graph.readings.size
        if rows.ndim == 1 and (width == 1 or not rows.size):
            rows = rows.reshape(-1, width)
        if rows.ndim != 2 or rows.shape[1] != width:
            raise self._wrong_width(f"an array of shape {rows.shape}")
        coming = None if known is None else coming_after_each(known, self.graph, len(rows))
        return self._take(rows, time, coming)

    def _take(self, rows: Array, time: Any, coming: Array | None) -> Array:
        if not len(rows) or (time is None and coming is None and not self._track):
            return self._run(rows)
        stamps = (None, None) if time is None else stamps_of(time)
        if stamps[0] is not None and stamps[0].shape != (len(rows),):
            raise EdgeLstmError(f"there are {len(rows)} row(s) but {stamps[0].size} time(s)")
        track = self._track or Track(self.graph.signature)
        try:
            results = track.advance(self, rows, stamps, coming).results
        finally:
            self._keep_track(track)
        return results.astype(np.float32, copy=False) if rows.dtype == np.float32 else results

    def _keep_track(self, track: Track | None) -> None:
        """A stream that has been told the time has a track, until it is reset."""
        self._track = track

    def advance(self, readings: Array, told: Told) -> Array:
        """Exactly one step for each row, after writing what it is told to the state."""
        single = readings.dtype == np.float32 or self.reading_type is np.float32
        with np.errstate(over="ignore"):
            rows = np.ascontiguousarray(readings, np.float32 if single else np.float64)
        told = {name: told[name] for name in self._told_states if name in told}
        return self._advance_told(rows, told) if told else self._run(rows)

    def _advance_told(self, readings: Array, told: Told) -> Array:
        results = np.empty((len(readings), self.graph.result.size), self.result_type)
        for step in range(len(readings)):
            given = {name: rows[step] for name, rows in told.items() if not np.isnan(rows[step, 0])}
            self._write_state(list((self.state | given).values()))
            results[step] = self._run(readings[step : step + 1])[0]
        return results

    def _run(self, readings: Array) -> Array:
        return (
            self._advance(readings)
            if readings.dtype == np.float32
            else self._advance_doubles(readings)
        )

    def _advance_doubles(self, readings: Array) -> Array:
        """`_advance` for float64, which only a graph with remainders is given."""

        def step(rounded: Array, remainder: Array) -> tuple[Array, Array | float]:
            self._write_state(list((self.state | {REMAINDER: remainder}).values()))
            return self._advance(rounded), self.state.get(RESULT_REMAINDER, 0.0)

        results = np.empty((len(readings), self.graph.result.size), self.result_type)
        return run_in_parts(readings, results, step)

    def reset(self) -> None:
        self._keep_track(None)
        befores = [state.before for state in self.graph.states]
        self._write_state([np.zeros(value.shape, self.graph.dtype(value)) for value in befores])

    def restart(self) -> None:
        """After a long gap: a reset, but a detector keeps what it has learnt to be normal."""
        is_detector = any(state.name == LEARN for state in self.graph.states)
        kept = {name: a for name, a in self.state.items() if name in LASTING} if is_detector else {}
        self.reset()
        if kept:
            self.state = self.state | kept

    def learn(self, steps: int) -> None:
        """Makes a detector take the next `steps` readings as normal. It raises no alarm on them."""
        check_learning(self.graph, steps)
        self._write_state(list((self.state | {LEARN: np.full(1, steps, np.float32)}).values()))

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
        self._keep_track(None)
        self._write_state([arrays[state.name].copy() for state in self.graph.states])

    def __getstate__(self) -> tuple[dict[str, Array], Any]:
        return self.state, self._track and self._track.to_json()

    def __setstate__(self, saved: tuple[dict[str, Array], Any]) -> None:
        self.state, track = saved
        if track:
            self._keep_track(restored := Track(self.graph.signature))
            restored.restore(track)

    def save_state(self, path: PathLike) -> None:
        state, track = self.__getstate__()
        write_archive(path, "state", {**self.owner, "track": track}, state)

    def load_state(self, path: PathLike) -> None:
        with reading_archive(path, "state") as (header, arrays):
            self.check_owner(header)
            self.__setstate__((arrays, header.get("track")))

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

    def _advance_told(self, readings: Array, told: Told) -> Array:
        if readings.dtype != np.float32:
            return super()._advance_told(readings, told)
        return self.watch(readings, [self.graph.result], told)[0].astype(np.float32, copy=False)

    def watch(
        self, readings: Array, values: Sequence[Value], told: Told | None = None
    ) -> list[Array]:
        """Step through (time, inputs), and give each of `values` at every step."""
        given = {name: (rows, ~np.isnan(rows[:, 0])) for name, rows in (told or {}).items()}
        if readings.dtype != np.float32:
            readings, remainders = split(readings)
            given[REMAINDER] = remainders, np.ones(len(readings), bool)
        written = [
            (self._slot[s.before], *given[s.name]) for s in self.graph.states if s.name in given
        ]
        seen = [np.empty((len(readings), *v.shape), self.graph.dtype(v)) for v in values]
        slots, watched = self._slots, list(zip(seen, [self._slot[v] for v in values], strict=True))
        with np.errstate(all="ignore"):  # spikes overflow to infinity on their way to the clamp
            for time, row in enumerate(readings):
                slots[self._readings] = row
                for slot, rows, is_given in written:
                    if is_given[time]:
                        slots[slot] = rows[time]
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
