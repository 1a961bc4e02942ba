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
    stack_bytes: int  # of a step; 0 where it is not measured
    self_test_stack_bytes: int


@dataclass(frozen=True)
class Harness:
    source: Source
    folder: Path
    runner: Sequence[str] = ()  # an emulator

    def build(
        self, compiler: Sequence[str], flags: Sequence[str], link: Sequence[str] = ()
    ) -> None:
        """Leaves NAME.o beside the program. Only the linker gets the flags in `link`."""
        name = self.source.name
        harness = (
            templates()
            .get_template("harness.c.jinja")
            .render(
                name=name,
                NAME=name.upper(),
                in_blocks=self.source.in_blocks,
                warm_up=WARM_UP,
                counted=COUNTED,
                stack_words=self.source.stack.self_test // 2 + 2048,
            )
        )
        for file, text in {**self.source.files, "_harness.c": harness}.items():
            (self.folder / file).write_text(text)
        compile_c(compiler, [*flags, "-c", f"{name}.c"], self.folder)
        program = ["_harness.c", f"{name}.o", "-o", "_harness"]
        compile_c(compiler, [*flags, *program, *link], self.folder)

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

    def run_integers(self, features: Array) -> Array:
        """What `_step_int` gives for each row."""
        output = self.execute(b"i" + features.astype("<i2").tobytes())
        return np.frombuffer(output, "<i2").reshape(len(features), -1)


def parse_run(source: Source, output: bytes) -> Run:
    state_bytes, self_test, *stacks = np.frombuffer(output[-16:], "<u4").tolist()
    members = [(name, NUMPY_TYPES[b.ctype], (b.capacity,)) for name, b in source.state.items()]
    layout = np.dtype([("$result", "<f4", (source.graph.result.size,)), *members], align=True)
    if layout.itemsize != 4 * source.graph.result.size + state_bytes:
        raise EdgeLstmError("the compiled state does not have the size that was stated")
    steps, states = np.frombuffer(output[:-16], layout), {}
    for state in source.graph.states:
        value, stride = state.before, source.state[state.name].stride
        where = np.add.outer(np.arange(value.rows) * stride, np.arange(value.size))
        states[state.name] = steps[state.name][:, where.reshape(value.shape)]
    return Run(steps["$result"], states, self_test, *stacks)
