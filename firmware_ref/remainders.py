"""Readings with more digits than float32 holds, such as a meter's.

Such a model has two more states. Before a step, a caller may put in `REMAINDER` what rounding took
from each reading; the step uses it and clears it. After a step, `RESULT_REMAINDER` holds what
rounding took from each result. A caller that ignores both gets float32's precision.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from firmware_ref.ir import ops
from firmware_ref.ir.graph import Array, Graph, Value

REMAINDER, RESULT_REMAINDER = "remainder", "result_remainder"


def two_sum(a: Value, b: Value) -> tuple[Value, Value]:
    """Knuth's: the rounded sum, and exactly what it lacks."""
    total = ops.add(a, b)
    from_b = ops.sub(total, a)
    return total, ops.add(ops.sub(a, ops.sub(total, from_b)), ops.sub(b, from_b))


def reading_type(graph: Graph) -> type[np.floating[Any]]:
    return _float_type(graph, REMAINDER)


def result_type(graph: Graph) -> type[np.floating[Any]]:
    return _float_type(graph, RESULT_REMAINDER)


def _float_type(graph: Graph, remainder: str) -> type[np.floating[Any]]:
    return np.float64 if any(state.name == remainder for state in graph.states) else np.float32


def split(readings: Array) -> tuple[Array, Array]:
    """The nearest float32, and the remainder."""
    with np.errstate(all="ignore"):
        rounded = readings.astype(np.float32, order="C")
        return rounded, (readings - rounded).astype(np.float32)


def run_in_parts(
    readings: Array, results: Array, step: Callable[[Array, Array], tuple[Array, Array | float]]
) -> Array:
    """Fills `results` from float64 (..., time, inputs), for an engine that has no loop of its own.

    `step` takes one step's two parts, and returns those of its result.
    """
    rounded, remainders = split(readings)
    for time in range(readings.shape[-2]):
        result, remainder = step(rounded[..., time, None, :], remainders[..., time, :])
        results[..., time, :] = result[..., 0, :].astype(results.dtype) + remainder
    return results
