import os
import sys

import numpy as np
import pytest
import torch

from firmware_ref import EdgeLstmError
from firmware_ref.cells import CELLS
from tests.random_models import TASKS, hostile_readings, random_model
from tests.tools import ROOT, need_module, run

CASES = list(zip(CELLS, [*TASKS, "window"], strict=True))


def check_streams(model, streams, steps):
    readings = np.stack([hostile_readings(steps, 3, seed) for seed in range(streams.count)])
    wanted = np.stack([model.stream("numpy").run(one) for one in readings])
    found = np.concatenate(
        [streams.run(readings[:, :-1]), streams.step(readings[:, -1])[:, None]], 1
    )
    assert found.tobytes() == wanted.tobytes()
    streams.reset([1])
    again = streams.step(readings[:, 0])
    assert again[1].tobytes() == wanted[1, 0].tobytes()


@pytest.mark.parametrize("engine", ["native", "torch"])
@pytest.mark.parametrize(("cell", "task"), CASES)
def test_many_streams_match_the_reference(engine, cell, task):
    model = TASKS[task](cell)
    check_streams(model, model.streams(53, engine, threads=3), 30)


@pytest.mark.parametrize("precision", ["int8", "float32"])
def test_streams_that_share_weights_too_large_for_the_cache(precision):
    model, readings = random_model(3, 150, 2), hostile_readings(35 * 20, 3).reshape(35, 20, 3)
    wanted = [model.stream("native", precision=precision).run(one) for one in readings]
    found = model.streams(35, precision=precision, threads=1).run(readings)
    assert found.tobytes() == np.stack(wanted).tobytes()


def test_the_wrong_shape_is_refused():
    with pytest.raises(EdgeLstmError, match="4 streams and 3 input"):
        TASKS["forecast"]("rnn").streams(4).step(np.zeros((5, 3)))


def in_own_process(call, **settings):
    """Triton chooses its interpreter as it is imported."""
    need_module("triton")
    script = f"from tests.edge_lstm.engines.test_batch import *; {call}"
    run(sys.executable, "-c", script, cwd=ROOT, env=os.environ | settings)


def interpreted():
    for cell, task in CASES[:4]:
        streams = (model := TASKS[task](cell)).streams(35 if task == "classify" else 3, "torch")
        assert type(streams.runner).__name__ == "FusedRunner"
        check_streams(model, streams, 12 if task == "anomaly" else 6)


def compiled_for_a_gpu():
    import triton
    from triton.backends.compiler import GPUTarget

    from edge_lstm.engines.torch_runner import FusedRunner

    kernel = FusedRunner(TASKS["classify"]("lstm").graph(), 1).kernel
    types = ["*fp32", "*fp32", "*fp32", "*i16", "*fp32", "*i32", "*i8", "i32", "i32"]
    source = triton.compiler.ASTSource(kernel, dict(zip(kernel.arg_names, types, strict=True)))
    built = triton.compile(
        source, GPUTarget("cuda", 80, 32), {"enable_fp_fusion": False, "num_stages": 1}
    )
    assert ".s32.s8.s8.s32" in built.asm["ptx"]  # integer tensor cores


def test_the_fused_kernel_gives_the_same_integers_in_tritons_interpreter():
    in_own_process("interpreted()", TRITON_INTERPRET="1")


def test_the_fused_kernel_compiles_for_cuda(tmp_path):
    in_own_process("compiled_for_a_gpu()", TRITON_HOME=str(tmp_path))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_training_on_cuda_beats_the_baseline():
    import edge_lstm
    from tests.logs import daily_frame

    results = edge_lstm.train(daily_frame(), "temp", device="cuda", updates=200).training["results"]
    assert results["int8"]["rmse"] < 0.7 * results["baselines"]["same_as_last"]["rmse"]
