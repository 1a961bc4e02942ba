"""Fitting a network to predict what comes next."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from edge_lstm.data.series import Series
from edge_lstm.data.split import TRAINING, VALIDATION, Split
from edge_lstm.data.statistics import most_rows
from edge_lstm.tasks.intervals import with_pinball
from edge_lstm.training import batching
from edge_lstm.training.features import Features
from edge_lstm.training.fit import Objective, carried
from edge_lstm.training.settings import Settings
from edge_lstm.training.torch_core import State, TorchCore
from firmware_ref.heads.forecast import Forecast
from firmware_ref.network import Network

_HUBER = 2.0  # standard deviations, past which an error counts linearly
_STRETCH = 0.7  # the series is scaled by up to e^±this, so that quiet and lively spells both fit
_YOUNG_SEASON = 0.2  # share of a batch that see a profile still building up, as after a reset


class ForecastObjective(Objective):
    def __init__(
        self,
        network: Network,
        series: Series,
        split: Split,
        settings: Settings,
        rng: np.random.Generator,
    ) -> None:
        self._network, self._series, self._rng = network, series, rng
        self._training_end, self._test_start = split.end_of(TRAINING), split.end_of(VALIDATION)
        assert isinstance(network.output, Forecast)
        self._output = network.output
        self._features = Features(
            network, series.steps.between(0, self._test_start), settings.device
        )
        self._features.silence_constant_inputs(network, slice(self._training_end))
        self.core = TorchCore(network.trace(), settings.dropout)
        self.core.to(settings.device)
        self._sampler = batching.BatchSampler(
            series.steps.between(0, self._training_end).segments(), rng
        )
        most = most_rows(len(self._output.gain), batching.MOST_SCORED)
        self._validation = batching.validation_batch(
            series.steps.segments(), self._training_end - 1, self._test_start, most=most
        )
        self._state: State = {}
        self._stretch, self._maturity = np.ones((2, batching.BATCH_SIZE, 1), np.float32)
        self._lowest = self._features.values[: self._training_end].min(axis=0)

    def _wanted(self, batch: batching.Batch, end: int) -> tuple[Tensor, Tensor]:
        """What the head should say, and where that is known."""
        output, scaling = self._output, self._network.scaling
        source = np.repeat(output.targets, output.horizon)
        trend = np.resize(np.arange(1, output.horizon + 1), len(source)) * scaling.drift[source]
        future = self._series.future(batch.steps, output.targets, output.horizon, end)
        moves = future - scaling.centre[source] - self._features.level[batch.steps][..., source]
        known = ~np.isnan(moves) & batch.scored[..., None]
        wanted = np.where(known, (moves - trend) / output.gain, 0).clip(-1e4, 1e4)
        return self._features.tensor(wanted), self._features.tensor(known)

    def _varied(self, batch: batching.Batch) -> list[Tensor]:
        count, rng = int(batch.fresh.sum()), self._rng
        self._stretch[batch.fresh, 0] = np.exp(rng.uniform(-_STRETCH, _STRETCH, count))
        self._maturity[batch.fresh, 0] = np.where(
            rng.random(count) < _YOUNG_SEASON, rng.random(count), 1
        )
        inputs, scaling = len(self._network.scaling.centre), self._network.scaling
        levels = slice(inputs, inputs + np.count_nonzero(scaling.level_gain))
        features = self._features.values[batch.steps] * self._stretch
        features[..., levels] += self._lowest[levels] * (1 - self._stretch)  # the floor stays put
        features[..., levels.stop :] *= self._maturity
        return self._features.split(features)

    def training_loss(self) -> Tensor:
        batch = self._sampler.next()
        head, self._state = self.core(self._varied(batch), carried(self._state, batch.fresh))
        head = head / self._features.tensor(self._stretch)
        wanted, known = self._wanted(batch, self._training_end)
        middle, *reaches = head.split(wanted.shape[-1], -1)
        loss = 2 * torch.nn.functional.huber_loss(middle, wanted, reduction="none", delta=_HUBER)
        loss = with_pinball(loss, wanted - middle, reaches, self._output.interval)
        return (loss * known).sum() / known.sum().clamp(min=1)

    def _validation_errors(self) -> tuple[Tensor, list[Tensor], Tensor]:
        features = self._features.split(self._features.values[self._validation.steps])
        wanted, known = self._wanted(self._validation, self._test_start)
        middle, *reaches = self.core(features, {})[0].split(wanted.shape[-1], -1)
        return wanted - middle, reaches, known

    def validation_loss(self) -> float:
        errors, _, known = self._validation_errors()
        return float((errors.clamp(-16, 16) ** 2 * known).sum() / known.sum().clamp(min=1))
