"""Each tensor's range and saturation, and what its rounding alone costs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from edge_lstm.quantize.rounding import real_arrays, round_dense
from firmware_ref import Model
from firmware_ref.ir.arithmetic import Kernel, kernel, saturate
from firmware_ref.ir.graph import Array, Graph, Value
from firmware_ref.ir.op import Op
from firmware_ref.stream import NumpyStream

MOST_STEPS = 1000


def _named(graph: Graph) -> dict[str, Value]:
    found, layer = dict[str, Value](), 0
    afters = {state.after: state.name for cell in graph.cells for state in cell.states}
    for value in graph.values:
        if (
            value.format.fixed
            and value.inputs
            and (value.op in (Op.DENSE, Op.QUANTIZE) or value in afters)
        ):
            layer += value.name == "from_input"
            label = afters.get(value) or (value.name or "dense layer").replace("_", " ")
            label += f", layer {layer}" if value.name.startswith("from_") else ""
            found[label if label not in found else f"{label} {len(found)}"] = value
    return found


def _rounding(chosen: Value, *, weights: bool) -> Callable[[Graph, Value], Kernel]:
    def kernel_for(graph: Graph, value: Value) -> Kernel:
        if value is not chosen:
            return kernel(graph, value)
        if weights:
            rounded = real_arrays(replace(value, arrays=round_dense(value)))["weights"]
            return kernel(
                graph, replace(value, arrays={**value.arrays, "weights": rounded.astype("f4")})
            )
        exact, scale = kernel(graph, value), np.float32(value.format.scale)
        return lambda *inputs: saturate(np.rint(exact(*inputs) / scale), value.format) * scale

    return kernel_for


def tensor_rows(model: Model, readings: Array) -> list[dict[str, Any]]:
    """Costliest first. A cost is the RMS change of the result if only that tensor is rounded."""
    graph, readings = model.graph("float32"), readings[-MOST_STEPS:]
    named = _named(graph)
    exact = NumpyStream(graph).run(readings)
    seen = NumpyStream(graph).watch(readings, list(named.values()))
    rows = []
    for (label, value), history in zip(named.items(), seen, strict=True):
        reach = -value.format.lowest * value.format.scale
        entries = [(label, history, reach, value.format.bits, False)]
        if value.op == Op.DENSE:
            entries.append((f"{label}: weights", value.arrays["weights"], None, 8, True))  # type: ignore[arg-type]
        for title, numbers, holds, bits, weights in entries:
            moved = NumpyStream(graph, _rounding(value, weights=weights)).run(readings) - exact
            rows.append(
                {
                    "tensor": title,
                    "bits": bits,
                    "low": float(numbers.min()),
                    "high": float(numbers.max()),
                    "holds": holds,
                    "saturated": float(np.mean(np.abs(numbers) >= holds * 0.9999))
                    if holds
                    else 0.0,
                    "cost": float(np.sqrt(np.mean(np.square(moved, dtype=np.float64)))),
                }
            )
    return sorted(rows, key=lambda row: -row["cost"])
