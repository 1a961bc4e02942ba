"""A classifier's network: to train, or from an imported one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edge_lstm.data.series import Series
from edge_lstm.data.split import TRAINING, Split
from edge_lstm.training.initial import level_scaling, new_layers
from edge_lstm.training.settings import Settings
from firmware_ref import EdgeLstmError
from firmware_ref.heads.classifier import Classifier
from firmware_ref.heads.readout import Readout
from firmware_ref.layers import Dense, Layer
from firmware_ref.network import Network


def new_classifier(
    series: Series,
    split: Split,
    classes: tuple[str, ...],
    settings: Settings,
    rng: np.random.Generator,
) -> Network:
    scaling = level_scaling(series, split.steps(TRAINING))

    head = {
        "weights": np.zeros((len(classes), settings.hidden), "f4"),
        "bias": np.zeros(len(classes), "f4"),
    }
    run = np.median(split.ends - split.starts) if series.by_sequence else 1
    smoothing = 2.0 ** -np.clip(math.floor(math.log2(run / 4)), 0, 6)
    layers: tuple[Layer, ...] = (*new_layers(settings, scaling.width, rng), Dense(head))
    return Network(scaling, layers, Classifier(classes, float(smoothing)))


def imported_classifier(network: Network, classes: Sequence[str]) -> Network:
    *layers, head = network.layers
    assert isinstance(network.output, Readout)
    if not isinstance(head, Dense) or not head.weights or network.output.added_features:
        raise EdgeLstmError("cannot import a classifier that does not end in a dense layer")
    one_logit = len(head.weights["bias"]) == 1  # for no, or yes
    if one_logit and head.activation in ("linear", "sigmoid"):
        head = Dense(
            {name: np.concatenate([0 * array, array]) for name, array in head.weights.items()}
        )
    elif head.activation == "sigmoid":
        raise EdgeLstmError("cannot import a classifier with a sigmoid for each of several labels")
    count = len(head.weights["bias"])
    if classes and len(set(classes)) != count:
        raise EdgeLstmError(f"the model has {count} classes, but {len(set(classes))} were named")
    output = Classifier(tuple(map(str, classes or range(count))))
    return replace(network, layers=(*layers, head), output=output)
