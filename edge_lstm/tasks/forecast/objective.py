"""Fitting a network to predict what comes next."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from edge_lstm.data.series import Series
from edge_lstm.data.split import TRAINING, VALIDATION, Split
from edge_lstm.data.statistics import most_rows
from edge_lstm.tasks.forecast.mishaps import with_mishaps
from edge_lstm.tasks.forecast.validation import sees_few_horizons, validation_start
from edge_lstm.tasks.intervals import calibrate_bounds, with_pinball
from edge_lstm.training import batching
from edge_lstm.training.features import Features
from edge_lstm.training.fit import Objective, carried
from edge_lstm.training.settings import Settings
from edge_lstm.training.torch_core import State, TorchCore
from firmware_ref.heads.forecaster import Forecaster
from firmware_ref.ir.graph import Array
from firmware_ref.network import Network
from firmware_ref.steps import Steps

# Standard deviations past which an error counts linearly. Far ahead, there are few independent
# examples, and the largest errors among them are luck.
_HUBER_NEXT, _HUBER_AHEAD = 2.0, 0.25
_STRETCH = 0.7  # the series is scaled by up to e^±this, so that quiet and lively spells both fit
_MOST_FEATURES = 1 << 26  # numbers; a log with more is trained on its latest part
_MOVES_PER_STEP = 32  # a wider head is trained on only some of a chunk's steps


class ForecastObjective(Objective):
    """With shared weights, each member of a batch follows one target."""

    def __init__(
        self,
        network: Network,
        series: Series,
        split: Split,
        settings: Settings,
        rng: np.random.Generator,
    ) -> None:
        assert isinstance(network.output, Forecaster)
        self._network, self._series, self._rng = network, series, rng
        self._head, trace = network.output, network.trace()
        self._training_end, self._test_start = split.end_of(TRAINING), split.end_of(VALIDATION)
        judged_from = validation_start(series, self._head.targets, split)

        most = max(_MOST_FEATURES // sum(value.rows * value.size for value in trace.features), 2000)
        first = max(min(self._training_end - most * 3 // 4, judged_from - 1), 0)
        end = min(self._test_start, self._training_end + most // 4)
        clean = series.steps.between(first, end)
        training = clean.between(0, self._training_end - first)
        rough = with_mishaps(
            training.between(len(training) * 2 // 3, len(training)), self._head, rng
        )
        # Positions run through the rough copy first, so that those to train on are in one piece.
        self._features = Features(network, Steps.joined([rough, clean]), settings.device)
        self._step_at = np.r_[self._training_end - len(rough) : self._training_end, first:end]
        self._signals, self._context = (
            trace.features[0].size,
            bool(self._head.seasons or self._head.calendar or self._head.known),
        )
        self._lowest = self._by_row(self._features.values[len(rough) :][: len(training)]).min(
            axis=0
        )
        self._silence_constant_signals(slice(len(rough), len(rough) + len(training)))

        self.core = TorchCore(trace, settings.dropout).to(settings.device)
        self._sampler = batching.BatchSampler(Steps.joined([rough, training]).segments(), rng)
        self._state: State = {}
        self._stretch = np.ones((batching.BATCH_SIZE, 1), np.float32)
        self._signs = [1, -1] if sees_few_horizons(self._head, len(training)) else [1]
        self._rows = np.zeros(batching.BATCH_SIZE, int)
        self._every = 1 + (trace.head.size // len(self._head.parts) - 1) // _MOVES_PER_STEP
        self._validation = self._validation_batch(
            clean, max(judged_from - 1 - first, 0), len(rough)
        )

    def _by_row(self, values: Array) -> Array:
        return values.reshape(len(values), self._head.rows, -1)

    def _silence_constant_signals(self, training: slice) -> None:
        """Training cannot correct their weights, which would be noise once such an input moves."""
        signals = self._by_row(self._features.values[training])[..., : self._signals]
        constant = np.flatnonzero(np.abs(signals).max(axis=(0, 1)) < 1e-6)
        self._network.layers[0].input_weights[..., constant] = 0

    def _validation_batch(
        self, clean: Steps, start: int, offset: int
    ) -> tuple[list[Tensor], Tensor, Tensor, slice]:
        """Features, what the head should say, where that is known, and the steps that count."""
        rows, width = self._head.rows, len(self._head.targets) * self._head.horizon
        every = slice(None, None, self._every | 1)  # odd, so that it meets every hour of the day
        most = most_rows(width // self._every + 8 * rows, batching.MOST_SCORED)
        batch = batching.validation_batch(clean.segments(), start, len(clean), most=most)
        positions, row = (
            (batch.steps + offset).repeat(rows, axis=1),
            np.tile(np.arange(rows), len(batch.fresh)),
        )
        wanted, known = self._wanted(positions[every], row, self._test_start)
        scored = self._features.tensor(batch.scored.repeat(rows, axis=1)[every, :, None])
        features = self._features.split(self._by_row(self._features.values)[positions, row])
        return features, wanted, known * scored, every

    def _wanted(self, positions: Array, rows: Array, end: int) -> tuple[Tensor, Tensor]:
        """What the head should say, and where that is known."""
        head, scaling = self._head, self._network.scaling
        own = np.arange(len(head.targets)).reshape(head.rows, -1)[rows]  # (batch, targets in a row)
        source = np.array(head.targets)[own]
        future = self._series.future(self._step_at[positions], source, head.horizon, end)
        now = scaling.centre[source] + self._features.level[positions[..., None], source]
        trend = scaling.drift[source][..., None] * np.arange(1, head.horizon + 1)
        moves = (future.reshape(*now.shape, -1) - now[..., None] - trend) / head.gain[own][
            ..., None
        ]
        moves = self._features.tensor(moves.reshape(*positions.shape, -1))
        return moves.nan_to_num().clamp(-1e4, 1e4), 1.0 - moves.isnan().float()

    def _stretched(self, batch: batching.Batch) -> list[Tensor]:
        count, rng = int(batch.fresh.sum()), self._rng
        self._stretch[batch.fresh, 0] = np.exp(rng.uniform(-_STRETCH, _STRETCH, count))
        self._stretch[batch.fresh, 0] *= rng.choice(self._signs, count)
        self._rows[batch.fresh] = rng.integers(0, self._head.rows, count)
        parts = self._features.split(self._by_row(self._features.values)[batch.steps, self._rows])
        stretch = self._features.tensor(self._stretch)
        parts = [
            part if self._context and k == 1 else part * stretch for k, part in enumerate(parts)
        ]
        levels = len(self._head.levels) - (self._head.rows - 1) * (
            self._head.targets[0] in self._head.levels
        )
        parts[0][..., :levels] += (
            self._features.tensor(self._lowest[self._rows, :levels])
            * (1 - stretch.abs())
            * stretch.sign()
        )  # the floor stays put
        return parts

    def training_loss(self) -> Tensor:
        batch = self._sampler.next()
        some = slice(int(self._rng.integers(min(self._every, batching.CHUNK))), None, self._every)
        head, self._state = self.core(
            self._stretched(batch), carried(self._state, batch.fresh), some
        )
        stretch = self._features.tensor(self._stretch)
        wanted, known = self._wanted(batch.steps[some], self._rows, self._training_end)
        known = known * self._features.tensor(batch.scored[some, :, None])
        middle, *reaches = head.split(wanted.shape[-1], -1)
        middle, wanted = middle / stretch.abs(), wanted * stretch.sign()
        reaches = [reach / stretch.abs() for reach in reaches]
        loss = with_pinball(
            self._huber(wanted - middle), wanted - middle, reaches, self._head.interval
        )
        return (loss * known).sum() / known.sum().clamp(min=1)

    def _huber(self, errors: Tensor) -> Tensor:
        delta = _HUBER_NEXT if self._head.horizon == 1 else _HUBER_AHEAD
        loss = torch.nn.functional.huber_loss(errors, torch.zeros_like(errors), "none", delta)
        return loss * 2 / min(delta, 1)

    def _validation_errors(self) -> tuple[Tensor, list[Tensor], Tensor]:
        features, wanted, known, some = self._validation
        middle, *reaches = self.core(features, {}, some)[0].split(wanted.shape[-1], -1)
        return wanted - middle, reaches, known

    def validation_loss(self) -> float:
        errors, _, known = self._validation_errors()
        errors = errors.clamp(-16, 16)
        losses = errors**2 if self._head.horizon == 1 else self._huber(errors)
        return float((losses * known).sum() / known.sum().clamp(min=1))

    @torch.no_grad()
    def finish(self) -> None:
        if (head := self._head).interval:
            self.core.eval()
            layer = head.weights["output_weights"], head.weights["output_bias"]
            calibrate_bounds(
                layer, *self._validation_errors(), head.interval, len(head.targets) // head.rows
            )
