"""A model's float parameters, and how they make one step: readings, features, layers, head."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

import numpy as np

from firmware_ref import elementwise, over_time  # noqa: F401 (so that model files can name them)
from firmware_ref.heads.head import Head
from firmware_ref.ir import ops
from firmware_ref.ir.graph import Array, Graph, Span, Value
from firmware_ref.ir.op import Op
from firmware_ref.layers import Layer
from firmware_ref.parts import Part
from firmware_ref.scaling import Scaling
from firmware_ref.tracing import FEATURE, Feature, HeadInput, Tracing

MAX_WINDOW = 2048
_FAR_BEYOND_ANY_READING = np.array([2.0**40], np.float32)  # but products stay finite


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
    def uses(self) -> dict[str, list[Value]]:
        """The products of each matrix, under a name that any trace of the same layers gives it."""
        found: dict[str, list[Value]] = {}
        for number, product in enumerate(v for v in self.graph.values if v.op == Op.DENSE):
            name = self.parameter_name(product.arrays["weights"]) or f"constant {number}"
            found.setdefault(name, []).append(product)
        return found

    @property
    def products(self) -> dict[str, Value]:
        """The first of each matrix's `uses`."""
        return {name: uses[0] for name, uses in self.uses.items()}


@dataclass(frozen=True, eq=False)
class Network(Part, kind="network"):
    scaling: Scaling
    layers: tuple[Layer, ...]
    output: Head
    window: int = 0  # if not 0, each result depends only on this many readings
    # What each layer reads: 0 is the features, and 1 the first layer. Empty for a plain chain.
    wiring: tuple[tuple[int, ...], ...] = ()
    imported: bool = False  # its float twin is someone's own model, so we add no clamp to it

    def parameters(self) -> dict[str, Array]:
        """The arrays that training changes, in place."""
        owners = {f"layer{number}": layer.weights for number, layer in enumerate(self.layers, 1)}
        return {
            f"{owner}.{role}": array
            for owner, arrays in (owners | {"head": self.output.parameters()}).items()
            for role, array in arrays.items()
        }

    def _through_layers(self, tracing: Tracing, features: Value) -> Value:
        wiring: Sequence[Sequence[int]] = self.wiring or [(k,) for k in range(len(self.layers))]
        in_order = all(0 <= k <= number for number, read in enumerate(wiring) for k in read)
        ops.require(in_order and len(wiring) == len(self.layers), "the layers are badly wired")
        # Past the last layer that keeps a state for each window, only the oldest one matters.
        in_every_window = set[int]()
        for number in range(len(wiring), 0, -1):
            if self.layers[number - 1].per_window or number in in_every_window:
                in_every_window |= {number, *wiring[number - 1]}
        oldest = ops.oldest if self.window else lambda x: x  # other rows are channels
        outputs = [features]
        for number, (layer, read) in enumerate(zip(self.layers, wiring, strict=True), 1):
            inputs = [outputs[k] if number in in_every_window else oldest(outputs[k]) for k in read]
            outputs.append(layer.trace(tracing, layer.joined(tracing, inputs), self.window))
        return oldest(outputs[-1])

    def trace(self) -> Trace:
        ops.require(0 <= self.window <= MAX_WINDOW, "a bad window length")
        tracing, width = Tracing(), self.scaling.width
        readings = ops.readings(len(self.scaling.centre))
        sensed = self.scaling.sense(tracing, readings)
        converted = self.scaling.features(sensed) + self.output.features(tracing, sensed)
        floats, gains = ops.concat(*(f.value for f in converted)), [f.gain for f in converted]
        limit = _FAR_BEYOND_ANY_READING if self.imported else None
        fixed = ops.named("features", ops.quantize(floats, np.concatenate(gains), FEATURE, limit))
        own = ops.slice_of(fixed, width, fixed.size - width) if fixed.size > width else None
        stack = partial(self._through_layers, tracing)
        starts = accumulate((f.value.size for f in converted), initial=0)
        each = {
            f.meaning: ops.slice_of(fixed, at, f.value.size)
            for f, at in zip(converted, starts, strict=False)
        }
        given = HeadInput(sensed, ops.slice_of(fixed, 0, width), own, fixed, stack, each)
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
