"""Fine-tuning one network to answer like another. It needs readings, but no labels."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from edge_lstm.data.timeline import Steps
from edge_lstm.engines import quickest_for
from edge_lstm.training import batching
from edge_lstm.training.features import Features
from edge_lstm.training.fit import carried, fit, repeatable
from edge_lstm.training.settings import Settings
from edge_lstm.training.torch_core import State, TorchCore
from firmware_ref.ir import ops
from firmware_ref.ir.graph import Array
from firmware_ref.network import Network

_ROUNDING = {"updates": 80, "learning_rate": 3e-4}
_STREAMING = {"updates": 1200, "learning_rate": 3e-3}
_MOST_STEPS = 200_000


def imitate(
    student: Network,
    teacher: Network,
    free: list[Array],
    steps: Steps,
    settings: Settings,
    *,
    rounding: bool,
) -> None:
    """Changes the `free` arrays of `student`. With `rounding`, its activations round as in int8."""
    steps = steps.between(max(len(steps) - _MOST_STEPS, 0), len(steps))
    trace = teacher.trace()
    answers = trace.graph.returning(ops.dequantize(trace.head, np.ones(trace.head.size)))
    wanted = steps.replay(quickest_for(answers, len(steps)))
    effort = _ROUNDING if rounding else _STREAMING
    settings = replace(settings, weight_decay=0.0, **effort)  # type: ignore[arg-type]
    with repeatable(settings) as rng:
        features = Features(student, steps, settings.device)
        core = TorchCore(replace(student, window=0).trace(), free, rounding=rounding)
        core.to(settings.device)
        walkers, spread = (
            batching.Lanes(steps.segments(), rng),
            float(wanted.var(axis=0).mean()) or 1,
        )
        state: State = {}

        def draw() -> batching.Batch:
            return (
                batching.windows(steps, student.window, rng) if student.window else walkers.next()
            )

        def loss(batch: batching.Batch, start: State) -> tuple[Tensor, State]:
            head, end = core(features.split(features.values[batch.steps]), start)
            errors = (head - features.tensor(wanted[batch.steps])).square().mean(-1)
            return errors[torch.as_tensor(batch.scored)].mean() / spread, end

        def training_loss() -> Tensor:
            nonlocal state
            batch = draw()
            error, state = loss(batch, carried(state, batch.fresh))
            return error

        checked = batching.covering(steps.segments(), len(steps) * 3 // 4, len(steps))
        if student.window:
            checked = batching.windows(steps, student.window, rng, count=512)
        fit(core, training_loss, lambda: float(loss(checked, {})[0]), settings)
