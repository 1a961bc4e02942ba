"""The peers, each running a bare recurrent stack and a linear head at its best.

They get less to do than our model, which also scales its inputs, fills in missing readings and
feeds its first layer two features for each input.
"""

from __future__ import annotations

import logging
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from ai_edge_litert.interpreter import Interpreter
from onnx import TensorProto, helper, numpy_helper

from edge_lstm.engines.onnx import onnx_runtime, onnx_session
from edge_lstm_export.tflite.graph import write_tflite
from firmware_ref.cells import CELLS
from firmware_ref.ir import ops
from firmware_ref.ir.graph import Array, Graph
from firmware_ref.layers import Recurrent
from firmware_ref.tracing import FEATURE, Tracing

Call = Callable[[], object]
_OPERATORS = {"gru": ("GRU", 3), "rnn": ("RNN", 1)}


@dataclass(frozen=True)
class Shape:
    inputs: int
    hidden: int
    layers: int = 1
    cell: str = "lstm"

    def __str__(self) -> str:
        return f"{self.cell} ({self.inputs},{self.hidden})" + f" x{self.layers}" * (self.layers > 1)


def _weights(*shape: int) -> Array:
    return np.random.default_rng(shape).normal(0, 0.1, shape).astype(np.float32)


def sequence_onnx(shape: Shape) -> bytes:
    """(time, streams, inputs) and state in; (time, streams, 1) and state out."""
    operator, gates = _OPERATORS.get(shape.cell, ("LSTM", 4))
    options: dict[str, Any] = {"gru": {"linear_before_reset": 1}, "cifg": {"input_forget": 1}}
    hidden, x = shape.hidden, "x"
    constants = {"axis": np.array([1]), "head": _weights(hidden, 1), "bias": _weights(1)}
    nodes, states = [], list[str]()
    for n in range(shape.layers):
        constants[f"W{n}"] = _weights(1, gates * hidden, hidden if n else shape.inputs)
        constants[f"R{n}"] = _weights(1, gates * hidden, hidden)
        constants[f"B{n}"] = _weights(1, 2 * gates * hidden)
        own = [f"{name}{n}" for name in ("hc" if operator == "LSTM" else "h")]
        inputs = [x, f"W{n}", f"R{n}", f"B{n}", "", *own]
        if shape.cell == "peephole":
            constants[f"P{n}"] = _weights(1, 3 * hidden)
            inputs.append(f"P{n}")
        outputs = [f"y{n}", *(f"next_{name}" for name in own)]
        extra = options.get(shape.cell, {})
        nodes.append(helper.make_node(operator, inputs, outputs, hidden_size=hidden, **extra))
        nodes.append(helper.make_node("Squeeze", [f"y{n}", "axis"], [x := f"x{n}"]))
        states += own
    nodes.append(helper.make_node("MatMul", [x, "head"], ["product"]))
    nodes.append(helper.make_node("Add", ["product", "bias"], ["y"]))

    def port(name: str, *dimensions: int | str) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, dimensions)

    graph = helper.make_graph(
        nodes,
        "peer",
        [port("x", "time", "n", shape.inputs), *(port(s, 1, "n", hidden) for s in states)],
        [port("y", "time", "n", 1), *(port(f"next_{s}", 1, "n", hidden) for s in states)],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)
    return bytes(model.SerializeToString())


def dynamic_int8(content: bytes) -> bytes:
    logging.disable(logging.WARNING)  # it advises pre-processing, which this graph does not need
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "int8.onnx"
        onnx_runtime("onnxruntime.quantization").quantize_dynamic(
            onnx.load_from_string(content), path
        )
        logging.disable(logging.NOTSET)
        return path.read_bytes()


def onnx_call(content: bytes, readings: Array, threads: int = 1) -> Call:
    """Feeds `readings` on each call, and passes the state back in."""
    session = onnx_session(content, threads)
    first, *ports = session.get_inputs()
    names, outputs = [p.name for p in ports], [p.name for p in session.get_outputs()]
    feed = {first.name: readings}
    for port in ports:
        size = [n if isinstance(n, int) else readings.shape[1] for n in port.shape]
        feed[port.name] = np.zeros(size, np.int16 if "int16" in port.type else np.float32)

    def call() -> object:
        result, *state = session.run(outputs, feed)
        feed.update(zip(names, state, strict=False))
        return result

    return call


def single_step_tflite(shape: Shape) -> bytes:
    tracing = Tracing()
    x = readings = replace(ops.readings(shape.inputs), format=FEATURE)
    for _ in range(shape.layers):
        shapes = CELLS[shape.cell].weight_shapes(x.size, shape.hidden)
        weights = {name: _weights(*size) for name, size in shapes.items()}
        x = Recurrent(shape.cell, weights, hidden_bits=16).trace(tracing, x)
    result = ops.dense(x, _weights(1, shape.hidden), _weights(1), FEATURE)
    return write_tflite(Graph(readings, result, tuple(tracing.states), integer=False))


def tflite_call(content: bytes, reading: Array) -> Call:
    interpreter = Interpreter(model_content=content, num_threads=1)
    interpreter.allocate_tensors()
    first, *inputs = (port["index"] for port in interpreter.get_input_details())
    result, *outputs = (port["index"] for port in interpreter.get_output_details())
    pairs, row = list(zip(inputs, outputs, strict=True)), reading.reshape(1, -1)
    put, get, invoke = interpreter.set_tensor, interpreter.get_tensor, interpreter.invoke
    for port in interpreter.get_input_details():
        put(port["index"], np.zeros(port["shape"], port["dtype"]))

    def call() -> object:
        put(first, row)
        invoke()
        for before, after in pairs:
            put(before, get(after))
        return get(result)

    return call


def torch_call(shape: Shape, readings: Array) -> Call:
    """torch has no peephole or coupled cell; those get its LSTM."""
    kind = {"gru": torch.nn.GRU, "rnn": torch.nn.RNN}.get(shape.cell, torch.nn.LSTM)
    stack = kind(shape.inputs, shape.hidden, shape.layers).eval()
    head = torch.nn.Linear(shape.hidden, 1)
    x, state = torch.from_numpy(readings), None

    @torch.inference_mode()
    def call() -> object:
        nonlocal state
        y, state = stack(x, state)
        return head(y)

    return call


def openvino_call(content: bytes, readings: Array, threads: int = 1) -> Call:
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]  # it reports usage on import
    import openvino

    core = openvino.Core()
    model = core.read_model(content)
    sizes = [list(readings.shape)] + [
        [1, readings.shape[1], port.partial_shape[2].get_length()] for port in model.inputs[1:]
    ]
    model.reshape(dict(enumerate(sizes)))
    settings = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    feed = [readings, *(np.zeros(size, np.float32) for size in sizes[1:])]
    return partial(request.infer, feed, share_inputs=True, share_outputs=True)


def peers(shape: Shape, readings: Array, threads: int = 1) -> dict[str, Call]:
    """`readings` is (time, streams, inputs)."""
    torch.set_num_threads(threads)
    content = sequence_onnx(shape)
    calls = {
        "ONNX Runtime float": onnx_call(content, readings, threads),
        "ONNX Runtime dynamic int8": onnx_call(dynamic_int8(content), readings, threads),
        "torch": torch_call(shape, readings),
    }
    if shape.cell in ("lstm", "gru", "rnn"):
        calls["OpenVINO"] = openvino_call(content, readings, threads)
    if readings.shape[:2] == (1, 1):
        calls["LiteRT float"] = tflite_call(single_step_tflite(shape), readings)
    return calls
