"""torch's functions over traced tensors. Each takes the arguments that torch's own does."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from edge_lstm.build.importing.errors import untranslatable
from edge_lstm.build.importing.readers import common
from edge_lstm.build.importing.readers.common import CellForm, Sliding
from edge_lstm.build.importing.traced import Traced, joined, rearranged
from firmware_ref.cells import TORCH_NAMES
from firmware_ref.layers import Recurrent

_CELLS = {"lstm": "lstm", "gru": "gru", "rnn_tanh": "rnn", "rnn_relu": "rnn"}


def _layer(kind: str, arrays: Sequence[Any]) -> Recurrent:
    form = CellForm(activation="relu" if kind == "rnn_relu" else "tanh")
    return common.recurrent(_CELLS[kind], dict(zip(TORCH_NAMES, arrays, strict=False)), form)


def _traced(x: Any, states: Sequence[Any]) -> Traced:
    """A decoder may be fed constants, and depend on the readings only through its state."""
    return next(tensor for tensor in (x, *states) if isinstance(tensor, Traced)).lifted(x)


def _stack_of_cells(
    kind: str, x: Any, start: Any, arrays: Sequence[Any], *options: Any
) -> list[Any]:
    has_biases, depth, _, _, bidirectional, batch_first = options
    ways, count, states = (
        1 + bidirectional,
        2 + 2 * has_biases,
        start if kind == "lstm" else [start],
    )
    if len(arrays) != depth * ways * count:
        untranslatable("an LSTM with proj_size")
    x, lasts = _traced(x, states).moveaxis(int(batch_first), 1), list[list[Traced]]()
    for _ in range(depth):
        sequences = []
        for way in range(ways):
            layer = _layer(kind, arrays[len(lasts) * count :][:count])
            own = [state[len(lasts)] for state in states]
            sequence, last = common.run(x, layer, own, backwards="bidirectional" * way)
            sequences.append(sequence)
            lasts.append(last)
        x = joined(sequences, -1)
    stacked = (rearranged(lambda *each: np.stack(each), own) for own in zip(*lasts, strict=True))
    return [x.moveaxis(1, int(batch_first)), *stacked]


def _one_cell(kind: str, x: Any, start: Any, *arrays: Any) -> list[Traced]:
    states = start if kind == "lstm" else [start]
    return common.run(_traced(x, states)[:, None], _layer(kind, arrays), states)[1]


def _one(size: Any) -> int:
    return int(np.ravel(size)[0])


def _along_time(x: Traced, slide: Callable[[Traced], Traced]) -> Traced:
    """torch slides along the last axis, with or without a batch."""
    y = slide(x.reshape(-1, *x.shape[-2:]).moveaxis(1, 2)).moveaxis(1, 2)
    return y.reshape(*x.shape[:-2], *y.shape[1:])


def _conv1d(
    x: Traced,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Traced:
    pads = padding if isinstance(padding, str) else [_one(padding)] * 2
    sliding = Sliding(weight.shape[2], _one(stride), _one(dilation), pads)
    return _along_time(x, lambda steps: sliding.convolved(steps, weight.swapaxes(1, 2), bias))


def _max_pool1d(
    x: Traced,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    **flags: Any,
) -> Traced:
    if any(flags.values()):
        untranslatable(f"max_pool1d with {flags}")
    sliding = Sliding(
        _one(kernel_size), _one(stride or kernel_size), _one(dilation), [_one(padding)] * 2
    )
    return _along_time(x, partial(sliding.pooled, how="maximum"))


def _avg_pool1d(
    x: Traced,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Traced:
    if ceil_mode:
        untranslatable("avg_pool1d with ceil_mode")
    sliding = Sliding(_one(kernel_size), _one(stride or kernel_size), padding=[_one(padding)] * 2)
    return _along_time(x, partial(sliding.pooled, how="mean", count_padding=count_include_pad))


def _adaptive_pool(how: str, x: Traced, output_size: Any, **_: Any) -> Traced:
    return x.reshape(*x.shape[:-1], _one(output_size), -1).reduced(how, [-1])


def _batch_norm(
    x: Traced,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    **options: Any,
) -> Traced:
    variance = running_var + options.get("eps", 1e-5)
    return common.batch_normalised(
        x, 1, mean=running_mean, variance=variance, gain=weight, offset=bias
    )


def _reduced(how: str, x: Traced, dim: Any = (), keepdim: bool = False, axis: Any = None) -> Traced:
    return x.reduced(how, np.ravel(dim if axis is None else axis).tolist(), keep=keepdim)


def _max(x: Traced, dim: Any = (), keepdim: bool = False) -> Any:
    """With an axis, torch also gives where each maximum was."""
    if not isinstance(dim, int | tuple):
        return common.extreme("maximum", x, dim)
    values = _reduced("maximum", x, dim, keepdim)
    return values if dim == () else [values, values.foreign("argmax")]


def _pad(
    x: Traced, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Traced:
    widths = np.reshape([*pad, *[0] * (2 * x.ndim - len(pad))], (-1, 2))[::-1]
    if mode == "constant":
        return common.padded(x, widths, value or 0.0)
    ours: Any = {"replicate": "edge", "reflect": "reflect", "circular": "wrap"}[mode]
    return x.moved(lambda ids: np.pad(ids, widths, ours))


def _prelu(x: Traced, weight: Any) -> Traced:
    return x.leaky(weight.reshape(-1, *[1] * (x.ndim - 2)))


def _same(x: Traced, *_: Any, **__: Any) -> Traced:
    return x


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{kind: partial(_stack_of_cells, kind) for kind in _CELLS},
    **{f"{kind}_cell": partial(_one_cell, kind) for kind in _CELLS},
    **dict.fromkeys(("dropout", "dropout1d", "dropout2d", "alpha_dropout"), _same),
    **dict.fromkeys(("float", "double", "to", "type", "type_as", "cpu", "requires_grad"), _same),
    **dict.fromkeys(("as_tensor", "asarray", "tensor"), _same),
    **dict.fromkeys(("add", "radd", "iadd"), operator.add),
    **dict.fromkeys(("sub", "isub"), operator.sub),
    **dict.fromkeys(("mul", "rmul", "imul"), operator.mul),
    **dict.fromkeys(("div", "truediv", "itruediv"), operator.truediv),
    **dict.fromkeys(("matmul", "mm", "bmm"), operator.matmul),
    **{
        name: lambda x, inplace=False, name=name: common.ACTIVATIONS[name](x)
        for name in ("relu", "relu6", "tanh", "sigmoid", "silu")
    },
    "rsub": lambda a, b: b - a,
    "neg": operator.neg,
    "linear": lambda x, weight, bias=None: common.dense(x, weight, bias),
    "leaky_relu": lambda x, negative_slope=0.01, inplace=False: x.leaky(negative_slope),
    "prelu": _prelu,
    "hardtanh": lambda x, min_val=-1, max_val=1, inplace=False: x.clipped(min_val, max_val),
    "hardsigmoid": lambda x, inplace=False: common.hard_sigmoid(x, 1 / 6),
    **dict.fromkeys(("clamp", "clip"), lambda x, min=None, max=None: x.clipped(min, max)),
    "softmax": lambda x, dim=None, **_: x.softmax(-1 if dim is None else dim),
    "log_softmax": lambda x, dim=None, **_: x.softmax(-1 if dim is None else dim, log=True),
    "mean": partial(_reduced, "mean"),
    "sum": partial(_reduced, "sum"),
    "amax": partial(_reduced, "maximum"),
    "max": _max,
    "maximum": partial(common.extreme, "maximum"),
    "minimum": partial(common.extreme, "minimum"),
    "conv1d": _conv1d,
    "max_pool1d": _max_pool1d,
    "avg_pool1d": _avg_pool1d,
    "adaptive_avg_pool1d": partial(_adaptive_pool, "mean"),
    "adaptive_max_pool1d": partial(_adaptive_pool, "maximum"),
    "batch_norm": _batch_norm,
    "pad": _pad,
}
