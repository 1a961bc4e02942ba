"""A step graph as TFLite operators, using only forms on which all its runtimes agree."""

from __future__ import annotations

import math
from typing import assert_never

import numpy as np

from edge_lstm_export.layout import equal_split, interface
from edge_lstm_export.tflite import integer
from edge_lstm_export.tflite.builder import MATRIX, Builder
from edge_lstm_export.tflite.flatbuffer import Program, Tensor, serialize
from edge_lstm_export.tflite.forms import MOST_CONCAT_INPUTS, check_forms
from firmware_ref.ir import arithmetic, bounds, ops
from firmware_ref.ir.graph import Format, Graph, Value
from firmware_ref.ir.op import Op

_FLOAT = Tensor((), np.dtype(np.float32))
_MASK = Tensor((), np.dtype(np.bool_))


def write_tflite(graph: Graph, description: str = "") -> bytes:
    return serialize(program_of(graph), description)


def program_of(graph: Graph) -> Program:
    program = _Translation(graph).program()
    check_forms(program.operators)
    return program


def _scale(format: Format) -> float:
    """Rounded up to 16 bits, so that 1/3072 times a row's multiplier is still exact in float32."""
    fraction, exponent = math.frexp(format.scale)
    return math.ldexp(math.ceil(fraction * 2**16), exponent - 16)


class _Translation:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.ranges = bounds.prove(graph)
        self.build = Builder()
        self.tensors: dict[Value, Tensor] = {}

    def program(self) -> Program:
        for value in self.graph.values:
            if value not in self.tensors:
                self.tensors[value] = self._saturated(value, self._translate(value))
        inputs, outputs = (
            [self._named(name, value) for name, value in side.items()]
            for side in interface(self.graph)
        )
        return Program(self.build.operators, inputs, outputs)

    def _named(self, name: str, value: Value) -> Tensor:
        tensor = self.build.in_rank(self.tensors[value], MATRIX)
        if tensor.name or tensor.data is not None:  # each end needs a variable tensor of its own
            tensor = self.build.copied(tensor, tensor.blank(tensor.shape))
        tensor.name = name
        return tensor

    def _blank(self, value: Value) -> Tensor:
        scales = (_scale(value.format),) if self.graph.is_integer(value) else ()
        return Tensor((value.rows, value.size), self.graph.dtype(value), scales)

    def _saturated(self, value: Value, x: Tensor) -> Tensor:
        """Operators saturate at 16 bits by themselves."""
        span = self.ranges.get(value)
        if span and value.format.bits == 8 and span != span.within(value.format):
            return integer.saturated_to_8_bits(self.build, x)
        return x

    def _translate(self, value: Value) -> Tensor:
        build, out = self.build, self._blank(value)
        inputs = [self.tensors[source] for source in value.inputs]
        x = inputs[0] if inputs else out
        is_integer = self.graph.is_integer(value)
        match value.op:
            case Op.READINGS | Op.STATE:
                return out
            case Op.CONSTANT:
                return build.constant(
                    value.arrays["values"].reshape(out.shape), out.dtype, out.scales
                )
            case Op.SLICE:
                return self._slice(value, x)
            case Op.CONCAT:
                while len(inputs) > 1:
                    group, rest = inputs[:MOST_CONCAT_INPUTS], inputs[MOST_CONCAT_INPUTS:]
                    inputs = [build.concatenated(group, -1), *rest]
                return inputs[0]
            case Op.TAKE:
                indices = build.constant(value.arrays["indices"])
                return build.add("GATHER", [build.in_rank(x, MATRIX), indices], [out], Axis=1)
            case Op.SPREAD:
                return build.elementwise("ADD", x, build.filled(0, out))
            case Op.OLDEST:
                return build.sliced(x, range(1), range(x.size))
            case Op.RETIRE:
                kept = build.sliced(x, range(1, x.rows), range(x.size))
                return build.concatenated([kept, build.filled(0, x)], -2)
            case Op.RESHAPE:
                return build.reshaped(x, out.shape)
            case Op.CYCLE:
                return self._cycle(value, x, inputs[1], out)
            case Op.MUL if is_integer:
                return integer.product(build, x, inputs[1], ops.mul_shift(value), out)
            case Op.MAXIMUM if is_integer:
                return integer.maximum(build, *inputs)
            case Op.MINIMUM if is_integer:
                return integer.minimum(build, *inputs)
            case Op.ADD | Op.SUB | Op.MUL | Op.DIV | Op.MAXIMUM | Op.MINIMUM | Op.EQUAL | Op.TANH:
                return build.elementwise(value.op.name, *inputs, like=out)
            case Op.SIGMOID:
                return build.elementwise("LOGISTIC", x, like=out)
            case Op.SELECT:
                return self._select(*inputs)
            case Op.BELOW:
                return build.elementwise("LESS", build.elementwise("ABS", x), inputs[1], like=out)
            case Op.STEP if is_integer:
                return integer.step(build, x, ops.step_height(value), out)
            case Op.STEP:
                zero, one = build.filled(0, x), build.filled(1, x)
                positive = build.elementwise("LESS", zero, x, like=_MASK)
                return self._select(positive, one, zero)
            case Op.DENSE if is_integer:
                return integer.dense(build, x, value.arrays, out)
            case Op.DENSE:
                weights = (build.constant(value.arrays[a], x.dtype) for a in ("weights", "bias"))
                return build.add("FULLY_CONNECTED", [x, *weights], [out])
            case Op.QUANTIZE:
                return self._quantize(value, x, out)
            case Op.DEQUANTIZE:
                x = self._real(x)
                return build.elementwise("MUL", x, build.filled(value.arrays["gain"], x))
        assert_never(value.op)

    def _slice(self, value: Value, x: Tensor) -> Tensor:
        if parts := equal_split(self.graph, value):
            self.tensors.update(zip(parts, self.build.split(x, len(parts)), strict=True))
            return self.tensors[value]
        return self.build.sliced(x, range(x.rows), range(value.start, value.start + value.size))

    def _real(self, x: Tensor) -> Tensor:
        if not x.scales:
            return x
        return self.build.elementwise("DEQUANTIZE", self.build.in_rank(x, MATRIX), like=_FLOAT)

    def _cycle(self, value: Value, x: Tensor, start: Tensor, out: Tensor) -> Tensor:
        """Through floats, since TFLite Micro gathers nothing else. Both conversions are exact."""
        build, start = self.build, self._real(start)
        per_unit = 1 / value.inputs[1].format.scale
        for code, number in (("MUL", per_unit), ("MINIMUM", x.size), ("MAXIMUM", 0)):
            start = build.elementwise(code, start, build.filled(number, start))
        ahead = build.elementwise("ADD", start, build.constant([range(out.size)], np.float32))
        length = build.constant([[x.size]], np.float32)
        inside = build.elementwise("LESS", ahead, length, like=_MASK)
        positions = self._select(inside, ahead, build.elementwise("SUB", ahead, length))
        flat = build.reshaped(positions, (out.size,))
        indices = build.add("CAST", [flat], [Tensor(flat.shape, np.dtype(np.int32))])
        picked = build.add("GATHER", [self._real(x), indices], [_FLOAT.blank(out.shape)], Axis=1)
        return build.elementwise("QUANTIZE", picked, like=out) if out.scales else picked

    def _select(self, mask: Tensor, a: Tensor, b: Tensor) -> Tensor:
        build = self.build
        if mask.rows * mask.size > 1:
            return build.elementwise("SELECT_V2", mask, a, b, like=a)
        # Arduino's kernel fails to load with a single element, so it gets two.
        if a.data is not None:
            a = build.constant(a.data.repeat(2, axis=-1), a.dtype)
        else:
            b = build.concatenated([b, b], -1)
        return build.sliced(build.elementwise("SELECT_V2", mask, a, b, like=a), range(1), range(1))

    def _quantize(self, value: Value, x: Tensor, out: Tensor) -> Tensor:
        """QUANTIZE itself breaks ties differently in each runtime, so it gets only whole steps."""
        build = self.build
        low, high = arithmetic.clamp_range(self.graph, value)
        factor = arithmetic.conversion_factor(self.graph, value)
        for code, numbers in (("MUL", factor), ("MINIMUM", high), ("MAXIMUM", low)):
            x = build.elementwise(code, x, build.filled(numbers, x))
        if not self.graph.integer:
            return x
        whole = build.elementwise("ROUND", x)
        x = build.elementwise("MUL", whole, build.filled(value.format.scale, x))
        return build.elementwise("QUANTIZE", x, like=out)
