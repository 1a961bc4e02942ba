"""An ONNX file: loaded within limits, interpreted node by node, and run by ONNX Runtime."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from edge_lstm.build.importing.errors import check_size, first_line, untranslatable
from edge_lstm.build.importing.original import Original
from edge_lstm.build.importing.readers import onnx_operators
from edge_lstm.build.importing.readers.graph_file import Program, Shape, fed
from edge_lstm.build.importing.traced import Traced, rearranged
from edge_lstm.engines.onnx import onnx_runtime, onnx_session
from firmware_ref import EdgeLstmError
from firmware_ref.ir.graph import Array
from firmware_ref.network import MAX_WINDOW

_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)
# Operators that only move elements, and which of their inputs hold those.
_MOVING: dict[str, Sequence[int]] = {
    **dict.fromkeys(("Expand", "Flatten", "Gather", "GatherElements", "GatherND"), (0,)),
    **dict.fromkeys(("Identity", "Reshape", "Slice", "Split", "Squeeze", "Tile"), (0,)),
    **dict.fromkeys(("Transpose", "Unsqueeze"), (0,)),
    **dict.fromkeys(("ScatterND", "ScatterElements"), (0, 2)),
    "Where": (1, 2),
    "Concat": range(1 << 16),
}


def _graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("g"):
            yield from _graphs(attribute.g)


def _shape(port: onnx.ValueInfoProto) -> Shape:
    return tuple(size.dim_value or None for size in port.type.tensor_type.shape.dim)


def _load(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        if not model.graph.node:
            raise ValueError("it is empty")
    except Exception as error:  # protobuf has exception classes of its own
        raise EdgeLstmError(f"{path} is damaged, or is not an ONNX file") from error
    for graph in _graphs(model.graph):
        tensors = [*graph.initializer, *(a.t for node in graph.node for a in node.attribute)]
        for name in (e.value for t in tensors for e in t.external_data if e.key == "location"):
            place = (path.parent / name).resolve()
            if not place.is_relative_to(path.parent.resolve()):
                raise EdgeLstmError(f"{path} keeps weights outside its own folder, in {name!r}")
            if not place.is_file():
                raise EdgeLstmError(f"{path} keeps its weights in {name!r}, which is missing")
            check_size(place, place.stat().st_size)
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
        inferred = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    except Exception as error:  # and so has onnx
        raise EdgeLstmError(f"{path} is not a valid ONNX model: {first_line(error)}") from error
    for value in inferred.value_info:
        check_size(f"a tensor of {path}", 4 * math.prod(size or 1 for size in _shape(value)))
    return model


class _Onnx(Program):
    runtime = "ONNX Runtime"

    def __init__(self, model: onnx.ModelProto) -> None:
        self._graph, self._opsets = model.graph, {o.domain: o.version for o in model.opset_import}
        constants = {tensor.name for tensor in model.graph.initializer}
        self._ports = [port for port in model.graph.input if port.name not in constants]
        for port in self._ports:
            if port.type.tensor_type.elem_type not in _FLOATS:
                raise EdgeLstmError(
                    f"cannot import a model whose input {port.name!r} is not real numbers; "
                    "export it with that input as a constant"
                )
        self.inputs, self.outputs = [*map(_shape, self._ports)], [*map(_shape, model.graph.output)]
        self._evaluators: dict[bytes, ReferenceEvaluator] = {}
        onnx_runtime()
        try:
            self._session = onnx_session(model.SerializeToString())
        except Exception as error:  # ONNX Runtime has exception classes of its own
            raise EdgeLstmError(f"ONNX Runtime cannot load it: {first_line(error)}") from error

    def run(self, feeds: Sequence[Array]) -> list[Array]:
        typed = {
            port.name: x.astype(helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type))
            for port, x in zip(self._ports, feeds, strict=True)
        }
        return list(self._session.run(None, typed))

    def interpret(self, feeds: Sequence[Any]) -> list[Any]:
        return self._graph_outputs(self._graph, feeds, {})

    def _graph_outputs(
        self, graph: GraphProto, feeds: Sequence[Any], outer: Mapping[str, Any]
    ) -> list[Any]:
        known = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        names = [port.name for port in graph.input if port.name not in known]
        known = {**outer, **known, **dict(zip(names, feeds, strict=True))}
        for node in graph.node:
            outputs = self._node_outputs(node, [known[n] if n else None for n in node.input], known)
            known.update(zip(node.output, outputs, strict=False))
        return [known[port.name] for port in graph.output]

    def _node_outputs(self, node: NodeProto, inputs: list[Any], known: dict[str, Any]) -> list[Any]:
        kind, traced = node.op_type, [k for k, x in enumerate(inputs) if isinstance(x, Traced)]
        options = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        if kind == "Loop":
            return self._loop(options["body"], inputs, known)
        if kind == "If":
            branch = "then_branch" if _decided(inputs[0]) else "else_branch"
            return self._graph_outputs(options[branch], [], known)
        if not traced or kind in ("Shape", "Size"):
            return self._computed(node, inputs)
        if kind in _MOVING and set(traced) <= set(_MOVING[kind]):
            places = [k for k in range(len(inputs)) if k in _MOVING[kind]]

            def moved(*ids: Array) -> list[Any]:
                own = dict(zip(places, ids, strict=True))
                return self._computed(node, [own.get(k, x) for k, x in enumerate(inputs)])

            return list(rearranged(moved, [inputs[k] for k in places]))
        if kind in ("Softmax", "LogSoftmax"):
            options.setdefault("axis", -1 if self._opsets.get("", 13) >= 13 else 1)
        if (outputs := onnx_operators.apply(kind, inputs, options)) is not None:
            return outputs
        first: Traced = inputs[traced[0]]
        name = {"LayerNormalization": "layer normalisation"}.get(kind, f"the ONNX operator {kind}")
        return [first.foreign(name, shape=np.shape(y)) for y in self._computed(node, inputs)]

    def _computed(self, node: NodeProto, inputs: Sequence[Any]) -> list[Any]:
        """By ONNX's reference, in which a traced tensor counts as ones."""
        feeds = {
            name: np.ones(x.shape, np.float32) if isinstance(x, Traced) else x
            for name, x in zip(node.input, inputs, strict=True)
            if name
        }
        if node.op_type in ("ConstantOfShape", "Expand", "Tile"):
            check_size("a tensor", 4 * math.prod(map(int, inputs[-1])))
        try:
            if (key := node.SerializeToString()) not in self._evaluators:
                self._evaluators[key] = self._evaluator(node)
            with np.errstate(all="ignore"):
                return list(self._evaluators[key].run(None, feeds))
        except NotImplementedError:
            untranslatable(f"the ONNX operator {node.op_type}")
        except Exception as error:  # it has exception classes of its own
            raise ValueError(f"{node.op_type}: {first_line(error)}") from error

    def _evaluator(self, node: NodeProto) -> ReferenceEvaluator:
        """In a graph of its own, since a node alone is taken to be of the latest opset."""
        inputs, outputs = (
            [onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names) if name]
            for names in (node.input, node.output)
        )
        return ReferenceEvaluator(helper.make_graph([node], "", inputs, outputs), self._opsets)

    def _loop(self, body: GraphProto, inputs: list[Any], known: Mapping[str, Any]) -> list[Any]:
        most, going, *carried = inputs
        going, scanned = np.array(True) if going is None else going, list[list[Any]]()
        while _decided(going) and (most is None or len(scanned) < most):
            if len(scanned) > MAX_WINDOW:
                raise EdgeLstmError(f"the model loops more than {MAX_WINDOW:,} times, the limit")
            going, *results = self._graph_outputs(
                body, [np.array(len(scanned)), going, *carried], known
            )
            carried = results[: len(carried)]
            scanned.append(results[len(carried) :])
        stacks = (rearranged(lambda *x: np.stack(x), own) for own in zip(*scanned, strict=True))
        return [*carried, *stacks]


def _decided(condition: Any) -> bool:
    if isinstance(condition, Traced):
        untranslatable("a branch that depends on the readings")
    return bool(np.all(condition))


def read_onnx(path: Path, features: int, window: int | None) -> Original:
    return fed(_Onnx(_load(path)), features, window)
