"""What a forecaster reads, and what it should say, at the steps that it learns from."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from edge_lstm.data.series import Series
from edge_lstm.data.split import TRAINING, VALIDATION, Split
from edge_lstm.data.statistics import most_rows
from edge_lstm.tasks.forecast.mishaps import long_untimed, with_mishaps
from edge_lstm.tasks.forecast.validation import validation_start
from edge_lstm.training import batching
from edge_lstm.training.features import Features
from firmware_ref.heads.forecaster import Forecaster
from firmware_ref.ir.graph import Array
from firmware_ref.network import Network
from firmware_ref.steps import Steps

_MOST_FEATURES = 1 << 26  # numbers; a log with more is trained on its latest part
_MOVES_PER_STEP = 32  # a wider head is scored at only some of a chunk's steps


@dataclass(frozen=True)
class Lesson:
    features: list[Tensor]  # as `Evidence.values`, each (time, batch, size)
    scored: slice  # the steps that the next two are for
    wanted: Tensor
    known: Tensor  # 1 where `wanted` counts


class Examples:
    """Positions run through copies with mishaps, the training part, and the validation part.

    With shared weights, each member of a batch follows one target: its `row`.
    """

    def __init__(
        self, network: Network, series: Series, split: Split, device: str, rng: np.random.Generator
    ) -> None:
        assert isinstance(network.output, Forecaster)
        self._network, self._head, self._series = network, network.output, series
        self._training_end, self._test_start = split.end_of(TRAINING), split.end_of(VALIDATION)
        self._sizes = [value.size for value in network.trace().features]
        most = max(_MOST_FEATURES // (self._head.rows * sum(self._sizes)), 2000)
        first = max(self._training_end - most * 3 // 4, 0)
        end = min(self._test_start, self._training_end + most // 4)
        self._clean = series.steps.between(first, end)
        self._judged_from = max(validation_start(series, self._head.targets, split) - 1 - first, 0)

        training = self._clean.between(0, self._training_end - first)
        rough = with_mishaps(
            training.between(len(training) * 2 // 3, len(training)), self._head, rng
        )
        untimed, self._skipped = long_untimed(training, self._head)
        late = untimed.between(self._skipped, len(untimed))
        self.segments = list(Steps.joined([late, rough, training]).segments())
        self._features = Features(network, Steps.joined([untimed, rough, self._clean]), device)
        values = self._features.values[self._skipped :]
        self._values = values.reshape(len(values), self._head.rows, -1)
        copied = np.r_[-len(late) : 0, -len(rough) : 0] + self._training_end
        self._step_at, self._clean_from = np.r_[copied, first:end], len(copied)
        self.signals = self._values[len(copied) : len(copied) + len(training), :, : self._sizes[0]]
        self._lowest = self.signals.min(axis=0)
        self._every = (
            1
            + (len(self._head.targets) * self._head.horizon // self._head.rows - 1)
            // _MOVES_PER_STEP
        )

    def training(
        self, batch: batching.Batch, rows: Array, stretch: Array, rng: np.random.Generator
    ) -> Lesson:
        """As if each member's series were `stretch` times as large."""
        some = slice(int(rng.integers(min(self._every, batching.CHUNK))), None, self._every)
        lesson = self._lesson(batch.steps, batch.scored, rows, some, self._training_end)
        head, factor = self._head, self._features.tensor(stretch[:, None])
        for number, part in enumerate(lesson.features):
            part *= 1 if number == 1 and head.has_context else factor
        levels = len(head.levels) - (head.rows - 1) * (head.targets[0] in head.levels)
        floor = self._features.tensor(self._lowest[rows, :levels])  # it stays put
        lesson.features[0][..., :levels] += floor * (1 - factor.abs()) * factor.sign()
        lesson.wanted.mul_(factor)
        return lesson

    def validation(self) -> Lesson:
        head, clean = self._head, self._clean
        width = len(head.targets) * head.horizon // self._every + 8 * head.rows
        most = most_rows(width, batching.MOST_SCORED)
        batch = batching.validation_batch(
            clean.segments(), self._judged_from, len(clean), most=most
        )
        positions = (batch.steps + self._clean_from).repeat(head.rows, axis=1)
        rows = np.tile(np.arange(head.rows), len(batch.fresh))
        some = slice(None, None, self._every | 1)  # odd, so that it meets every hour of the day
        return self._lesson(
            positions, batch.scored.repeat(head.rows, axis=1), rows, some, self._test_start
        )

    def _lesson(
        self, positions: Array, counted: Array, rows: Array, some: slice, end: int
    ) -> Lesson:
        head, scaling, origins = self._head, self._network.scaling, positions[some]
        own = np.arange(len(head.targets)).reshape(head.rows, -1)[rows]  # (batch, targets in a row)
        source = np.array(head.targets)[own]
        future = self._series.future(self._step_at[origins], source, head.horizon, end)
        now = (
            scaling.centre[source]
            + self._features.level[origins[..., None] + self._skipped, source]
        )
        trend = scaling.drift[source][..., None] * np.arange(1, head.horizon + 1)
        moves = future.reshape(*now.shape, -1) - now[..., None] - trend
        wanted = self._features.tensor((moves / head.gain[own, None]).reshape(*origins.shape, -1))
        known = ~wanted.isnan() * self._features.tensor(counted[some, :, None])
        features = self._features.split(self._values[positions, rows])
        return Lesson(features, some, wanted.nan_to_num().clamp(-1e4, 1e4), known)
