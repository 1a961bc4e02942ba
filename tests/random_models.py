"""Untrained models of any shape, with distinct weights everywhere, and hostile readings."""

from dataclasses import replace
from itertools import cycle, islice

import numpy as np

from edge_lstm.model import Model
from edge_lstm.quantize.rounding import integer_graph
from edge_lstm.tasks.anomaly.fitting import fitted
from edge_lstm.tasks.forecast.network import evidence_of, new_weights
from firmware_ref.cells import CELLS, NARROW
from firmware_ref.heads.anomaly import Monitor
from firmware_ref.heads.anomaly.lookahead import Lookahead
from firmware_ref.heads.calendar import Calendar
from firmware_ref.heads.classifier import Classifier
from firmware_ref.heads.deviations import Deviations
from firmware_ref.heads.estimator import Estimator
from firmware_ref.heads.forecast import Forecast
from firmware_ref.heads.forecaster import NO_LIMIT, Forecaster
from firmware_ref.heads.readout import Readout
from firmware_ref.heads.seasons import Season
from firmware_ref.ir import ops
from firmware_ref.ir.graph import GATE, UNIT, Format, Graph, State
from firmware_ref.layers import Convolution, Dense, Recurrent
from firmware_ref.network import Network
from firmware_ref.scaling import Scaling
from firmware_ref.steps import Steps
from firmware_ref.told import DAY, WEEK
from firmware_ref.training_record import TrainingRecord


def f32(numbers):
    return np.asarray(numbers, np.float32)


def random_layer(rng, cell, inputs, hidden, gain=1.5, **formats):
    weights = {
        name: f32(rng.normal(0, gain / np.sqrt(shape[1]) if len(shape) == 2 else 0.4, shape))
        for name, shape in CELLS[cell].weight_shapes(inputs, hidden).items()
    }
    return Recurrent(cell, weights, **{"hidden_bits": CELLS[cell].hidden_bits, **formats})


def model_of(network, precise=()):
    names = tuple(f"x{k}" for k in range(len(network.scaling.centre)))
    return Model(
        names,
        network,
        integer_graph(network, precise=precise),
        network.trace().graph,
        TrainingRecord(),
    )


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


def random_classifier(inputs=3, hidden=12, cell="lstm", classes=5, seed=0):
    rng = np.random.default_rng(seed)
    network = random_model(inputs, hidden, cell=cell, seed=seed).network
    head = Dense(
        {"weights": f32(rng.normal(0, 2, (classes, hidden))), "bias": f32(np.zeros(classes))}
    )
    output = Classifier(tuple(f"class {k}" for k in range(classes)), smoothing=0.25)
    return model_of(replace(network, layers=(*network.layers, head), output=output))


def random_detector(inputs=3, hidden=12, cell="lstm", seed=0, **options):
    """With pooled shapes, a relation, and an input that is watched by its rate."""
    targets, ahead = tuple(range(inputs)), (1, 3)
    network = random_model(
        inputs, hidden, cell=cell, seed=seed, targets=targets, horizon=len(ahead), **options
    ).network
    predictor = Lookahead(ahead, network.output.gain, network.output.weights, targets)
    head = Monitor(predictor, targets, f32(np.full(inputs, 0.25)), targets[1:-1][:1], season=30)
    scaling = replace(network.scaling, level_gain=0 * network.scaling.level_gain)
    readings = calm_readings(300, inputs, seed)
    readings[:, -1] = 0.9 * readings[:, 0] + 0.1 * readings[:, -1]  # so that there is a relation
    return model_of(fitted(Network(scaling, network.layers, head), Steps.of(readings), 200))


def random_import(inputs=3, hidden=12, cell="lstm", window=5, seed=0, layers=2):
    """Dense layers around the cells, an input added to the output, and windows."""
    rng = np.random.default_rng(seed)
    scaling = random_model(inputs, seed=seed).network.scaling
    scaling = replace(scaling, change_gain=0 * scaling.change_gain)

    def dense(rows, columns, activation):
        weights = {
            "weights": f32(rng.normal(0, 0.5, (rows, columns))),
            "bias": f32(rng.normal(0, 1, rows)),
        }
        return Dense(weights, activation)

    cells = [
        random_layer(rng, cell, hidden if n else 6, hidden, product_range=1 + n)
        for n in range(layers)
    ]
    stack = (
        dense(6, inputs, "tanh"),
        *cells,
        Dense({}, "relu"),
        dense(9, hidden, "relu"),
        dense(2, 9, "linear"),
    )
    output = Readout(
        ("a", "b"), (), 1, f32([3, 0.7]), f32([20, -1]), (inputs - 1, 0), f32([1.5, 0.5])
    )
    return model_of(Network(scaling, stack, output, window))


def random_convolution(rng, inputs, outputs, kernel, dilation=1, activation="relu"):
    shape = outputs, kernel * inputs
    weights = {
        "weights": f32(rng.normal(0, 1 / np.sqrt(shape[1]), shape)),
        "bias": f32(rng.normal(0, 0.5, outputs)),
    }
    return Convolution(weights, activation, kernel=kernel, dilation=dilation)


def random_convolutional(inputs=3, hidden=12, cell="lstm", seed=0):
    """Convolutions before and after the cell, so of 16-bit and of 8-bit values."""
    rng, network = np.random.default_rng(seed), random_model(inputs, hidden, seed=seed).network
    layers = (
        random_convolution(rng, network.scaling.width, 7, kernel=3, dilation=2),
        random_layer(rng, cell, 7, hidden),
        random_convolution(rng, hidden, hidden, kernel=2, activation="tanh"),
    )
    return model_of(replace(network, layers=layers))


def random_regressor(inputs=3, hidden=12, cell="lstm", seed=0):
    """With bounds, the time since the reset, and 16-bit weights in its first layer."""
    rng, scaling = np.random.default_rng(seed), random_model(inputs, seed=seed).network.scaling
    scaling = replace(scaling, change_gain=0 * scaling.change_gain)

    def linear(rows, columns):
        return {
            "weights": f32(rng.normal(0, 0.4, (rows, columns))),
            "bias": f32(rng.normal(0, 1, rows)),
        }

    layers = Dense(linear(6, 3 * inputs + 1)), random_layer(rng, cell, 6, hidden)
    units, level_gain = (f32([4, 0.5]), f32([60, -1])), scaling.level_gain
    output = Estimator(("life", "wear"), 0.9, *units, linear(6, hidden), level_gain, (3, 40), 70)
    return model_of(Network(scaling, layers, output), precise=["layer1.weights"])


def random_meter(inputs=3, hidden=12, cell="lstm", seed=0):
    network = random_model(
        inputs, hidden, cell=cell, seed=seed, targets=(0, 1), horizon=2, quirks=True
    ).network
    return model_of(replace(network, scaling=replace(network.scaling, remainders=True)))


def random_forecaster(cell="lstm", *, shared=False, horizon=5, hidden=12):
    """With a clock, a season that follows it and one that does not, a known input, and limits."""
    rng, scaling = np.random.default_rng(0), random_model(3).network.scaling
    targets, known = (2, 0), (1,)
    head = Forecaster(
        targets=targets,
        horizon=horizon,
        interval=0.9,
        unit=f32([4, 2, 4]),
        move_gain=f32([2, 2] if shared else [1, 4]),
        weights={},
        levels=(0, 1, 2),
        known=known,
        shared=shared,
        deviations=Deviations(
            (*targets, *known), (3, 20), f32([90] * 3), np.array([1, 0, 1], bool)
        ),
        seasons=(Season(4, (0.25, 0.5), f32(rng.normal(0, 1, (3, 4)))), Season(7, (0.125,))),
        calendar=Calendar(6 * 3600, (DAY, WEEK), lag=0.25),
        limits=f32([[17, -NO_LIMIT], [NO_LIMIT, 24]]),
    )
    evidence = evidence_of(scaling, head)
    shapes = new_weights(head, evidence, hidden, rng)
    head.weights.update({name: f32(rng.normal(0, 0.2, a.shape)) for name, a in shapes.items()})
    layer = random_layer(rng, cell, evidence.layer_inputs, hidden)
    model = model_of(Network(scaling, (layer,), head))
    return model.noting(cadence={"period": 6 * 3600, "fill": True})


TASKS = {
    "clock": random_forecaster,
    "channels": lambda cell: random_forecaster(cell, shared=True, horizon=16),
    "forecast": lambda cell: random_model(
        3, 20, 2, cell, targets=(2, 0), horizon=3, interval=0.9, season=5, quirks=True
    ),
    "anomaly": lambda cell: random_detector(cell=cell),
    "classify": lambda cell: random_classifier(cell=cell),
    "regress": lambda cell: random_regressor(cell=cell),
    "meter": lambda cell: random_meter(cell=cell),
    "window": lambda cell: random_import(cell=cell),
    "convolution": lambda cell: random_convolutional(cell=cell),
}
# Each cell and each task at least once, for tests that are too slow for every combination.
CELL_TASK_PAIRS = list(islice(zip(cycle(CELLS), cycle(TASKS)), max(len(CELLS), len(TASKS))))


def edge_cases(width=64):
    """A graph whose states show each op, and readings that take it through every int16."""
    readings = ops.readings(2 * width)
    x, y = ops.split(ops.quantize(readings, np.full(2 * width, UNIT.scale), UNIT), 2)

    def relabelled(value, scale):
        """The same integers under another scale."""
        four = ops.constant(np.full(width, 4, np.int16), Format("four", scale / UNIT.scale / 4))
        return ops.mul(value, four, Format("other", scale))

    gate = ops.sigmoid(relabelled(y, GATE.scale))
    shown = [
        ops.sigmoid(relabelled(x, GATE.scale)),
        ops.add(x, y),
        ops.sub(x, y),
        ops.step(x, UNIT),
    ]
    shown += [ops.tanh(relabelled(x, GATE.scale * stretch)) for stretch in ops.TANH_STRETCHES]
    shown += [
        ops.mul(x, b, Format("product", 2.0 ** (shift - 30)))
        for b in (gate, y)
        for shift in (9, 15, 16, 17, 23)
    ]
    shown.append(narrow := ops.mul(x, y, NARROW))
    rng = np.random.default_rng(0)
    for source, shift in ((narrow, 1), (narrow, 5), (x, 1), (x, 12)):
        signs = np.tile([1, -1], (24, width // 2)) * rng.choice([-1, 1], (24, 1))
        rows = {
            "multiplier": rng.integers(1, 8, 24).astype("u1"),
            "shift": np.full(24, shift, "u1"),
        }
        shown.append(
            ops.dense(
                source, np.int8(127 * signs), rng.integers(-99, 99, 24, np.int32), GATE, **rows
            )
        )
    states = tuple(State(ops.state(f"s{k}", v.size, v.format), v) for k, v in enumerate(shown))
    graph = Graph(readings, ops.dequantize(ops.maximum(x, y), np.ones(width)), states, integer=True)

    every = np.arange(-32768, 32768).reshape(-1, width)
    corners = rng.choice(
        [-32768, -32767, -16384, -129, -3, -1, 0, 1, 3, 43, 127, 381, 16383, 16384, 32767],
        (300, 2 * width),
    )
    ties = rng.integers(-3000, 3000, (20, 2 * width)) + 0.5
    worst = np.tile([32767, -32768], (2, width)) * [[1], [-1]]
    worst[:, width:] = 32767
    return graph, f32(
        np.vstack([np.hstack([every, rng.permuted(every, axis=0)]), corners, ties, worst])
    )
