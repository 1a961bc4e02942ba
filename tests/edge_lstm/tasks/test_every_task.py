"""What any task must do. A new entry in `TASKS` is tested without a change here."""

import json

import numpy as np
import pytest
import torch

import edge_lstm
from edge_lstm.evaluate.summaries import headline
from edge_lstm.tasks import TASKS
from tests.logs import daily_frame


@pytest.mark.parametrize("task", TASKS)
def test_a_task_trains_compares_streams_inspects_and_verifies(task, cli, tmp_path):
    frame = daily_frame(500)
    frame.assign(band=frame["temp"] // 3).to_csv(tmp_path / "log.csv", index=False)
    options = "--task", task, "--target", "band", "--inputs", "temp", "--hidden", 4, "--updates", 80
    assert cli("train", "log.csv", *options)[0] == 0
    model = edge_lstm.load(tmp_path / "log.elstm")

    report = json.loads(
        cli("compare", "log.elstm", "log.csv", "--json", "--html", "report.html")[1]
    )
    assert (report["task"], report["part"], report["scored"]) == (task, "held-out part", 100)
    assert headline(report) == headline(model.training.results)
    assert (tmp_path / "report.html").read_text().count("<svg") >= 2

    header, *rows = cli("stream", "log.elstm", "log.csv", "--format", "csv")[1].splitlines()
    assert (sorted(header.removesuffix(",first_time,last_time").split(",")), len(rows)) == (
        sorted(["time", *model.outputs, "warm_up"]),
        500,
    )
    assert json.loads(cli("inspect", "log.elstm", "--json")[1])["outputs"] == list(model.outputs)
    assert edge_lstm.verify(model, frame[:100].assign(band=7))["identical"]


@pytest.mark.parametrize("task", TASKS)
def test_the_test_part_has_no_say_in_the_model(task):
    frame = daily_frame(500).assign(band=lambda f: f["temp"] // 3)
    other = frame.copy()
    other.loc[400:, ["temp", "band"]] = frame.loc[400:, ["temp", "band"]].to_numpy()[::-1]
    models = [
        edge_lstm.train(f, "band", "temp", task=task, hidden=4, updates=40) for f in (frame, other)
    ]
    assert models[0].graph().digest == models[1].graph().digest


def assert_scaled_sanely(model):
    scaling = model.network.scaling
    assert not scaling.remainders
    assert max(scaling.change_gain[-1], scaling.level_gain[-1]) < 100


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("blip", [0, 2])
def test_a_constant_that_float32_cannot_hold_gets_no_scale_from_its_rounding(task, blip):
    frame = daily_frame(3000).assign(band=lambda f: f["temp"] // 3, fixed=518.67)
    frame.loc[7, "fixed"] += blip
    assert_scaled_sanely(
        edge_lstm.train(frame, "band", ["temp", "fixed"], task=task, hidden=2, updates=0)
    )


def test_nor_does_it_in_an_import():
    readings = np.column_stack([np.sin(np.arange(100)), np.full(100, 518.67)])
    assert_scaled_sanely(
        edge_lstm.from_torch(torch.nn.GRU(2, 3), readings, scaler=(0, 1), window=0, max_loss=100)
    )
