"""Untrained models that hold the layers and cell forms which only imports have."""

from dataclasses import replace

import numpy as np

from edge_lstm.tasks.anomaly.fitting import fitted
from firmware_ref.cells import CELLS
from firmware_ref.elementwise import Affine, Fold, Gather, Rectifier
from firmware_ref.heads.readout import Readout
from firmware_ref.heads.rebuilder import Rebuilder
from firmware_ref.layers import Dense, Recurrent
from firmware_ref.network import Network
from firmware_ref.over_time import History, Pool, Unrolled
from firmware_ref.steps import Steps
from tests.random_models import calm_readings, f32, model_of, random_convolution, random_model

INPUTS = 3


def cell(rng, name, inputs, hidden, kind=Recurrent, reset_first=False, **form):
    shapes = CELLS[name].weight_shapes(inputs, hidden, reset_first=reset_first)
    weights = {
        role: f32(rng.normal(0, 0.8 / np.sqrt(shape[-1]), shape)) for role, shape in shapes.items()
    }
    return kind(name, weights, **{"hidden_bits": CELLS[name].hidden_bits, **form})


def dense(rng, inputs, outputs, activation="linear", **options):
    weights = f32(rng.normal(0, 1 / np.sqrt(inputs), (outputs, inputs)))
    bias = f32(rng.normal(0, 0.3, outputs))
    return Dense({"weights": weights, "bias": bias}, activation, **options)


def imported(layers, outputs, window=0, wiring=(), precise=(), **head):
    scaling = random_model(INPUTS).network.scaling
    scaling = replace(scaling, change_gain=0 * scaling.change_gain)
    labels, ones = tuple(f"y{k}" for k in range(outputs)), f32(np.ones(outputs))
    output = Readout(labels, (), 1, ones, 0 * ones, estimates=True, **head)
    return model_of(Network(scaling, tuple(layers), output, window, wiring, imported=True), precise)


def cell_forms(window=0):
    rng, unbounded = np.random.default_rng(0), {"hidden_reach": 16.0, "cell_reach": 16.0}
    layers = [
        cell(rng, "lstm", INPUTS, 9, activation="relu", **unbounded),
        cell(rng, "gru", 9, 7, reset_first=True, hard_gates=True),
        cell(rng, "gru", 7, 6, reset_first=True, activation="relu", **unbounded),
        cell(rng, "rnn", 6, 5, activation="linear", **unbounded),
        cell(rng, "lstm", 5, 8, hard_gates=True, cell_clip=0.5, cell_reach=2.0),
        cell(rng, "lstm", 8, 20, hidden_bits=16, cell_reach=8.0, excess_units=f32([1, 8] * 10)),
        dense(rng, 20, 2),
    ]
    layers[5].weights["input_bias"][:60] += 4  # so that it counts, and needs its second part
    return imported(layers, 2, window, precise=["layer2.candidate_weights"])


def branches():
    """Joins of what windows share with what they do not, strides, pooling, and two heads."""
    rng = np.random.default_rng(1)
    wired = [
        (random_convolution(rng, INPUTS, 6, kernel=3, activation="linear"), [0]),
        (Rectifier(f32(rng.uniform(-0.3, 1.5, 6)), None, 2.0), [1]),
        (History(2), [2]),
        (Fold("maximum", 2), [3]),
        (cell(rng, "lstm", 6, 8, steps=4, stride=2), [4]),
        (Gather(np.int32([0, 1, 2, 3, 4, 5, 6, 7, -1, -1, 10, 8])), [5, 0]),
        (Pool("maximum", 4, 2), [6]),
        (Pool("sum", 4, 2, reach=8.0), [5]),
        (History(3, 4, 2), [5]),
        (Affine(f32(rng.normal(0, 2, 24)), f32(rng.normal(0, 1, 24)), reach=8.0), [9]),
        (Fold("sum", 3, reach=16.0), [10]),
        (Gather(np.arange(16, dtype="i4")), [8, 11]),
        (Fold("product", 2, reach=64.0), [12]),
        (Gather(np.arange(20, dtype="i4")), [7, 13]),
        (dense(rng, 20, 5), [14]),
    ]
    layers, wiring = zip(*wired, strict=True)
    return imported(layers, 5, window=10, wiring=tuple(map(tuple, wiring)), softmaxes=((1, 3),))


def decoders():
    """One decoder starts from its encoder's state, and the other from zero."""
    rng = np.random.default_rng(2)
    layers = [
        cell(rng, "lstm", INPUTS, 6, gives_cell_state=True),
        Gather(np.int32([*range(12), 0, 1])),
        cell(rng, "lstm", 2, 6, Unrolled, steps=3, given_state=True),
        cell(rng, "gru", 6, 5, Unrolled, steps=3),
        dense(rng, 5, 2, "tanh", steps=3),
    ]
    return imported(layers, 6, window=3, precise=["layer3.hidden_weights"])


def autoencoder():
    rng, network = np.random.default_rng(3), decoders().network
    gain, offset = f32(rng.uniform(1, 2, 6)), f32([20, 2] * INPUTS)
    predictor = Readout(("a", "b", "c"), (0, 1, 2), 2, gain, offset)
    head = Rebuilder(predictor, (0, 1, 2), f32([0.25] * INPUTS), window=3)
    steps = Steps.of(calm_readings(200, INPUTS))
    return model_of(fitted(replace(network, output=head), steps, 150))


IMPORTS = {
    "cell forms": cell_forms,
    "cell forms in windows": lambda: cell_forms(window=4),
    "branches": branches,
    "decoders": decoders,
    "autoencoder": autoencoder,
}
