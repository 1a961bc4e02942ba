"""How long a stream takes to forget a reset."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from edge_lstm.engines import quickest_for
from firmware_ref.ir import ops
from firmware_ref.ir.graph import Array, Graph
from firmware_ref.steps import Steps

_TRIALS = 8
_MOST_OUTPUTS = 128


def usual_change(results: Array, _outputs: Array) -> Array:
    """A tolerance: a tenth of the results' usual change from one step to the next."""
    return np.asarray(0.1 * np.diff(results, axis=0).std(axis=0))


def steps_to_settle(
    graph: Graph, steps: Steps, span: int, tolerance: Callable[[Array, Array], Array]
) -> int:
    """Resets are tried at several places, and followed for up to `span` steps.

    `tolerance` takes the results of the stream that kept going, and which outputs they are, since
    many are sampled. It gives the gap that each may have.
    """
    span = min(span, len(steps) // 2)
    steps = replace(
        steps.between(max(len(steps) - _TRIALS * span, 0), len(steps)), resets=np.zeros(1, int)
    )
    outputs = np.arange(0, graph.result.size, graph.result.size // _MOST_OUTPUTS + 1)
    if len(outputs) < graph.result.size:
        graph = graph.returning(ops.take(graph.result, outputs))
    stream = quickest_for(graph, len(steps) + _TRIALS * span)
    warm, gaps = steps.replay(stream).astype(np.float64), []
    for place in np.linspace(len(steps) // 2, len(steps) - span, _TRIALS).astype(int):
        stream.reset()
        gaps.append(
            np.abs(steps.between(place, place + span).replay(stream) - warm[place : place + span])
        )
    unsettled = np.median(gaps, axis=0) > tolerance(warm, outputs)
    return int(np.flatnonzero(np.append(True, unsettled.any(axis=1)))[-1])
