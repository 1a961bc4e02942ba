"""Where readings take int8 past what its formats hold, which calibration chose for other data."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from edge_lstm.data.markers import without_markers
from edge_lstm.quantize.calibration import affordable_steps, observe
from firmware_ref import Model
from firmware_ref.ir.graph import Array, Graph, Value
from firmware_ref.ir.op import Op
from firmware_ref.scaling import Scaling
from firmware_ref.steps import Steps
from firmware_ref.tracing import FEATURE

_MOST_WATCHED = 2048  # steps, for the values inside
_CALIBRATED = ("dense", "output", "affine", "sum", "pooled", "cell", "excess", "hidden")


def input_limits(scaling: Scaling) -> tuple[Array, Array]:
    """The lowest and the highest reading of each input whose level is not clamped."""
    with np.errstate(divide="ignore"):
        reach = FEATURE.highest * FEATURE.scale / scaling.level_gain.astype(np.float64)
    return scaling.centre - reach, scaling.centre + reach


def _inner_values(graph: Graph) -> Iterator[tuple[str, Value]]:
    """Those whose range was measured. Gates are meant to saturate."""
    for state in graph.states:
        format, bounded = (
            state.after.format,
            state.after.format.scale * state.after.format.highest <= 1,
        )
        if format.name in _CALIBRATED and not (bounded and format.name == "hidden"):
            yield f"the state {state.name}", state.after
    products = (v for v in graph.values if v.op == Op.DENSE and v.format.name in _CALIBRATED)
    yield from ((f"dense layer {number}", value) for number, value in enumerate(products, 1))
    yield from (("the output", v) for v in graph.values if v.name == "head" and v.op != Op.DENSE)


def saturation(model: Model, steps: Steps, scored: Array) -> dict[str, float]:
    """For each input and inner value that saturates, at what share of the steps it does."""
    scaling = model.network.scaling
    known, (low, high) = (
        without_markers(steps.readings[scored], scaling.markers),
        input_limits(scaling),
    )
    clamped = ((known < low) | (known > high)).sum(axis=0) / max(len(scored), 1)
    shares = dict(zip(model.inputs, clamped.tolist(), strict=True))
    graph = model.graph("float32")
    if len(scored) and (inner := dict(_inner_values(graph))):
        part, most = steps.between(int(scored[0]), len(steps)), affordable_steps(graph) // 4
        values = list(dict.fromkeys(inner.values()))
        seen = observe(graph, part, values, model.network.window, min(most, _MOST_WATCHED))
        for name, value in inner.items():
            held = np.abs(seen[value]) <= -value.format.lowest * value.format.scale
            shares[name] = float(np.mean(~held.all(axis=(1, 2))))
    return {name: share for name, share in shares.items() if share > 0}
