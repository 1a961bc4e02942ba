"""Layers that several frameworks have, over tensors of (batch, time, channels)."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edge_lstm.build.importing.errors import check_size
from edge_lstm.build.importing.traced import Traced, joined
from firmware_ref.cells import CELLS, HARD_SLOPE
from firmware_ref.ir.graph import Array
from firmware_ref.layers import Recurrent

CELL_OF_GATES = {1: "rnn", 3: "gru", 4: "lstm"}
KERAS_GATES = {
    "lstm": ("input", "forget", "candidate", "output"),
    "gru": ("update", "reset", "candidate"),
    "rnn": ("candidate",),
}
BACKWARDS = "a layer that runs backwards in time"


def _elu(x: Array, alpha: float = 1.0) -> Array:
    return np.asarray(np.where(x > 0, x, alpha * np.expm1(x)))


_SMOOTH: dict[str, Callable[[Array], Array]] = {
    "elu": _elu,
    "selu": lambda x: 1.05070098 * _elu(x, 1.67326324),
    "gelu": lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2))),
    "softplus": lambda x: np.logaddexp(x, 0),
    "softsign": lambda x: x / (1 + np.abs(x)),
    "mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "exponential": np.exp,
}
ACTIVATIONS: dict[str, Callable[[Traced], Traced]] = {
    "linear": lambda x: x,
    "relu": lambda x: x.clipped(0, None),
    "relu6": lambda x: x.clipped(0, 6),
    "tanh": lambda x: x.squashed("tanh"),
    "sigmoid": lambda x: x.squashed("sigmoid"),
    "silu": lambda x: x * x.squashed("sigmoid"),
    "swish": lambda x: x * x.squashed("sigmoid"),
    "softmax": lambda x: x.softmax(),
    "log_softmax": lambda x: x.softmax(log=True),
    **{
        name: lambda x, name=name: x.foreign(f"the activation {name}", _SMOOTH[name])
        for name in _SMOOTH
    },
}


def floats(array: Any) -> Array:
    return np.array(
        array.detach().cpu().float().numpy() if hasattr(array, "detach") else array, np.float32
    )


def hard_sigmoid(x: Traced, slope: float, middle: float = 0.5) -> Traced:
    return x.scaled(slope, middle).clipped(0, 1)


def elu(x: Traced, alpha: float) -> Traced:
    return x.foreign("the activation elu", lambda values: _elu(values, alpha))


def first_three(given: Sequence[Any]) -> list[Any]:
    """An operator's inputs, with None for those that it leaves out."""
    return [*given, None, None, None][:3]


def dense(x: Traced, weights: Array, bias: Array | None = None) -> Traced:
    """`weights` is (outputs, inputs)."""
    return x @ weights.T if bias is None else x @ weights.T + bias


def batch_normalised(
    x: Traced, axis: int, *, mean: Array, variance: Array, gain: Any = None, offset: Any = None
) -> Traced:
    """`variance` includes the epsilon."""
    factor = (1 if gain is None else gain) / np.sqrt(np.asarray(variance, float))
    shift = (0 if offset is None else offset) - mean * factor
    return x.moveaxis(axis, -1).scaled(factor, shift).moveaxis(-1, axis)


@dataclass(frozen=True)
class Sliding:
    """How a convolution or a pool moves along time."""

    size: int
    stride: int = 1
    dilation: int = 1
    padding: Sequence[int] | str = "valid"  # steps before and after, or "same" or "causal"

    def patches(self, x: Traced, *, zeros: bool = True) -> Traced:
        """(batch, positions, size, channels). Without `zeros`, padding repeats the end."""
        batch, steps, channels = x.shape
        span = (self.size - 1) * self.dilation + 1
        missing = max((math.ceil(steps / self.stride) - 1) * self.stride + span - steps, 0)
        named = {"valid": (0, 0), "causal": (span - 1, 0), "same": (missing // 2, -(-missing // 2))}
        before, after = named[self.padding] if isinstance(self.padding, str) else self.padding
        check_size("a convolution's input", 8 * (steps + before + after) * self.size * channels)
        starts = np.arange(-before, steps + after - span + 1, self.stride)
        if not len(starts):
            raise ValueError(f"{steps} steps are fewer than a kernel of {span}")
        positions = starts[:, None] + self.dilation * np.arange(self.size)
        if not zeros or not (before or after):
            return x[:, positions.clip(0, steps - 1)]
        padded: Traced = joined([x, np.zeros((batch, 1, channels))], axis=1)
        return padded[:, np.where((positions < 0) | (positions >= steps), steps, positions)]

    def convolved(self, x: Traced, weights: Array, bias: Array | None) -> Traced:
        """`weights` is (outputs, size, channels of a group)."""
        outputs, _, grouped = weights.shape
        groups = x.shape[-1] // grouped
        own = (
            np.arange(outputs)[:, None] // (outputs // groups) == np.arange(x.shape[-1]) // grouped
        )
        whole = np.tile(weights, groups) * own[:, None]
        patches = self.patches(x)
        return dense(patches.reshape(*patches.shape[:2], -1), whole.reshape(outputs, -1), bias)

    def pooled(self, x: Traced, how: str, *, count_padding: bool = False) -> Traced:
        if how == "maximum":
            return self.patches(x, zeros=False).reduced(how, [2])
        patches = self.patches(x)
        real = np.isin(patches.ids, x.ids).sum(axis=2)
        return patches.reduced("sum", [2]) / (self.size if count_padding else real)


@dataclass(frozen=True)
class CellForm:
    """How a framework's cell differs from ours."""

    gates: Sequence[str] = ()  # in the order of its rows, if that is not ours
    activation: str = "tanh"
    hard_gates: tuple[float, float] | None = None  # the slope, and the value at 0
    reset_first: bool = False
    cell_clip: float = 0.0


def keras_weights(kernel: Array, recurrent: Array, bias: Array | None) -> dict[str, Array]:
    biases = zip(
        ("input_bias", "hidden_bias"), () if bias is None else np.atleast_2d(bias), strict=False
    )
    return {"input_weights": kernel.T, "hidden_weights": recurrent.T, **dict(biases)}


def recurrent(cell: str, weights: Mapping[str, Any], form: CellForm) -> Recurrent:
    """A missing bias is zero."""
    own = {name: floats(array) for name, array in weights.items() if array is not None}
    ours, rows = CELLS[cell].gates, len(own["hidden_weights"])
    own = {"input_bias": np.zeros(rows, "f4"), "hidden_bias": np.zeros(rows, "f4")} | own
    for name in ("input_weights", "hidden_weights", "input_bias", "hidden_bias"):
        theirs = form.gates or ours
        gates = dict(zip(theirs, np.split(own[name], len(theirs)), strict=True))
        for gate in set(ours) - {"candidate"} if form.hard_gates else ():
            slope, middle = form.hard_gates or (HARD_SLOPE, 0.5)
            gates[gate] = (
                gates[gate] * slope + (middle - 0.5) * (name == "input_bias")
            ) / HARD_SLOPE
        own[name] = floats(np.concatenate([gates[gate] for gate in ours]))
    if form.reset_first and cell == "gru":
        for role in ("weights", "bias"):
            own[f"hidden_{role}"], own[f"candidate_{role}"] = (
                part.copy() for part in np.split(own[f"hidden_{role}"], [2 * rows // 3])
            )
    layer = Recurrent(
        cell,
        own,
        CELLS[cell].hidden_bits,
        activation=form.activation,
        hard_gates=bool(form.hard_gates) and cell != "rnn",
        cell_clip=form.cell_clip,
    )
    fitting = CELLS[cell].weight_shapes(
        layer.input_weights.shape[1], layer.hidden, reset_first=form.reset_first
    )
    if fitting != {name: array.shape for name, array in own.items()}:
        raise ValueError(f"the weights do not fit a standard {cell.upper()}")
    return layer


def run(
    x: Traced, layer: Recurrent, start: Sequence[Any] = (), *, backwards: str = ""
) -> tuple[Traced, list[Traced]]:
    """A cell's output at each step, and its last state. `backwards` names the option for that."""
    if backwards:
        x = x[:, ::-1].foreign(f"{BACKWARDS} ({backwards})", lambda values: values)
    states = x.through(layer, start)
    return states[0][:, :: -1 if backwards else 1], [state[:, -1] for state in states]


def extreme(how: str, a: Any, b: Any) -> Any:
    """The elementwise maximum or minimum, of tensors that are traced or not."""
    if isinstance(a, Traced) or isinstance(b, Traced):
        return a.extreme(how, b) if isinstance(a, Traced) else b.extreme(how, a)
    return np.maximum(a, b) if how == "maximum" else np.minimum(a, b)


def padded(x: Traced, widths: Array, value: float = 0.0) -> Traced:
    """`widths` is (axes, 2)."""
    check_size("a padded tensor", 8 * math.prod(map(int, x.shape + np.sum(widths, axis=1))))
    filler = x.lifted(value).ids.item()
    return x.moved(lambda ids: np.pad(ids, widths, constant_values=filler))


def layer_normalised(x: Traced, axes: Sequence[int], epsilon: float) -> Traced:
    from_the_end = tuple(axis % x.ndim - x.ndim for axis in axes)

    def normalised(values: Array) -> Array:
        centred = values - values.mean(from_the_end, keepdims=True)
        return np.asarray(centred / np.sqrt(values.var(from_the_end, keepdims=True) + epsilon))

    return x.foreign("layer normalisation", normalised)
