"""Many independent streams of one model, advanced in one call."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from edge_lstm.engines.native import Kernel
from edge_lstm.optional import needing
from firmware_ref import EdgeLstmError, Stream
from firmware_ref.ir.graph import Array, Graph
from firmware_ref.learning import LEARN, check_learning
from firmware_ref.readings import as_array, coming_after_one
from firmware_ref.remainders import (
    REMAINDER,
    RESULT_REMAINDER,
    reading_type,
    result_type,
    run_in_parts,
)
from firmware_ref.stream import Copyable
from firmware_ref.told import told_states
from firmware_ref.wall_clock import local_offsets, stamps_of

_STEPS_WORTH_A_THREAD = 256


def _positive(number: Any, what: str) -> int:
    if not isinstance(number, Integral) or int(number) < 1:
        raise EdgeLstmError(f"there must be a whole number of {what}, at least one, not {number!r}")
    return int(number)


class Streams(Copyable):
    def __init__(self, graph: Graph, count: int) -> None:
        self.graph, self.count = graph, _positive(count, "streams")
        self.reading_type, self.result_type = reading_type(graph), result_type(graph)

    @abstractmethod
    def _advance(self, readings: Array) -> Array: ...

    @abstractmethod
    def _reset(self, positions: Array) -> None: ...

    def reset(self, which: int | slice | Iterable[int] | None = None) -> None:
        """All streams, or those that a position, some positions, a slice or a mask picks."""
        self._reset(self._picked(which))

    def learn(self, steps: int, which: int | slice | Iterable[int] | None = None) -> None:
        """As for one stream; `which` is as for `reset`."""
        check_learning(self.graph, steps)
        members, names = self.__getstate__(), [state.name for state in self.graph.states]
        members[names.index(LEARN)][self._picked(which)] = steps
        self.__setstate__(members)

    def _picked(self, which: int | slice | Iterable[int] | None) -> Array:
        index: Any = slice(None) if which is None else which
        try:
            if isinstance(index, Iterable) and not isinstance(index, np.ndarray):
                index = list(index)  # as an index, a tuple would mean one position on each axis
            return np.ravel(np.arange(self.count)[index])
        except (IndexError, TypeError, ValueError) as error:
            raise EdgeLstmError(f"cannot pick among {self.count} streams: {error}") from error

    def step(
        self,
        readings: ArrayLike | Mapping[str, ArrayLike],
        *,
        time: Any = None,
        known: Mapping[str, ArrayLike] | None = None,
    ) -> Array:
        """(streams, inputs) to (streams, outputs). A DataFrame or dict goes by name.

        It is always one step. `time` sets the clock, and `known` is as for one stream; each is for
        all streams, or has a row for each.
        """
        rows = self._checked(readings, "(streams, inputs)", 2)
        if time is not None or known is not None:
            self._tell(time, known)
        return self._advance(rows[:, None])[:, 0]

    def _tell(self, time: Any, known: Mapping[str, ArrayLike] | None) -> None:
        clock = coming = None
        if time is not None:
            seconds, offsets = stamps_of(time)
            clock = seconds + local_offsets(seconds, offsets, self.graph.signature.cadence.zone)
        rows = {name: np.atleast_2d(values) for name, values in (known or {}).items()}
        if {*map(len, rows.values()), 1 if clock is None else len(clock)} - {1, self.count}:
            raise EdgeLstmError(f"`time` and `known` are for all {self.count} streams, or for each")
        if rows:
            each = range(max(map(len, rows.values())))
            own = ({name: r[k % len(r)] for name, r in rows.items()} for k in each)
            coming = np.array([coming_after_one(one, self.graph) for one in own])
        told, members = told_states(clock, coming), self.__getstate__()
        for state, member in zip(self.graph.states, members, strict=True):
            if (given := told.get(state.name)) is not None:
                member[:, 0] = np.where(np.isnan(given[:, :1]), member[:, 0], given)
        self.__setstate__(members)

    def run(self, readings: ArrayLike | Mapping[str, ArrayLike]) -> Array:
        """(streams, time, inputs) to (streams, time, outputs)."""
        return self._advance(self._checked(readings, "(streams, time, inputs)", 3))

    def _checked(self, readings: Any, axes: str, dimensions: int) -> Array:
        array = as_array(readings, self.graph.signature, self.reading_type)
        width = self.graph.readings.size
        array = array[..., None] if array.ndim == dimensions - 1 and width == 1 else array
        if array.ndim != dimensions or (len(array), array.shape[-1]) != (self.count, width):
            wanted = f"{axes} with {self.count} streams and {width} input(s)"
            raise EdgeLstmError(f"expected {wanted}, but got an array of shape {array.shape}")
        return array


class NativeStreams(Streams):
    def __init__(self, graph: Graph, count: int, threads: int | None = None) -> None:
        super().__init__(graph, count)
        self._kernel = Kernel(graph, many_streams=True)
        self._threads = _positive(threads or os.cpu_count() or 1, "threads")
        try:
            self._memory = self._kernel.new_memory(self.count)
        except (MemoryError, ValueError) as error:
            raise EdgeLstmError(f"there is not enough memory for {count:,} streams") from error
        self._pool, self._pool_process = ThreadPoolExecutor(self._threads), os.getpid()

    def _advance(self, readings: Array) -> Array:
        if self._pool_process != os.getpid():  # a forked child has none of its parent's threads
            self._pool, self._pool_process = ThreadPoolExecutor(self._threads), os.getpid()
        steps = readings.shape[1]
        results = self._kernel.results_for(readings)
        shares = max(min(self._threads, self.count * steps // _STEPS_WORTH_A_THREAD), 1)

        def replay(first: int, end: int) -> None:
            self._kernel.replay(*(array[first:end] for array in (self._memory, readings, results)))

        own, *others = pairwise(self.count * share // shares for share in range(shares + 1))
        futures = [self._pool.submit(replay, *span) for span in others]
        replay(*own)
        for future in futures:
            future.result()
        return results

    def _reset(self, positions: Array) -> None:
        self._memory[positions] = 0

    def __getstate__(self) -> list[Array]:
        return self._kernel.members(self._memory)

    def __setstate__(self, state: list[Array]) -> None:
        for member, array in zip(self._kernel.members(self._memory), state, strict=True):
            member[:] = array


class TorchStreams(Streams):
    """On CUDA if there is one, in a single fused kernel where Triton is installed."""

    def __init__(self, graph: Graph, count: int) -> None:
        super().__init__(graph, count)
        with needing("torch", "the torch engine"):
            from edge_lstm.engines.torch_runner import open_runner
        self.runner = open_runner(graph, self.count)
        self._process = os.getpid()

    def _advance(self, readings: Array) -> Array:
        if self._process != os.getpid():  # after a fork, OpenMP waits for threads that are gone
            import torch

            torch.set_num_threads(1)
        if readings.dtype == np.float32:
            return self._rounded(readings)
        results = np.empty((*readings.shape[:2], self.graph.result.size), self.result_type)
        return run_in_parts(readings, results, self._step_in_parts)

    def _rounded(self, readings: Array) -> Array:
        return self.runner.run(self.runner.tensor(readings)).cpu().numpy()

    def _step_in_parts(self, rounded: Array, remainder: Array) -> tuple[Array, Array | float]:
        names = [state.name for state in self.graph.states]
        self.runner.state()[names.index(REMAINDER)][:, 0] = self.runner.tensor(remainder)
        result = self._rounded(rounded)
        if RESULT_REMAINDER not in names:
            return result, 0.0
        return result, self.runner.state()[names.index(RESULT_REMAINDER)][:, 0].cpu().numpy()

    def _reset(self, positions: Array) -> None:
        for member in self.runner.state():
            member[self.runner.tensor(positions.copy())] = 0

    def __getstate__(self) -> list[Array]:
        return [member.cpu().numpy() for member in self.runner.state()]

    def __setstate__(self, state: list[Array]) -> None:
        for member, array in zip(self.runner.state(), state, strict=True):
            member[:] = self.runner.tensor(array)


class TorchStream(Stream):
    engine = "torch"

    def __init__(self, graph: Graph) -> None:
        self._streams = TorchStreams(graph, 1)
        super().__init__(graph)

    def _advance(self, readings: Array) -> Array:
        return np.asarray(self._streams.run(readings[None])[0])

    _advance_doubles = _advance

    def _read_state(self) -> list[Array]:
        return [member[0] for member in self._streams.__getstate__()]

    def _write_state(self, state: list[Array]) -> None:
        self._streams.__setstate__(state)


def open_streams(graph: Graph, count: int, engine: str, threads: int | None) -> Streams:
    if engine not in ("native", "torch"):
        raise EdgeLstmError(f"many streams run on the native or the torch engine, not {engine!r}")
    return (
        NativeStreams(graph, count, threads) if engine == "native" else TorchStreams(graph, count)
    )
