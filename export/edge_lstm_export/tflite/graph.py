"""A step graph as TFLite operators, using only forms on which all its runtimes agree."""

from __future__ import annotations

import math
from typing import Any, assert_never

import numpy as np
import tflite

from edge_lstm_export.layout import equal_split, interface
from edge_lstm_export.tflite.flatbuffer import Operator, Tensor, serialize
from firmware_ref.ir import arithmetic, bounds, ops
from firmware_ref.ir.graph import Array, Format, Graph, Value
from firmware_ref.ir.op import Op

_OPTIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "ADD": ("AddOptions", {"PotScaleInt16": False}),
    "SUB": ("SubOptions", {"PotScaleInt16": False}),
    "DIV": ("DivOptions", {}),
    "MUL": ("MulOptions", {}),
    "CONCATENATION": ("ConcatenationOptions", {"Axis": 1}),
    "GATHER": ("GatherOptions", {"Axis": 1}),
    "SPLIT": ("SplitOptions", {}),
    "FULLY_CONNECTED": ("FullyConnectedOptions", {}),
    "CONV_2D": ("Conv2DOptions", {"Padding": tflite.Padding.VALID, "StrideW": 1, "StrideH": 1}),
}
_MOST_CONCAT_INPUTS = 10  # TFLite Micro's limit
_MOST_FOR_CONV = 128  # weights; below this, FULLY_CONNECTED's set-up outweighs its speed
_FLOAT = np.dtype(np.float32)


def write_tflite(graph: Graph, description: str = "") -> bytes:
    translation = _Translation(graph)
    return serialize(translation.operators, translation.inputs, translation.outputs, description)


def operators_of(graph: Graph) -> list[Operator]:
    return _Translation(graph).operators


def operator_names(graph: Graph) -> list[str]:
    """The builtin operators that a runtime must register."""
    return sorted({operator.code for operator in operators_of(graph)})


def _scale(format: Format) -> float:
    """Rounded up to 16 bits, so that 1/3072 times a row's multiplier is still exact in float32."""
    fraction, exponent = math.frexp(format.scale)
    return math.ldexp(math.ceil(fraction * 2**16), exponent - 16)


def _constant(numbers: Any, dtype: Any = np.int32, scales: Any = None) -> Tensor:
    data = np.asarray(numbers, dtype)
    return Tensor(
        data.shape, data.dtype, None if scales is None else np.asarray(scales, np.float32), data
    )


class _Translation:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.ranges = bounds.prove(graph)
        self.operators: list[Operator] = []
        self.tensors: dict[Value, Tensor] = {}
        for value in graph.values:
            if value not in self.tensors:
                self.tensors[value] = self._saturated(value, self._translate(value))
        inputs, outputs = interface(graph)
        self.inputs = [self._named(name, value) for name, value in inputs.items()]
        self.outputs = [self._named(name, value) for name, value in outputs.items()]

    def _named(self, name: str, value: Value) -> Tensor:
        tensor = self.tensors[value]
        if tensor.name:  # one tensor cannot be two ends of the graph
            tensor = self._reshaped(tensor, tensor.shape)
        tensor.name = name
        return tensor

    def _like(self, value: Value) -> Tensor:
        scales = (
            np.array([_scale(value.format)], np.float32) if self.graph.is_integer(value) else None
        )
        return Tensor((value.rows, value.size), self.graph.dtype(value), scales)

    def _filled(self, numbers: Any, like: Tensor) -> Tensor:
        return _constant(np.broadcast_to(numbers, (1, like.shape[1])), like.dtype, like.scales)

    def _op(self, code: str, *inputs: Tensor, out: Tensor | None = None, **options: Any) -> Tensor:
        """Adds an operator. Its result is like its first input unless `out` is given."""
        out = out or Tensor(inputs[0].shape, inputs[0].dtype, inputs[0].scales)
        table, usual = _OPTIONS.get(code, ("", {}))
        self.operators.append(Operator(code, inputs, [out], table, usual | options))
        return out

    def _reshaped(self, x: Tensor, shape: tuple[int, ...]) -> Tensor:
        return self._op("RESHAPE", x, _constant(shape), out=Tensor(shape, x.dtype, x.scales))

    def _sliced(self, x: Tensor, start: tuple[int, int], shape: tuple[int, int]) -> Tensor:
        out = Tensor(shape, x.dtype, x.scales)
        return self._op("SLICE", x, _constant(start), _constant(shape), out=out)

    def _saturated(self, value: Value, x: Tensor) -> Tensor:
        """Operators saturate at 16 bits by themselves."""
        if value in self.ranges and (format := value.format).bits < 16:
            if self.ranges[value].high > format.highest:
                x = self._op("MINIMUM", x, self._filled(format.highest, x))
            if self.ranges[value].low < format.lowest:
                x = self._op("MAXIMUM", x, self._filled(format.lowest, x))
        return x

    def _translate(self, value: Value) -> Tensor:
        out, inputs = self._like(value), [self.tensors[source] for source in value.inputs]
        x = inputs[0] if inputs else out
        match value.op:
            case Op.READINGS | Op.STATE:
                return out
            case Op.CONSTANT:
                return self._filled(value.arrays["values"], out)
            case Op.SLICE:
                return self._slice(value, x)
            case Op.CONCAT:
                return self._concat(inputs)
            case Op.TAKE:
                return self._op("GATHER", x, _constant(value.arrays["indices"]), out=out)
            case Op.SPREAD:
                return self._op("ADD", x, self._filled(0, out), out=out)
            case Op.OLDEST:
                return self._sliced(x, (0, 0), (1, value.size))
            case Op.RETIRE:
                kept = self._sliced(x, (1, 0), (value.rows - 1, value.size))
                return self._op("CONCATENATION", kept, self._filled(0, x), out=out, Axis=0)
            case Op.ADD | Op.SUB | Op.MUL | Op.DIV | Op.MAXIMUM | Op.MINIMUM | Op.EQUAL | Op.TANH:
                return self._op(value.op.name, *inputs, out=out)
            case Op.SIGMOID:
                return self._op("LOGISTIC", x, out=out)
            case Op.SELECT:
                return self._op("SELECT_V2", *inputs, out=out)
            case Op.BELOW:
                return self._op("LESS", self._op("ABS", x), inputs[1], out=out)
            case Op.STEP:
                return self._step(value, x, out)
            case Op.DENSE:
                return self._dense(value, x, out)
            case Op.QUANTIZE:
                return self._quantize(value, x, out)
            case Op.DEQUANTIZE:
                if self.graph.integer:
                    x = self._op("DEQUANTIZE", x, out=Tensor(x.shape, _FLOAT))
                return self._op("MUL", x, self._filled(value.arrays["gain"], x))
        assert_never(value.op)

    def _slice(self, value: Value, x: Tensor) -> Tensor:
        if parts := equal_split(self.graph, value):
            self.tensors.update({part: self._like(part) for part in parts})
            outputs, options = [self.tensors[part] for part in parts], {"NumSplits": len(parts)}
            split = Operator("SPLIT", [_constant([1]), x], outputs, "SplitOptions", options)
            self.operators.append(split)
            return self.tensors[value]
        return self._sliced(x, (0, value.start), (value.rows, value.size))

    def _concat(self, parts: list[Tensor]) -> Tensor:
        while len(parts) > 1:
            group, rest = parts[:_MOST_CONCAT_INPUTS], parts[_MOST_CONCAT_INPUTS:]
            shape = group[0].shape[0], sum(part.shape[1] for part in group)
            out = Tensor(shape, group[0].dtype, group[0].scales)
            parts = [self._op("CONCATENATION", *group, out=out), *rest]
        return parts[0]

    def _step(self, value: Value, x: Tensor, out: Tensor) -> Tensor:
        zero, one = self._filled(0, x), self._filled(1, x)
        if not self.graph.integer:
            positive = self._op("GREATER", x, zero, out=Tensor(x.shape, np.dtype(np.bool_)))
            return self._op("SELECT_V2", positive, one, zero, out=out)
        # Comparisons have no int16 form. Clamp to 0 or 1, then multiply up with no shift left over.
        bit = self._op("MINIMUM", self._op("MAXIMUM", x, zero), one)
        ratio = _scale(value.format) / _scale(value.inputs[0].format)
        height = _constant(np.full((1, value.size), ops.step_height(value)), np.int16, [ratio])
        return self._op("MUL", bit, height, out=out)

    def _quantize(self, value: Value, x: Tensor, out: Tensor) -> Tensor:
        """QUANTIZE itself breaks ties differently in each runtime, so it gets only whole steps."""
        low, high = arithmetic.clamp_range(self.graph, value)
        x = self._op("MUL", x, self._filled(arithmetic.conversion_factor(self.graph, value), x))
        x = self._op("MINIMUM", x, self._filled(high, x))
        x = self._op("MAXIMUM", x, self._filled(low, x))
        if not self.graph.integer:
            return x
        x = self._op("MUL", self._op("ROUND", x), self._filled(value.format.scale, x))
        return self._op("QUANTIZE", x, out=out)

    def _dense(self, value: Value, x: Tensor, out: Tensor) -> Tensor:
        weights, bias = value.arrays["weights"], value.arrays["bias"]
        if not self.graph.integer:
            constants = _constant(weights, _FLOAT), _constant(bias, _FLOAT)
            return self._op("FULLY_CONNECTED", x, *constants, out=out)
        source = value.inputs[0].format
        ratio: Array = np.ldexp(
            value.arrays["multiplier"] * 1.0, -value.arrays["shift"].astype(int)
        )
        row_scales = ratio * _scale(value.format) / _scale(source)
        if source.bits == 8 and weights.size > _MOST_FOR_CONV:
            # Runtimes round this fast operator once or twice. With the sum spread out and nudged
            # by 1, no rounding meets a tie, and both give the reference's result.
            spread = bounds.NARROW_SPREAD
            finer = np.array([_scale(source) / spread], np.float32)
            x = self._op("QUANTIZE", x, out=Tensor(x.shape, x.dtype, finer))
            constants = (
                _constant(weights, np.int8, row_scales),
                _constant(bias * spread + 1, np.int32, row_scales * finer),
            )
            return self._op("FULLY_CONNECTED", x, *constants, out=out)
        constants = (
            _constant(weights[:, None, None, :], np.int8, row_scales),
            _constant(bias, np.int64, row_scales * _scale(source)),
        )
        image = self._reshaped(x, (1, 1, *x.shape))
        product = Tensor((1, 1, *out.shape), out.dtype, out.scales)
        return self._reshaped(self._op("CONV_2D", image, *constants, out=product), out.shape)
