"""Fitting a network to estimate targets that may be known on only some rows."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from edge_lstm.data.series import Series
from edge_lstm.data.split import TRAINING, VALIDATION, Split
from edge_lstm.tasks.intervals import calibrate_bounds, with_pinball
from edge_lstm.training import batching
from edge_lstm.training.features import Features
from edge_lstm.training.fit import Objective, carried
from edge_lstm.training.settings import Settings
from edge_lstm.training.torch_core import State, TorchCore
from firmware_ref.heads.estimator import Estimator
from firmware_ref.ir.graph import Array
from firmware_ref.network import Network
from firmware_ref.steps import Steps

_RESTARTED = 0.15  # share of a batch that sees features as they are after a restart in mid-run
_RESTART_EVERY = 1500  # steps, in that copy of the features; short runs restart more often
_NOISE_FLOOR = 1e-4  # of an input's variance; whitening amplifies nothing by more than 100
_MOST_ERROR = 16.0  # standard deviations, in validation


def whitening(levels: Array, resets: Array) -> Array:
    """The symmetric matrix after which the inputs' changes are uncorrelated and equally large.

    What moves slowly then stands out, even if it is a small part of each sensor's swing, as wear is
    beside the operating point.
    """
    changes = np.delete(np.diff(levels.astype(np.float64), axis=0), resets[resets > 0] - 1, axis=0)
    variances, directions = np.linalg.eigh(changes.T @ changes / (2 * max(len(changes), 1)))
    matrix = directions / np.sqrt(np.maximum(variances, 0) + _NOISE_FLOOR) @ directions.T
    moving = levels.any(axis=0)
    scale = np.sqrt((levels @ matrix)[:, moving].var(axis=0).mean()) if moving.any() else 1
    return np.asarray(matrix * np.outer(moving, moving) / (scale or 1), np.float32)


class RegressObjective(Objective):
    """It trains on whitened features, and at the end folds the whitening into the first layer."""

    def __init__(
        self,
        network: Network,
        series: Series,
        split: Split,
        settings: Settings,
        rng: np.random.Generator,
    ) -> None:
        assert isinstance(network.output, Estimator)
        self._network, self._head, self._rng = network, network.output, rng
        training_end, test_start = split.end_of(TRAINING), split.end_of(VALIDATION)
        training, width = series.steps.between(0, training_end), len(network.scaling.centre)
        self._features = Features(network, series.steps.between(0, test_start), settings.device)
        self._restarted = Features(network, _with_restarts(training, rng), settings.device).values

        # The level and each running mean are whitened alike.
        self._transform = np.eye(self._restarted.shape[1], dtype=np.float32)
        blocks = np.eye(1 + len(self._head.spans))
        whole = np.kron(
            blocks, whitening(self._features.values[:training_end, :width], training.resets)
        )
        self._transform[: len(whole), : len(whole)] = whole

        wanted = (series.target_truth[:test_start] - self._head.offset) / self._head.gain
        self._known, self._wanted = ~np.isnan(wanted), np.nan_to_num(wanted).clip(-1e4, 1e4)
        labelled = np.flatnonzero(self._known.any(axis=1))
        self._sampler = batching.BatchSampler(
            training.segments(), rng, labelled[labelled < training_end]
        )
        self._validation = batching.validation_batch(
            series.steps.segments(), training_end, test_start, labelled
        )
        self.core = TorchCore(network.trace(), settings.dropout).to(settings.device)
        self._state: State = {}
        self._sees_restarts = np.zeros((batching.BATCH_SIZE, 1), bool)

    def _errors(
        self, batch: batching.Batch, features: Array, state: State
    ) -> tuple[Tensor, list[Tensor], Tensor, State]:
        """Truth less estimate, the bounds' reaches, where the truth is known, and the new state."""
        tensor = self._features.tensor
        head, state = self.core([tensor(features) @ tensor(self._transform)], state)
        middle, *reaches = head.split(len(self._head.labels), -1)
        known = tensor(self._known[batch.steps] & batch.scored[..., None])
        return (tensor(self._wanted[batch.steps]) - middle) * known, reaches, known, state

    def training_loss(self) -> Tensor:
        batch = self._sampler.next()
        self._sees_restarts[batch.fresh, 0] = self._rng.random(batch.fresh.sum()) < _RESTARTED
        features = np.where(
            self._sees_restarts, self._restarted[batch.steps], self._features.values[batch.steps]
        )
        errors, reaches, known, self._state = self._errors(
            batch, features, carried(self._state, batch.fresh)
        )
        # Huber's loss with the bend at the usual error, so that the gradient does not fade.
        usual = errors.detach().abs().sum((0, 1)) / known.sum((0, 1)).clamp(min=1) + 1e-6
        loss = usual * torch.nn.functional.smooth_l1_loss(
            errors / usual, 0 * known, reduction="none"
        )
        loss = with_pinball(loss, errors, reaches, self._head.interval)
        return ((loss * known).sum((0, 1)) / known.sum((0, 1)).clamp(min=1)).mean()

    def _validation_errors(self) -> tuple[Tensor, list[Tensor], Tensor]:
        return self._errors(self._validation, self._features.values[self._validation.steps], {})[:3]

    def validation_loss(self) -> float:
        errors, _, known = self._validation_errors()
        squares = errors.clamp(-_MOST_ERROR, _MOST_ERROR).square().sum((0, 1))
        return float((squares / known.sum((0, 1)).clamp(min=1)).sqrt().mean())

    @torch.no_grad()
    def finish(self) -> None:
        first, head, targets = (
            self._network.layers[0].input_weights,
            self._head,
            len(self._head.labels),
        )
        first[...] = first @ self._transform.T
        if head.interval:
            self.core.eval()
            layer = head.weights["weights"], head.weights["bias"]
            calibrate_bounds(layer, *self._validation_errors(), head.interval, targets)


def _with_restarts(steps: Steps, rng: np.random.Generator) -> Steps:
    count = max(len(steps) // _RESTART_EVERY, 3 * len(steps.resets), 3)
    return replace(steps, resets=np.union1d(steps.resets, rng.integers(0, len(steps), count)))
