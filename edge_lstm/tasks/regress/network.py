"""The regressor that training starts from."""

from __future__ import annotations

import math

import numpy as np

from edge_lstm.data import statistics
from edge_lstm.data.series import Series
from edge_lstm.data.split import TRAINING, Split
from edge_lstm.training.initial import level_scaling, new_layers
from edge_lstm.training.settings import Settings
from firmware_ref.heads.estimator import Estimator
from firmware_ref.heads.readout import Readout
from firmware_ref.ir.graph import Array
from firmware_ref.layers import Dense
from firmware_ref.network import Network

_SPANS = (8, 64, 512)
_LEAST_PROJECTED = 16


def estimating_head(network: Network) -> Estimator | Readout:
    assert isinstance(network.output, Estimator | Readout)
    return network.output


def new_regressor(
    series: Series, split: Split, settings: Settings, rng: np.random.Generator
) -> Network:
    """A linear layer first narrows the many features; that costs less and also overfits less."""
    assert series.targets is not None
    steps = split.steps(TRAINING)
    scaling, truth = level_scaling(series, steps), series.target_truth[steps]
    offset = np.nanmean(truth, axis=0, dtype=np.float64)
    spreads = np.array([statistics.spread(column) for column in (truth - offset).T])
    gain = 2 ** np.rint(np.log2(np.where(spreads > 1e-25, spreads, 1)))
    lengths = [run.stop - run.start for run in series.steps.between(0, len(steps)).segments()]
    run_length = int(np.median(lengths)) if series.by_sequence and len(lengths) > 1 else 0

    def linear(rows: int, columns: int) -> dict[str, Array]:
        weights = rng.uniform(-1, 1, (rows, columns)) / math.sqrt(columns)
        return {"weights": weights.astype("f4"), "bias": np.zeros(rows, "f4")}

    width = scaling.width * (1 + len(_SPANS)) + bool(run_length)
    projected = max(_LEAST_PROJECTED, settings.hidden // 2, 2 * len(gain))
    layers = Dense(linear(projected, width)), *new_layers(settings, projected, rng)
    head = linear(len(gain) * (3 if settings.interval else 1), settings.hidden)
    head["weights"][len(gain) :], head["bias"][len(gain) :] = 0, 1
    output = Estimator(
        labels=series.targets.names,
        interval=settings.interval,
        gain=gain.astype("f4"),
        offset=offset.astype("f4"),
        weights=head,
        level_gain=scaling.level_gain,
        spans=_SPANS,
        run_length=run_length,
    )
    return Network(scaling, layers, output)
