"""Many independent streams of one model, advanced in one call."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from edge_lstm.engines.native import Kernel
from edge_lstm.optional import needing
from firmware_ref import EdgeLstmError, Stream
from firmware_ref.ir.graph import Array, Graph

_STEPS_WORTH_A_THREAD = 256


class Streams(ABC):
    def __init__(self, graph: Graph, count: int) -> None:
        if count < 1:
            raise EdgeLstmError(f"there must be at least one stream, not {count}")
        self.graph, self.count = graph, count

    @abstractmethod
    def _advance(self, readings: Array) -> Array: ...

    @abstractmethod
    def reset(self, which: Any = slice(None)) -> None:
        """All streams, or those at the given positions."""

    def step(self, readings: ArrayLike) -> Array:
        """(streams, inputs) to (streams, outputs)."""
        return self._advance(self._checked(readings, "(streams, inputs)", 2)[:, None])[:, 0]

    def run(self, readings: ArrayLike) -> Array:
        """(streams, time, inputs) to (streams, time, outputs)."""
        return self._advance(self._checked(readings, "(streams, time, inputs)", 3))

    def _checked(self, readings: ArrayLike, axes: str, dimensions: int) -> Array:
        array, width = np.ascontiguousarray(readings, np.float32), self.graph.readings.size
        array = array[..., None] if array.ndim == dimensions - 1 and width == 1 else array
        if array.ndim != dimensions or (len(array), array.shape[-1]) != (self.count, width):
            wanted = f"{axes} with {self.count} streams and {width} input(s)"
            raise EdgeLstmError(f"expected {wanted}, but got an array of shape {array.shape}")
        return array


class NativeStreams(Streams):
    def __init__(self, graph: Graph, count: int, threads: int | None = None) -> None:
        super().__init__(graph, count)
        self._kernel = Kernel(graph, many_streams=True)
        self._threads = max(threads or os.cpu_count() or 1, 1)
        self._memory = self._kernel.new_memory(count)
        self._helpers = ThreadPoolExecutor(self._threads)

    def _advance(self, readings: Array) -> Array:
        steps = readings.shape[1]
        results = np.empty((self.count, steps, self.graph.result.size), np.float32)
        shares = max(min(self._threads, self.count * steps // _STEPS_WORTH_A_THREAD), 1)

        def replay(first: int, end: int) -> None:  # ctypes lets go of the GIL
            places = (array[first:].ctypes.data for array in (self._memory, readings, results))
            self._kernel.replay(*places, steps, end - first)

        own, *others = pairwise(self.count * share // shares for share in range(shares + 1))
        helping = [self._helpers.submit(replay, *span) for span in others]
        replay(*own)
        for helper in helping:
            helper.result()
        return results

    def reset(self, which: Any = slice(None)) -> None:
        self._memory[which] = 0


class TorchStreams(Streams):
    """On CUDA if there is one, in a single fused kernel where Triton is installed."""

    def __init__(self, graph: Graph, count: int) -> None:
        super().__init__(graph, count)
        with needing("torch", "the torch engine"):
            from edge_lstm.engines.torch_runner import open_runner
        self.runner = open_runner(graph, count)

    def _advance(self, readings: Array) -> Array:
        return self.runner.run(self.runner.tensor(readings)).cpu().numpy()

    def reset(self, which: Any = slice(None)) -> None:
        for member in self.runner.state():
            member[which] = 0


class TorchStream(Stream):
    engine = "torch"

    def __init__(self, graph: Graph) -> None:
        self._streams = TorchStreams(graph, 1)
        super().__init__(graph)

    def _advance(self, readings: Array) -> Array:
        return np.asarray(self._streams.run(readings[None])[0])

    def _read_state(self) -> list[Array]:
        return [member[0].cpu().numpy() for member in self._streams.runner.state()]

    def _write_state(self, state: list[Array]) -> None:
        for member, array in zip(self._streams.runner.state(), state, strict=True):
            member[0] = self._streams.runner.tensor(array)


def open_streams(graph: Graph, count: int, engine: str, threads: int | None) -> Streams:
    if engine not in ("native", "torch"):
        raise EdgeLstmError(f"many streams run on the native or the torch engine, not {engine!r}")
    return (
        NativeStreams(graph, count, threads) if engine == "native" else TorchStreams(graph, count)
    )
