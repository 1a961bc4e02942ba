"""Compiles exported C as a user would, runs it, and reads back every result and state value."""

from __future__ import annotations

import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edge_lstm_export.c.memory import NUMPY_TYPES
from edge_lstm_export.c.primitives import templates
from edge_lstm_export.c.source import Source
from edge_lstm_export.c.toolchain import compile_c
from firmware_ref import EdgeLstmError
from firmware_ref.ir.graph import Array

WARM_UP, COUNTED = 16, 64
_TIME_LIMIT = 1800  # seconds


@dataclass(frozen=True)
class Run:
    results: Array
    states: dict[str, Array]  # after each step
    self_test: int
    stack_bytes: int


@dataclass(frozen=True)
class Harness:
    source: Source
    folder: Path
    runner: Sequence[str] = ()  # an emulator

    def build(self, compiler: Sequence[str], flags: Sequence[str]) -> None:
        name, graph = self.source.name, self.source.graph
        scratch = sum(value.rows * (value.size + 32) for value in graph.values)
        harness = (
            templates()
            .get_template("harness.c.jinja")
            .render(
                name=name,
                NAME=name.upper(),
                in_blocks=self.source.in_blocks,
                warm_up=WARM_UP,
                counted=COUNTED,
                stack_words=min(scratch, 1 << 16) + 256,
            )
        )
        for file, text in {**self.source.files, "_harness.c": harness}.items():
            (self.folder / file).write_text(text)
        compile_c(compiler, [*flags, f"{name}.c", "_harness.c", "-o", "_harness"], self.folder)

    def execute(self, request: bytes, *options: str) -> bytes:
        (self.folder / "readings.bin").write_bytes(request)
        program = str(self.folder / "_harness")
        command = [*self.runner[:1], *options, *self.runner[1:], program]
        done = subprocess.run(
            command,
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIME_LIMIT,
            check=False,
        )
        if done.returncode:
            said = " ".join(done.stderr.decode(errors="replace").split())[:300]
            raise EdgeLstmError(f"the exported C stopped with status {done.returncode}: {said}")
        return (self.folder / "results.bin").read_bytes()

    def run(self, readings: Array) -> Run:
        return parse_run(self.source, self.execute(b"r" + readings.astype("<f4").tobytes()))


def parse_run(source: Source, output: bytes) -> Run:
    state_bytes, self_test, stack = np.frombuffer(output[-12:], "<u4").tolist()
    members = [(name, NUMPY_TYPES[b.ctype], (b.capacity,)) for name, b in source.state.items()]
    layout = np.dtype([("$result", "<f4", (source.graph.result.size,)), *members], align=True)
    if layout.itemsize != 4 * source.graph.result.size + state_bytes:
        raise EdgeLstmError("the compiled state does not have the size that was stated")
    steps, states = np.frombuffer(output[:-12], layout), {}
    for state in source.graph.states:
        value, stride = state.before, source.state[state.name].stride
        where = np.add.outer(np.arange(value.rows) * stride, np.arange(value.size))
        states[state.name] = steps[state.name][:, where.reshape(value.shape)]
    return Run(steps["$result"], states, self_test, stack)
