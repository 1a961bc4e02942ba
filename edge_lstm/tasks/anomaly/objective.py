"""Fitting a network to predict its signals up to 16 steps ahead."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from edge_lstm.data.series import Series
from edge_lstm.data.split import TRAINING, VALIDATION, Split
from edge_lstm.data.statistics import most_rows
from edge_lstm.tasks.anomaly.network import watched
from edge_lstm.training import batching
from edge_lstm.training.features import Features
from edge_lstm.training.fit import Objective, carried
from edge_lstm.training.settings import Settings
from edge_lstm.training.torch_core import State, TorchCore
from firmware_ref.heads.anomaly import Monitor
from firmware_ref.network import Network


class LookaheadObjective(Objective):
    def __init__(
        self,
        network: Network,
        series: Series,
        split: Split,
        settings: Settings,
        rng: np.random.Generator,
    ) -> None:
        head = network.output
        assert isinstance(head, Monitor)
        self._training_end, self._test_start = split.end_of(TRAINING), split.end_of(VALIDATION)
        steps, self._segment = series.steps.between(0, self._test_start), series.segment_of_step
        self._ahead, self._unit = np.array(head.ahead), head.predictor.unit
        self._signal = head.gain * watched(
            series.truth[: len(steps)], steps.resets, network.scaling, head.targets, head.by_rate
        )
        self._features = Features(network, steps, settings.device)
        self._features.silence_constant_inputs(network, slice(self._training_end))
        self.core = TorchCore(network.trace(), settings.dropout)
        self.core.to(settings.device)
        self._sampler = batching.BatchSampler(steps.between(0, self._training_end).segments(), rng)
        most = most_rows(len(self._unit), batching.MOST_SCORED)
        self._validation = batching.validation_batch(
            steps.segments(), self._training_end - 1, self._test_start, most=most
        )
        self._state: State = {}

    def _loss(self, batch: batching.Batch, state: State, end: int) -> tuple[Tensor, State]:
        """Nearly the absolute error, which is what the detector measures."""
        now = batch.steps[..., None]
        later = np.minimum(now + self._ahead, end - 1)
        comparable = (now + self._ahead < end) & (self._segment[later] == self._segment[now])
        moves = self._signal[later] - self._signal[now]
        moves[~(comparable & batch.scored[..., None])] = np.nan
        wanted = moves.reshape(*batch.steps.shape, -1) / self._unit
        known = self._features.tensor(~np.isnan(wanted))
        rows, state = self.core(self._features.split(self._features.values[batch.steps]), state)
        target = self._features.tensor(np.nan_to_num(wanted).clip(-1e4, 1e4))
        loss = torch.nn.functional.smooth_l1_loss(rows, target, reduction="none", beta=0.1)
        return (loss * known).sum() / known.sum().clamp(min=1), state

    def training_loss(self) -> Tensor:
        batch = self._sampler.next()
        loss, self._state = self._loss(batch, carried(self._state, batch.fresh), self._training_end)
        return loss

    def validation_loss(self) -> float:
        return float(self._loss(self._validation, {}, self._test_start)[0])
