"""Three classic experiments: parameter counts, fading influence, and a seasonal series."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch

import edge_lstm
from benchmarks.common import in_parallel, record
from edge_lstm.training.torch_core import TorchCore
from firmware_ref.cells import CELLS
from firmware_ref.ir import ops
from firmware_ref.ir.graph import Graph
from firmware_ref.layers import Recurrent
from firmware_ref.network import Trace
from firmware_ref.tracing import FEATURE, Tracing

_CELLS = ("rnn", "gru", "lstm")
_POINTS, _TEST, _VALIDATION = 1500, 370, 150


def influence(cell: str, seed: int, hidden: int = 32, back: int = 50) -> float:
    """|d sum(h) / d x| at torch's starting weights, in float64."""
    rng, bound = np.random.default_rng(seed), 1 / math.sqrt(hidden)
    weights = {
        name: rng.uniform(-bound, bound, shape)
        for name, shape in CELLS[cell].weight_shapes(1, hidden).items()
    }
    if cell == "lstm":
        weights["input_bias"][hidden : 2 * hidden], weights["hidden_bias"][hidden : 2 * hidden] = (
            1,
            0,
        )
    tracing, readings = Tracing(), ops.readings(1)
    Recurrent(cell, weights).trace(tracing, ops.quantize(readings, [1], FEATURE))
    span = tracing.cells[0]
    graph = Graph(readings, span.output, tuple(tracing.states), False, (span,))
    core = TorchCore(
        Trace(graph, (), (span.input,), (readings,), span.output, (span,), {}, weights)
    )
    x = torch.tensor(rng.standard_normal((back + 1, 1, 1)), requires_grad=True)
    (gradient,) = torch.autograd.grad(core([x], {})[0][-1].sum(), x)
    return abs(float(gradient[0]))


def seasonal(cell: str, seed: int) -> dict[str, Any]:
    t = np.arange(_POINTS)
    series = (
        25
        + 10 * np.sin(2 * np.pi * t / 365)
        + 0.004 * t
        + np.random.default_rng(1).normal(0, 1.5, _POINTS)
    )
    split = _POINTS - _TEST - _VALIDATION, _VALIDATION, _TEST
    model = edge_lstm.train(
        (series - series.mean()) / series.std(), cell=cell, seed=seed, split=split
    )
    return dict(model.training["results"])


def main() -> None:
    runs = in_parallel(seasonal, [(cell, seed) for cell in _CELLS for seed in range(3)])
    rows = [
        {
            "cell": cell,
            "parameters": sum(
                math.prod(shape) for shape in CELLS[cell].weight_shapes(1, 64).values()
            ),
            "influence 50 steps back": float(
                np.mean([influence(cell, seed) for seed in range(10)])
            ),
            **{
                f"{name} MSE": float(np.mean([r[name]["mse"] for r in runs[3 * k : 3 * k + 3]]))
                for name in ("float", "int8")
            },
            "same as last MSE": runs[0]["baselines"]["same_as_last"]["mse"],
        }
        for k, cell in enumerate(_CELLS)
    ]
    record("textbook", rows)


if __name__ == "__main__":
    main()
