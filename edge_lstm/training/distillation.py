"""Fine-tuning one network to answer like another. It needs readings, but no labels."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from edge_lstm.data.statistics import most_rows
from edge_lstm.data.timeline import Steps
from edge_lstm.engines import quickest_for
from edge_lstm.training import batching
from edge_lstm.training.features import Features
from edge_lstm.training.fit import Objective, carried, fit, repeatable
from edge_lstm.training.settings import Settings
from edge_lstm.training.torch_core import State, TorchCore
from firmware_ref.ir import ops
from firmware_ref.network import Network

_MOST_STEPS = 200_000


@dataclass(frozen=True)
class Schedule:
    updates: int
    learning_rate: float
    rounding: bool  # whether the student's activations round as they do in int8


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
    most = most_rows(teacher.trace().head.size, _MOST_STEPS)
    steps = steps.between(max(len(steps) - most, 0), len(steps))
    settings = replace(settings, weight_decay=0.0, learning_rate=schedule.learning_rate)
    with repeatable(settings) as rng:
        trace = replace(student, window=0).trace()
        core = TorchCore(trace, frozen=frozen, rounding=schedule.rounding).to(settings.device)
        features = Features(student, steps, settings.device)
        fit(
            _Distillation(core, features, teacher, steps, student.window, rng),
            settings,
            schedule.updates,
        )


class _Distillation(Objective):
    def __init__(
        self,
        core: TorchCore,
        features: Features,
        teacher: Network,
        steps: Steps,
        window: int,
        rng: np.random.Generator,
    ) -> None:
        self.core, self._features = core, features
        trace = teacher.trace()
        answers = trace.graph.returning(ops.dequantize(trace.head, np.ones(trace.head.size)))
        self._wanted = steps.replay(quickest_for(answers, len(steps)))
        self._variance = float(self._wanted.var(axis=0).mean()) or 1
        self._state: State = {}
        self._draw: Callable[[], batching.Batch]
        if window:
            self._draw = partial(batching.windows, steps, window, rng)
            self._validation = batching.windows(steps, window, rng, count=512)
        else:
            self._draw = batching.BatchSampler(steps.segments(), rng).next
            last_quarter = len(steps) * 3 // 4, len(steps)
            self._validation = batching.validation_batch(steps.segments(), *last_quarter)

    def _loss(self, batch: batching.Batch, start: State) -> tuple[Tensor, State]:
        features = self._features
        head, end = self.core(features.split(features.values[batch.steps]), start)
        errors = (head - features.tensor(self._wanted[batch.steps])).square().mean(-1)
        return errors[torch.as_tensor(batch.scored)].mean() / self._variance, end

    def training_loss(self) -> Tensor:
        batch = self._draw()
        loss, self._state = self._loss(batch, carried(self._state, batch.fresh))
        return loss

    def validation_loss(self) -> float:
        return float(self._loss(self._validation, {})[0])
