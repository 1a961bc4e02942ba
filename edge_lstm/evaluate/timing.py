"""`edge-lstm bench`: the user's model in every engine, on this machine."""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from edge_lstm.engines import ENGINES, open_stream
from edge_lstm.evaluate import synthetic
from edge_lstm.evaluate.machine import describe_machine
from edge_lstm_export.c.toolchain import MissingToolError
from firmware_ref import Model, Stream
from firmware_ref.ir.graph import Array

# Linux's own peak figure, since getrusage would report the parent's.
_FIRST_RESULT = """
import pathlib, re, sys, edge_lstm
model = edge_lstm.load(sys.argv[1])
model.stream(sys.argv[2], precision=sys.argv[3]).step(model.network.scaling.centre)
status = pathlib.Path("/proc/self/status")
print(re.search(r"VmHWM:\\s+(\\d+)", status.read_text())[1] if status.exists() else "", flush=True)
"""


def latency(stream: Stream, readings: Array, seconds: float = 0.3) -> dict[str, float]:
    clock, step, times = time.perf_counter_ns, stream.step, []
    deadline = clock() + seconds * 1e9
    for row in list(readings):
        start = clock()
        step(row)
        times.append((end := clock()) - start)
        if end > deadline and len(times) >= 20:
            break
    start = clock()
    stream.run(readings[: len(times)])
    elapsed = clock() - start
    median, slowest = np.quantile(times[len(times) // 10 :], [0.5, 0.99]) / 1e3
    return {
        "median_us": float(median),
        "p99_us": float(slowest),
        "readings_per_second": len(times) / elapsed * 1e9,
    }


def _start_up(path: Path, engine: str, precision: str) -> dict[str, float | None]:
    command = [sys.executable, "-P", "-c", _FIRST_RESULT, str(path), engine, precision]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout is not None
        said, seconds = child.stdout.readline(), time.perf_counter() - start
    return {
        "start_up_s": seconds if said else None,
        "memory_mb": int(said) / 1024 if said.strip() else None,
    }


def bench(model: Model, precision: str = "int8", *, start_up: bool = True) -> dict[str, Any]:
    """Start-up runs from a new process to its first result, with the kernel already compiled."""
    readings, engines, skipped = synthetic.plausible_readings(model, 50_000), {}, {}
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder) / "model.elstm")
        for engine in ENGINES:
            try:
                timed: dict[str, Any] = latency(
                    open_stream(model.graph(precision), engine), readings
                )
                engines[engine] = timed | (_start_up(path, engine, precision) if start_up else {})
            except MissingToolError as error:
                skipped[engine] = str(error)
    return {
        "machine": describe_machine(),
        "precision": precision,
        "engines": engines,
        "skipped": skipped,
    }
