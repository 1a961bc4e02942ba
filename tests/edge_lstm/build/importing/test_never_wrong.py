"""Imports that once went wrong while the command said that all was well."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import edge_lstm
from edge_lstm.build.importing.translation import blueprint
from firmware_ref import EdgeLstmError
from tests.foreign import DATA, STORED, check_answer, imported
from tests.random_models import f32
from tests.torch_zoo import ZOO, Net, gru, head, last, lstm

pytestmark = pytest.mark.filterwarnings("ignore")
SINE = f32(np.sin(np.arange(400) / 4) + np.random.default_rng(0).normal(0, 0.02, 400))[:, None]
WINDOWS = torch.tensor(SINE[:, 0]).unfold(0, 12, 1)[..., None]


def write(path, readings):
    np.savetxt(path, readings, header="x", comments="")


def trained(module, wanted):
    optimizer = torch.optim.Adam(module.parameters(), 0.03)
    for _ in range(100):
        optimizer.zero_grad()
        nn.functional.mse_loss(module(WINDOWS[:100]), wanted[:100]).backward()
        optimizer.step()
    return module


@pytest.fixture(scope="module")
def forecaster():
    torch.manual_seed(0)
    return trained(Net(last, rnn=lstm(1), fc=head(1)), WINDOWS[1:, -1])


def test_a_head_on_the_last_steps_forecasts_that_many(tmp_path):
    module = Net(lambda m, x: m.fc(m.rnn(x)[0][:, -5:]), rnn=lstm(1), fc=head(1))
    torch.onnx.export(module, (WINDOWS[:1],), path := tmp_path / "m.onnx", dynamo=False)
    model = edge_lstm.import_model(path, SINE, max_loss=1)
    assert model.outputs == tuple(f"1 forecast +{k}" for k in range(1, 6))
    check_answer(model, module(WINDOWS[8:9]).detach(), SINE)


@pytest.mark.parametrize(("ahead", "horizon"), [(1, 1), (12, 12)])
def test_a_head_on_every_step_forecasts_what_the_data_shows_it_to(ahead, horizon):
    torch.manual_seed(0)
    module = trained(Net(lambda m, x: m.fc(m.rnn(x)[0]), rnn=lstm(1), fc=head(1)), WINDOWS[ahead:])
    wave = f32(np.sin(np.arange(400) / 4))[:, None]
    model = edge_lstm.from_torch(module, wave, window=12, max_loss=1)
    check_answer(model, module(torch.tensor(wave[None, 8:20])).detach()[0, -horizon:], wave)


def test_the_check_covers_every_step_of_the_output(monkeypatch):
    """A fault in any but the last step's values must not get past it."""
    module, translate = ZOO["every step"].module(), blueprint.translate

    def faulty(*arguments, **options):
        found = translate(*arguments, **options)
        return replace(found, columns=np.concatenate([[1, 0], found.columns[2:]]))

    monkeypatch.setattr("edge_lstm.build.importing.translating.translate", faulty)
    with pytest.raises(EdgeLstmError, match="differs by"):
        imported(module, window=5)


def test_an_activation_goes_before_the_only_dense_layer(tmp_path):
    case = ZOO["relu after the gru"]
    torch.save(case.module().state_dict(), path := tmp_path / "w.pt")
    check_answer(imported(path, window=7, activation="relu"), case.answer(DATA[13:20]))


@pytest.mark.parametrize(
    "option",
    [
        ("--activation", "relu"),
        ("--weights", "w.pt"),
        ("--args", '{"a": 1}'),
        ("--hidden", 4),
        ("--horizon", 3, "--task", "regress"),
        ("--classes", "a,b", "--task", "regress"),
        ("--false-alarm-rate", "1%"),
        ("--fine-tune", "--window", 0),
        ("--target-mean", 3, "--task", "classify"),
    ],
    ids=lambda option: option[0],
)
def test_an_option_that_would_have_no_effect_is_refused(option, cli, tmp_path):
    np.savetxt(tmp_path / "log.csv", DATA, delimiter=",", header="a,b,c", comments="")
    for command in ("import", "export"):
        status, _, said = cli(command, STORED / "keras_2.1.4.h5", "--data", "log.csv", *option)
        assert status == 1
        assert option[0] in said.splitlines()[-1]


def test_calibration_on_too_quiet_a_sample_shows_in_compare_and_stream(forecaster, cli, tmp_path):
    edge_lstm.from_torch(forecaster, SINE / 500, window=12, max_loss=100).save(tmp_path / "m.elstm")
    np.savetxt(tmp_path / "sine.csv", SINE)
    report = json.loads(cli("compare", "m.elstm", "sine.csv", "--json")[1])
    with torch.no_grad():
        early = [forecaster(torch.tensor(SINE[None, :end])) for end in range(1, 12)]
        theirs = torch.cat([*early, forecaster(WINDOWS[:-1])]).numpy()
    assert report["float"]["rmse"] == pytest.approx(
        np.sqrt(np.mean((theirs - SINE[1:]) ** 2)), 1e-3
    )
    assert report["int8"]["rmse"] > 5 * report["float"]["rmse"]
    assert report["saturation"]["1"] > 0.9
    assert "int8 saturates: 1 at" in cli("compare", "m.elstm", "sine.csv")[1]
    assert "1 saturates" in cli("stream", "m.elstm", "sine.csv")[2]

    edge_lstm.from_torch(forecaster, SINE, window=12).save(tmp_path / "m.elstm")
    assert "nothing saturates" in cli("compare", "m.elstm", "sine.csv")[1]
    assert "saturates" not in cli("stream", "m.elstm", "sine.csv")[2]


def test_raw_readings_stop_the_export_of_a_model_that_learnt_scaled_ones(forecaster, cli, tmp_path):
    torch.onnx.export(forecaster, (WINDOWS[:1],), tmp_path / "m.onnx", dynamo=False)
    write(tmp_path / "raw.csv", 20 + 3 * SINE)
    command = "export", "m.onnx", "--data", "raw.csv", "--format", "tflite"
    status, _, said = cli(*command)
    assert status
    assert "not on the scale" in said
    assert "--mean and --scale" in said
    assert not (tmp_path / "out").exists()
    assert not cli(*command, "--mean", 20, "--scale", 3)[0]


def test_a_model_that_learnt_raw_readings_is_not_stopped(forecaster):
    raw = Net(lambda m, x: 20 + 3 * m.inner((x - 20) / 3), inner=forecaster)
    model = edge_lstm.from_torch(raw, 20 + 3 * SINE, window=12)
    assert edge_lstm.compare(model, 20 + 3 * SINE)["int8"]["rmse"] < 0.5


def test_recovery_bounds_the_worst_error_or_says_what_is_left(caplog):
    torch.manual_seed(0)
    module = Net(last, rnn=gru(1), fc=head(1))
    model = imported(module, SINE, window=12, max_loss=0.002)
    errors = model.stream().run(SINE)[11:] - (theirs := module(WINDOWS).detach().numpy())
    assert np.abs(errors).max() < 0.002 * np.ptp(theirs)
    assert "16-bit" in model.training["quantization"]["method"]
    assert "over the budget" not in caplog.text
    imported(module, SINE, window=12, max_loss=1e-6)
    assert "over the budget" in caplog.text
