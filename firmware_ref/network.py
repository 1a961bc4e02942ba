"""A model's float parameters, and how they make one step: readings, features, layers, result."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from firmware_ref.heads.classifier import Classifier
from firmware_ref.heads.detector import Detector
from firmware_ref.heads.forecast import Forecast, Readout
from firmware_ref.ir import ops
from firmware_ref.ir.graph import Array, Graph, Value
from firmware_ref.layers import Dense, Recurrent
from firmware_ref.scaling import Scaling
from firmware_ref.tracing import FEATURE, Feature, Tracing

MAX_WINDOW = 2048


@dataclass(frozen=True)
class Trace:
    """A float graph, and the places where training joins it."""

    graph: Graph
    converted: tuple[Feature, ...]  # what the input conversion takes, in order
    features: tuple[Value, ...]  # all that the trainable part reads
    level: Value
    head: Value


@dataclass(frozen=True)
class Network:
    scaling: Scaling
    layers: tuple[Recurrent | Dense, ...]
    output: Forecast | Readout | Detector | Classifier
    window: int = 0  # if not 0, each result depends only on this many readings

    @property
    def task(self) -> str:
        return {Detector: "anomaly", Classifier: "classify"}.get(type(self.output), "forecast")

    @property
    def predictor(self) -> Forecast | Readout | Classifier:
        """The part of the output that training fits."""
        return self.output.forecast if isinstance(self.output, Detector) else self.output

    def parameters(self) -> list[Array]:
        """The arrays that training changes, in place."""
        head = self.predictor.weights if isinstance(self.predictor, Forecast) else {}
        return [
            a for weights in (*(x.weights for x in self.layers), head) for a in weights.values()
        ]

    def output_labels(self, inputs: tuple[str, ...]) -> tuple[str, ...]:
        output = self.output
        if isinstance(output, Detector):
            return "score", "alarm", "channel"
        if isinstance(output, Classifier):
            return *(f"probability of {name}" for name in output.classes), "label"
        return tuple(
            f"{name} {part} +{ahead}"
            for part in output.parts
            for name in output.names(inputs)
            for ahead in range(1, output.horizon + 1)
        )

    def trace(self) -> Trace:
        ops.require(0 <= self.window <= MAX_WINDOW, "a bad window length")
        tracing, output = Tracing(), self.output
        readings = ops.readings(len(self.scaling.centre))
        sensed = self.scaling.sense(tracing, readings)
        converted = self.scaling.features(sensed)
        if isinstance(output, Detector):
            converted += output.features(tracing, sensed)
        floats, gains = ops.concat(*(f.value for f in converted)), [f.gain for f in converted]
        fixed = ops.named("features", ops.quantize(floats, np.concatenate(gains), FEATURE))
        features = ops.slice_of(fixed, 0, self.scaling.width)

        def stack(x: Value) -> Value:
            last = max(k for k, layer in enumerate(self.layers) if isinstance(layer, Recurrent))
            for number, layer in enumerate(self.layers):
                x = layer.trace(tracing, x, self.window)
                x = ops.oldest(x) if number == last else x
            return x

        if isinstance(output, Detector):
            watched = ops.slice_of(fixed, features.size, fixed.size - features.size)
            result = output.trace(tracing, features, watched, stack)
        else:
            result = output.result(tracing, output.head(tracing, features, stack), sensed)
        assert tracing.head is not None
        graph = Graph(readings, result, tuple(tracing.states), False, tuple(tracing.cells))
        return Trace(graph, tuple(converted), tracing.learnt_from, sensed.level, tracing.head)
