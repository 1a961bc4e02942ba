"""TFLite's operators, over tensors that are traced or constant."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import tflite

from edge_lstm.build.importing.errors import check_size, untranslatable
from edge_lstm.build.importing.readers import common
from edge_lstm.build.importing.readers.common import CellForm, Sliding
from edge_lstm.build.importing.tape import activated
from edge_lstm.build.importing.traced import Traced, joined, rearranged
from firmware_ref.elementwise import Rectifier
from firmware_ref.ir.graph import Array

_FUSED = ("LINEAR", "RELU", "RELU_N1_TO_1", "RELU6", "TANH")  # by ActivationFunctionType
_ACTIVATIONS: dict[str, str | Rectifier] = {
    "RELU": Rectifier(None, 0.0, None),
    "RELU6": Rectifier(None, 0.0, 6.0),
    "RELU_N1_TO_1": Rectifier(None, -1.0, 1.0),
    "RELU_0_TO_1": Rectifier(None, 0.0, 1.0),
    "TANH": "tanh",
    "LOGISTIC": "sigmoid",
}
_PAIRWISE: dict[str, Callable[[Any, Any], Any]] = {
    "ADD": operator.add,
    "SUB": operator.sub,
    "MUL": operator.mul,
    "DIV": operator.truediv,
    "MAXIMUM": partial(common.extreme, "maximum"),
    "MINIMUM": partial(common.extreme, "minimum"),
}
_ON_CONSTANTS: dict[str, Callable[..., Any]] = {
    "LESS": np.less,
    "GREATER": np.greater,
    "GREATER_EQUAL": np.greater_equal,
    "EQUAL": np.equal,
    "LOGICAL_AND": np.logical_and,
    "FLOOR_DIV": np.floor_divide,
    "FLOOR_MOD": np.mod,
    "REDUCE_PROD": lambda x, axes: np.prod(x, tuple(np.ravel(axes))),
    "FILL": lambda shape, value: np.broadcast_to(value, shape),
}
_REDUCTIONS = {"MEAN": "mean", "SUM": "sum", "REDUCE_MAX": "maximum"}


def _activated(x: Any, name: str) -> Any:
    if (function := _ACTIVATIONS.get(name)) is None:
        return x
    if not isinstance(x, Traced):
        return activated(x, function)
    return (
        x.squashed(function)
        if isinstance(function, str)
        else x.clipped(function.low, function.high)
    )


def apply(kind: str, inputs: list[Any], options: Any) -> list[Any] | None:
    """None if there is no translation of it."""
    if kind.startswith("FlexTensorList"):
        result = _on_list(kind.removeprefix("FlexTensorList"), *inputs)
        return None if result is None else [result]
    if kind == "UNIDIRECTIONAL_SEQUENCE_LSTM":
        return [_lstm(inputs, options)]
    result = _moved(kind, inputs, options)
    result = _computed(kind, inputs, options) if result is None else result
    if result is None or isinstance(result, list):
        return result
    fused = getattr(options, "FusedActivationFunction", lambda: 0)()
    return [_activated(result, _FUSED[fused])]


def _on_list(what: str, first: Any, second: Any = None, third: Any = None) -> Any:
    """TensorFlow's lists of tensors, in which a loop collects its steps."""
    match what:
        case "Reserve":
            return {}
        case "FromTensor":
            return {k: first[k] for k in range(first.shape[0])}
        case "SetItem":
            return first | {int(second): third}
        case "GetItem":
            return first[int(second)]
        case "Stack":
            return rearranged(lambda *items: np.stack(items), [first[k] for k in sorted(first)])
    return None


def _strided(x: Array, bounds: Sequence[Array], options: Any) -> Array:
    index: list[Any] = []
    for k, (begin, end, stride) in enumerate(zip(*bounds, strict=True)):
        is_ellipsis, is_new, shrinks, from_start, to_end = (
            getattr(options, f"{name}Mask")() >> k & 1
            for name in ("Ellipsis", "NewAxis", "ShrinkAxis", "Begin", "End")
        )
        span = slice(None if from_start else begin, None if to_end else end, stride)
        index.append(... if is_ellipsis else None if is_new else begin if shrinks else span)
    return np.asarray(x[tuple(index)])


def _updated(x: Array, update: Array, starts: Array) -> Array:
    result = x.copy()
    result[tuple(slice(k, k + size) for k, size in zip(starts, update.shape, strict=True))] = update
    return result


def _moved(kind: str, inputs: list[Any], options: Any) -> Any:
    x, a, b = common.first_three(inputs)
    if kind == "CONCATENATION":
        return joined(inputs, options.Axis())
    if kind == "PACK":
        return rearranged(lambda *parts: np.stack(parts, options.Axis()), inputs)
    if kind == "SPLIT":
        return rearranged(lambda whole: np.split(whole, options.NumSplits(), int(x)), [a])
    if kind == "DYNAMIC_UPDATE_SLICE":
        return rearranged(partial(_updated, starts=b), [x, a])
    if kind in ("TILE", "BROADCAST_TO"):
        check_size("a tensor", 8 * math.prod(map(int, a)))
    moves: dict[str, Callable[[Array], Any]] = {
        **dict.fromkeys(("QUANTIZE", "DEQUANTIZE"), lambda x: x),
        "RESHAPE": lambda x: x.reshape(options.NewShapeAsNumpy() if a is None else a.astype(int)),
        "SQUEEZE": lambda x: x.squeeze(
            tuple(options.SqueezeDimsAsNumpy()) if options.SqueezeDimsLength() else None
        ),
        "EXPAND_DIMS": lambda x: np.expand_dims(x, a.item()),
        "TRANSPOSE": lambda x: x.transpose(a),
        "REVERSE_V2": lambda x: np.flip(x, tuple(a)),
        "TILE": lambda x: np.tile(x, a),
        "BROADCAST_TO": lambda x: np.broadcast_to(x, a),
        "GATHER": lambda x: np.take(x, a, options.Axis()),
        "STRIDED_SLICE": lambda x: _strided(x, inputs[1:], options),
        "SLICE": lambda x: x[
            tuple(slice(k, None if n < 0 else k + n) for k, n in zip(a, b, strict=True))
        ],
        "UNPACK": lambda x: list(np.moveaxis(x, options.Axis(), 0)),
        "SPLIT_V": lambda x: np.split(
            x, np.cumsum(np.where(a < 0, x.shape[b] - a.sum() - 1, a))[:-1], int(b)
        ),
    }
    known = kind in moves and not any(isinstance(other, Traced) for other in inputs[1:])
    return rearranged(moves[kind], [x]) if known else None


def _computed(kind: str, inputs: list[Any], options: Any) -> Any:
    x, a, b = common.first_three(inputs)
    if kind in _PAIRWISE:
        return _PAIRWISE[kind](x, a)
    if kind in _ACTIVATIONS:
        return _activated(x, kind)
    if kind in ("SHAPE", "ZEROS_LIKE"):
        return np.array(x.shape) if kind == "SHAPE" else np.zeros(x.shape, np.float32)
    if kind == "BATCH_MATMUL":
        pairs = (x, options.AdjX()), (a, options.AdjY())
        x, a = (rearranged(lambda m: m.swapaxes(-1, -2), [m]) if flip else m for m, flip in pairs)
        return x @ a
    if any(isinstance(other, Traced) for other in inputs[1:]):
        return None
    if kind == "FULLY_CONNECTED":
        return common.dense(x if options.KeepNumDims() else x.reshape(-1, a.shape[1]), a, b)
    if not isinstance(x, Traced):
        return (
            x if kind == "CAST" else _ON_CONSTANTS[kind](*inputs) if kind in _ON_CONSTANTS else None
        )
    match kind:
        case "NEG":
            return -x
        case "LEAKY_RELU" | "PRELU":
            return x.leaky(options.Alpha() if a is None else a)
        case "SOFTMAX":
            return (x * options.Beta()).softmax()
        case "LOG_SOFTMAX":
            return x.softmax(log=True)
        case "MEAN" | "SUM" | "REDUCE_MAX":
            return x.reduced(_REDUCTIONS[kind], np.ravel(a).tolist(), keep=options.KeepDims())
        case "PAD":
            return common.padded(x, a)
        case "CONV_2D" | "MAX_POOL_2D" | "AVERAGE_POOL_2D" if 1 in x.shape[1:3]:
            return _slid(kind, x, (a, b), options)
    return None


def _slid(kind: str, x: Traced, weights: tuple[Any, Any], options: Any) -> Traced:
    """Over an image that is one row or one column."""
    axis, name = (2, "Width") if x.shape[1] == 1 else (1, "Height")
    steps = x.reshape(x.shape[0], -1, x.shape[3])
    stride = getattr(options, f"Stride{name[0]}")()
    padding = "same" if options.Padding() == tflite.Padding.SAME else "valid"
    if kind == "CONV_2D":
        kernel, dilation = (
            weights[0].squeeze(3 - axis),
            getattr(options, f"Dilation{name[0]}Factor")(),
        )
        y = Sliding(kernel.shape[1], stride, dilation, padding).convolved(steps, kernel, weights[1])
    else:
        sliding = Sliding(getattr(options, f"Filter{name}")(), stride, padding=padding)
        y = sliding.pooled(steps, "maximum" if kind == "MAX_POOL_2D" else "mean")
    return y.moved(lambda ids: np.expand_dims(ids, 3 - axis))


def _lstm(inputs: list[Any], options: Any) -> Traced:
    """Its state is a variable, which starts each window at zero."""
    x, activation = inputs[0], _FUSED[options.FusedActivationFunction()].lower()
    obstacles = {
        "coupled gates": inputs[1] is None,
        "a projection": inputs[16] is not None,
        "layer normalisation": any(weights is not None for weights in inputs[20:]),
        f"the activation {activation}": activation not in ("linear", "relu", "tanh"),
    }
    for obstacle in filter(obstacles.get, obstacles):
        untranslatable(f"a TFLite LSTM with {obstacle}")
    places = {"input_weights": 1, "hidden_weights": 5, "input_bias": 12}
    weights = {name: np.concatenate(inputs[k : k + 4]) for name, k in places.items()}
    if inputs[9] is not None:
        names = (f"{gate}_peephole" for gate in ("input", "forget", "output"))
        weights.update(zip(names, inputs[9:12], strict=True))
    form = CellForm(activation=activation, cell_clip=max(options.CellClip(), 0.0))
    layer = common.recurrent("lstm" if inputs[9] is None else "peephole", weights, form)
    time = 0 if options.TimeMajor() else 1
    return common.run(x.moveaxis(time, 1), layer)[0].moveaxis(1, time)
