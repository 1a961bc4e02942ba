"""Latency on this CPU beside the peers, all in one run and on one thread unless stated."""

from __future__ import annotations

import ctypes
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import models
from benchmarks.common import geometric_mean, record
from benchmarks.peers import Call, Shape, onnx_call, peers, tflite_call
from benchmarks.timing import best_times
from edge_lstm.engines.native import NativeStream
from edge_lstm.engines.onnx import onnx_bytes
from edge_lstm.tasks import TASKS
from edge_lstm_export.c import toolchain
from edge_lstm_export.c.source import generate
from edge_lstm_export.tflite.graph import write_tflite

MAIN = Shape(1, 32), Shape(8, 64), Shape(16, 128)
OTHERS = (
    *(Shape(1, hidden) for hidden in (8, 20, 48, 100, 256)),
    *(Shape(3, 32), Shape(40, 32), Shape(3, 32, 2), Shape(3, 48, 3)),
    *(
        Shape(n, hidden, cell=c)
        for c in ("gru", "rnn", "peephole", "cifg")
        for n, hidden in ((1, 32), (8, 64))
    ),
)
_STEPS, _STREAMS, _STREAM_STEPS = 2000, 1024, 64
_CEILINGS = Path(__file__).with_name("ceilings.c")


def _in_ns(calls: dict[str, Call], steps: int) -> dict[str, float]:
    return {name: seconds / steps * 1e9 for name, seconds in best_times(calls).items()}


def replay_row(shape: Shape) -> dict[str, Any]:
    x, model = models.readings(_STEPS, shape.inputs), models.trained(shape)
    theirs = peers(shape, x[:, None])
    ours: dict[str, Call] = {
        p: partial(model.stream("native", precision=p).run, x) for p in ("int8", "float32")
    }
    if toolchain.runnable_instruction_sets()[0].name == "avx512vnni":
        ours["int8, AVX2 alone"] = partial(NativeStream(model.graph(), "avx2").run, x)
    if shape in MAIN:
        ours["int8, imported"] = partial(models.imported(shape).stream("native").run, x)
    times = _in_ns(ours | theirs, _STEPS)
    best = min(times[name] for name in theirs)
    ratios = {"fastest peer / int8": best / times["int8"]}
    return {"model": str(shape), **{n: times[n] for n in (*theirs, *ours)}, **ratios}


def step_rows(shape: Shape) -> tuple[dict[str, Any], dict[str, Any]]:
    x, model = models.readings(1, shape.inputs), models.trained(shape)
    calls = peers(shape, x[:, None]) | {"int8": partial(model.stream("native").step, x[0])}
    twins = {}
    for precision in ("float32", "int8"):
        twins[f".onnx {precision}"] = onnx_call(onnx_bytes(model.graph(precision)), x)
        twins[f".tflite {precision}"] = tflite_call(write_tflite(model.graph(precision)), x[0])
    us = _in_ns(calls | twins, 1000)
    runtime = min(us["ONNX Runtime float"], us["ONNX Runtime dynamic int8"])
    ratios = {
        "ONNX Runtime / int8": runtime / us["int8"],
        "LiteRT / int8": us["LiteRT float"] / us["int8"],
    }
    files: dict[str, Any] = {"model": str(shape)}
    for kind in (".onnx", ".tflite"):
        exact, rounded = us[f"{kind} float32"], us[f"{kind} int8"]
        files |= {
            f"{kind} float32": exact,
            f"{kind} int8": rounded,
            f"{kind} ratio": rounded / exact,
        }
    files[".tflite bytes"] = len(write_tflite(model.graph()))
    return {"model": str(shape), **{name: us[name] for name in calls}, **ratios}, files


def task_row(shape: Shape) -> dict[str, Any]:
    x, calls = models.readings(_STEPS, shape.inputs), dict[str, Call]()
    for task in TASKS:
        stream = models.trained(shape, task, all_targets=True).stream("native")
        calls |= {
            f"{task}, run": partial(stream.run, x),
            f"{task}, step": partial(stream.step, x[0]),
        }
    ns = {
        name: time / (_STEPS if name.endswith("run") else 1)
        for name, time in _in_ns(calls, 1).items()
    }
    ratios = {
        f"anomaly / forecast, {how}": ns[f"anomaly, {how}"] / ns[f"forecast, {how}"]
        for how in ("run", "step")
    }
    return {"model": str(shape), **ns, **ratios}


def streams_row(shape: Shape) -> dict[str, Any]:
    x = models.readings(_STREAMS * _STREAM_STEPS, shape.inputs).reshape(_STREAMS, _STREAM_STEPS, -1)
    row: dict[str, Any] = {"model": str(shape)}
    for threads in (1, 2):
        # Ours first: the peers' idle threads spin, and would take a core from it.
        ours = _in_ns(
            {"int8": partial(models.trained(shape).streams(_STREAMS, threads=threads).run, x)},
            x[..., 0].size,
        )["int8"]
        calls = peers(shape, np.ascontiguousarray(x.swapaxes(0, 1)), threads)
        theirs = {
            name: _in_ns({name: calls.pop(name)}, x[..., 0].size)[name] for name in list(calls)
        }
        best = min(theirs, key=theirs.__getitem__)
        row |= {
            f"int8, {threads}": ours,
            f"fastest peer, {threads}": f"{theirs[best]:.0f} ({best})",
            f"ratio, {threads}": theirs[best] / ours,
        }
    return row | {"1 thread / 2": row["int8, 1"] / row["int8, 2"]}


def ceiling_rows(replays: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The time that the multiply-adds alone, or reading the constants alone, would take."""
    isa, rows = toolchain.runnable_instruction_sets()[0], []
    with tempfile.TemporaryDirectory() as folder:
        toolchain.compile_c(
            toolchain.host_compiler(),
            [*isa.flags, "-shared", "-fPIC", str(_CEILINGS), "-o", "c.so"],
            Path(folder),
        )
        library = ctypes.CDLL(f"{folder}/c.so")
    for shape, replay in zip(MAIN, replays, strict=False):
        graph = models.trained(shape).graph()
        size, work = generate(graph, "m", [isa]).table_bytes[isa.name], graph.multiply_adds
        ns = _in_ns(
            {
                "multiply": partial(library.multiply, work, 1000),
                "read": partial(library.read_bytes, size, 1000),
            },
            1000,
        )
        rows.append(
            {
                "model": str(shape),
                "multiply-adds": work,
                "bytes of constants": size,
                "step": replay["int8"],
                "multiplying alone": ns["multiply"],
                "reading alone": ns["read"],
                "step / ceiling": replay["int8"] / max(ns.values()),
            }
        )
    return rows


def main() -> None:
    main_rows, other_rows = list(map(replay_row, MAIN)), list(map(replay_row, OTHERS))
    record("replay", main_rows)
    mean = geometric_mean(row["fastest peer / int8"] for row in main_rows + other_rows)
    record(
        "other_shapes",
        [*other_rows, {"model": "geometric mean of both tables", "fastest peer / int8": mean}],
    )
    steps, files = zip(*map(step_rows, MAIN), strict=True)
    record("step", steps)
    record("twins", files)
    record("tasks", [task_row(shape) for shape in (MAIN[0], Shape(8, 32), MAIN[1])])
    record("streams", list(map(streams_row, MAIN)))
    if toolchain.runnable_instruction_sets()[0].name.startswith("avx"):
        record("ceilings", ceiling_rows(main_rows))


if __name__ == "__main__":
    main()
