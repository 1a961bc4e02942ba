"""A step graph as ONNX. The integer graph stays in int32 tensors between its two conversions."""

from __future__ import annotations

import json
from collections import Counter
from functools import cache
from typing import Any, assert_never

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from edge_lstm_export.layout import equal_split, interface
from edge_lstm_export.onnx.cells import fused_cell
from firmware_ref.ir import arithmetic, bounds, ops
from firmware_ref.ir.graph import Array, Graph, Value
from firmware_ref.ir.op import Op
from firmware_ref.ir.table import SLOPE, TABLE

OPSET, IR_VERSION = 18, 8


def write_onnx(graph: Graph, description: str = "") -> bytes:
    model = _Translation(graph).model()
    model.doc_string = description
    return bytes(model.SerializeToString())


class _Translation:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.ranges = bounds.prove(graph)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[tuple[Any, ...], onnx.TensorProto] = {}
        self.names: dict[Value, str] = {}
        self.counts = Counter[str]()
        self.activation_table = cache(self._activation_table)
        self.fused = {state.after: cell for cell in graph.cells for state in cell.states}

    def model(self) -> onnx.ModelProto:
        inputs, outputs = interface(self.graph)
        for name, value in outputs.items():
            made = self.tensor(value)
            if self.graph.is_integer(value):
                self.nodes.append(helper.make_node("Cast", [made], [name], to=TensorProto.INT16))
            else:
                self.nodes.append(helper.make_node("Identity", [made], [name]))
        ends = [[self._described(*end) for end in side.items()] for side in (inputs, outputs)]
        body = helper.make_graph(
            self.nodes, "step", ends[0], ends[1], list(self.constants.values())
        )
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(
            body, opset_imports=opsets, ir_version=IR_VERSION, producer_name="edge-lstm"
        )
        signature = self.graph.signature
        labels = {"readings": json.dumps(signature.inputs), "result": json.dumps(signature.outputs)}
        helper.set_model_props(model, labels)
        return model

    def _described(self, name: str, value: Value) -> onnx.ValueInfoProto:
        element = helper.np_dtype_to_tensor_dtype(self.graph.dtype(value))
        return helper.make_tensor_value_info(name, element, [value.rows, value.size])

    def node(self, op: str, *inputs: str | Array | int, **attributes: Any) -> str:
        return self.nodes_of(op, 1, *inputs, **attributes)[0]

    def nodes_of(self, op: str, count: int, *inputs: Any, **attributes: Any) -> list[str]:
        outputs = []
        for _ in range(count):
            self.counts[op] += 1
            outputs.append(f"{op}{self.counts[op]}")
        names = [source if isinstance(source, str) else self._constant(source) for source in inputs]
        self.nodes.append(helper.make_node(op, names, outputs, **attributes))
        return outputs

    def _constant(self, numbers: Array | int) -> str:
        array = np.asarray(numbers, np.int32 if isinstance(numbers, int) else None)
        key = array.dtype.str, array.shape, array.tobytes()
        if key not in self.constants:
            self.constants[key] = numpy_helper.from_array(array, f"k{len(self.constants)}")
        return str(self.constants[key].name)

    def _int32(self, source: str | Array) -> str:
        """On a constant, the runtime does this once as it loads, so the file keeps small types."""
        return self.node("Cast", source, to=TensorProto.INT32)

    def tensor(self, value: Value) -> str:
        if value not in self.names:
            if value in self.fused:
                self.names.update(fused_cell(self, self.fused[value]))
            else:
                self.names[value] = self._saturated(value, self._translate(value))
        return self.names[value]

    def _saturated(self, value: Value, name: str) -> str:
        format = value.format
        if value not in self.ranges or self.ranges[value] == self.ranges[value].within(format):
            return name
        return self.node("Clip", name, format.lowest, format.highest)

    def _translate(self, value: Value) -> str:
        integer = self.graph.is_integer(value)
        if value.op == Op.DENSE and integer:
            return self._integer_dense(value)
        inputs = [self.tensor(source) for source in value.inputs]
        match value.op:
            case Op.READINGS | Op.STATE:
                return self._int32(value.name) if integer else value.name
            case Op.CONSTANT:
                numbers = np.atleast_2d(value.arrays["values"])
                return self._int32(numbers) if integer else self._constant(numbers)
            case Op.SLICE:
                return self._slice(value, *inputs)
            case Op.CONCAT:
                return self.node("Concat", *inputs, axis=1)
            case Op.TAKE:
                return self.node("Gather", *inputs, value.arrays["indices"], axis=1)
            case Op.SPREAD:
                return self.node("Expand", *inputs, np.array([1, value.size]))
            case Op.OLDEST:
                return self.node("Gather", *inputs, np.array([0]), axis=0)
            case Op.RETIRE:
                return self.node("Pad", *inputs, np.array([-1, 0, 1, 0]))
            case Op.RESHAPE:
                return self.node("Reshape", *inputs, np.array([value.rows, value.size]))
            case Op.CYCLE:
                return self._cycle(value, *inputs)
            case Op.MUL if integer:
                return self._integer_mul(*inputs, shift=ops.mul_shift(value))
            case Op.SIGMOID if integer:
                return self.node("Gather", self.activation_table(0), *inputs)
            case Op.TANH if integer:
                stretch = ops.tanh_stretch(value.inputs[0].format)
                return self.node("Gather", self.activation_table(stretch), *inputs)
            case Op.ADD | Op.SUB | Op.MUL | Op.DIV | Op.EQUAL | Op.SIGMOID | Op.TANH:
                return self.node(value.op.title(), *inputs)
            case Op.MAXIMUM:
                return self.node("Max", *inputs)
            case Op.MINIMUM:
                return self.node("Min", *inputs)
            case Op.SELECT:
                return self.node("Where", *inputs)
            case Op.STEP:
                height, dtype = (ops.step_height(value), "i4") if integer else (1, "f4")
                zero, one = np.array([[0], [height]], dtype)
                return self.node("Where", self.node("Greater", *inputs, zero), one, zero)
            case Op.BELOW:
                return self.node("Less", self.node("Abs", inputs[0]), inputs[1])
            case Op.DENSE:
                weights, bias = value.arrays["weights"], value.arrays["bias"]
                return self.node("Gemm", *inputs, weights, bias, transB=1)
            case Op.QUANTIZE:
                x = self.node("Mul", *inputs, arithmetic.conversion_factor(self.graph, value))
                low, high = np.array(arithmetic.clamp_range(self.graph, value), np.float32)
                x = self.node("Clip", x, np.asarray(low), np.asarray(high))
                return self._int32(self.node("Round", x)) if integer else x
            case Op.DEQUANTIZE:
                (x,) = inputs
                x = self.node("Cast", x, to=TensorProto.FLOAT) if self.graph.integer else x
                return self.node("Mul", x, arithmetic.conversion_factor(self.graph, value))
        assert_never(value.op)

    def _slice(self, value: Value, x: str) -> str:
        if parts := equal_split(self.graph, value):
            names = self.nodes_of("Split", len(parts), x, axis=1, num_outputs=len(parts))
            self.names.update(zip(parts, names, strict=True))
            return self.names[value]
        where = np.array([[value.start], [value.start + value.size], [1]])
        return self.node("Slice", x, *where)

    def _cycle(self, value: Value, x: str, start: str) -> str:
        node, length = self.node, value.inputs[0].size
        if not self.graph.integer:
            unit = np.array(arithmetic.position_unit(self.graph, value), np.float32)
            start = self._int32(node("Div", start, unit))
        first = node("Clip", node("Reshape", start, np.array([1])), 0, length)
        # Gather counts a negative index from the end, which makes the first turn.
        return node(
            "Gather", x, node("Add", first, node("Range", -length, value.size - length, 1)), axis=1
        )

    def _integer_dense(self, value: Value) -> str:
        arrays, source = value.arrays, value.inputs[0]
        multiplier, shift = arrays["multiplier"].astype(np.int32), arrays["shift"].astype(np.int32)
        weights = np.ascontiguousarray(arrays["weights"].T)
        factor = self._int32(arrays["multiplier"])
        if source.format.bits == 8:
            # Unsigned on both sides: ONNX Runtime's mixed product saturates on CPUs without VNNI.
            def unsigned(name: str) -> str:
                return self.node("Cast", self.node("Add", name, 128), to=TensorProto.UINT8)

            operands = unsigned(self.tensor(source)), unsigned(self._int32(weights))
            zero = np.array(128, np.uint8)
            total = self.node("Mul", self.node("MatMulInteger", *operands, zero, zero), factor)
        else:
            scaled = self.node("Mul", self._int32(weights), factor)
            total = self.node("MatMul", self.tensor(source), scaled)
        total = self.node("Add", total, arrays["bias"] * multiplier + (1 << (shift - 1)))
        # Div truncates, and BitShift has no signed form; clearing the low bits makes Div floor.
        divisor = 1 << shift
        return self.node("Div", self.node("BitwiseAnd", total, self.node("Neg", divisor)), divisor)

    def _integer_mul(self, a: str, b: str, *, shift: int) -> str:
        product, half = self.node("Mul", a, b), 1 << (shift - 1)
        # With Div truncating towards zero, these two nudges give the reference's rounding.
        nudge = self.node("Where", self.node("Greater", product, 0), half + 1, -half)
        return self.node("Div", self.node("Add", product, nudge), 1 << shift)

    def _activation_table(self, tanh_stretch: int) -> str:
        """Nodes that fold, at load, into the activation of every int16 (sigmoid for stretch 0).

        Gather counts a negative index from the end, so the negative inputs come last.
        """
        node = self.node
        x = node("Concat", node("Range", 0, 1 << 15, 1), node("Range", -1 << 15, 0, 1), axis=0)
        grid, top = (64, 255 * 64) if tanh_stretch else (128, 255 * 128 - 1)
        u = node("Min", node("Mul", node("Abs", x), tanh_stretch or 1), top)
        k = node("Div", u, grid)
        base, slope = (node("Gather", self._int32(t.astype(np.uint16)), k) for t in (TABLE, SLOPE))
        fine = node("Add", node("Mul", base, grid), node("Mul", node("Mod", u, grid), slope))
        if tanh_stretch:
            y, mirror = node("Sub", node("Div", node("Add", fine, 32), 64), 32768), 0
        else:
            y, mirror = node("Div", node("Add", fine, 128), 256), 32768
        return node("Where", node("Less", x, 0), node("Sub", mirror, y), y)
