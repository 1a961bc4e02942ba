import json

import numpy as np
import pandas as pd
import pytest
import torch

import edge_lstm
from edge_lstm import EdgeLstmError
from firmware_ref.stream import NumpyStream
from tests.random_models import calm_readings, random_regressor
from tests.tools import real_data

QUICK = {"task": "regress", "hidden": 12, "updates": 300}
QUICK_OPTIONS = "--task", "regress", "--hidden", 8, "--updates", 160


def gas_log(rows=3000, seed=0):
    """Two cheap sensors, of which one also feels the temperature; and a reference instrument."""
    rng, time = np.random.default_rng(seed), np.arange(rows)
    gas = 2 + np.sin(time / 17) + 0.5 * np.sin(time / 5.3 + seed)
    temp = 20 + 6 * np.sin(time / 41 + seed)
    sensor = np.sqrt(gas) + 0.05 * temp + rng.normal(0, 0.004, rows)
    return pd.DataFrame({"sensor": sensor, "temp": temp, "gas": gas + rng.normal(0, 0.03, rows)})


def engines(count, seed=0):
    """Wear is a thousandth of each sensor's swing, which the load sets."""
    rng, runs = np.random.default_rng(seed), []
    for unit in range(count):
        life = np.arange(rng.integers(60, 140))[::-1]
        load, wear = rng.choice([0.0, 500.0, 1000.0], len(life)), np.exp(-life / 25)
        a, b = load + wear, 0.5 * load - wear
        noisy = {"a": a + rng.normal(0, 0.02, len(life)), "b": b + rng.normal(0, 0.02, len(life))}
        runs.append(pd.DataFrame({"unit": unit, **noisy, "life": np.minimum(life, 50)}))
    return pd.concat(runs, ignore_index=True)


def test_the_target_is_no_input_and_the_report_is_what_the_stream_gives():
    frame = gas_log()
    model = edge_lstm.train(frame, "gas", **QUICK)
    assert (model.task, model.inputs, model.outputs) == (
        "regress",
        ("sensor", "temp"),
        ("gas estimate",),
    )
    truth, report = frame["gas"].to_numpy(), edge_lstm.compare(model, frame)
    said = model.stream().run(frame[["temp", "sensor"]])[:, 0]
    for metrics, estimates in (
        (report["int8"], said[2400:]),
        (report["baselines"]["mean"], truth[:2100].mean()),
    ):
        assert metrics["rmse"] == pytest.approx(
            np.sqrt(np.mean((estimates - truth[2400:]) ** 2)), rel=1e-3
        )
    assert report["int8"]["rmse"] < 0.05 < report["baselines"]["ridge"]["rmse"]
    assert "rmse_from_float" in edge_lstm.compare(model, frame.drop(columns="gas"))["int8"]


@pytest.mark.parametrize(
    "known", [slice(None, None, 25), slice(1200, 1700)], ids=["rare", "a spell"]
)
def test_targets_that_are_known_on_only_some_rows(known):
    whole, frame = gas_log(6000), gas_log(6000).assign(gas=np.nan)
    frame.loc[frame.index[known], "gas"] = whole["gas"][known]
    model = edge_lstm.train(frame, "gas", **QUICK)
    assert model.training.results["scored"] == frame["gas"].count() // 5
    assert edge_lstm.compare(model, whole)["int8"]["rmse"] < 0.2 * whole["gas"].std()


def test_many_targets_with_intervals_and_a_missing_marker(cli, tmp_path):
    frame = gas_log().assign(
        cold=lambda f: 1000 - 40 * f["temp"] + np.random.default_rng(1).normal(0, 9, len(f))
    )
    frame.loc[100::7, "gas"] = -200
    frame.to_csv(tmp_path / "log.csv", index=False)
    targets = "--target", "gas", "--target", "cold", "--interval", 0.9
    assert cli("train", "log.csv", *targets, *QUICK_OPTIONS, "--updates", 400)[0] == 0
    report = json.loads(cli("compare", "log.elstm", "log.csv", "--json", "--html", "r.html")[1])
    assert 0.83 < report["int8"]["coverage"] < 0.96
    assert report["int8"]["rmse_by_target"]["gas"] < 0.1
    assert report["int8"]["rmse_by_target"]["cold"] < 15

    frame[["temp", "sensor"]].to_csv(tmp_path / "field.csv", index=False)
    line = json.loads(cli("stream", "log.elstm", "field.csv")[1].splitlines()[-1])
    assert list(line) == ["estimate", "lower", "upper"]
    assert line["lower"]["cold"] < line["estimate"]["cold"] < line["upper"]["cold"]
    assert line["estimate"]["cold"] == pytest.approx(frame["cold"].iloc[-1], abs=50)


def test_remaining_life_from_runs_whose_wear_hides_under_the_load(cli, tmp_path):
    model, unseen = (
        edge_lstm.train(engines(60), "life", sequence="unit", **QUICK),
        engines(8, seed=1),
    )
    assert model.training.results["scored"] == (engines(60)["unit"] >= 48).sum()
    report = edge_lstm.compare(model, unseen)
    assert report["int8"]["rmse"] < 0.3 * report["baselines"]["mean"]["rmse"]

    model.save(tmp_path / "life.elstm")
    unseen.drop(columns="life").to_csv(tmp_path / "field.csv", index=False)
    lines = map(json.loads, cli("stream", "life.elstm", "field.csv")[1].splitlines())
    apart = [model.stream().run(run)[:, 0] for _, run in unseen.groupby("unit")]
    assert np.array_equal(
        np.float32([line["estimate"]["life"] for line in lines]), np.hstack(apart)
    )


def test_a_folder_of_runs_gives_the_model_that_a_column_of_ids_does(cli, tmp_path):
    (folder := tmp_path / "runs").mkdir()
    (frame := engines(12).round(3)).to_csv(tmp_path / "all.csv", index=False)
    for unit, run in frame.groupby("unit"):
        shifts = 1.7e9 + 60 * np.arange(len(run)) + 86_400 * (np.arange(len(run)) // 40)
        run.drop(columns="unit").assign(time=shifts).to_csv(folder / f"{unit:02}.csv", index=False)
    assert cli("train", "runs", "--shared", "--target", "life", *QUICK_OPTIONS)[0] == 0
    assert cli("train", "all.csv", "--sequence", "unit", "--target", "life", *QUICK_OPTIONS)[0] == 0
    shared, by_id = (edge_lstm.load(tmp_path / name) for name in ("runs.elstm", "all.elstm"))
    assert shared.graph().digest == by_id.graph().digest
    last = json.loads(cli("stream", "runs.elstm", "runs/11.csv")[1].splitlines()[-1])
    assert np.float32(last["estimate"]["life"]) == shared.stream().run(run)[-1, 0]


def test_a_fleet_has_a_regressor_for_each_device_or_one_for_both(cli, tmp_path):
    frames = [gas_log(600, seed).assign(device=name) for seed, name in enumerate("ab")]
    pd.concat(frames).to_csv(tmp_path / "all.csv", index=False)
    command = "train", "all.csv", "--group-by", "device", "--target", "gas", *QUICK_OPTIONS
    assert cli(*command, "--workers", 1)[1].count(" trained ") == 2
    assert cli(*command, "--shared")[1].count(" shared ") == 2
    for path in ("models/a.elstm", "all.elstm"):
        assert edge_lstm.compare(edge_lstm.load(tmp_path / path), frames[0])["int8"]["rmse"] < 0.3


def test_the_running_means_are_plain_at_first_and_exponential_later():
    network, readings = random_regressor().network, calm_readings(200, 3)
    graph = network.trace().graph
    (means,) = NumpyStream(graph).watch(
        readings, [s.after for s in graph.states if s.name == "means"]
    )
    levels = pd.DataFrame(readings - network.scaling.centre)
    plain = levels.expanding().mean()
    later = pd.concat([plain[39:40], levels[40:]]).ewm(alpha=1 / 40, adjust=False).mean()
    np.testing.assert_allclose(means[:, 3:], pd.concat([plain[:39], later]), atol=1e-4)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({}, "say which column to estimate"),
        ({"target": "gas", "inputs": ["gas", "temp"]}, "cannot be an input too"),
        ({"target": "gas", "horizon": 3}, "--horizon does not apply"),
        ({"target": "rare"}, "10 have a value of 'rare'"),
        ({"target": "absent"}, "there is no column 'absent'"),
    ],
)
def test_what_cannot_be_trained_is_refused(options, problem):
    frame = gas_log(200).assign(rare=pd.Series(np.arange(10.0) ** 2))
    with pytest.raises(EdgeLstmError, match=problem):
        edge_lstm.train(frame, task="regress", **options)


class SoftSensor(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.head = torch.nn.GRU(2, 6), torch.nn.Linear(6, 1)

    def forward(self, x):
        return self.head(self.gru(x)[0])


@pytest.mark.parametrize(
    "options",
    [
        {"target": "gas"},
        {"target": "gas", "inputs": ["sensor", "temp"]},
        {"inputs": ["sensor", "temp"]},
    ],
    ids=["target", "both", "inputs"],
)
def test_an_import_that_predicts_something_else_is_a_regressor(options):
    torch.manual_seed(0)
    module, frame = SoftSensor(), gas_log(400)
    model = edge_lstm.from_torch(module, frame, scaler=(0, 1), window=0, **options)
    assert (model.task, model.inputs) == ("regress", ("sensor", "temp"))
    theirs = module(torch.tensor(frame[["sensor", "temp"]].to_numpy("f4"))).detach().numpy()[:, 0]
    report = edge_lstm.compare(model, frame, labels=None if "target" in options else "gas")
    assert report["float"]["mae"] == pytest.approx(np.abs(theirs - frame["gas"]).mean(), rel=1e-4)
    assert list(report["baselines"]) == ["mean", "ridge"] * ("target" in options)


@pytest.mark.parametrize("inputs", [None, ["sensor", "temp"]])
def test_a_target_that_the_data_lacks_may_be_a_slip_unless_the_task_is_named(inputs):
    frame, options = (
        gas_log(200).drop(columns="gas"),
        {"target": "gas", "inputs": inputs, "window": 0, "scaler": (0, 1)},
    )
    with pytest.raises(EdgeLstmError, match="no column 'gas'; if the model estimates it"):
        edge_lstm.from_torch(SoftSensor(), frame, **options)
    assert edge_lstm.from_torch(SoftSensor(), frame, task="regress", **options).outputs == (
        "gas estimate",
    )


def test_real_engines():
    training, test = (
        real_data("regress", f"cmapss_FD001_{part}.csv.gz") for part in ("train", "test")
    )
    model = edge_lstm.train(training, "rul", task="regress", sequence="unit")
    assert edge_lstm.compare(model, test)["int8"]["rmse_at_last_rows"] < 12.5
