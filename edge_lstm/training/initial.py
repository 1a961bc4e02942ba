"""The scaling and the layers that training starts from."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from edge_lstm.data import statistics
from edge_lstm.data.series import Series
from edge_lstm.training.settings import Settings
from firmware_ref.cells import cell_named
from firmware_ref.ir.graph import Array
from firmware_ref.layers import Layer, Recurrent
from firmware_ref.scaling import Scaling


def level_scaling(series: Series, steps: Array) -> Scaling:
    """Each input's level as the only feature, standardised on `steps`."""
    resets = series.resets_among(steps)
    scaling = statistics.fit_scaling(series.log.names, series.truth[steps], resets, series.markers)
    spreads = np.array(
        [statistics.spread(c - statistics.trimmed_mean(c)) for c in series.truth[steps].T]
    )
    level_gain = 1 / np.where(spreads > 0, spreads, 1 / scaling.change_gain)
    nothing = np.zeros_like(scaling.drift)
    scaling = replace(
        scaling, drift=nothing, change_gain=nothing, level_gain=level_gain.astype("f4")
    )
    return replace(scaling, remainders=statistics.outgrows_float32(scaling))


def new_layers(settings: Settings, inputs: int, rng: np.random.Generator) -> tuple[Layer, ...]:
    """torch's starting weights, but with biases that make each gated cell remember at first."""
    cell, hidden, layers = cell_named(settings.cell), settings.hidden, []
    keeping = {"forget": 1.0} if "forget" in cell.gates else {"update": 1.0, "input": -1.0}
    for number in range(settings.layers):
        shapes = cell.weight_shapes(hidden if number else inputs, hidden)
        weights = {
            name: (rng.uniform(-1, 1, shape) / math.sqrt(hidden) * (len(shape) == 2)).astype("f4")
            for name, shape in shapes.items()
        }
        weights["input_bias"][:] = np.repeat([keeping.get(gate, 0) for gate in cell.gates], hidden)
        layers.append(Recurrent(settings.cell, weights, cell.hidden_bits))
    return tuple(layers)
