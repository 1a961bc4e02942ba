"""A meter's level must not cost it precision, in any interface."""

import json

import numpy as np
import pandas as pd
import pytest

import edge_lstm
from edge_lstm.engines import ENGINES
from edge_lstm.engines.onnx import onnx_session
from tests.random_models import hostile_readings, random_meter
from tests.tools import STRICT, need, run

LEVEL = 45_000_000


def meter(rows=2000, seed=0):
    use = (
        1.2 + 0.5 * np.sin(np.arange(rows) / 15) + np.random.default_rng(seed).normal(0, 0.05, rows)
    )
    return np.cumsum(use).round(2)


@pytest.fixture(scope="module")
def small():
    return edge_lstm.train(pd.DataFrame({"kwh": meter()}), hidden=8, updates=200)


def test_a_large_meter_is_forecast_as_well_as_a_small_one(small, cli, tmp_path):
    (big := pd.DataFrame({"kwh": LEVEL + meter()})).to_csv(tmp_path / "big.csv", index=False)
    assert cli("train", "big.csv", "--hidden", 8, "--updates", 200)[0] == 0
    lines = cli("stream", "big.elstm", "big.csv")[1].splitlines()
    said = np.array([json.loads(line)["forecast"]["kwh"][0] for line in lines])
    streamed = np.sqrt(np.mean((said[1599:-1] - big["kwh"][1600:]) ** 2))
    reported = edge_lstm.load(tmp_path / "big.elstm").training.results["int8"]["rmse"]
    assert streamed == pytest.approx(reported, rel=1e-4)
    assert reported == pytest.approx(small.training.results["int8"]["rmse"], rel=0.02)
    assert reported < 0.07


@pytest.mark.parametrize("level", [LEVEL, 3e11])
def test_a_model_keeps_its_precision_as_the_meter_counts_on(small, level):
    readings = meter(300, seed=1)
    readings[100:110] = np.nan
    near, far = (small.stream().run(readings + offset) - offset for offset in (0, level))
    np.testing.assert_allclose(far, near, atol=0.01)


def test_a_detector_of_a_large_meter_alarms_only_when_it_stops():
    model = edge_lstm.train(LEVEL + meter(), task="anomaly", hidden=8, updates=120)
    later = LEVEL + 5000 + meter(1000, seed=1)
    later[900:] = later[900]
    alarms = model.stream().run(later)[:, 1]
    assert alarms[:900].mean() < 0.01 < 0.9 < alarms[920:].mean()


def test_a_steady_signal_on_a_large_level():
    hertz = 0.02 * np.sin(np.arange(1500) / 9)
    frame = pd.DataFrame({"hertz": 1e7 + hertz, "temp": 500 * hertz})
    model = edge_lstm.train(frame, "temp", task="regress", hidden=8, updates=200)
    assert model.training.results["int8"]["rmse"] < 0.1 * frame["temp"].std()


def test_every_engine_gives_the_same_digits():
    model, readings = random_meter(), hostile_readings(60, 3).astype(np.float64)
    readings[:, 0] += LEVEL + 0.123
    wanted = model.stream("numpy").run(readings)
    assert wanted.dtype == np.float64 and (wanted != wanted.astype(np.float32)).any()
    for engine in ENGINES:
        stream = model.stream(engine)
        stepped = np.vstack([*map(stream.step, readings[:30]), stream.run(readings[30:])])
        assert stepped.tobytes() == wanted.tobytes(), engine
    rounded = hostile_readings(60, 3)
    stepped = np.array(list(map(model.stream("native").step, rounded)))
    assert stepped.dtype == np.float32
    assert stepped.tobytes() == model.stream("numpy").run(rounded).tobytes()
    for engine in ("native", "torch"):
        assert model.streams(2, engine).run([readings, readings])[1].tobytes() == wanted.tobytes()


def test_onnx_callers_get_the_same_by_the_manuals_recipe(small, tmp_path):
    edge_lstm.export(small, "onnx", tmp_path, name="m")
    session, readings = onnx_session((tmp_path / "m.onnx").read_bytes()), LEVEL + meter(50)
    names = [port.name for port in session.get_inputs()]
    state = {
        p.name: np.zeros(p.shape, "i2" if "int16" in p.type else "f4") for p in session.get_inputs()
    }
    for x, wanted in zip(readings, small.stream().run(readings), strict=True):
        state |= {"readings": np.float32([[x]]), "remainder": np.float32([[x - np.float32(x)]])}
        state = dict(zip(names, session.run(None, state), strict=True))
        assert state["readings"].astype(np.float64) + state["result_remainder"] == wanted


COUNTING = """
#include <stdio.h>
#include "m.h"

int main(void)
{
    m_state state;
    float in[M_INPUTS], out[M_OUTPUTS];
    long long count;
    m_reset(&state);
    while (scanf("%lld", &count) == 1) {
        m_set_count(&state, in, 0, count);
        m_step(&state, in, out);
        printf("%.17g %.9g\\n", m_get_double(&state, out, 0), m_above_count(&state, out, 0, count));
    }
    return 0;
}
"""


def test_c_takes_whole_number_counts(small, tmp_path):
    edge_lstm.export(small, "c", tmp_path, name="m")
    (tmp_path / "main.c").write_text(COUNTING)
    run(need("gcc"), *STRICT, "-O2", "main.c", "m.c", "-o", "main", cwd=tmp_path)
    counts = 5_000_000_000 + meter(100).astype(int)
    printed = run(tmp_path / "main", input="\n".join(map(str, counts)))
    whole, above = np.array(printed.split(), float).reshape(-1, 2).T
    assert np.array_equal(whole, small.stream().run(counts)[:, 0])
    np.testing.assert_allclose(above, whole - counts, atol=1e-4)
