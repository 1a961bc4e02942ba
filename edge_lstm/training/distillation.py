"""Fine-tuning one network to answer like another. It needs readings, but no labels."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from edge_lstm.data.statistics import most_rows
from edge_lstm.engines import quickest_for
from edge_lstm.training import batching
from edge_lstm.training.features import Features
from edge_lstm.training.fit import Objective, Observer, carried, fit, repeatable
from edge_lstm.training.settings import Settings
from edge_lstm.training.torch_core import State, TorchCore
from firmware_ref.ir import ops
from firmware_ref.ir.graph import Array
from firmware_ref.network import Network
from firmware_ref.steps import Steps

_MOST_STEPS = 200_000


@dataclass(frozen=True)
class Schedule:
    updates: int
    learning_rate: float
    rounding: bool  # whether the student's activations round as they do in int8
    outliers_from: float = math.inf  # larger errors count by their size, and not by its square


QUANTIZATION_AWARE = Schedule(updates=80, learning_rate=3e-4, rounding=True)
TO_STREAMING = Schedule(updates=1200, learning_rate=3e-3, rounding=False)


def distil(
    student: Network,
    teacher: Network,
    steps: Steps,
    settings: Settings,
    schedule: Schedule,
    frozen: Collection[str] = (),
) -> None:
    """Changes the student's parameters in place, except those named in `frozen`."""
    trace = teacher.trace()
    most = most_rows(trace.head.size, _MOST_STEPS)
    steps = steps.between(max(len(steps) - most, 0), len(steps))
    answers = trace.graph.returning(ops.dequantize(trace.head, np.ones(trace.head.size)))
    wanted = steps.replay(quickest_for(answers, len(steps)))
    teach(student, wanted, steps, settings, schedule, frozen=frozen)


def teach(
    student: Network,
    wanted: Array,
    steps: Steps,
    settings: Settings,
    schedule: Schedule,
    *,
    frozen: Collection[str] = (),
    observer: Observer | None = None,
) -> None:
    """`wanted` is what its head should give at each step, and NaN where that is not known."""
    settings = replace(settings, weight_decay=0.0, learning_rate=schedule.learning_rate)
    with repeatable(settings) as rng:
        trace = replace(student, window=0).trace()
        core = TorchCore(trace, frozen=frozen, rounding=schedule.rounding).to(settings.device)
        features = Features(student, steps, settings.device)
        objective = _Distillation(
            core,
            features,
            wanted,
            steps,
            window=student.window,
            outliers_from=schedule.outliers_from,
            rng=rng,
        )
        fit(objective, settings, schedule.updates, observer)


class _Distillation(Objective):
    def __init__(
        self,
        core: TorchCore,
        features: Features,
        wanted: Array,
        steps: Steps,
        *,
        window: int,
        outliers_from: float,
        rng: np.random.Generator,
    ) -> None:
        self.core, self._features = core, features
        self._wanted, self._known = np.nan_to_num(wanted), ~np.isnan(wanted[:, 0])
        self._variance = float(wanted[self._known].var(axis=0).mean()) or 1
        self._outliers_from = outliers_from
        self._state: State = {}
        self._draw: Callable[[], batching.Batch]
        if window:
            self._draw = partial(batching.windows, steps, window, rng)
            self._validation = batching.windows(steps, window, rng, count=512)
        else:
            known = None if self._known.all() else np.flatnonzero(self._known)
            self._draw = batching.BatchSampler(steps.segments(), rng, known).next
            last_quarter = len(steps) * 3 // 4, len(steps)
            self._validation = batching.validation_batch(steps.segments(), *last_quarter, known)

    def _loss(self, batch: batching.Batch, start: State) -> tuple[Tensor, State]:
        features = self._features
        head, end = self.core(features.split(features.values[batch.steps]), start)
        sizes = (head - features.tensor(self._wanted[batch.steps])).abs()
        capped = sizes.clamp(max=self._outliers_from)
        scored = torch.as_tensor(batch.scored & self._known[batch.steps])
        return (capped * (2 * sizes - capped)).mean(-1)[scored].mean() / self._variance, end

    def training_loss(self) -> Tensor:
        batch = self._draw()
        loss, self._state = self._loss(batch, carried(self._state, batch.fresh))
        return loss

    def validation_loss(self) -> float:
        return float(self._loss(self._validation, {})[0])
