"""A `.tflite` file: its operators are interpreted one by one, loops included."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tflite

from edge_lstm.build.importing.errors import check_size, unreadable, untranslatable
from edge_lstm.build.importing.original import Original
from edge_lstm.build.importing.readers import tflite_operators
from edge_lstm.build.importing.readers.graph_file import Program, Shape, fed
from edge_lstm.build.importing.traced import Traced
from edge_lstm.engines.tflite import tflite_runtime
from firmware_ref import EdgeLstmError
from firmware_ref.ir.graph import Array
from firmware_ref.network import MAX_WINDOW

_ROUNDED_TOLERANCE = 0.1  # its runtime rounds, and the float twin does not


def _names(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if name[0] != "_"}


_CODES, _OPTIONS, _TYPES = map(
    _names, (tflite.BuiltinOperator, tflite.BuiltinOptions, tflite.TensorType)
)


@dataclass(frozen=True)
class _Operator:
    kind: str
    inputs: list[int]  # -1 for one that is left out
    outputs: list[int]
    options: Any


@dataclass(frozen=True)
class _Subgraph:
    inputs: list[int]
    outputs: list[int]
    shapes: list[Shape]
    constants: dict[int, Array]
    operators: list[_Operator]


def _listed(table: Any, name: str) -> list[Any]:
    return [getattr(table, name)(k) for k in range(getattr(table, f"{name}Length")())]


def _real(stored: Array, tensor: Any) -> Array:
    rounding = tensor.Quantization()
    if not rounding or not rounding.ScaleLength() or stored.dtype.kind == "f":
        return stored.astype(np.float32) if stored.dtype == np.float16 else stored
    shape = [
        -1 if k == rounding.QuantizedDimension() or stored.ndim == 1 else 1
        for k in range(stored.ndim)
    ]
    zero, scale = (
        np.reshape(x, shape) for x in (rounding.ZeroPointAsNumpy(), rounding.ScaleAsNumpy())
    )
    return np.asarray((stored.astype(float) - zero) * scale, np.float32)


class _Tflite(Program):
    def __init__(self, content: bytes) -> None:
        if content[4:8] != b"TFL3":
            raise ValueError("no identifier")
        self._content, self._model = content, tflite.Model.GetRootAs(content)
        self.is_rounded, self._interpreter = False, None
        self._graphs = [self._subgraph(graph) for graph in _listed(self._model, "Subgraphs")]
        main = self._graphs[0]
        # The converter keeps no order among inputs, so the sequence is taken to be the largest.
        self._order = sorted(main.inputs, key=lambda k: -len(main.shapes[k]))
        self.inputs, self.outputs = (
            [main.shapes[k] for k in side] for side in (self._order, main.outputs)
        )
        kinds = {operator.kind for graph in self._graphs for operator in graph.operators}
        self.runtime = "LiteRT" if kinds <= set(_CODES.values()) else ""

    def _subgraph(self, graph: Any) -> _Subgraph:
        shapes, constants = list[Shape](), {}
        for number, tensor in enumerate(_listed(graph, "Tensors")):
            shape, buffer = _listed(tensor, "Shape"), self._model.Buffers(tensor.Buffer())
            check_size("a tensor", 4 * math.prod(shape))
            shapes.append(tuple(shape))
            rounding, dtype = tensor.Quantization(), _TYPES[tensor.Type()].lower()
            self.is_rounded |= bool(rounding and rounding.ScaleLength())
            if tensor.IsVariable() or 0 in shape:
                constants[number] = np.zeros(shape, np.float32)
            elif buffer.DataLength():
                if tensor.Sparsity() or dtype not in np.sctypeDict:
                    unreadable(f"TFLite weights that are sparse, or of type {dtype}")
                constants[number] = _real(buffer.DataAsNumpy().view(dtype).reshape(shape), tensor)
        operators = [self._operator(operator) for operator in _listed(graph, "Operators")]
        return _Subgraph(
            _listed(graph, "Inputs"), _listed(graph, "Outputs"), shapes, constants, operators
        )

    def _operator(self, operator: Any) -> _Operator:
        code, options = self._model.OperatorCodes(operator.OpcodeIndex()), None
        kind = (code.CustomCode() or b"").decode() or _CODES.get(
            code.BuiltinCode(), "of a later version"
        )
        if table := operator.BuiltinOptions():
            options = getattr(tflite, _OPTIONS[operator.BuiltinOptionsType()])()
            options.Init(table.Bytes, table.Pos)
        return _Operator(kind, _listed(operator, "Inputs"), _listed(operator, "Outputs"), options)

    def run(self, feeds: Sequence[Array]) -> list[Array]:
        runtime = tflite_runtime()
        interpreter = self._interpreter = self._interpreter or runtime.Interpreter(
            model_content=self._content,
            experimental_op_resolver_type=runtime.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        )
        interpreter.allocate_tensors()
        interpreter.reset_all_variables()
        ports = {port["index"]: port for port in interpreter.get_input_details()}
        for index, x in zip(self._order, feeds, strict=True):
            dtype, (scale, zero) = ports[index]["dtype"], ports[index]["quantization"]
            if scale:
                x = np.clip(np.rint(x / scale) + zero, np.iinfo(dtype).min, np.iinfo(dtype).max)
            interpreter.set_tensor(index, x.astype(dtype))
        interpreter.invoke()
        return [
            (interpreter.get_tensor(port["index"]).astype(np.float32) - zero) * (scale or 1)
            for port in interpreter.get_output_details()
            for scale, zero in [port["quantization"]]
        ]

    def interpret(self, feeds: Sequence[Any]) -> list[Any]:
        given = dict(zip(self._order, feeds, strict=True))
        return self._outputs(0, [given[k] for k in self._graphs[0].inputs])

    def _outputs(self, number: int, feeds: Sequence[Any]) -> list[Any]:
        graph = self._graphs[number]
        known: dict[int, Any] = {-1: None, **graph.constants}
        known.update(zip(graph.inputs, feeds, strict=True))
        for operator in graph.operators:
            inputs, shapes = (
                [known[k] for k in operator.inputs],
                [graph.shapes[k] for k in operator.outputs],
            )
            if operator.kind == "WHILE":
                outputs = self._loop(operator.options, inputs, number)
            else:
                applied = tflite_operators.apply(operator.kind, inputs, operator.options)
                outputs = applied or self._foreign(operator.kind, inputs, shapes)
            known.update(zip(operator.outputs, outputs, strict=True))
        return [known[k] for k in graph.outputs]

    def _foreign(self, kind: str, inputs: list[Any], shapes: list[Shape]) -> list[Any]:
        name = f"the TFLite operator {kind}"
        if not self.runtime:
            unreadable(name)
        traced = next((x for x in inputs if isinstance(x, Traced)), None) or untranslatable(name)
        return [traced.foreign(name, shape=[size or 0 for size in shape]) for shape in shapes]

    def _loop(self, options: Any, carried: list[Any], outer: int) -> list[Any]:
        if outer:
            unreadable("a TFLite loop inside another")
        for _ in range(MAX_WINDOW + 1):
            (going,) = self._outputs(options.CondSubgraphIndex(), carried)
            if isinstance(going, Traced):
                untranslatable("a loop whose length depends on the readings")
            if not going:
                return carried
            carried = self._outputs(options.BodySubgraphIndex(), carried)
        raise EdgeLstmError(f"the model loops more than {MAX_WINDOW:,} times, the limit")


def read_tflite(path: Path, features: int, window: int | None) -> Original:
    try:
        program = _Tflite(path.read_bytes())
    except EdgeLstmError:
        raise
    except (struct.error, LookupError, TypeError, ValueError) as error:
        raise EdgeLstmError(f"{path} is damaged, or is not a TFLite file") from error
    original = fed(program, features, window)
    if not program.runtime:
        original.notes += ("LiteRT lacks its TensorFlow operators, so it was not run beside ours",)
    if program.is_rounded:
        original.tolerance = _ROUNDED_TOLERANCE
        original.notes += (
            "the file is already quantized; the float twin has its weights but not its rounding, "
            "so a float file would import more exactly",
        )
    return original
