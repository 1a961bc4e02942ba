import logging
from dataclasses import replace

import numpy as np
import pytest

import edge_lstm
from edge_lstm.evaluate.summaries import headline
from edge_lstm.quantize.recovery import quantize
from edge_lstm.training.settings import Settings
from firmware_ref.cells import CELLS
from firmware_ref.steps import Steps
from firmware_ref.stream import NumpyStream
from tests.logs import daily_frame
from tests.random_models import calm_readings, random_model
from tests.tools import real_data

QUICK = {"hidden": 12, "updates": 200}
HOURS = np.arange(3000)


def noise(size, seed=0):
    return np.random.default_rng(seed).normal(0, size, len(HOURS))


def over_last(model):
    return headline(model.training["results"])[1]


@pytest.mark.parametrize("cell", CELLS)
def test_every_cell_learns_and_keeps_its_accuracy_in_int8(cell):
    model = edge_lstm.train(
        daily_frame(),
        "temp",
        "pressure",
        cell=cell,
        layers=2,
        hidden=8,
        updates=80,
        learning_rate=0.03,
    )
    assert over_last(model) < 0.6
    assert model.training["results"]["loss"] < 0.005


def test_a_seed_repeats_and_the_test_part_changes_nothing():
    frame, settings = daily_frame(), {"hidden": 6, "layers": 2, "updates": 40}
    altered = frame.assign(temp=frame["temp"] * np.where(frame.index < 1200, 1, 30))
    digests = [
        edge_lstm.train(data, "temp", seed=seed, **settings).graph().digest
        for data, seed in ((frame, 0), (altered, 0), (frame, 1))
    ]
    assert digests[0] == digests[1] != digests[2]


def test_scaling_comes_from_the_training_part_and_the_forget_bias_starts_at_one():
    frame = daily_frame()
    network = edge_lstm.train(
        frame.assign(temp=frame["temp"] + 50 * (frame.index >= 1050)), "temp", updates=0
    ).network
    assert network.scaling.centre[0] == pytest.approx(frame["temp"][:1050].mean(), abs=0.01)
    assert network.layers[0].weights["input_bias"].reshape(4, -1).mean(axis=1).tolist() == [
        0,
        1,
        0,
        0,
    ]


@pytest.mark.parametrize(
    ("series", "most"),
    [
        pytest.param(0.05 * HOURS + noise(1), 0.8, id="trend"),
        pytest.param(
            1e4 + np.cumsum(2 + np.sin(HOURS * np.pi / 12) + noise(0.2)), 0.15, id="meter"
        ),
        pytest.param(101325 + noise(1), 0.8, id="near 101325"),
        pytest.param(np.cumsum(noise(1)), 1.02, id="random walk"),
        pytest.param(
            5 * noise(1, 1)[HOURS % 24] * (HOURS % 168 < 120) + noise(0.5), 0.3, id="week"
        ),
        pytest.param(
            np.where(noise(1, 2) > 1.5, np.nan, np.sin(HOURS / 4) + noise(0.05)), 0.7, id="missing"
        ),
        pytest.param(
            np.where(HOURS == 500, 1e9, np.sin(HOURS / 4) + noise(0.05)), 0.6, id="glitch"
        ),
    ],
)
def test_awkward_series_work_by_default(series, most):
    model = edge_lstm.train(series, **QUICK)
    assert over_last(model) < most
    assert model.training["results"]["loss"] < 0.005


def test_a_constant_column_does_no_harm_even_when_it_moves_later():
    frame = daily_frame().assign(spare=0.0)
    model = edge_lstm.train(frame, "temp", "spare", **QUICK)
    assert over_last(model) < 0.5
    assert (
        model.stream().run(frame).tobytes()
        == model.stream().run(frame.assign(spare=noise(9)[:1500])).tobytes()
    )


def test_a_sentinel_is_neither_trained_on_nor_scored_nor_followed(caplog):
    frame = daily_frame()
    gaps = frame.index % 37 == 5
    with caplog.at_level(logging.INFO, "edge_lstm"):
        marked, blank = (
            edge_lstm.train(frame.assign(temp=frame["temp"].mask(gaps, x)), "temp", **QUICK)
            for x in (-200, np.nan)
        )
    assert "counting -200 as missing" in caplog.text
    assert marked.training["results"] == blank.training["results"]
    assert marked.training["results"]["scored"] == 300 - gaps[1200:].sum()
    assert marked.stream().run([20, -200]).tobytes() == blank.stream().run([20, np.nan]).tobytes()


def test_several_targets_a_horizon_and_an_interval():
    model = edge_lstm.train(
        daily_frame(3000), ["pressure", "temp"], horizon=5, interval=0.8, **QUICK
    )
    fresh = daily_frame(3000, seed=1)
    results = model.stream().run(fresh, time=fresh.time)
    middle, lower, upper = results[500:-5].reshape(-1, 3, 2, 5).swapaxes(0, 1)
    truth = np.stack(
        [fresh[["pressure", "temp"]].to_numpy()[500 + k : len(fresh) - 5 + k] for k in range(1, 6)],
        -1,
    )
    assert (lower <= middle).all()
    assert (middle <= upper).all()
    assert np.mean((lower <= truth) & (truth <= upper)) == pytest.approx(0.8, abs=0.04)
    assert (np.sqrt(((middle - truth) ** 2).mean(axis=(0, 2))) < [10, 0.35]).all()


def test_compare_scores_the_held_out_part_as_one_would_by_hand(forecaster):
    frame = daily_frame()
    temp, report = frame["temp"].to_numpy(np.float32), edge_lstm.compare(forecaster, frame)
    forecasts = {
        "int8": forecaster.stream().run(temp)[1199:-1, 0],
        "same_as_last": temp[1199:-1],
        "seasonal_naive": temp[1176:-24],
    }
    for name, forecast in forecasts.items():
        assert (report | report["baselines"])[name]["rmse"] == pytest.approx(
            np.sqrt(np.mean((forecast - temp[1200:]) ** 2)), rel=1e-5
        )
    assert report["baselines"]["ridge"]["rmse"] < 0.36
    assert edge_lstm.compare(forecaster, daily_frame(seed=1))["scored"] == 1499


def test_it_says_when_a_baseline_wins_or_int8_falls_short(caplog):
    edge_lstm.train(daily_frame(), "temp", updates=0)
    assert 'does not beat "ridge"' in caplog.text
    model = edge_lstm.train(daily_frame(400), "temp", hidden=2, updates=40, max_loss=0)
    assert "over the budget" in caplog.text
    assert model.training["quantization"]["loss"] > 0


def test_recovery_tries_each_remedy_and_each_helps():
    readings = daily_frame(600)[["temp"]].to_numpy(np.float32)
    network = edge_lstm.train(readings, **QUICK).network
    steps, losses = Steps(readings, np.zeros(0, int), np.arange(600)), []
    exact = NumpyStream(network.trace().graph).run(readings)

    def loss(graph):
        losses.append(float(np.sqrt(np.mean((NumpyStream(graph).run(readings) - exact) ** 2))))
        return losses[-1]

    best = quantize(network, steps, loss, Settings(max_loss=0))
    plain, compensated, tuned, wide, wide_and_tuned, precise, *_ = losses
    assert max(compensated, tuned) < plain
    assert min(wide, wide_and_tuned) < min(compensated, tuned)
    assert precise < 0.7 * min(wide, wide_and_tuned)
    assert "16-bit weights" in best.method
    assert (
        quantize(network, steps, loss, Settings(max_loss=compensated)).method
        == "compensated rounding"
    )
    assert quantize(network, steps, loss, Settings(max_loss=10 * plain)).method == "plain rounding"


@pytest.mark.parametrize("larger", ["input_weights", "hidden_weights"])
def test_weights_100_times_apart_stay_accurate(larger):
    network, readings = random_model(2, 16).network, calm_readings(300, 2)
    network.layers[0].weights["hidden_weights" if larger == "input_weights" else "input_weights"][
        ...
    ] /= 100
    steps = Steps(readings, np.zeros(0, int), np.arange(300))
    found = quantize(replace(network), steps, lambda _: 0, Settings()).graph
    assert (
        np.abs(
            NumpyStream(found).run(readings) - NumpyStream(network.trace().graph).run(readings)
        ).max()
        < 0.03 * network.output.gain
    )


def test_memory_fades_alike_in_float_and_int8(forecaster):
    moves = edge_lstm.inspect(forecaster, with_memory=True)["memory"]
    assert moves["int8"][0] == pytest.approx(moves["float"][0], rel=0.05)
    assert moves["float"][500] < moves["float"][0] / 20


@pytest.mark.parametrize(
    ("file", "column", "last"),
    [("AirQualityUCI.csv", "C6H6(GT)", 3.77), ("serf_east_15min_ac_power.csv", "ac_power", 544)],
)
def test_real_series(file, column, last):
    results = edge_lstm.train(real_data("forecast", file), column).training["results"]
    assert results["baselines"]["same_as_last"]["rmse"] == pytest.approx(last, rel=0.002)
    assert results["int8"]["rmse"] < results["baselines"]["ridge"]["rmse"]
    assert abs(results["loss"]) < 0.005
