"""Fitting a network to tell classes apart, on whole sequences or along a labelled stream."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from edge_lstm.data.series import Series
from edge_lstm.data.split import TRAINING, VALIDATION, Split
from edge_lstm.tasks.classify.labels import classifier_of, step_labels
from edge_lstm.training import batching
from edge_lstm.training.features import Features
from edge_lstm.training.fit import Objective, carried
from edge_lstm.training.settings import Settings
from edge_lstm.training.torch_core import State, TorchCore
from firmware_ref.ir.graph import Array
from firmware_ref.network import Network

_LONGEST_UNROLLED = 1000
_NOISE = 1.0  # standard deviations added to the features, at most; each sequence draws a share
_OFFSET = 1.0  # the same, but constant through a sequence
_STRETCH = 0.2
_FOLLOWING = 0.2  # share of sequences that start from the state that another left, as on a stream
_EARLY = 0.2  # the first steps count too, which teaches a long memory from its start
_LABEL_SMOOTHING = 0.05


class ClassifyObjective(Objective):
    def __init__(
        self,
        network: Network,
        series: Series,
        split: Split,
        settings: Settings,
        rng: np.random.Generator,
    ) -> None:
        self._series, self._split, self._rng = series, split, rng
        self._labels = step_labels(series, classifier_of(network).classes)
        self._features = Features(network, series.steps, settings.device)
        self._features.silence_constant_inputs(network, split.steps(TRAINING))
        self.core = TorchCore(network.trace(), settings.dropout)
        self.core.to(settings.device)
        self._state: State = {}
        self._training = np.flatnonzero(split.parts == TRAINING)
        if series.by_sequence:
            checked = np.flatnonzero(
                split.parts == (VALIDATION if VALIDATION in split.parts else TRAINING)
            )
            self._validation = self._whole(checked[:: len(checked) // 256 + 1])
        else:
            self._sampler = batching.BatchSampler(
                series.steps.between(0, split.ends[0]).segments(), rng
            )
            self._validation = batching.validation_batch(series.steps.segments(), *split.ends[:2])
        # Noise is sized by what usually varies, so that it cannot drown a quiet channel.
        varied = self._features.values[split.steps(TRAINING)]
        self._jitter = np.minimum(np.median(np.abs(np.diff(varied, axis=0)), axis=0) * 3, 1)

    def _whole(self, chosen: Array) -> batching.Batch:
        ends = self._split.ends[chosen]
        starts = np.maximum(self._split.starts[chosen], ends - _LONGEST_UNROLLED)
        steps = starts + np.arange((ends - starts).max())[:, None]
        return batching.Batch(np.minimum(steps, ends - 1), steps < ends, np.ones(len(chosen), bool))

    def _loss(
        self, batch: batching.Batch, features: Array, state: State, smoothing: float
    ) -> tuple[Tensor, State]:
        logits, state = self.core(self._features.split(features), state)
        labels = self._labels[batch.steps]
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
            batch = self._whole(rng.choice(self._training, batching.BATCH_SIZE))
            batch = replace(batch, fresh=rng.random(batching.BATCH_SIZE) > _FOLLOWING)
        else:
            batch = self._sampler.next()
        features = self._features.values[batch.steps]
        per_member = features.shape[1:]
        noise = _NOISE * rng.standard_normal(features.shape, np.float32) + _OFFSET * rng.normal(
            size=per_member
        )
        features = features * np.exp(
            rng.normal(0, _STRETCH, per_member)
        ) + noise * self._jitter * rng.random((batching.BATCH_SIZE, 1))
        loss, self._state = self._loss(
            batch, features, carried(self._state, batch.fresh), _LABEL_SMOOTHING
        )
        return loss

    def validation_loss(self) -> float:
        return float(
            self._loss(self._validation, self._features.values[self._validation.steps], {}, 0)[0]
        )
