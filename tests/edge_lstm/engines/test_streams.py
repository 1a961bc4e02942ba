import copy
import os
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from edge_lstm.engines import ENGINES
from firmware_ref import EdgeLstmError
from tests.random_models import calm_readings, f32, hostile_readings, model_of, random_model
from tests.tools import need, run

MODEL, READINGS = random_model(2, 9, 2, season=5), hostile_readings(64, 2)
WANTED = MODEL.stream("numpy").run(READINGS)
every_engine = pytest.mark.parametrize("engine", ENGINES)


@every_engine
def test_blocks_steps_and_uneven_chunks_give_the_same_bytes(engine):
    stream = MODEL.stream(engine)
    assert stream.run(READINGS).tobytes() == WANTED.tobytes()
    stream.reset()
    assert np.array([stream.step(row) for row in READINGS]).tobytes() == WANTED.tobytes()
    stream.reset()
    assert (
        np.vstack([stream.run(part) for part in np.split(READINGS, [1, 1, 8, 41])]).tobytes()
        == WANTED.tobytes()
    )


@every_engine
def test_interleaved_streams_do_not_affect_each_other(engine):
    first, second = MODEL.stream(engine), MODEL.stream(engine)
    assert (
        np.array([(first.step(row), second.step(-row))[0] for row in READINGS]).tobytes()
        == WANTED.tobytes()
    )


@every_engine
def test_state_continues_in_a_new_process_and_another_engine(engine, tmp_path):
    (stream := MODEL.stream(engine)).run(READINGS[:50])
    stream.save_state(tmp_path / "state")
    MODEL.save(tmp_path / "m.elstm")
    np.save(tmp_path / "rest.npy", READINGS[50:])
    script = (
        "import edge_lstm, numpy; s = edge_lstm.load('m.elstm').stream(); "
        "s.load_state('state'); print(s.run(numpy.load('rest.npy')).tobytes().hex())"
    )
    assert run(sys.executable, "-c", script, cwd=tmp_path).strip() == WANTED[50:].tobytes().hex()


def test_state_of_another_model_or_precision_is_refused(tmp_path):
    MODEL.stream().save_state(tmp_path / "state")
    with pytest.raises(EdgeLstmError, match="another model"):
        random_model(2, 9, 2, season=5, seed=1).stream("numpy").load_state(tmp_path / "state")
    with pytest.raises(EdgeLstmError, match="another precision"):
        MODEL.stream("numpy", precision="float32").load_state(tmp_path / "state")


@every_engine
def test_each_state_is_in_the_slot_that_its_name_says(engine):
    network = random_model(1, 6, 2).network
    for layer, candidate in zip(network.layers, (5, -5), strict=True):
        for array in layer.weights.values():
            array[...] = 0
        layer.weights["input_bias"][:] = np.repeat([10, 10, candidate, 10], 6)
    (stream := model_of(network).stream(engine)).run(np.ones(3))
    means = {
        name: round(float(array.mean()) / (128 if name[0] == "h" else 1024))
        for name, array in stream.state.items()
    }
    assert {name: means[name] for name in ("h1", "c1", "h2", "c2")} == {
        "h1": 1,
        "c1": 3,
        "h2": -1,
        "c2": -3,
    }


def test_a_stuck_sensor_saturates_the_cell_without_wrapping_and_recovers():
    network = random_model(1, 8).network
    weights = network.layers[0].weights
    weights["input_weights"][:, 1] = 1  # a high level opens every gate
    stuck, fresh = (model_of(network).stream() for _ in range(2))
    stuck.run(np.full(100_000, 200))
    assert stuck.state["c1"].min() == 32767
    after = calm_readings(500)
    np.testing.assert_allclose(stuck.run(after)[-50:], fresh.run(after)[-50:], atol=0.1)


@every_engine
@pytest.mark.parametrize("precision", ["int8", "float32"])
def test_a_missing_reading_is_the_last_one_again(engine, precision):
    stream = MODEL.stream(engine, precision=precision)
    with_gaps = stream.run([[20, 21], [np.nan, 22], [np.inf, np.nan], [23, 19]])
    assert all(np.isfinite(array).all() for array in stream.state.values())
    stream.reset()
    assert with_gaps.tobytes() == stream.run([[20, 21], [20, 22], [20, 22], [23, 19]]).tobytes()


@pytest.mark.parametrize("engine", ["native", "numpy"])
def test_readings_come_in_any_usual_form(engine):
    stream, wanted = MODEL.stream(engine), MODEL.stream("numpy").step([20, -1])
    forms = [
        (20.0, -1.0),
        [20, -1],
        f32([20, -1]),
        np.array([20.0, -1]),
        np.array([20, -1]),
        f32([[20, -1]]),
        f32([20, 0, -1])[::2],
    ]
    forms += [
        f32([20, -1]).astype(">f4"),
        [np.float32(20), np.float16(-1)],
        {"x1": -1, "x0": 20, "other": "text"},
    ]
    forms.append(pd.Series({"x1": -1.0, "x0": 20.0}))
    for form in forms:
        stream.reset()
        assert stream.step(form).tobytes() == wanted.tobytes()
    stream.reset()
    assert stream.run(pd.DataFrame({"x1": [-1], "x0": [20]})).tobytes() == wanted.tobytes()


@pytest.mark.parametrize("engine", ["native", "numpy"])
@pytest.mark.parametrize(
    "wrong",
    [1.0, [1, 2, 3], f32([1]), [], "warm", [1, "a"], {"x0": 1}, [10**400, 1]],
    ids=lambda x: str(x)[:12],
)
def test_wrong_readings_are_refused_and_leave_the_state_alone(engine, wrong):
    stream = MODEL.stream(engine)
    with pytest.raises(EdgeLstmError):
        stream.step(wrong)
    assert stream.run(READINGS).tobytes() == WANTED.tobytes()


@every_engine
def test_a_masked_reading_is_missing(engine):
    stream, rows = MODEL.stream(engine), np.ma.masked_equal([[20, 21], [-9, 22], [23, -9]], -9)
    wanted = stream.run([[20, 21], [np.nan, 22], [23, np.nan]]).tobytes()
    structured = np.ma.array(
        [(21, 20), (22, -9), (-9, 23)], [("x1", int), ("x0", int)], mask=[(0, 0), (0, 1), (1, 0)]
    )
    nullable = pd.DataFrame({"x1": [21, 22, None], "x0": [20, None, 23]}, dtype="Int64")
    for form in (rows, list(rows), {"x1": rows[:, 1], "x0": rows[:, 0]}, structured, nullable):
        stream.reset()
        assert stream.run(form).tobytes() == wanted
    for steps in (rows, map(list, rows)):
        stream.reset()
        assert np.array([stream.step(row) for row in steps]).tobytes() == wanted


@every_engine
@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda stream: pickle.loads(pickle.dumps(stream))]
)
def test_a_copy_continues_on_its_own(engine, duplicate):
    (original := MODEL.stream(engine)).run(READINGS[:30])
    twin = duplicate(original)
    assert twin.engine == engine
    for stream in (original, twin):
        found = np.array([stream.step(row) for row in READINGS[30:]])
        assert found.tobytes() == WANTED[30:].tobytes()


def test_auto_runs_with_no_compiler_and_no_runtime(tmp_path):
    MODEL.save(tmp_path / "m.elstm")
    script = """
import sys
sys.modules.update(dict.fromkeys(sys.argv[1:]))
import edge_lstm
model = edge_lstm.load("m.elstm")
print(model.stream().engine)
try:
    model.stream("onnx")
except edge_lstm.EdgeLstmError as error:
    print(error)
"""
    bare = os.environ | {"PATH": "", "EDGE_LSTM_CACHE": str(tmp_path)}
    assert run(sys.executable, "-c", script, cwd=tmp_path, env=bare) == "tflite\n"
    absent = "torch", "onnxruntime", "ai_edge_litert", "pandas"
    engine, advice = run(sys.executable, "-c", script, *absent, cwd=tmp_path, env=bare).splitlines()
    assert engine == "numpy"
    assert "pip install onnxruntime" in advice


def test_two_processes_build_at_once_and_a_damaged_kernel_is_rebuilt(tmp_path):
    need("cc")
    replace(MODEL).save(tmp_path / "m.elstm")
    command = [
        sys.executable,
        "-c",
        "import edge_lstm; print(edge_lstm.load('m.elstm').stream('native').step([20, 21]))",
    ]
    options = {"cwd": tmp_path, "env": os.environ | {"EDGE_LSTM_CACHE": str(tmp_path)}}
    racing = [
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) for _ in range(3)
    ]
    wanted = f"{MODEL.stream('numpy').step([20, 21])}\n"
    assert [process.communicate()[0] for process in racing] == [wanted] * 3
    for kernel in (tmp_path / "kernels").iterdir():
        kernel.write_bytes(kernel.read_bytes()[:5000])
    assert run(*command, **options) == wanted
    options["env"]["PATH"] = ""
    assert run(*command, **options) == wanted


def test_a_cache_that_others_can_write_to_is_not_used(tmp_path, monkeypatch):
    (tmp_path / "kernels").mkdir()
    (tmp_path / "kernels").chmod(0o777)
    monkeypatch.setenv("EDGE_LSTM_CACHE", str(tmp_path))
    assert MODEL.stream("native").run(READINGS).tobytes() == WANTED.tobytes()
    assert not list((tmp_path / "kernels").iterdir())
