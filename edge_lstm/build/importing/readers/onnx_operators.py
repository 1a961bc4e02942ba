"""The ONNX operators that compute, over traced tensors."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
from onnx import TensorProto

from edge_lstm.build.importing.errors import untranslatable
from edge_lstm.build.importing.readers import common
from edge_lstm.build.importing.readers.common import CellForm, Sliding
from edge_lstm.build.importing.traced import Traced, rearranged
from edge_lstm_export.onnx import cells
from firmware_ref.cells import ACTIVATIONS

Options: TypeAlias = Mapping[str, Any]
_CELLS = {cell.name: cell for cell in (cells.LSTM, cells.GRU, cells.RNN)}
_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Sum": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
    "MatMul": operator.matmul,
    "Max": lambda a, b: common.extreme("maximum", a, b),
    "Min": lambda a, b: common.extreme("minimum", a, b),
}
_REDUCTIONS = {"ReduceMean": "mean", "ReduceSum": "sum", "ReduceMax": "maximum"}


def apply(kind: str, inputs: Sequence[Any], options: Options) -> list[Any] | None:
    """None if there is no translation of it."""
    if kind in _ARITHMETIC:
        return [reduce(_ARITHMETIC[kind], inputs)]
    if kind in _CELLS:
        return _cell(kind, dict(enumerate(inputs)), options)
    if kind == "Gemm":
        a, b, *bias = (x for x in inputs if x is not None)
        a, b = (
            rearranged(np.transpose, [x]) if options.get(f"trans{n}") else x
            for n, x in zip("AB", (a, b), strict=True)
        )
        product = a @ b * options.get("alpha", 1)
        return [product + bias[0] * options.get("beta", 1) if bias else product]
    x, *constants = inputs
    if kind != "CastLike" and any(isinstance(constant, Traced) for constant in constants):
        return None
    result = _of_one_tensor(kind, x, constants, options)
    return None if result is None else [result]


def _of_one_tensor(kind: str, x: Any, constants: list[Any], options: Options) -> Any:
    first, second, _ = common.first_three(constants)
    match kind:
        case "Dropout" | "CastLike":
            return x
        case "Cast" if options["to"] in (TensorProto.FLOAT, TensorProto.DOUBLE):
            return x
        case "Relu" | "Tanh" | "Sigmoid":
            return common.ACTIVATIONS[kind.lower()](x)
        case "Neg":
            return -x
        case "LeakyRelu" | "PRelu":
            return x.leaky(options.get("alpha", 0.01) if first is None else first)
        case "Clip":
            return x.clipped(options.get("min", first), options.get("max", second))
        case "HardSigmoid":
            return common.hard_sigmoid(x, options.get("alpha", 0.2), options.get("beta", 0.5))
        case "Softmax" | "LogSoftmax":
            return x.softmax(options["axis"], log=kind == "LogSoftmax")
        case "BatchNormalization":
            gain, offset, mean, variance = constants
            variance = variance + options.get("epsilon", 1e-5)
            return common.batch_normalised(
                x, 1, mean=mean, variance=variance, gain=gain, offset=offset
            )
        case "ReduceMean" | "ReduceSum" | "ReduceMax":
            axes = options.get("axes", () if first is None else first)
            return x.reduced(_REDUCTIONS[kind], list(axes), keep=bool(options.get("keepdims", 1)))
        case "GlobalAveragePool" | "GlobalMaxPool":
            return x.reduced(
                "mean" if "Average" in kind else "maximum", range(2, x.ndim), keep=True
            )
        case "Pad" if options.get("mode", b"constant") == b"constant" and not constants[2:]:
            pads = np.reshape(options.get("pads", first), (2, -1)).T
            return common.padded(x, pads, options.get("value", 0.0 if second is None else second))
        case "Conv" | "MaxPool" | "AveragePool":
            return _slid(kind, x, (first, second), options)
    return None


def _slid(kind: str, x: Traced, weights: tuple[Any, Any], options: Options) -> Traced | None:
    """Over (batch, channels, time); or over an image that is one row or column, as tf2onnx has."""
    kernel, sizes = weights[0].shape[2:] if kind == "Conv" else options["kernel_shape"], x.shape[2:]
    axis, automatic = int(np.argmax(sizes)), options.get("auto_pad", b"NOTSET").decode()
    if np.prod(sizes) > sizes[axis] or options.get("ceil_mode") or automatic == "SAME_LOWER":
        return None
    pads = options.get("pads", [0] * 2 * len(sizes))[axis :: len(sizes)]
    sliding = Sliding(
        size=kernel[axis],
        stride=options.get("strides", [1, 1])[axis],
        dilation=options.get("dilations", [1, 1])[axis],
        padding="same" if automatic == "SAME_UPPER" else pads,
    )
    steps = x.reshape(*x.shape[:2], -1).moveaxis(1, 2)
    if kind == "Conv":
        matrix = weights[0].reshape(*weights[0].shape[:2], -1).swapaxes(1, 2)
        y = sliding.convolved(steps, matrix, weights[1])
    else:
        how, counted = "maximum" if kind == "MaxPool" else "mean", options.get("count_include_pad")
        y = sliding.pooled(steps, how, count_padding=bool(counted))
    return y.moveaxis(1, 2).reshape(
        y.shape[0], y.shape[2], *(-1 if k == axis else 1 for k in range(len(sizes)))
    )


def _form(kind: str, options: Options) -> CellForm:
    usual = {"LSTM": [b"sigmoid", b"tanh", b"tanh"], "GRU": [b"sigmoid", b"tanh"], "RNN": [b"tanh"]}
    names = [name.decode().lower() for name in options.get("activations", usual[kind])]
    names = names[: len(usual[kind])]
    gate, activation, *_ = ["sigmoid"] * (kind == "RNN") + names
    alphas, betas = (list(options.get(f"activation_{name}", ())) for name in ("alpha", "beta"))
    if activation == "affine" and alphas[-1:] in ([], [1]) and betas[-1:] in ([], [0]):
        activation = "linear"
    if (
        gate not in ("sigmoid", "hardsigmoid")
        or activation not in ACTIVATIONS
        or len(set(names[1:])) > 1
    ):
        untranslatable(f"an ONNX {kind} with activations={names}")
    return CellForm(
        gates=_CELLS[kind].gates,
        activation=activation,
        hard_gates=([*alphas, 0.2][0], [*betas, 0.5][0]) if gate == "hardsigmoid" else None,
        reset_first=kind == "GRU" and not options.get("linear_before_reset"),
    )


def _cell(kind: str, inputs: Mapping[int, Any], options: Options) -> list[Any]:
    matrices, recurrent, biases, lengths, h, c, peepholes = map(inputs.get, range(1, 8))
    x = next(given for given in inputs.values() if isinstance(given, Traced)).lifted(inputs[0])
    direction = options.get("direction", b"forward").decode()
    has_peepholes = peepholes is not None and peepholes.any()
    obstacles = {
        "clip": "clip" in options,
        "layout=1": options.get("layout"),
        "computed weights": any(isinstance(w, Traced) for w in (matrices, recurrent, biases)),
        "sequence_lens": lengths is not None and np.any(lengths != x.shape[0]),
        "both peepholes and input_forget": has_peepholes and options.get("input_forget"),
    }
    for obstacle in filter(obstacles.get, obstacles):
        untranslatable(f"an ONNX {kind} with {obstacle}")
    cell = "peephole" if has_peepholes else "cifg" if options.get("input_forget") else kind.lower()
    results = []
    for way in range(1 + (direction == "bidirectional")):
        weights = {"input_weights": inputs[1][way], "hidden_weights": inputs[2][way]}
        if biases is not None:
            weights["input_bias"], weights["hidden_bias"] = np.split(biases[way], 2)
        if has_peepholes:
            names = (f"{gate}_peephole" for gate in cells.PEEPHOLES)
            weights.update(zip(names, np.split(inputs[7][way], 3), strict=True))
        layer = common.recurrent(cell, weights, _form(kind, options))
        start = [None if state is None else state[way] for state in (h, c)[: 1 + (kind == "LSTM")]]
        backwards = f"direction={direction}" if way or direction == "reverse" else ""
        sequence, lasts = common.run(x.moveaxis(0, 1), layer, start, backwards=backwards)
        results.append([sequence.moveaxis(0, 1), *lasts])
    return [
        rearranged(lambda *ways: np.stack(ways, axis=-3), own) for own in zip(*results, strict=True)
    ]
