"""Fitting a network to tell classes apart, on whole sequences or along a labelled stream."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from edge_lstm.data import statistics
from edge_lstm.data.series import Series
from edge_lstm.tasks.classify.labels import Examples
from edge_lstm.training import batching
from edge_lstm.training.features import Features
from edge_lstm.training.fit import Fit, Observer, carried, fit, new_layers
from edge_lstm.training.settings import Settings
from edge_lstm.training.torch_core import State, TorchCore
from firmware_ref.heads.classifier import Classifier
from firmware_ref.ir.graph import Array
from firmware_ref.layers import Dense, Recurrent
from firmware_ref.network import Network

_LONGEST_UNROLLED = 1000
_NOISE = 1.0  # standard deviations added to the features, at most; each sequence draws a share
_OFFSET = 1.0  # the same, but constant through a sequence
_STRETCH = 0.2
_FOLLOWING = 0.2  # share of sequences that start from the state that another left, as on a stream
_EARLY = 0.2  # the first steps count too, which teaches a long memory from its start
_LABEL_SMOOTHING = 0.05


def new_classifier(
    series: Series,
    examples: Examples,
    classes: tuple[str, ...],
    settings: Settings,
    rng: np.random.Generator,
) -> Network:
    steps = examples.steps(0)
    resets = np.flatnonzero(np.diff(series.segment_of_step[steps], prepend=0))
    scaling = statistics.fit_scaling(series.log.names, series.truth[steps], resets, series.markers)
    spreads = np.array([statistics.spread(c) for c in (series.truth[steps] - scaling.centre).T])
    level_gain = 1 / np.where(spreads > 0, spreads, 1 / scaling.change_gain)
    nothing = np.zeros_like(scaling.drift)
    scaling = replace(
        scaling, drift=nothing, change_gain=nothing, level_gain=level_gain.astype("f4")
    )

    head = {
        "weights": np.zeros((len(classes), settings.hidden), "f4"),
        "bias": np.zeros(len(classes), "f4"),
    }
    run = np.median(examples.ends - examples.starts) if series.by_sequence else 1
    smoothing = 2.0 ** -np.clip(math.floor(math.log2(run / 4)), 0, 6)
    layers: tuple[Recurrent | Dense, ...] = (*new_layers(settings, scaling.width, rng), Dense(head))
    return Network(scaling, layers, Classifier(classes, float(smoothing)))


class _Objective:
    def __init__(
        self,
        network: Network,
        series: Series,
        examples: Examples,
        settings: Settings,
        rng: np.random.Generator,
    ) -> None:
        self._series, self._examples, self._rng = series, examples, rng
        self._features = Features(network, series.steps, settings.device)
        self._features.silence_constant_inputs(network, examples.steps(0))
        self.core = TorchCore(network.trace(), network.parameters(), settings.dropout)
        self.core.to(settings.device)
        self._state: State = {}
        self._training = np.flatnonzero(examples.parts == 0)
        if series.by_sequence:
            checked = np.flatnonzero(examples.parts == (1 in examples.parts))
            self._checked = self._whole(checked[:: len(checked) // 256 + 1])
        else:
            self._lanes = batching.Lanes(series.steps.between(0, examples.ends[0]).segments(), rng)
            self._checked = batching.covering(series.steps.segments(), *examples.ends[:2])
        # Noise is sized by what usually varies, so that it cannot drown a quiet channel.
        varied = self._features.values[examples.steps(0)]
        self._jitter = np.minimum(np.median(np.abs(np.diff(varied, axis=0)), axis=0) * 3, 1)

    def _whole(self, chosen: Array) -> batching.Batch:
        ends = self._examples.ends[chosen]
        starts = np.maximum(self._examples.starts[chosen], ends - _LONGEST_UNROLLED)
        steps = starts + np.arange((ends - starts).max())[:, None]
        return batching.Batch(np.minimum(steps, ends - 1), steps < ends, np.ones(len(chosen), bool))

    def _loss(
        self, batch: batching.Batch, features: Array, state: State, smoothing: float
    ) -> tuple[Tensor, State]:
        logits, state = self.core(self._features.split(features), state)
        labels = self._examples.labels[batch.steps]
        weights = (batch.scored & (labels >= 0)).astype(np.float32)
        if self._series.by_sequence:  # later steps have seen more, so more is asked of them
            weights *= (
                _EARLY + (np.cumsum(weights, axis=0) / np.maximum(weights.sum(axis=0), 1)) ** 2
            )
            weights /= np.maximum(weights.sum(axis=0), 1)
        wanted = torch.as_tensor(labels.clip(0), device=logits.device)
        losses = torch.nn.functional.cross_entropy(
            logits.movedim(-1, 1), wanted, reduction="none", label_smoothing=smoothing
        )
        return (losses * self._features.tensor(weights / max(weights.sum(), 1))).sum(), state

    def training_loss(self) -> Tensor:
        rng = self._rng
        if self._series.by_sequence:
            batch = self._whole(rng.choice(self._training, batching.LANES))
            batch = replace(batch, fresh=rng.random(batching.LANES) > _FOLLOWING)
        else:
            batch = self._lanes.next()
        features = self._features.values[batch.steps]
        per_lane = features.shape[1:]
        noise = _NOISE * rng.standard_normal(features.shape, np.float32) + _OFFSET * rng.normal(
            size=per_lane
        )
        features = features * np.exp(
            rng.normal(0, _STRETCH, per_lane)
        ) + noise * self._jitter * rng.random((batching.LANES, 1))
        loss, self._state = self._loss(
            batch, features, carried(self._state, batch.fresh), _LABEL_SMOOTHING
        )
        return loss

    def validation_loss(self) -> float:
        return float(
            self._loss(self._checked, self._features.values[self._checked.steps], {}, 0)[0]
        )


def fit_classifier(
    network: Network,
    series: Series,
    examples: Examples,
    settings: Settings,
    rng: np.random.Generator,
    observer: Observer | None,
) -> Fit:
    objective = _Objective(network, series, examples, settings, rng)
    return fit(
        objective.core, objective.training_loss, objective.validation_loss, settings, observer
    )
