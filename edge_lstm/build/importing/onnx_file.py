"""An ONNX model: layers are read off its data path, and its plumbing is checked by a run."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper

from edge_lstm.build.importing.blueprint import (
    CELL_OF_GATES,
    MAX_FILE_BYTES,
    Blueprint,
    refuse,
    regated,
)
from edge_lstm.engines.onnx import onnx_runtime, onnx_session
from edge_lstm_export.onnx import cells as onnx_cells
from firmware_ref import EdgeLstmError
from firmware_ref.ir.graph import Array

_OPERATORS = {
    operator.name: operator for operator in (onnx_cells.LSTM, onnx_cells.GRU, onnx_cells.RNN)
}
_USUAL_ACTIVATIONS = {
    "LSTM": ["sigmoid", "tanh", "tanh"],
    "GRU": ["sigmoid", "tanh"],
    "RNN": ["tanh"],
}
_ACTIVATIONS = {
    "Relu": "relu",
    "Tanh": "tanh",
    "Sigmoid": "sigmoid",
    "Softmax": "softmax",
    "LogSoftmax": "log_softmax",
}
_ARITHMETIC = {"Add", "Sub", "Mul", "Div"}
_PLUMBING = {
    *(
        "Cast",
        "CastLike",
        "Concat",
        "Dropout",
        "Expand",
        "Flatten",
        "Gather",
        "Identity",
        "Reshape",
    ),
    *("Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"),
}
_ON_SHAPES = {
    "Shape",
    "Size",
    "Constant",
    "ConstantOfShape",
    "Equal",
    "Where",
    "Range",
    "ReduceProd",
    "Neg",
    "Max",
}
_KNOWN = {*_OPERATORS, *_ACTIVATIONS, *_ARITHMETIC, *_PLUMBING, *_ON_SHAPES, "Gemm", "MatMul"}
_PROBE_STEPS = 4


def _attributes(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def _load(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        tensors = [
            *model.graph.initializer,
            *(a.t for node in model.graph.node for a in node.attribute),
        ]
        for entry in (entry for tensor in tensors for entry in tensor.external_data):
            if entry.key == "location":
                place = (path.parent / entry.value).resolve()
                if not place.is_relative_to(path.parent.resolve()):
                    raise EdgeLstmError(
                        f"{path} keeps weights outside its own folder, in {entry.value!r}"
                    )
                if place.stat().st_size > MAX_FILE_BYTES:
                    raise EdgeLstmError(
                        f"{place} is larger than {MAX_FILE_BYTES >> 20} MB, the limit"
                    )
        for node in model.graph.node:
            if node.op_type not in _KNOWN or node.domain not in ("", "ai.onnx"):
                refuse(f"the ONNX operator {node.op_type}")
        onnx.load_external_data_for_model(model, str(path.parent))
        for value in onnx.shape_inference.infer_shapes(model, data_prop=True).graph.value_info:
            if (
                math.prod(d.dim_value or 1 for d in value.type.tensor_type.shape.dim)
                > MAX_FILE_BYTES // 4
            ):
                raise EdgeLstmError(
                    f"{path} makes a tensor larger than {MAX_FILE_BYTES >> 20} MB, the limit"
                )
        if not model.graph.node:
            raise ValueError("it is empty")
    except EdgeLstmError:
        raise
    except Exception as error:  # protobuf and onnx have exception classes of their own
        raise EdgeLstmError(f"{path} is damaged, or is not an ONNX file") from error
    return model


def _check_options(node: NodeProto, inputs: set[str]) -> None:
    options, title = _attributes(node), f"an ONNX {node.op_type} with"
    if (direction := options.get("direction", b"forward").decode()) != "forward":
        refuse(f"{title} direction={direction}")
    activations = [name.decode().lower() for name in options.get("activations", ())]
    if activations and activations != _USUAL_ACTIVATIONS[node.op_type]:
        refuse(f"{title} activations={activations}")
    if "clip" in options:
        refuse(f"{title} clip")
    if options.get("layout"):
        refuse(f"{title} layout=1")
    if node.op_type == "GRU" and not options.get("linear_before_reset"):
        refuse(f"{title} linear_before_reset=0")
    if inputs & set(node.input[1:4]):
        refuse(f"{title} its weights as inputs of the graph")
    if inputs & set(node.input[4:5]):
        refuse(f"{title} sequence_lens")


class _Source:
    """The model under ONNX Runtime, with every tensor on show."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.result = model.graph.output[0].name
        self._carried = [port.name for port in model.graph.output[1:]]
        shown = {port.name for port in model.graph.output}
        made = [
            name for node in model.graph.node for name in node.output if name and name not in shown
        ]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in made)
        onnx_runtime()
        try:
            self._session = onnx_session(model.SerializeToString())
        except Exception as error:  # ONNX Runtime has exception classes of its own
            raise EdgeLstmError(
                f"ONNX Runtime cannot load the model: {str(error).splitlines()[0]}"
            ) from error
        self.readings, *self.state = self._session.get_inputs()

    def length(self, time_axis: int) -> int | None:
        fixed = self.readings.shape[time_axis if len(self.readings.shape) == 3 else 0]
        return fixed if isinstance(fixed, int) else None

    def tensors(
        self, time_axis: int, window: Array, state: list[Array] | None = None
    ) -> dict[str, Array]:
        x = window
        if len(self.readings.shape) == 3:
            x = np.expand_dims(window, 1 - time_axis).repeat(
                self.length(1 - time_axis) or 1, 1 - time_axis
            )
        zeros = [
            np.zeros([n if isinstance(n, int) else 1 for n in port.shape], np.float32)
            for port in self.state
        ]
        feed = dict(
            zip(
                (port.name for port in (self.readings, *self.state)),
                (x, *(state or zeros)),
                strict=True,
            )
        )
        names = [port.name for port in self._session.get_outputs()]
        return dict(zip(names, self._session.run(names, feed), strict=True))

    def run(self, time_axis: int, window: Array) -> Array:
        state, length = None, self.length(time_axis) if self.state else None
        for piece in np.split(window, len(window) // length) if length else [window]:
            tensors = self.tensors(time_axis, piece, state)
            state = [tensors[name] for name in self._carried[: len(self.state)]]
        return tensors[self.result].reshape(-1)

    def time_axes(
        self, first_layer_input: str, features: int
    ) -> Iterator[tuple[int, dict[str, Array]]]:
        """The axes that reach the first recurrent node as its time, and the tensors of a run."""
        for axis in sorted((1, 0), key=lambda axis: self.length(axis) == 1):
            window = np.ones((self.length(axis) or _PROBE_STEPS, features), np.float32)
            try:
                tensors = self.tensors(axis, window)
            except Exception:  # ONNX Runtime has exception classes of its own
                continue
            seen = tensors.get(first_layer_input)
            stepwise = seen is not None and len(seen) == 1 and seen.shape[1] != len(window)
            if (
                axis == 0
                if first_layer_input == self.readings.name
                else seen is None or len(seen) == len(window) or stepwise
            ):
                yield axis, tensors


class _Reader:
    def __init__(self, model: onnx.ModelProto, source: _Source, tensors: dict[str, Array]) -> None:
        self._nodes, self._result = list(model.graph.node), source.result
        self._values = {
            t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer
        } | tensors
        self._maker = {name: node for node in self._nodes for name in node.output}
        # How many matrix products or cells lie behind each tensor that depends on the readings.
        self._depth = {port.name: 0 for port in (source.readings, *source.state)}
        self._state = {port.name for port in source.state}
        for node in self._nodes:
            depths = [self._depth[name] for name in node.input if name in self._depth]
            if depths and node.op_type not in ("Shape", "Size"):
                learnt = node.op_type in (*_OPERATORS, "Gemm", "MatMul")
                self._depth |= dict.fromkeys(node.output, max(depths) + learnt)
        self.blueprint = Blueprint()

    def _given(self, node: NodeProto, position: int) -> Array | None:
        return (
            self._values[node.input[position]]
            if node.input[position : position + 1] not in ([], [""])
            else None
        )

    def _product(self, node: NodeProto) -> tuple[Array, Array | None]:
        options = _attributes(node)
        if (
            node.input[1] in self._depth
            or options.get("transA")
            or self._values[node.input[1]].ndim != 2
        ):
            refuse("a product of two computed tensors, as in attention")
        weights, bias = self._values[node.input[1]], self._given(node, 2)
        weights = (weights if options.get("transB") else weights.T) * options.get("alpha", 1)
        return weights, None if bias is None else bias * options.get("beta", 1)

    def _leading_to(self, name: str) -> list[NodeProto]:
        """The activations and constant arithmetic between the layer before and this tensor."""
        steps: list[NodeProto] = []
        while (node := self._maker.get(name)) and node.op_type in {
            *_PLUMBING,
            *_ACTIVATIONS,
            *_ARITHMETIC,
        }:
            variable = [source for source in node.input if source in self._depth]
            if not variable:
                break
            name = max(reversed(variable), key=self._depth.__getitem__)
            if node.op_type in _ARITHMETIC and len(variable) > 1:
                if node.op_type != "Add" or min(map(self._depth.__getitem__, variable)) > 0:
                    break  # the inside of an unrolled cell
            elif node.op_type not in _PLUMBING:
                steps.insert(0, node)
        return steps

    def _apply(self, steps: list[NodeProto]) -> None:
        for node in steps:
            if node.op_type in _ACTIVATIONS:
                self.blueprint.add_activation(_ACTIVATIONS[node.op_type])
                continue
            flipped = node.input[0] not in self._depth
            k = self._values[node.input[not flipped]].reshape(-1)
            if node.op_type == "Div" and flipped:
                refuse("a division by a computed tensor")
            affine: dict[str, tuple[Any, Any]] = {
                "Add": (1, k),
                "Sub": (-1, k) if flipped else (1, -k),
                "Mul": (k, 0),
                "Div": (1 / np.where(k, k, 1), 0),
            }
            self.blueprint.add_affine(*affine[node.op_type])

    def _cell(self, node: NodeProto) -> None:
        gates, cell = _OPERATORS[node.op_type].gates, node.op_type.lower()
        biases, peepholes = self._given(node, 3), self._given(node, 7)
        arrays = {
            "input_weights": self._values[node.input[1]][0],
            "hidden_weights": self._values[node.input[2]][0],
        }
        if biases is not None:
            arrays["input_bias"], arrays["hidden_bias"] = np.split(biases[0], 2)
        extra = {}
        if peepholes is not None and peepholes.any():
            cell, extra = (
                "peephole",
                dict(
                    zip(
                        (f"{g}_peephole" for g in onnx_cells.PEEPHOLES),
                        np.split(peepholes[0], 3),
                        strict=True,
                    )
                ),
            )
        if _attributes(node).get("input_forget"):
            cell = (
                "cifg" if not extra else refuse("an ONNX LSTM with both peepholes and input_forget")
            )
        self.blueprint.add_recurrent(
            cell, {name: regated(a, gates, cell) for name, a in arrays.items()} | extra
        )

    def _bias(self, node: NodeProto) -> Array | None:
        """Of a product inside an unrolled cell."""
        users = [
            user for user in self._nodes if user.op_type == "Add" and node.output[0] in user.input
        ]
        added = [
            self._values[name] for user in users for name in user.input if name not in self._depth
        ]
        own = self._product(node)[1]
        return own if own is not None or not added else added[0].reshape(-1)

    def read(self) -> Blueprint:
        # An unrolled loop uses the same weights again at every step.
        uses: dict[bytes, list[NodeProto]] = {}
        for node in self._nodes:
            if node.op_type in (*_OPERATORS, "Gemm", "MatMul") and node.output[-1] in self._depth:
                weights = (
                    self._values[node.input[1]]
                    if node.op_type in _OPERATORS
                    else self._product(node)[0]
                )
                uses.setdefault(weights.tobytes(), []).append(node)
        loops = [nodes[-1] for nodes in uses.values() if self._feeds_itself(nodes)]
        own_tanh = False
        layers = [last for *_, last in uses.values() if not any(last is loop for loop in loops)]
        for node in layers:
            self._apply(self._leading_to(node.input[0])[own_tanh:])
            own_tanh = False
            if node.op_type in _OPERATORS:
                self._cell(node)
            elif loop := self._partner(node, loops):
                (weights, _), (hidden, _) = self._product(node), self._product(loop)
                cell = CELL_OF_GATES.get(len(hidden) // hidden.shape[1]) or refuse(
                    "a home-made cell"
                )
                biases = {"input_bias": self._bias(node), "hidden_bias": self._bias(loop)}
                self.blueprint.add_recurrent(
                    cell, {"input_weights": weights, "hidden_weights": hidden, **biases}
                )
                own_tanh = cell == "rnn"
            else:
                self.blueprint.add_dense(*self._product(node))
        self._apply(self._leading_to(self._result)[own_tanh:])
        return self.blueprint

    def _behind(self, name: str, *, through_layers: bool) -> set[str]:
        found, pending = set(), [name]
        while pending:
            if (name := pending.pop()) not in found and name in self._depth:
                found.add(name)
                node = self._maker.get(name)
                if node and (
                    through_layers or node.op_type in {*_PLUMBING, *_ARITHMETIC, *_ACTIVATIONS}
                ):
                    pending += node.input
        return found

    def _feeds_itself(self, nodes: list[NodeProto]) -> bool:
        """Whether this product reads the state: directly, or as made from its own last result."""
        if nodes[0].op_type in _OPERATORS:
            return False
        if len(nodes) == 1:
            return nodes[0].input[0] in self._state
        return nodes[-2].output[0] in self._behind(nodes[-1].input[0], through_layers=False)

    def _partner(self, node: NodeProto, loops: list[NodeProto]) -> NodeProto | None:
        """The recurrent product whose result meets this one's in an unrolled cell."""
        for loop in loops:
            if len(self._product(loop)[0]) == len(self._product(node)[0]):
                meetings = (user.output[0] for user in self._nodes if user.op_type == "Add")
                pair = {node.output[0], loop.output[0]}
                if any(pair <= self._behind(name, through_layers=False) for name in meetings):
                    loops[:] = [other for other in loops if other is not loop]
                    return loop
        return None


def read_onnx(path: Path, features: int) -> Blueprint:
    model = _load(path)
    given = {port.name for port in model.graph.input} - {t.name for t in model.graph.initializer}
    cells = [node for node in model.graph.node if node.op_type in _OPERATORS]
    for node in cells:
        _check_options(node, given)
    source = _Source(model)
    stated = source.readings.shape[-1] if source.readings.shape else None
    features = stated if isinstance(stated, int) else features
    axes = list(source.time_axes(cells[0].input[0] if cells else "", features))
    if not axes:
        raise EdgeLstmError(
            f"{path} does not run on (batch, time, {features}) or (time, batch, {features})"
        )
    blueprint = _Reader(model, source, axes[0][1]).read()
    blueprint.runners = [partial(source.run, axes[0][0])]
    length = source.length(axes[0][0])
    blueprint.window = 0 if source.state else length
    blueprint.steps_per_call = length or 1
    return blueprint
