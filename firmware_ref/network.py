"""A model's float parameters, and how they make one step: readings, features, layers, head."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from firmware_ref.heads.head import Head
from firmware_ref.ir import ops
from firmware_ref.ir.graph import Array, Graph, Span, Value
from firmware_ref.ir.op import Op
from firmware_ref.layers import Layer, Recurrent
from firmware_ref.parts import Part
from firmware_ref.scaling import Scaling
from firmware_ref.tracing import FEATURE, Feature, HeadInput, Tracing

MAX_WINDOW = 2048


@dataclass(frozen=True)
class Trace:
    """A float graph, and the places where training and calibration join it."""

    graph: Graph
    converted: tuple[Feature, ...]  # what the input conversion takes, in order
    features: tuple[Value, ...]  # all that the trainable part reads
    level_parts: tuple[Value, ...]
    head: Value
    spans: tuple[Span, ...]
    observed: Mapping[Part, Mapping[str, Value]]
    parameters: Mapping[str, Array]

    def parameter_name(self, array: Array) -> str | None:
        """Which parameter one of the graph's arrays is; None for a constant."""
        return next((name for name, own in self.parameters.items() if own is array), None)

    @property
    def products(self) -> dict[str, Value]:
        """Each matrix product, under a name that any trace of the same layers gives it."""
        products = (value for value in self.graph.values if value.op == Op.DENSE)
        return {
            self.parameter_name(product.arrays["weights"]) or f"constant {number}": product
            for number, product in enumerate(products)
        }


@dataclass(frozen=True, eq=False)
class Network(Part, kind="network"):
    scaling: Scaling
    layers: tuple[Layer, ...]
    output: Head
    window: int = 0  # if not 0, each result depends only on this many readings

    def parameters(self) -> dict[str, Array]:
        """The arrays that training changes, in place."""
        owners = {f"layer{number}": layer.weights for number, layer in enumerate(self.layers, 1)}
        return {
            f"{owner}.{role}": array
            for owner, arrays in (owners | {"head": self.output.parameters()}).items()
            for role, array in arrays.items()
        }

    def trace(self) -> Trace:
        ops.require(0 <= self.window <= MAX_WINDOW, "a bad window length")
        tracing, width = Tracing(), self.scaling.width
        readings = ops.readings(len(self.scaling.centre))
        sensed = self.scaling.sense(tracing, readings)
        converted = self.scaling.features(sensed) + self.output.features(tracing, sensed)
        floats, gains = ops.concat(*(f.value for f in converted)), [f.gain for f in converted]
        fixed = ops.named("features", ops.quantize(floats, np.concatenate(gains), FEATURE))
        own = ops.slice_of(fixed, width, fixed.size - width) if fixed.size > width else None

        def stack(x: Value) -> Value:
            last = max(k for k, layer in enumerate(self.layers) if isinstance(layer, Recurrent))
            for number, layer in enumerate(self.layers):
                x = layer.trace(tracing, x, self.window)
                x = ops.oldest(x) if number == last else x
            return x

        given = HeadInput(sensed, ops.slice_of(fixed, 0, width), own, fixed, stack)
        result = self.output.trace(tracing, given)
        assert tracing.head is not None
        return Trace(
            graph=Graph(readings, result, tuple(tracing.states), False, tuple(tracing.cells)),
            converted=tuple(converted),
            features=tracing.learnt_from,
            level_parts=sensed.level_parts,
            head=tracing.head,
            spans=tuple(tracing.spans),
            observed=tracing.observed,
            parameters=self.parameters(),
        )
