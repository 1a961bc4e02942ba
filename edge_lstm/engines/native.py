"""The exported C, compiled for this CPU and called from Python."""

from __future__ import annotations

import ctypes
import math
import os
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from edge_lstm.engines.kernel_cache import cached_library
from edge_lstm_export.c import toolchain
from edge_lstm_export.c.isa import InstructionSet, instruction_set
from firmware_ref import EdgeLstmError, Stream
from firmware_ref.ir.graph import Array, Graph
from firmware_ref.remainders import reading_type, result_type
from firmware_ref.told import CLOCK, Told, into_week, told_in
from firmware_ref.track import Track
from firmware_ref.wall_clock import local_offset, stamp_of

_POINTER, _SIZE, _OBJECT = ctypes.c_void_p, ctypes.c_size_t, ctypes.py_object


def chosen_instruction_set(name: str | None = None) -> InstructionSet:
    name = name or os.environ.get("EDGE_LSTM_ISA")
    runnable = toolchain.runnable_instruction_sets()
    if name and instruction_set(name) not in runnable:
        raise toolchain.MissingToolError(f"this CPU cannot run {name}")
    return instruction_set(name) if name else runnable[0]


def kernel_files(
    graph: Graph, instruction_sets: Sequence[InstructionSet], *, many_streams: bool = False
) -> dict[str, str]:
    from edge_lstm_export.c.primitives import templates
    from edge_lstm_export.c.source import generate

    source = generate(graph, "model", instruction_sets, many_streams=many_streams)
    glue = templates().from_string((Path(__file__).parent / "python_glue.c.jinja").read_text())
    return source.files | {
        "glue.c": glue.render(graph=graph, source=source, told_states=told_in(graph))
    }


def _build(
    graph: Graph, isa: InstructionSet, folder: Path, generated: Path | None, many_streams: bool
) -> Path:
    compiler = toolchain.host_compiler()
    if generated is None:
        for name, text in kernel_files(graph, [isa], many_streams=many_streams).items():
            (folder / name).write_text(text)
    flags = ["-std=c99", *isa.flags, "-fno-fast-math", "-fPIC", "-shared", "-fvisibility=hidden"]
    flags += [f"-DOBJECT_HEAD={object.__basicsize__}"]
    if sys.platform == "darwin":
        flags += ["-undefined", "dynamic_lookup"]
    toolchain.compile_c(
        compiler, [*flags, str((generated or folder) / "glue.c"), "-o", "model.so"], folder
    )
    return folder / "model.so"


class Kernel:
    """One compiled model. Any number of streams can share it.

    `generated` is a folder that already holds `kernel_files`.
    """

    def __init__(
        self,
        graph: Graph,
        isa: str | None = None,
        generated: Path | None = None,
        *,
        many_streams: bool = False,
    ) -> None:
        if os.name != "posix":
            raise toolchain.MissingToolError("the native engine needs Linux or macOS")
        self.isa = chosen_instruction_set(isa)
        recipe = f"{graph.digest}{self.isa.name}{object.__basicsize__}{generated}{many_streams}"
        build = partial(_build, graph, self.isa, generated=generated, many_streams=many_streams)
        try:
            with cached_library(recipe, build) as path:
                library = ctypes.CDLL(str(path))
        except OSError as error:
            raise EdgeLstmError(f"cannot build or load the compiled model: {error}") from error
        replay = ctypes.CFUNCTYPE(None, *[_POINTER] * 3, _SIZE, _SIZE)
        self._replay = replay(("replay", library))
        if reading_type(graph) is np.float64:
            self._replay_doubles = replay(("replay_doubles", library))
        if told_in(graph):
            told = ctypes.CFUNCTYPE(None, *[_POINTER] * 3, _SIZE, _POINTER, ctypes.c_int)
            self._replay_told = told(("replay_told", library))
        self.bind_step = ctypes.PYFUNCTYPE(_OBJECT, _OBJECT)(("bind_step", library))
        layout = (_SIZE * (1 + 3 * len(graph.states))).in_dll(library, "layout")
        self.state_bytes = int(layout[0])
        self._result_type = result_type(graph)
        self._graph, self._members = graph, np.array(layout[1:], int).reshape(-1, 3).tolist()

    def results_for(self, readings: Array) -> Array:
        dtype = np.float32 if readings.dtype == np.float32 else self._result_type
        return np.empty((*readings.shape[:-1], self._graph.result.size), dtype)

    def replay(self, memory: Array, readings: Array, results: Array) -> None:
        """Of (streams, time, inputs), with the GIL released."""
        call = self._replay if readings.dtype == np.float32 else self._replay_doubles
        streams, steps, _ = readings.shape
        call(memory.ctypes.data, readings.ctypes.data, results.ctypes.data, steps, streams)

    def replay_told(self, memory: Array, readings: Array, told: Sequence[Array | None]) -> Array:
        """One stream. `told` is contiguous, and in the order of `told_in`."""
        results = self.results_for(readings)
        pointers = (_POINTER * len(told))(*(None if t is None else t.ctypes.data for t in told))
        ends = (array.ctypes.data for array in (memory, readings, results))
        self._replay_told(*ends, len(readings), pointers, readings.dtype != np.float32)
        return results

    def new_memory(self, streams: int = 1) -> Array:
        """Zeroed state structs, one to a row, starting on a cache line."""
        block = np.zeros(streams * self.state_bytes + 64, np.uint8)
        start = -block.ctypes.data % 64
        return block[start : start + streams * self.state_bytes].reshape(streams, -1)

    def members(self, memory: Array) -> list[Array]:
        """Views of the structs' members as (streams, rows, size), without their padding."""
        views = []
        for state, (offset, width, stride) in zip(self._graph.states, self._members, strict=True):
            value = state.before
            dtype = f"i{width}" if self._graph.is_integer(value) else "f4"
            shape = len(memory), value.rows, value.size
            strides = self.state_bytes, stride * width, width
            views.append(np.ndarray(shape, dtype, memory, offset, strides))
        return views


class NativeStream(Stream):
    engine = "native"

    def __init__(self, graph: Graph, isa: str | None = None, generated: Path | None = None) -> None:
        self.kernel = Kernel(graph, isa, generated)
        self._memory = self.kernel.new_memory()
        self._members = [member[0] for member in self.kernel.members(self._memory)]
        # A Python frame alone would cost more than the model's step, so `step` is a C function.
        context: tuple[Any, ...] = (
            self._memory.ctypes.data,
            super().step,
            toolchain.NUMPY_CORE._ARRAY_API,
            *(np.ndarray, np.dtype(np.float32), np.dtype(np.float64)),
            *(float, int, np.float32, np.float64, list, tuple),
        )
        self._untimed_step = self.kernel.bind_step(context)
        self._plain_types = [float] * graph.readings.size
        by_name = dict(zip((state.name for state in graph.states), self._members, strict=True))
        self._clock = by_name[CLOCK][0] if CLOCK in by_name else None
        super().__init__(graph)

    def _keep_track(self, track: Track | None) -> None:
        self._track = track
        self.step = self._timed_step if track else self._untimed_step  # type: ignore[method-assign]

    def _timed_step(self, reading: Any, /, *, time: Any = None, known: Any = None) -> Array:
        """`step`, with a short cut for plain numbers that come on time."""
        values = [reading] if type(reading) is float else reading
        values = values.tolist() if type(values) is np.ndarray else values
        is_plain = type(values) is list and [*map(type, values)] == self._plain_types
        if is_plain and known is None and self._track:
            seconds, offset = stamp_of(time)
            if self._track.takes_on_time(values.copy(), seconds):
                if self._clock is not None:
                    local = seconds + local_offset(
                        seconds, offset, self.graph.signature.cadence.zone
                    )
                    if not math.isnan(local):
                        self._clock[0], self._clock[1] = into_week(local), 1
                result: Array = self._untimed_step(reading)
                self._track.progress.result = result.tolist()
                return result
        return super().step(reading, time=time, known=known)

    def _advance_told(self, readings: Array, told: Told) -> Array:
        return self.kernel.replay_told(self._memory, readings, [*map(told.get, self._told_states)])

    def _advance(self, readings: Array) -> Array:
        results = self.kernel.results_for(readings)
        self.kernel.replay(self._memory, readings[None], results)
        return results

    _advance_doubles = _advance

    def _read_state(self) -> list[Array]:
        return self._members

    def _write_state(self, state: list[Array]) -> None:
        self._memory[:] = 0
        for member, array in zip(self._members, state, strict=True):
            member[:] = array
