"""One answer everywhere: no output or state value may differ from firmware_ref's."""

import re
import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from edge_lstm.deploy.verification import Reference
from edge_lstm_export.c.harness import Harness
from edge_lstm_export.c.isa import instruction_set
from edge_lstm_export.c.source import generate
from edge_lstm_export.c.toolchain import runnable_instruction_sets
from edge_lstm_export.onnx.graph import write_onnx
from edge_lstm_export.tflite.graph import write_tflite
from firmware_ref.cells import CELLS, NARROW
from firmware_ref.ir import ops
from firmware_ref.ir.graph import GATE, UNIT, Format, Graph, State
from tests.export.bochs import differences_on_bochs
from tests.export.runtimes import RUNTIMES
from tests.random_models import CELL_TASK_PAIRS, TASKS, edge_cases, hostile_readings, random_model
from tests.tools import STRICT, missing, need, need_module, old_python, run

HERE = Path(__file__).parent
SANITIZE = ["-g", "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
SHAPES = [(1, 1, 1), (2, 7, 3), (13, 20, 2), (3, 100, 1)]


@cache
def long_reference():
    return Reference.of(
        random_model(3, 40, quirks=True, season=7).graph(), hostile_readings(100_000, 3)
    )


def reference_for(model, precision="int8"):
    return Reference.of(model.graph(precision), hostile_readings(400, len(model.inputs)))


def in_runtime(runtime, reference, folder):
    path = folder / ("m.onnx" if runtime == "onnxruntime" else "m.tflite")
    path.write_bytes((write_onnx if runtime == "onnxruntime" else write_tflite)(reference.graph))
    if runtime == "tflite_runtime":
        np.save(folder / "readings.npy", reference.readings)
        run(old_python(), HERE / "runtimes.py", runtime, folder / "readings.npy", path)
        histories = list(np.load(f"{path}.npz").values())
    else:
        need_module(runtime)
        histories = RUNTIMES[runtime](path, reference.readings)
    return reference.in_histories(histories)


def in_c(isa, reference, folder, compiler="gcc", flags=SANITIZE):
    chosen = instruction_set(isa)
    source, own = generate(reference.graph, "m", [chosen], reference.readings[:3]), chosen.flags
    if chosen not in runnable_instruction_sets():
        if isa != "avx512vnni" or not Path("/usr/include/simde").exists():
            missing(f"a CPU with {isa}, or SIMDe,")
        shutil.copy(HERE / "simulated_avx512.h", folder)
        code = source.code.replace("<immintrin.h>", '"simulated_avx512.h"')
        source = replace(source, code=re.sub(r"__attribute__\(\(always_inline\)\)", "", code))
        own = ["-DSIMDE_NO_NATIVE", "-Wno-psabi", "-Wno-pedantic", "-Wl,--no-as-needed", "-lm"]
        flags = [*flags, "-O0"]
    harness = Harness(source, folder)
    harness.build([need(compiler)], [*STRICT, *own, *flags])
    return reference.in_harness(harness)


def on_bochs(reference, folder):
    return differences_on_bochs(generate(reference.graph, "m"), reference, folder)


def test_100000_steps_with_spikes_and_nans(tmp_path):
    reference = long_reference()
    found = {runtime: in_runtime(runtime, reference, tmp_path) for runtime in RUNTIMES}
    found |= {isa: in_c(isa, reference, tmp_path) for isa in ("portable", "small", "avx2")}
    found["avx512vnni"] = on_bochs(reference, tmp_path)
    assert found == dict.fromkeys(found, 0)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("cell", CELLS)
def test_every_cell_and_task(cell, task, tmp_path):
    reference = reference_for(TASKS[task](cell))
    found = {runtime: in_runtime(runtime, reference, tmp_path) for runtime in RUNTIMES}
    found["avx2"] = in_c("avx2", reference, tmp_path, flags=[])
    if cell in ("lstm", "gru"):
        found["avx512vnni"] = on_bochs(reference, tmp_path)
    assert found == dict.fromkeys(found, 0)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_odd_shapes(shape, tmp_path):
    reference = reference_for(
        random_model(*shape, seed=shape[1], cell_reach=32.0 * 2 ** SHAPES.index(shape))
    )
    found = {runtime: in_runtime(runtime, reference, tmp_path) for runtime in RUNTIMES}
    found |= {isa: in_c(isa, reference, tmp_path) for isa in ("portable", "avx2")}
    found["avx512vnni"] = on_bochs(reference, tmp_path)
    assert found == dict.fromkeys(found, 0)


def test_every_op_at_every_input_and_at_the_extremes(tmp_path):
    reference = Reference.of(*edge_cases())
    found = {runtime: in_runtime(runtime, reference, tmp_path) for runtime in RUNTIMES}
    found |= {isa: in_c(isa, reference, tmp_path) for isa in ("portable", "small", "avx2")}
    found["avx512vnni"] = on_bochs(reference, tmp_path)
    assert found == dict.fromkeys(found, 0)


@pytest.mark.parametrize("isa", ["avx2", "avx512vnni"])
@pytest.mark.parametrize("task", ["anomaly", "window"])
def test_vectors_stay_inside_their_buffers(isa, task, tmp_path):
    assert in_c(isa, reference_for(TASKS[task]("lstm")), tmp_path) == 0


@pytest.mark.parametrize(
    ("isa", "cell", "task"),
    [
        ("avx2", "gru", "regress"),
        ("avx2", "peephole", "forecast"),
        ("avx2", "cifg", "classify"),
        ("avx512vnni", "lstm", "forecast"),
    ],
)
def test_a_run_in_blocks_equals_single_steps(isa, cell, task, tmp_path, monkeypatch):
    monkeypatch.setattr("edge_lstm_export.c.blocks._FEW_WEIGHTS", 0)  # as if the model were large
    assert in_c(isa, reference_for(TASKS[task](cell)), tmp_path) == 0
    assert "#define BLOCKS_IN_RUN" in (tmp_path / "m.c").read_text()


def test_clang_gives_the_same_results(tmp_path):
    reference = reference_for(TASKS["forecast"]("lstm"))
    assert in_c("avx2", reference, tmp_path, "clang", ["-O3"]) == 0


@pytest.mark.parametrize(("cell", "task"), CELL_TASK_PAIRS)
def test_float_exports_match_within_rounding(cell, task, tmp_path):
    reference = reference_for(TASKS[task](cell), "float32")
    found = {runtime: in_runtime(runtime, reference, tmp_path) for runtime in RUNTIMES}
    found |= {isa: in_c(isa, reference, tmp_path, flags=[]) for isa in ("portable", "avx2")}
    assert found == dict.fromkeys(found, 0)


def test_onnx_runtime_is_exact_whatever_the_weights_pair_up_to(tmp_path):
    x = ops.quantize(readings := ops.readings(64), np.ones(64), UNIT)
    narrow = ops.mul(x, ops.constant(np.full(64, 32767, np.int16), Format("one", 2.0**-15)), NARROW)
    row = {"multiplier": np.uint8([1] * 4), "shift": np.uint8([6] * 4)}
    y = ops.dense(
        narrow,
        np.int8([[127], [-127], [126], [-100]]).repeat(64, 1),
        np.int32([0] * 4),
        GATE,
        **row,
    )
    graph = Graph(
        readings, ops.dequantize(x, np.ones(64)), (State(ops.state("y", 4, GATE), y),), True
    )
    reference = Reference.of(graph, np.float32([[1] * 64, [-1] * 64]))
    assert in_runtime("onnxruntime", reference, tmp_path) == in_c("avx2", reference, tmp_path) == 0
