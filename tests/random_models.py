"""Untrained models of any shape, with distinct weights everywhere, and hostile readings."""

import numpy as np

from edge_lstm.model import Model
from edge_lstm.quantize.rounding import integer_graph
from firmware_ref.cells import CELLS
from firmware_ref.forecast import Forecast
from firmware_ref.layers import Recurrent
from firmware_ref.network import Network
from firmware_ref.scaling import Scaling


def f32(numbers):
    return np.asarray(numbers, np.float32)


def random_layer(rng, cell, inputs, hidden, gain=1.5, **formats):
    weights = {
        name: f32(rng.normal(0, gain / np.sqrt(shape[1]) if len(shape) == 2 else 0.4, shape))
        for name, shape in CELLS[cell].weight_shapes(inputs, hidden).items()
    }
    return Recurrent(cell, weights, **{"hidden_bits": CELLS[cell].hidden_bits, **formats})


def model_of(network):
    names = tuple(f"x{k}" for k in range(len(network.scaling.centre)))
    return Model(names, network, integer_graph(network.trace().graph), {})


def random_model(
    inputs=1, hidden=32, layers=1, cell="lstm", *, seed=0, targets=(0,), horizon=1, interval=0.0,
    season=0, quirks=False, **layer_options,
):  # fmt: skip
    """`quirks` adds a drifting meter, an input with no level, and a marker for missing readings."""
    rng = np.random.default_rng(seed)
    level_gain = f32(rng.uniform(0.1, 0.3, inputs))
    drift, marker = f32(np.zeros(inputs)), f32(np.full(inputs, np.nan))
    if quirks:
        level_gain[inputs // 2], drift[0], marker[-1] = 0, 0.3, -200
    centre, change_gain = f32(rng.normal(20, 2, inputs)), f32(rng.uniform(0.5, 1, inputs))
    scaling = Scaling(centre, drift, change_gain, level_gain, marker)
    width = inputs + np.count_nonzero(level_gain) + (len(targets) if season else 0)
    stack = tuple(
        random_layer(rng, cell, hidden if number else width, hidden, **layer_options)
        for number in range(layers)
    )
    points = len(targets) * horizon
    rows = points * (3 if interval else 1)
    head = {"weights": f32(rng.normal(0, 0.4, (rows, hidden))), "bias": f32(rng.normal(0, 1, rows))}
    if season and horizon > 1:
        columns = min(horizon, season - 1) * len(targets)
        head["season_weights"] = f32(rng.normal(0, 0.3, (rows, columns)))
    gain = f32(2.0 ** rng.integers(-2, 3, points))
    output = Forecast(tuple(targets), horizon, interval, season, gain, head)
    return model_of(Network(scaling, stack, output))


def calm_readings(steps, inputs=1, seed=0):
    rng = np.random.default_rng(seed)
    phase = np.arange(steps)[:, None] / rng.uniform(3, 20, inputs)
    return f32(20 + 5 * np.sin(phase) + rng.normal(0, 1, (steps, inputs)))


def hostile_readings(steps, inputs=1, seed=0):
    rng = np.random.default_rng(seed)
    readings = calm_readings(steps, inputs, seed)
    odd = f32([np.nan, np.nan, np.inf, -np.inf, 300, -300, 3e7, -3e7, 1e29, -3e38, 0, 1e-41, -200])
    where = rng.random(readings.shape) < 0.03
    readings[where] = rng.choice(odd, where.sum())
    readings[steps // 2 : steps // 2 + steps // 20] = 95  # stuck
    readings[0, 0] = np.nan
    return readings
