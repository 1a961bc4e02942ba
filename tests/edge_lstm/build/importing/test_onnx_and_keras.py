import importlib
import zipfile

import h5py
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import edge_lstm
from edge_lstm.engines.onnx import onnx_session
from firmware_ref import EdgeLstmError
from tests.random_models import f32
from tests.tools import need_module, real_data

DATA = f32(np.random.default_rng(0).normal(0, 1, (100, 3)))
pytestmark = pytest.mark.filterwarnings("ignore")


def conformance_cases():
    cases = importlib.import_module("onnx.backend.test.case.node")
    for name in ("lstm", "gru", "rnn"):
        importlib.import_module(f"{cases.__name__}.{name}")
    return [
        case
        for case in cases._NodeTestCases
        if case.model.graph.node[0].op_type in ("LSTM", "GRU", "RNN")
    ]


def test_onnx_conformance_cases_pass_or_are_refused_by_name(tmp_path):
    passed, refused = [], []
    for case in conformance_cases():
        model, ((x, *weights), outputs) = case.model, case.data_sets[0]
        for port, array in zip(
            model.graph.input[1:], weights, strict=True
        ):  # a trained model holds its weights
            model.graph.initializer.append(numpy_helper.from_array(array, port.name))
        del model.graph.input[1:]
        onnx.save(model, path := tmp_path / f"{case.name}.onnx")
        calibration = f32(np.random.default_rng(0).uniform(0, x.max(), (100, x.shape[-1])))
        try:
            imported = edge_lstm.import_model(path, calibration, scaler=(0, 1), max_loss=1)
        except EdgeLstmError as error:
            assert any(w in str(error) for w in ("direction=", "layout", "clip")), error
            refused.append(case.name)
            continue
        found = [
            imported.stream("numpy", precision="float32").run(x[:, k])[-1]
            for k in range(x.shape[1])
        ]
        np.testing.assert_allclose(found, outputs[0].reshape(-1, *np.shape(found))[-1], atol=1e-5)
        passed.append(case.name)
    assert {"test_lstm_defaults", "test_lstm_with_peepholes", "test_simple_rnn_defaults"} <= set(
        passed
    )
    assert "test_gru_defaults" in passed  # which resets first
    assert "test_lstm_batchwise" in refused


def simple_lstm(**attributes):
    arrays = {
        "W": f32(np.random.default_rng(0).normal(0, 1, (1, 8, 3))),
        "R": f32(np.random.default_rng(1).normal(0, 1, (1, 8, 2))),
    }
    node = onnx.helper.make_node("LSTM", ["X", "W", "R"], ["Y"], hidden_size=2, **attributes)
    ends = [
        [onnx.helper.make_tensor_value_info(n, 1, s)]
        for n, s in (("X", ["t", 1, 3]), ("Y", ["t", 1, 1, 2]))
    ]
    graph = onnx.helper.make_graph(
        [node], "g", *ends, [numpy_helper.from_array(a, n) for n, a in arrays.items()]
    )
    return onnx.helper.make_model(
        graph, opset_imports=[onnx.helper.make_opsetid("", 18)], ir_version=8
    )


def test_coupled_gates_are_honoured(tmp_path):
    onnx.save(simple_lstm(input_forget=1), tmp_path / "m.onnx")
    assert (
        edge_lstm.import_model(tmp_path / "m.onnx", DATA, max_loss=1).network.layers[0].cell
        == "cifg"
    )


@pytest.mark.parametrize(
    "option",
    [{"clip": 3.0}, {"direction": "reverse"}, {"activations": ["Sigmoid", "Tanh", "Relu"]}],
    ids=str,
)
def test_other_options_are_refused(option, tmp_path):
    onnx.save(simple_lstm(**option), tmp_path / "m.onnx")
    with pytest.raises(EdgeLstmError, match=next(iter(option))):
        edge_lstm.import_model(tmp_path / "m.onnx", DATA)


def test_external_data_outside_the_folder_is_refused(tmp_path):
    model = simple_lstm()
    (inside := tmp_path / "inside").mkdir()
    (tmp_path / "secret").write_bytes(model.graph.initializer[0].raw_data)
    (inside / "link").symlink_to(tmp_path / "secret")
    for location in ("../secret", str(tmp_path / "secret"), "link"):
        tensor = (copy := simple_lstm()).graph.initializer[0]
        onnx.external_data_helper.set_external_data(tensor, location)
        tensor.ClearField("raw_data")
        (inside / "m.onnx").write_bytes(copy.SerializeToString())
        with pytest.raises(EdgeLstmError, match="outside its own folder"):
            edge_lstm.import_model(inside / "m.onnx", DATA)


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_keras_models_match_keras(suffix, tmp_path):
    keras = need_module("keras")
    layers, rng = keras.layers, np.random.default_rng(0)
    x = start = keras.Input((6, 3))
    for layer in (
        layers.TimeDistributed(layers.Dense(4, "tanh")),
        layers.GRU(5),
        layers.Dense(3),
        layers.Softmax(),
    ):
        x = layer(x)
    chain = [
        layers.LSTM(5, return_sequences=True, name="b"),
        layers.Dropout(0.2),
        layers.SimpleRNN(4, return_sequences=True),
        layers.LSTM(7, use_bias=False, name="a"),
    ]
    for original in (
        keras.Model(start, x),
        keras.Sequential([keras.Input((6, 3)), *chain, layers.Dense(4, "relu"), layers.Dense(2)]),
    ):
        original.set_weights([rng.normal(0, 0.5, w.shape) for w in original.get_weights()])
        original.save(path := tmp_path / f"m{suffix}")
        found = (
            edge_lstm.import_model(path, DATA, max_loss=1)
            .stream("numpy", precision="float32")
            .run(DATA[:20])[-1]
        )
        np.testing.assert_allclose(
            found, original.predict(DATA[None, 14:20], verbose=0)[0], atol=1e-5
        )


def test_keras_options_and_layers_are_refused_by_name(tmp_path):
    keras = need_module("keras")
    layers, marker = keras.layers, str(tmp_path / "ran")
    cases = {
        "recurrent_activation=tanh": [layers.LSTM(2, recurrent_activation="tanh")],
        "threshold=0.5": [layers.GRU(2), layers.ReLU(threshold=0.5)],
        "go_backwards": [layers.LSTM(2, go_backwards=True)],
        "Bidirectional": [layers.Bidirectional(layers.LSTM(2))],
        "Lambda": [
            layers.LSTM(2),
            layers.Lambda(
                lambda x: __import__("pathlib").Path(marker).touch() or x, output_shape=(2,)
            ),
        ],
    }
    for word, chain in cases.items():
        keras.Sequential([keras.Input((6, 3)), *chain]).save(tmp_path / "m.keras")
        (tmp_path / "ran").unlink(missing_ok=True)
        with pytest.raises(EdgeLstmError, match=word):
            edge_lstm.import_model(tmp_path / "m.keras", DATA)
        assert not (tmp_path / "ran").exists()


def test_an_h5_file_that_links_elsewhere_is_refused(tmp_path):
    keras = need_module("keras")
    for name in ("m.h5", "other.h5"):
        keras.Sequential([keras.Input((6, 3)), keras.layers.LSTM(2, name="a")]).save(
            tmp_path / name
        )
    with h5py.File(tmp_path / "m.h5", "r+") as file:
        del file["model_weights"]
        file["model_weights"] = h5py.ExternalLink(str(tmp_path / "other.h5"), "model_weights")
    with pytest.raises(EdgeLstmError, match="outside itself"):
        edge_lstm.import_model(tmp_path / "m.h5", DATA)


def test_broken_and_hugely_expanding_files_are_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "bomb", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("config.json", bytes(257 << 20))
    for suffix in (".keras", ".pt", ".onnx", ".h5", ".safetensors"):
        (path := tmp_path / f"m{suffix}").write_bytes(b"\x08\x01 not a model")
        with pytest.raises(EdgeLstmError, match="damaged"):
            edge_lstm.import_model(path, DATA)
        if suffix in (".keras", ".pt"):
            path.write_bytes((tmp_path / "bomb").read_bytes())
            with pytest.raises(EdgeLstmError, match="limit"):
                edge_lstm.import_model(path, DATA)


@pytest.mark.parametrize("suffix", [".onnx", ".keras"])
def test_a_model_trained_elsewhere(suffix):
    from benchmarks.imports import aircraft_readings

    model = edge_lstm.import_model(
        real_data("models", f"aircraft_rul_lstm{suffix}"), aircraft_readings(0)
    )
    later, original = (
        aircraft_readings(1),
        onnx_session(real_data("models", "aircraft_rul_lstm.onnx").read_bytes()),
    )
    windows = np.lib.stride_tricks.sliding_window_view(later, 30, axis=0).swapaxes(1, 2)
    wanted = original.run(None, {original.get_inputs()[0].name: windows})[0]
    np.testing.assert_allclose(model.stream(precision="float32").run(later)[29:], wanted, atol=1e-3)
    assert np.abs(model.stream().run(later)[29:] - wanted).max() < 0.01 * np.ptp(wanted)
