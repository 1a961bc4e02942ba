import json

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from sklearn.preprocessing import MinMaxScaler, QuantileTransformer, StandardScaler
from torch import nn

import edge_lstm
from firmware_ref import EdgeLstmError
from tests.firmware_ref.test_model_file import Payload
from tests.logs import daily_frame
from tests.random_models import f32
from tests.torch_zoo import FEATURES, HIDDEN, STEPS, ZOO, Net, gru, head, last, lstm

DATA = f32(np.random.default_rng(0).normal(0, 1, (120, FEATURES)))
pytestmark = pytest.mark.filterwarnings("ignore")


def check_float(model, case):
    found = model.stream("numpy", precision="float32").run(DATA[:20])
    for end in (STEPS, 20):
        wanted = case.answer(DATA[end - STEPS if model.network.window else 0 : end])
        np.testing.assert_allclose(found[end - 1], wanted[-found.shape[1] :], atol=1e-5)
    return found


@pytest.mark.parametrize("name", ZOO)
def test_the_zoo_imports_directly_and_through_onnx(name, tmp_path):
    case, path = ZOO[name], tmp_path / "m.onnx"
    model = edge_lstm.from_torch(case.module(), DATA, max_loss=0.05)
    exact = check_float(model, case)
    results = [
        model.stream(engine).run(DATA[:20])
        for engine in ("numpy", "native", "onnx", "tflite", "torch")
    ]
    assert len({result.tobytes() for result in results}) == 1
    assert np.abs(results[0] - exact).max() < 0.03
    for dynamo in (False, True) if list(ZOO).index(name) % 3 == 2 else (False,):
        torch.onnx.export(
            case.module(), case.arguments(DATA[:STEPS]), path, dynamo=dynamo, verbose=False
        )
        model = edge_lstm.import_model(path, DATA, max_loss=0.05)
        assert model.network.window == (0 if case.state else STEPS)
        check_float(model, case)


@pytest.mark.parametrize(
    ("word", "build"),
    [
        ("bidirectional", lambda: Net(last, rnn=lstm(bidirectional=True), fc=head(2, 2 * HIDDEN))),
        ("proj_size", lambda: Net(last, rnn=lstm(proj_size=4), fc=head(2, 4))),
        (
            "attention",
            lambda: Net(
                lambda m, x: m.look(*[m.rnn(x)[0]] * 3)[0][:, -1],
                rnn=lstm(),
                look=nn.MultiheadAttention(HIDDEN, 1, batch_first=True),
            ),
        ),
        (
            "layer normalisation",
            lambda: Net(last, rnn=lstm(), fc=nn.Sequential(nn.LayerNorm(HIDDEN), head())),
        ),
        ("gelu", lambda: Net(last, rnn=lstm(), fc=nn.Sequential(nn.GELU(), head()))),
        (
            "differs",  # by a way round torch, which only the check can see
            lambda: Net(lambda m, x: last(m, x) + x.numpy().std(), rnn=lstm(), fc=head()),
        ),
        ("no standard recurrent", lambda: nn.Linear(3, 1)),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_what_is_not_supported_is_refused_by_name(word, build):
    torch.manual_seed(0)
    with pytest.raises(EdgeLstmError, match=f"{word}.*--distill"):
        edge_lstm.from_torch(build(), DATA)


def test_the_module_is_left_as_it_was():
    module = ZOO["state in an attribute"].module().train()
    module(torch.tensor(DATA))
    state = module.hidden_cell
    edge_lstm.from_torch(module, DATA)
    assert module.training
    assert module.hidden_cell is state


@pytest.fixture(scope="module")
def tutorial():
    """A forecaster trained the usual way: on scaled windows, each from zero state."""
    torch.manual_seed(0)
    raw = daily_frame()[["temp"]].to_numpy()
    scaler, module = MinMaxScaler().fit(raw), Net(last, rnn=lstm(1), fc=head(1))
    windows = torch.tensor(f32(scaler.transform(raw)))[:, 0].unfold(0, 7, 1)[:400, :, None]
    optimizer = torch.optim.Adam(module.parameters(), 0.03)
    for _ in range(120):
        optimizer.zero_grad()
        nn.functional.mse_loss(module(windows[:, :-1]), windows[:, -1]).backward()
        optimizer.step()
    return module, scaler, raw


def test_the_scaler_and_the_window_end_up_inside(tutorial):
    module, scaler, raw = tutorial
    wanted = scaler.inverse_transform(
        module(torch.tensor(f32(scaler.transform(raw[94:100])))[None]).detach()
    )
    as_windows = np.lib.stride_tricks.sliding_window_view(raw[:200], 6, axis=0).swapaxes(1, 2)
    for data, options in (
        (raw, {"scaler": scaler, "window": 6}),
        (as_windows, {"scaler": (raw.min(), np.ptp(raw))}),
    ):
        model = edge_lstm.from_torch(module, data, **options)
        assert model.stream(precision="float32").run(raw[:100])[-1] == pytest.approx(
            wanted[0], abs=1e-4
        )
    with pytest.raises(EdgeLstmError, match="not linear"):
        edge_lstm.from_torch(module, raw, scaler=QuantileTransformer(n_quantiles=50).fit(raw))


def test_streaming_is_never_silent_and_fine_tuning_wins_the_accuracy_back(tutorial, caplog):
    module, scaler, raw = tutorial
    modes = {"windows": {"window": 6}, "unknown": {}, "tuned": {"window": 6, "fine_tune": True}}
    models = {
        name: edge_lstm.from_torch(module, raw, scaler=scaler, **options)
        for name, options in modes.items()
    }
    rmse = {
        name: edge_lstm.compare(model, daily_frame(seed=1)[["temp"]].to_numpy())["int8"]["rmse"]
        for name, model in models.items()
    }
    assert "give the length with --window" in caplog.text
    assert models["tuned"].network.window == 0
    assert rmse["tuned"] < 1.05 * rmse["windows"] < rmse["unknown"]


def test_an_imported_forecaster_becomes_a_detector(tutorial):
    module, scaler, raw = tutorial
    model, later = (
        edge_lstm.from_torch(module, raw, scaler=scaler, window=6, task="anomaly"),
        daily_frame(seed=1)["temp"].to_numpy().copy(),
    )
    later[714] += 5  # at a trough, so still inside the usual range
    alarm = model.stream().run(later)[:, 1]
    assert alarm[714]
    assert alarm[:714].mean() < 0.01


def test_logits_become_labels():
    case = ZOO["gru, last step"]
    result = (
        edge_lstm.from_torch(case.module(), DATA, task="classify", classes=["no", "yes"])
        .stream(precision="float32")
        .run(DATA[:9])[-1]
    )
    wanted = torch.tensor(case.answer(DATA[:9])).softmax(0)
    np.testing.assert_allclose(result, [*wanted, wanted.argmax()], atol=1e-5)


def test_unscaled_inputs_large_weights_and_a_large_cell_state_get_formats_that_fit():
    torch.manual_seed(0)
    raw, module = (
        f32(DATA * [300, 2, 0.01] + [101325, 20, 0]).repeat(5, axis=0),
        Net(last, rnn=lstm(), fc=head(1)),
    )
    with torch.no_grad():
        module.rnn.weight_ih_l0 /= torch.tensor([300, 2, 0.01])
        module.rnn.bias_ih_l0[:] = -module.rnn.weight_ih_l0 @ torch.tensor([101325.0, 20, 0]) + 30
        module.rnn.bias_hh_l0[:] = -30
        module.rnn.bias_hh_l0[::HIDDEN] += torch.tensor([3, 5, 3, 0])
        module.fc.weight *= 500
    model, wanted = (
        edge_lstm.from_torch(module, raw),
        module.fc(module.rnn(torch.tensor(raw))[0]).detach().numpy(),
    )
    assert model.network.layers[0].excess_units.max() > 1
    assert model.network.layers[0].product_range >= 4
    assert np.abs(model.stream().run(raw) - wanted).max() < 0.015 * np.ptp(wanted)


def test_state_dicts_checkpoints_and_safetensors(tmp_path, caplog):
    case = ZOO["chained"]
    weights = case.module().state_dict()
    torch.save(weights, tmp_path / "a.pt")
    torch.save(
        {
            "epoch": 3,
            "model": {f"module.{k}": v for k, v in weights.items()},
            "optimizer": {"lr": 0.1},
        },
        tmp_path / "b.ckpt",
    )
    safetensors.torch.save_file(weights, tmp_path / "c.safetensors")
    for name in ("a.pt", "b.ckpt", "c.safetensors"):
        check_float(
            edge_lstm.import_model(tmp_path / name, DATA, window=STEPS, max_loss=0.05), case
        )
    assert "assumed" in caplog.text


def test_an_ambiguous_state_dict_is_refused_until_settled(tmp_path):
    case = ZOO["relu head"]
    torch.save(case.module().state_dict(), path := tmp_path / "w.pt")
    with pytest.raises(EdgeLstmError, match="--activation"):
        edge_lstm.import_model(path, DATA)
    check_float(edge_lstm.import_model(path, DATA, activation="relu", max_loss=0.05), case)
    torch.save(Net(last, a=lstm(), b=gru(HIDDEN), c=lstm(HIDDEN), fc=head()).state_dict(), path)
    with pytest.raises(EdgeLstmError, match="more than one order"):
        edge_lstm.import_model(path, DATA)


def test_a_pickle_with_code_is_refused_and_not_run(tmp_path):
    torch.save({"weight_hh_l0": Payload(tmp_path / "ran")}, tmp_path / "w.pt")
    with pytest.raises(EdgeLstmError, match="could run code"):
        edge_lstm.import_model(tmp_path / "w.pt", DATA)
    assert not (tmp_path / "ran").exists()


def test_the_users_own_class_and_a_direct_export(cli, tmp_path):
    (tmp_path / "net.py").write_text(
        "import torch\nclass Net(torch.nn.Module):\n    def "
        "__init__(self, hidden=4):\n        super().__init__()\n"
        "        self.rnn, self.fc = torch.nn.GRU(1, hidden), torch.nn.Linear(hidden, 1)\n"
        "    def forward(self, x):\n        return x[-1] + self.fc(self.rnn(x)[0][-1].relu())\n"
    )
    module, frame = Net(last, rnn=nn.GRU(1, 6), fc=head(1, 6)), daily_frame(200)
    torch.save(module.state_dict(), tmp_path / "w.pt")
    frame.to_csv(tmp_path / "log.csv", index=False)
    options = "--data", "log.csv", "--target", "temp", "--window", 4
    assert (
        cli(
            "import",
            "net.py:Net",
            "--weights",
            "w.pt",
            "--args",
            '{"hidden": 6}',
            "--mean",
            20,
            "--scale",
            3,
            *options,
        )[0]
        == 0
    )
    x = torch.tensor(
        f32(
            StandardScaler()
            .fit([[17], [23]])
            .transform(pd.DataFrame(frame["temp"][-4:]).to_numpy())
        )
    )
    wanted = 20 + 3 * (x[-1] + module.fc(module.rnn(x)[0][-1].relu())).item()
    assert json.loads(cli("stream", "w.elstm", "log.csv")[1].splitlines()[-1])["forecast"][
        "temp"
    ] == pytest.approx([wanted], abs=0.03)
    assert cli("export", "w.pt", "--format", "tflite", "--mean", 20, *options)[0] == 0
    assert (tmp_path / "out" / "w.tflite").exists()
