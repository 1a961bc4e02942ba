"""Fitting a network to predict what comes next."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from edge_lstm.data.series import Series
from edge_lstm.data.split import Split
from edge_lstm.tasks.forecast.examples import Examples
from edge_lstm.tasks.forecast.validation import sees_few_horizons
from edge_lstm.tasks.intervals import calibrate_bounds, with_pinball
from edge_lstm.training import batching
from edge_lstm.training.fit import Objective, carried
from edge_lstm.training.settings import Settings
from edge_lstm.training.torch_core import State, TorchCore
from firmware_ref.heads.forecaster import Forecaster
from firmware_ref.network import Network

# Standard deviations past which an error counts linearly. Far ahead, there are few independent
# examples, and the largest errors among them are luck.
_HUBER_NEXT, _HUBER_AHEAD = 2.0, 0.25
_STRETCH = 0.7  # the series is scaled by up to e^±this, so that quiet and lively spells both fit


class ForecastObjective(Objective):
    def __init__(
        self,
        network: Network,
        series: Series,
        split: Split,
        settings: Settings,
        rng: np.random.Generator,
    ) -> None:
        assert isinstance(network.output, Forecaster)
        self._head, self._rng = network.output, rng
        self._examples = examples = Examples(network, series, split, settings.device, rng)
        self._sampler = batching.BatchSampler(examples.segments, rng)
        self._validation = examples.validation()
        self._signs = [1, -1] if sees_few_horizons(self._head, len(examples.signals)) else [1]
        self._state: State = {}
        self._stretch = np.ones(batching.BATCH_SIZE, np.float32)
        self._rows = np.zeros(batching.BATCH_SIZE, int)
        # Training cannot correct these weights, which would be noise once such an input moves.
        constant = np.flatnonzero(np.abs(examples.signals).max(axis=(0, 1)) < 1e-6)
        network.layers[0].input_weights[..., constant] = 0
        self._start(network, settings)

    @torch.no_grad()
    def _start(self, network: Network, settings: Settings) -> None:
        """From the seasons' usual move, unless "same as last" does better."""
        self.core = TorchCore(network.trace(), settings.dropout).to(settings.device)
        lesson = self._validation
        if self._head.seasons and self._judged(lesson.wanted) < self.validation_loss():
            self._head.weights["factors_bias"][:] = 0
            self.core = TorchCore(network.trace(), settings.dropout).to(settings.device)

    def training_loss(self) -> Tensor:
        batch, rng = self._sampler.next(), self._rng
        count = int(batch.fresh.sum())
        sizes = np.exp(rng.uniform(-_STRETCH, _STRETCH, count))
        self._stretch[batch.fresh] = sizes * rng.choice(self._signs, count)
        self._rows[batch.fresh] = rng.integers(0, self._head.rows, count)
        lesson = self._examples.training(batch, self._rows, self._stretch, rng)
        head, self._state = self.core(
            lesson.features, carried(self._state, batch.fresh), lesson.scored
        )
        size = head.new_tensor(np.abs(self._stretch)[:, None])
        middle, *reaches = (head / size).split(lesson.wanted.shape[-1], -1)
        errors = lesson.wanted / size - middle
        loss = with_pinball(self._huber(errors), errors, reaches, self._head.interval)
        return (loss * lesson.known).sum() / lesson.known.sum().clamp(min=1)

    def _huber(self, errors: Tensor) -> Tensor:
        delta = _HUBER_NEXT if self._head.horizon == 1 else _HUBER_AHEAD
        loss = torch.nn.functional.huber_loss(errors, torch.zeros_like(errors), "none", delta)
        return loss * 2 / min(delta, 1)

    def _validation_errors(self) -> tuple[Tensor, list[Tensor]]:
        lesson = self._validation
        head = self.core(lesson.features, {}, lesson.scored)[0]
        middle, *reaches = head.split(lesson.wanted.shape[-1], -1)
        return lesson.wanted - middle, reaches

    def _judged(self, errors: Tensor) -> float:
        errors, known = errors.clamp(-16, 16), self._validation.known
        losses = errors**2 if self._head.horizon == 1 else self._huber(errors)
        return float((losses * known).sum() / known.sum().clamp(min=1))

    def validation_loss(self) -> float:
        return self._judged(self._validation_errors()[0])

    @torch.no_grad()
    def finish(self) -> None:
        if (head := self._head).interval:
            self.core.eval()
            layer = head.weights["output_weights"], head.weights["output_bias"]
            known, targets = self._validation.known, len(head.targets) // head.rows
            calibrate_bounds(layer, *self._validation_errors(), known, head.interval, targets)
