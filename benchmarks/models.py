"""Our side of a timing: what `train` or `from_torch` really makes for a shape."""

from __future__ import annotations

import logging
from functools import cache

import numpy as np
import torch

import edge_lstm
from benchmarks.peers import Shape
from firmware_ref.ir.graph import Array

logging.getLogger("edge_lstm").setLevel(logging.ERROR)  # a barely trained model beats no baseline


def readings(steps: int, inputs: int) -> Array:
    rng = np.random.default_rng(0)
    waves = np.sin(np.arange(steps)[:, None] / rng.uniform(2, 6, inputs))
    return np.asarray(waves + rng.normal(0, 0.2, waves.shape), np.float32)


@cache
def trained(shape: Shape, task: str = "forecast", *, all_targets: bool = False) -> edge_lstm.Model:
    """Briefly, since speed does not depend on skill. Each input gives two features."""
    data, target = readings(600, shape.inputs), None if all_targets else 1
    settings = {
        "cell": shape.cell,
        "hidden": shape.hidden,
        "layers": shape.layers,
        "updates": 40,
        "max_loss": 100,
    }
    if task == "classify":
        return edge_lstm.train((data.reshape(20, 30, -1), np.arange(20) % 4), task=task, **settings)  # type: ignore[arg-type]
    if task == "regress":
        with_target = np.column_stack([data, data.mean(axis=1)])
        return edge_lstm.train(with_target, shape.inputs + 1, task=task, **settings)  # type: ignore[arg-type]
    inputs = range(1, shape.inputs + 1)
    return edge_lstm.train(data, target, inputs, task=task, season=0, **settings)  # type: ignore[arg-type]


class _Bare(torch.nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.stack, self.head = (
            torch.nn.LSTM(shape.inputs, shape.hidden),
            torch.nn.Linear(shape.hidden, 1),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.as_tensor(self.head(self.stack(x)[0]))


@cache
def imported(shape: Shape) -> edge_lstm.Model:
    """The very layer that the peers run, with one feature for each input."""
    torch.manual_seed(0)
    return edge_lstm.from_torch(
        _Bare(shape), readings(600, shape.inputs), scaler=(0, 1), window=0, max_loss=100
    )
