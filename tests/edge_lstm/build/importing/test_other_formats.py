import json
import sys
import types
from collections import OrderedDict

import numpy as np
import pytest
import torch
from torch import nn

import edge_lstm
from edge_lstm.engines.tflite import tflite_runtime
from firmware_ref import EdgeLstmError
from tests.firmware_ref.test_model_file import Payload
from tests.foreign import DATA, STORED, check_answer, imported
from tests.tools import need_module
from tests.torch_zoo import Net, gru, head, last, lstm

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("fused", "lstm(4, clipped at 10, every 2 readings)"),
        ("gru", "gru(4), gru(4, hard gates, reset first)"),
        ("relu", "lstm(4, relu), rnn(4)"),
        ("unrolled", "lstm(3)"),
    ],
)
def test_tflite_fused_looped_or_unrolled_matches_litert(name, cells):
    interpreter = tflite_runtime().Interpreter(str(path := STORED / f"{name}.tflite"))
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], DATA[None, 14:20])
    interpreter.invoke()
    check_answer(
        model := imported(path),
        interpreter.get_tensor(interpreter.get_output_details()[0]["index"]),
    )
    assert cells in repr(model)


def test_tflite_that_litert_cannot_run_or_has_rounded_says_so(caplog):
    caplog.set_level("INFO")
    check_answer(imported(STORED / "lists.tflite"), [0.1236692, -0.560645])  # from Keras itself
    assert "it was not run" in caplog.text
    assert "float matches" not in caplog.text
    imported(STORED / "int8.tflite")
    assert "already quantized" in caplog.text
    with pytest.raises(EdgeLstmError, match=r"backwards.*--distill"):
        imported(STORED / "bi.tflite")


def test_rtneural_json_matches_the_keras_model_that_it_is_written_from(tmp_path):
    keras = need_module("keras")
    layers, rng = keras.layers, np.random.default_rng(0)
    described = [
        (
            layers.Conv1D(4, 2, padding="causal", dilation_rate=2, activation="tanh"),
            "conv1d",
            "tanh",
        ),
        (layers.GRU(5, return_sequences=True), "gru", "tanh"),
        (layers.LSTM(3, return_sequences=True), "lstm", ""),
        (layers.Dense(1, "relu"), "dense", "relu"),
    ]
    model = keras.Sequential([keras.Input((None, 3)), *(layer for layer, *_ in described)])
    model.set_weights([rng.normal(0.1, 0.5, w.shape) for w in model.get_weights()])
    entries = [
        {
            "type": kind,
            "activation": activation,
            "dilation": [2],
            "weights": [w.tolist() for w in layer.get_weights()],
        }
        for layer, kind, activation in described
    ]
    (path := tmp_path / "m.json").write_text(
        json.dumps({"in_shape": [None, None, 3], "layers": entries})
    )
    check_answer(imported(path), model.predict(DATA[None, :20], verbose=0)[0, -1])


@torch.no_grad()
def test_an_amplifiers_json_adds_its_input(tmp_path):
    torch.manual_seed(0)
    module = Net(lambda m, x: m.lin(m.rec(x)[0][:, -1]) + x[:, -1, :1], rec=lstm(), lin=head(1))
    weights = {name: tensor.tolist() for name, tensor in module.state_dict().items()}
    content = {"model_data": {"model": "SimpleRNN", "skip": 1}, "state_dict": weights}
    (path := tmp_path / "m.json").write_text(json.dumps(content))
    check_answer(imported(path), module(torch.tensor(DATA[None, :20])))


@pytest.mark.parametrize("zipped", [True, False])
@torch.no_grad()
def test_a_lightning_checkpoint_gives_its_weights_and_runs_nothing(zipped, tmp_path, monkeypatch):
    torch.manual_seed(0)
    module = Net(last, rnn=gru(), fc=nn.Sequential(nn.BatchNorm1d(10), head())).double().eval()
    module.fc[0].running_mean.normal_()
    monkeypatch.setitem(sys.modules, "trainer", trainer := types.ModuleType("trainer"))
    trainer.Settings = type("Settings", (dict,), {"__module__": "trainer"})
    content = {
        "state_dict": OrderedDict((f"model.{k}", v) for k, v in module.state_dict().items()),
        "hyper_parameters": trainer.Settings(loss=nn.MSELoss(), start=np.float64(1)),
        "callbacks": [Payload(tmp_path / "ran"), {1, 2}],
    }
    torch.save(content, path := tmp_path / "m.ckpt", _use_new_zipfile_serialization=zipped)
    monkeypatch.delitem(sys.modules, "trainer")
    check_answer(imported(path, window=0), module(torch.tensor(DATA[None, :20]).double()))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("at_once", [True, False], ids=["older", "later"])
@torch.no_grad()
def test_a_darts_block_model_keeps_its_window_and_horizon(at_once, tmp_path):
    torch.manual_seed(0)
    module = Net(None, rnn=lstm(), fc=nn.Sequential(head(4 * 3 if at_once else 3)))
    settings = {"input_chunk_length": 6, "output_chunk_length": 4, "target_size": 3}
    content = {"state_dict": module.state_dict(), "hyper_parameters": settings}
    torch.save(content, path := tmp_path / "m.ckpt")
    states = module.rnn(torch.tensor(DATA[None, 14:20]))[0][0]
    wanted = module.fc(states[-1] if at_once else states[-4:]).view(4, 3)
    model = edge_lstm.import_model(path, DATA, max_loss=100)
    assert model.outputs[3:5] == ("1 forecast +4", "2 forecast +1")
    check_answer(model, wanted.T)


def test_only_a_damaged_file_is_called_damaged(tmp_path):
    torch.save(Net(last, rnn=lstm(), fc=head()), tmp_path / "whole.pt")
    torch.jit.script(nn.GRU(3, 2)).save(tmp_path / "script.pt")
    (tmp_path / "other.json").write_text('{"class_name": "Sequential"}')
    for name, obstacle in {
        "whole.pt": "no state dict",
        "script.pt": "is code",
        "other.json": "without its weights",
    }.items():
        with pytest.raises(EdgeLstmError, match=obstacle) as refusal:
            imported(tmp_path / name)
        assert "damaged" not in str(refusal.value).replace(str(tmp_path), "")
    for name in ("gru.tflite", "keras_2.1.4.h5", "keras_2.15.keras"):
        (tmp_path / name).write_bytes((STORED / name).read_bytes()[:3000])
        with pytest.raises(EdgeLstmError, match="is damaged"):
            imported(tmp_path / name)
