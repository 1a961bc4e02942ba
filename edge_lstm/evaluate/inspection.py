"""What a model is made of, and what a step costs."""

from __future__ import annotations

from typing import Any

import numpy as np

from edge_lstm.data.options import ReadOptions
from edge_lstm.data.series import Series
from edge_lstm.evaluate import influence, synthetic
from edge_lstm.tasks import task_named
from firmware_ref import Model
from firmware_ref.ir.arithmetic import conversion_factor
from firmware_ref.ir.graph import Graph
from firmware_ref.ir.op import Op


def _bytes(graph: Graph) -> dict[str, int]:
    state = sum(
        s.before.rows * s.before.size * (s.before.format.bits // 8 if graph.integer else 4)
        for s in graph.states
    )
    weights = sum(a.nbytes for v in graph.values if v.op == Op.DENSE for a in v.arrays.values())
    return {"weights": weights, "state": state}


def _features(model: Model) -> list[dict[str, Any]]:
    """What the integer-only C entry takes: round((value - offset) * gain)."""
    graph = model.graph()
    described = [
        {"input": model.inputs[k], "value": feature.meaning, "offset": float(offset)}
        for feature in model.network.trace().converted
        for k, offset in zip(feature.inputs, feature.offset, strict=True)
    ]
    gains = conversion_factor(
        graph, next(value for value in graph.values if value.op == Op.QUANTIZE)
    )
    return [entry | {"gain": float(gain)} for entry, gain in zip(described, gains, strict=True)]


def inspect(
    model: Model, data: Any = None, *, with_memory: bool = False, read: ReadOptions | None = None
) -> dict[str, Any]:
    network, graph = model.network, model.graph()
    report: dict[str, Any] = {
        "task": model.task,
        "inputs": list(model.inputs),
        "outputs": list(model.outputs),
        "layers": [
            {"layer": str(layer), "parameters": sum(array.size for array in layer.weights.values())}
            for layer in network.layers
        ],
        "parameters": sum(array.size for array in network.parameters().values()),
        "multiply_adds_per_step": graph.multiply_adds,
        "bytes": {"int8": _bytes(graph), "float32": _bytes(model.graph("float32"))},
        "state": {state.name: list(state.before.shape) for state in graph.states},
        "features": _features(model),
        "window": network.window,
        "season": 0,
        "period_seconds": model.training.cadence["period"],
        "missing_markers": {
            name: found[0] if len(found) == 1 else found
            for name, markers in zip(model.inputs, network.scaling.markers, strict=True)
            if (found := markers[~np.isnan(markers)].tolist())
        },
        "threshold": None,
        "warm_up_steps": model.training.warm_up,
        "quantization": model.training.quantization,
        **task_named(model.task).facts(network),
    }
    if with_memory:
        readings = synthetic.plausible_readings(model, 4000)
        if data is not None:
            readings = Series.for_model(model, data, read or ReadOptions()).steps.readings
        report["memory"] = influence.influence(model, readings)
    return report
