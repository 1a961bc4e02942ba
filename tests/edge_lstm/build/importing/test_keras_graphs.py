import json
import shutil
import zipfile

import h5py
import numpy as np
import pytest

from edge_lstm.build.importing.sources import Source
from firmware_ref import EdgeLstmError
from tests.foreign import DATA, STORED, check_answer, imported
from tests.tools import need_module

pytestmark = pytest.mark.filterwarnings("ignore")
STEPS = 9
WINDOW = DATA[None, 20 - STEPS : 20]


def chain(*layers):
    def build(x):
        for layer in layers:
            x = layer(x)
        return x

    return build


def skip_and_two_heads(L, x):
    first = L.GRU(4, return_sequences=True)(x)
    second = L.LSTM(4, return_sequences=True)(L.Concatenate()([first, x]))
    both = L.GlobalMaxPooling1D()(L.Add()([first, second]))
    return [L.Dense(3, "softmax")(both), L.Dense(1)(first[:, -1])]


def decoder_from_state(L, x):
    _, h, c = L.LSTM(4, return_state=True)(x)
    decoded = L.LSTM(4, return_sequences=True)(L.RepeatVector(3)(h), initial_state=[h, c])
    return L.TimeDistributed(L.Dense(2))(decoded)


def two_strides(L, x):
    coarse = L.LSTM(3)(L.AveragePooling1D(2)(x))
    return L.Dense(2)(L.Multiply()([coarse, L.GRU(3)(x)]))


EXACT = {
    "relu and linear cells": lambda L, x: chain(
        L.LSTM(5, activation="relu", return_sequences=True),
        L.GRU(4, activation="relu", return_sequences=True),
        L.SimpleRNN(3, activation=None),
    )(x),
    "hard gates, reset first": lambda L, x: chain(
        L.GRU(5, recurrent_activation="hard_sigmoid", reset_after=False, return_sequences=True),
        L.RNN(L.LSTMCell(4, recurrent_activation="hard_sigmoid")),
    )(x),
    "convolution and pooling": lambda L, x: chain(
        L.Conv1D(4, 3), L.BatchNormalization(), L.LeakyReLU(0.1), L.MaxPooling1D(2), L.LSTM(4)
    )(x),
    "causal, flattened": lambda L, x: chain(
        L.Conv1D(4, 2, padding="causal", dilation_rate=2, activation="relu"),
        L.GRU(3, return_sequences=True),
        L.Flatten(),
        L.Dense(2),
        L.PReLU(),
    )(x),
    "padded at both ends": lambda L, x: chain(
        L.Conv1D(4, 3, padding="same", activation="tanh"),
        L.MaxPooling1D(2, padding="same"),
        L.LSTM(4, return_sequences=True),
        L.GlobalAveragePooling1D(),
    )(x),
    "skip and two heads": skip_and_two_heads,
    "decoder from state": decoder_from_state,
    "two strides": two_strides,
}
RUNNABLE = {
    "backwards": lambda L, x: L.Bidirectional(L.LSTM(3))(x),
    "layer normalisation": lambda L, x: L.LayerNormalization()(L.GRU(3)(x)),
    "attention": lambda L, x: L.MultiHeadAttention(2, 3)(
        y := L.Attention(use_scale=True)([L.GRU(3, return_sequences=True)(x), x]), y
    ),
    "gelu": lambda L, x: L.Dense(2, "gelu")(L.GRU(3)(x)),
}


def saved(model, path):
    rng = np.random.default_rng(0)
    drawn = [(weight.name, rng.normal(0, 0.4, weight.shape)) for weight in model.weights]
    model.set_weights([np.abs(w) + 0.5 if "variance" in name else w for name, w in drawn])
    model.save(path)
    return path


def built(build, path):
    keras = need_module("keras")
    model = keras.Model(x := keras.Input((STEPS, 3)), build(keras.layers, x))
    saved(model, path)
    outputs = model.predict(WINDOW, verbose=0)
    return np.concatenate(outputs, axis=None)


@pytest.mark.parametrize("name", EXACT)
def test_graphs_of_layers_match_keras(name, tmp_path):
    for suffix in (".keras",) if "skip" in name else (".keras", ".h5"):
        wanted = built(EXACT[name], path := tmp_path / f"m{suffix}")
        check_answer(imported(path), wanted)


@pytest.mark.parametrize("name", RUNNABLE)
def test_what_is_refused_can_still_be_run_for_distilling(name, tmp_path):
    wanted = built(RUNNABLE[name], path := tmp_path / "m.keras")
    with pytest.raises(EdgeLstmError, match=f"{name}.*--distill"):
        imported(path)
    original = Source.of(path, None, {}, None).read(3, None)
    np.testing.assert_allclose(original.run(WINDOW)[0], wanted, atol=1e-5)


def test_a_second_input_is_further_columns_read_at_the_last_step(tmp_path):
    keras = need_module("keras")
    layers, inputs = keras.layers, [keras.Input((STEPS, 2)), keras.Input((1,))]
    joined = layers.Concatenate()([layers.LSTM(4)(inputs[0]), inputs[1]])
    model = keras.Model(inputs, layers.Dense(2)(joined))
    path = saved(model, tmp_path / "m.keras")
    check_answer(imported(path), model.predict([WINDOW[..., :2], WINDOW[:, -1, 2:]], verbose=0))


# What each version's own `predict` gave for rows 14 to 20.
OLDER = {
    "keras_2.1.4.h5": [2.1161056, 1.4352090],
    "keras_2.15.keras": [-0.6300304, -0.2927505],
    "keras_2.15.h5": [0.1504587, 0.0865325, 0.2839804, 0.1921967],
}


@pytest.mark.parametrize("name", OLDER)
def test_older_files_mean_what_they_did_to_the_version_that_wrote_them(name):
    check_answer(imported(STORED / name), OLDER[name])


def test_absent_keys_take_that_versions_defaults(tmp_path):
    with h5py.File(path := shutil.copy(STORED / "keras_2.1.4.h5", tmp_path / "m.h5"), "r+") as file:
        config = json.loads(file.attrs["model_config"])
        for layer in config["config"]:
            assert "reset_after" not in layer["config"]
            layer["config"].pop("recurrent_activation", None)
        file.attrs["model_config"] = json.dumps(config)
    check_answer(imported(path), OLDER["keras_2.1.4.h5"])


def rewritten(folder, change_config=None):
    """With its weights' groups named as Keras 2.15 names them on Windows."""
    with zipfile.ZipFile(STORED / "keras_2.15.keras") as archive:
        archive.extractall(folder)
    with h5py.File(folder / "model.weights.h5", "r+") as file:
        for name, layer in list(file["layers"].items()):
            if "cell" in layer:
                file.move(f"layers/{name}/cell", f"layers\\{name}\\cell")
            file.move(f"layers/{name}", f"layers\\{name}")
    config = json.loads((folder / "config.json").read_text())
    config["config"]["layers"][1]["config"] |= change_config or {}
    with zipfile.ZipFile(folder / "m.keras", "w") as archive:
        archive.writestr("config.json", json.dumps(config))
        for name in ("metadata.json", "model.weights.h5"):
            archive.write(folder / name, name)
    return folder / "m.keras"


def test_a_file_saved_on_windows(tmp_path):
    check_answer(imported(rewritten(tmp_path)), OLDER["keras_2.15.keras"])


@pytest.mark.parametrize("option", ["time_major", "of_a_later_version"])
def test_an_option_that_is_not_used_is_refused(option, tmp_path):
    with pytest.raises(EdgeLstmError, match=f"LSTM with {option}=True"):
        imported(rewritten(tmp_path, {option: True}))


def test_masking_is_refused_where_the_data_would_meet_it(tmp_path):
    masked = built(lambda L, x: L.LSTM(2)(L.Masking(-9.0)(x)), path := tmp_path / "m.h5")
    check_answer(imported(path), masked)
    with pytest.raises(EdgeLstmError, match="skips rows in which every input is -9"):
        imported(path, np.vstack([DATA, [[-9] * 3]]))
