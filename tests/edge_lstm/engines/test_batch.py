import copy
import os
import pickle
import signal
import sys

import numpy as np
import pandas as pd
import pytest
import torch

from firmware_ref import EdgeLstmError
from tests.random_models import CELL_TASK_PAIRS, TASKS, hostile_readings, random_model
from tests.tools import ROOT, need_module, run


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
@pytest.mark.parametrize(("cell", "task"), CELL_TASK_PAIRS)
def test_many_streams_match_the_reference(engine, cell, task):
    model = TASKS[task](cell)
    check_streams(model, model.streams(53, engine, threads=3), 30)


@pytest.mark.parametrize("precision", ["int8", "float32"])
def test_streams_that_share_weights_too_large_for_the_cache(precision):
    model, readings = random_model(3, 150, 2), hostile_readings(35 * 20, 3).reshape(35, 20, 3)
    wanted = [model.stream("native", precision=precision).run(one) for one in readings]
    found = model.streams(35, precision=precision, threads=1).run(readings)
    assert found.tobytes() == np.stack(wanted).tobytes()


MODEL, READINGS = random_model(2, 9), hostile_readings(8 * 6, 2).reshape(8, 6, 2)
both_engines = pytest.mark.parametrize("engine", ["native", "torch"])


@both_engines
@pytest.mark.parametrize(
    "which", [(3, 7), {3, 7}, [3, -1], range(3, 8, 4), slice(7, 0, -4), np.arange(8) % 4 == 3]
)
def test_reset_takes_any_collection_of_positions(engine, which):
    streams = MODEL.streams(8, engine)
    first, second = np.split(MODEL.streams(8).run(np.tile(READINGS, (1, 2, 1))), 2, axis=1)
    streams.run(READINGS)
    streams.reset(which)
    streams.reset([])
    second[[3, 7]] = first[[3, 7]]
    assert streams.run(READINGS).tobytes() == second.tobytes()


@both_engines
def test_readings_go_by_name_and_masked_ones_are_missing(engine):
    streams = MODEL.streams(8, engine)
    masked = np.ma.array(READINGS, mask=np.arange(READINGS.size) % 5 == 0)
    wanted = streams.run(readings := masked.filled(np.nan))
    frames = [pd.DataFrame(one[:, ::-1], columns=["x1", "x0"]) for one in readings]
    for form in (masked, frames, {"x1": masked[..., 1], "x0": masked[..., 0]}):
        streams.reset()
        assert streams.run(form).tobytes() == wanted.tobytes()
    for form in (masked[:, 0], pd.DataFrame(readings[:, 0, ::-1], columns=["x1", "x0"])):
        streams.reset()
        assert streams.step(form).tobytes() == wanted[:, 0].tobytes()


@both_engines
def test_a_copy_continues_on_its_own(engine):
    (streams := MODEL.streams(8, engine)).run(READINGS)
    twins = copy.copy(streams), copy.deepcopy(streams), pickle.loads(pickle.dumps(streams))
    wanted = streams.run(READINGS).tobytes()
    assert [twin.run(READINGS).tobytes() for twin in twins] == [wanted] * 3


@both_engines
def test_bad_input_is_refused_with_our_error(engine):
    streams = MODEL.streams(4, engine)
    with pytest.raises(EdgeLstmError, match="4 streams and 2 input"):
        streams.step(np.zeros((5, 2)))
    for readings in ("warm", None, [[1, 2], [3]], {"x0": [1] * 4}, [[10**400, 1]] * 4):
        with pytest.raises(EdgeLstmError):
            streams.step(readings)
    for which in (4, [0, 9], 1.5, "a", [True, False]):
        with pytest.raises(EdgeLstmError, match="among 4 streams"):
            streams.reset(which)
    for count in (0, -1, 2.5, "3", None):
        with pytest.raises(EdgeLstmError, match="whole number of streams"):
            MODEL.streams(count, engine)


def run_before_and_after_a_fork():
    torch.set_num_threads(2)
    readings = hostile_readings(4000 * 2, 2).reshape(4000, 2, 2)
    for engine in ("native", "torch"):
        streams = MODEL.streams(4000, engine, threads=2)
        wanted = streams.run(readings).tobytes()
        streams.reset()
        if not (child := os.fork()):
            signal.alarm(60)
            os._exit(streams.run(readings).tobytes() != wanted)
        assert os.waitpid(child, 0)[1] == 0, engine


def test_streams_run_in_a_forked_child():
    in_own_process("run_before_and_after_a_fork()", CUDA_VISIBLE_DEVICES="")


def in_own_process(call, **settings):
    """Triton chooses its interpreter as it is imported."""
    need_module("triton")
    script = f"from tests.edge_lstm.engines.test_batch import *; {call}"
    run(sys.executable, "-c", script, cwd=ROOT, env=os.environ | settings)


def interpreted():
    for cell, task in CELL_TASK_PAIRS[:4]:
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
