"""What each Keras layer computes. Keras is not here to check against, so an option that a layer
neither uses nor knows to be harmless is refused."""

from __future__ import annotations

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from edge_lstm.build.importing.errors import unreadable
from edge_lstm.build.importing.readers import common
from edge_lstm.build.importing.readers.common import CellForm, Sliding
from edge_lstm.build.importing.traced import Traced, joined
from firmware_ref import EdgeLstmError
from firmware_ref.cells import ACTIVATIONS
from firmware_ref.ir.graph import Array

MODELS = ("Sequential", "Functional", "Model")
_CELLS = {"LSTM": "lstm", "GRU": "gru", "SimpleRNN": "rnn"}
_IDLE = {"InputLayer", "Identity", "ActivityRegularization", "GaussianNoise"}
_IDLE |= {"Dropout", "SpatialDropout1D", "GaussianDropout", "AlphaDropout"}
# Options that matter only in training, or that the shapes of the weights tell too.
_HARMLESS = {"name", "trainable", "dtype", "autocast", "seed", "dropout", "recurrent_dropout"}
_HARMLESS |= {"batch_shape", "batch_input_shape", "input_dim", "input_length", "units", "filters"}
_HARMLESS |= {"unit_forget_bias", "implementation", "unroll", "use_cudnn", "zero_output_for_mask"}
_HARMLESS |= {"momentum", "renorm_momentum", "synchronized", "fused", "groups", "shared_axes"}
_HARMLESS |= {"num_heads", "key_dim", "value_dim", "query_shape", "key_shape", "value_shape"}
_HARMLESS_ENDINGS = ("_initializer", "_regularizer", "_constraint")


class Weights(ABC):
    """Those of one layer, with the layers inside it."""

    @abstractmethod
    def of_layer(self, kind: str, name: str, earlier: int) -> Weights:
        """Of a layer of this model, which has `earlier` layers of its kind before it."""

    @abstractmethod
    def part(self, attribute: str) -> Weights: ...

    @abstractmethod
    def own(self) -> list[Array]: ...


@dataclass
class Findings:
    """What holds for a whole file."""

    version: tuple[int, ...]
    call_model: Callable[[KerasLayer, Sequence[Any]], list[Any]]
    stateful: bool = False
    repeats: bool = False
    padding: float | None = None


@dataclass
class KerasLayer:
    description: Any
    weights: Weights
    findings: Findings
    _used: set[str] = field(default_factory=set, init=False)

    @property
    def kind(self) -> str:
        return str(self.description["class_name"])

    @property
    def config(self) -> Any:
        return self.description["config"]

    def option(self, name: str, default: Any = None) -> Any:
        self._used.add(name)
        return self.config.get(name, default)

    def number(self, name: str, default: int = 1) -> int:
        """An option with a value for each axis, of which there is one."""
        return int(np.ravel(self.option(name) or default)[0])

    def insist(self, name: str, *allowed: Any) -> None:
        if (value := self.option(name, allowed[0])) not in allowed:
            unreadable(f"a Keras {self.kind} with {name}={value}")

    def inner(self, attribute: str, description: Any) -> KerasLayer:
        return replace(self, description=description, weights=self.weights.part(attribute))

    def arrays(self, count: int, part: str = "") -> list[Any]:
        """`count` weights, then the bias or None."""
        arrays = (self.weights.part(part) if part else self.weights).own()
        if len(arrays) != count + self.option("use_bias", True):
            raise EdgeLstmError(f"the file lacks weights for the layer {self.config['name']!r}")
        return [*arrays, None][: count + 1]

    def activated(self, x: Traced, name: Any = None) -> Traced:
        name = name or self.option("activation") or "linear"
        if isinstance(name, dict) and name.get("class_name") in _LAYERS:
            return replace(self, description=name)(x)  # type: ignore[no-any-return]
        if name == "hard_sigmoid":
            return common.hard_sigmoid(x, self.hard_slope)
        if name == "leaky_relu":
            return x.leaky(0.2)
        if not isinstance(name, str) or name not in common.ACTIVATIONS:
            unreadable(f"the activation {name.get('config') if isinstance(name, dict) else name}")
        return common.ACTIVATIONS[name](x)

    @property
    def hard_slope(self) -> float:
        return 1 / 6 if self.findings.version >= (3,) else 0.2

    def __call__(self, x: Any, *more: Any, **keywords: Any) -> Any:
        is_own = str(self.description.get("module") or "keras").startswith(("keras", "tf_keras"))
        if not is_own or self.kind not in {*_LAYERS, *_IDLE, *MODELS}:
            unreadable(f"the Keras layer {self.kind}")
        if keywords.pop("training", False):
            unreadable(f"a Keras {self.kind} that is called with training=True")
        keywords = {
            k: v
            for k, v in keywords.items()
            if (v is not None and not k.endswith("mask")) or v is True
        }
        if self.kind in MODELS:
            outputs = self.findings.call_model(self, x if isinstance(x, list) else [x])
            return outputs if outputs[1:] else outputs[0]
        if self.kind in _IDLE:
            return x
        result = _LAYERS[self.kind](self, x, *more, **keywords)
        for name, value in self.config.items():
            if (
                value
                and name not in self._used | _HARMLESS
                and not name.endswith(_HARMLESS_ENDINGS)
            ):
                unreadable(f"a Keras {self.kind} with {name}={value}")
        return result


def _cell_form(layer: KerasLayer, bias: Array | None) -> CellForm:
    """The defaults changed when Keras became part of TensorFlow."""
    version, kind = layer.findings.version, layer.kind.removesuffix("Cell")
    gates = layer.option("recurrent_activation", "sigmoid" if version >= (2, 3) else "hard_sigmoid")
    if gates not in ("sigmoid", "hard_sigmoid"):
        unreadable(f"a Keras {kind} with recurrent_activation={gates}")
    if (activation := layer.option("activation", "tanh") or "linear") not in ACTIVATIONS:
        unreadable(f"a Keras {kind} with activation={activation}")
    after = layer.option("reset_after", version >= (2, 4) if bias is None else bias.ndim == 2)
    return CellForm(
        gates=common.KERAS_GATES[_CELLS[kind]],
        activation=activation,
        hard_gates=(layer.hard_slope, 0.5) if gates == "hard_sigmoid" else None,
        reset_first=kind == "GRU" and not after,
    )


def _recurrent(layer: KerasLayer, x: Any, initial_state: Any = ()) -> Any:
    x, *start = x if isinstance(x, list) else [x]
    start += initial_state if isinstance(initial_state, list | tuple) else [initial_state]
    cell = replace(layer, description=layer.option("cell")) if layer.kind == "RNN" else layer
    if (kind := cell.kind.removesuffix("Cell")) not in _CELLS:
        unreadable(f"the Keras cell {cell.kind}")
    kernel, recurrent, bias = cell.arrays(2, "cell")
    weights = common.keras_weights(kernel, recurrent, bias)
    ours = common.recurrent(_CELLS[kind], weights, _cell_form(cell, bias))
    layer.findings.stateful |= bool(layer.option("stateful"))
    backwards = "go_backwards, or Bidirectional" if layer.option("go_backwards") else ""
    sequence, lasts = common.run(x, ours, start, backwards=backwards)
    output = (
        sequence[:, :: -1 if backwards else 1] if layer.option("return_sequences") else lasts[0]
    )
    return [output, *lasts] if layer.option("return_state") else output


def _bidirectional(layer: KerasLayer, x: Traced) -> Any:
    forward = layer.option("layer")
    flipped = {**forward, "config": {**forward["config"], "go_backwards": True}}
    if forward["config"].get("return_state"):
        unreadable("a Keras Bidirectional with return_state=True")
    a = layer.inner("forward_layer", forward)(x)
    b = layer.inner("backward_layer", layer.option("backward_layer") or flipped)(x)
    b = b[:, ::-1] if b.ndim == 3 else b
    merges = {"concat": lambda: joined([a, b], -1), "sum": lambda: a + b, "mul": lambda: a * b}
    merges |= {"ave": lambda: (a + b) / 2}
    layer.insist("merge_mode", *merges)
    return merges[layer.option("merge_mode", "concat")]()


def _time_distributed(layer: KerasLayer, x: Traced) -> Traced:
    y: Traced = layer.inner("layer", layer.option("layer"))(x.reshape(-1, *x.shape[2:]))
    return y.reshape(*x.shape[:2], *y.shape[1:])


def _dense(layer: KerasLayer, x: Traced) -> Traced:
    kernel, bias = layer.arrays(1)
    return layer.activated(common.dense(x, kernel.T, bias))


def _convolution(layer: KerasLayer, x: Traced) -> Traced:
    layer.insist("data_format", "channels_last", None)
    kernel, bias = layer.arrays(1)
    size, stride, dilation = map(layer.number, ("kernel_size", "strides", "dilation_rate"))
    sliding = Sliding(size, stride, dilation, layer.option("padding", "valid"))
    return layer.activated(sliding.convolved(x, kernel.transpose(2, 0, 1), bias))


def _pool(how: str, layer: KerasLayer, x: Traced) -> Traced:
    layer.insist("data_format", "channels_last", None)
    if layer.kind.startswith("Global"):
        return x.reduced(how, [1], keep=layer.option("keepdims", False))
    size, padding = layer.number("pool_size", 2), layer.option("padding", "valid")
    return Sliding(size, layer.number("strides", size), padding=padding).pooled(x, how)


def _gain_and_offset(layer: KerasLayer) -> tuple[Any, Any, list[Array]]:
    arrays = layer.weights.own()
    gain = arrays.pop(0) if layer.option("scale", True) else 1.0
    return gain, arrays.pop(0) if layer.option("center", True) else 0.0, arrays


def _batch_normalisation(layer: KerasLayer, x: Traced) -> Traced:
    gain, offset, (mean, variance) = _gain_and_offset(layer)
    (axis,), variance = np.ravel(layer.option("axis", -1)), variance + layer.option("epsilon", 1e-3)
    return common.batch_normalised(x, axis, mean=mean, variance=variance, gain=gain, offset=offset)


def _layer_normalisation(layer: KerasLayer, x: Traced) -> Traced:
    gain, offset, _ = _gain_and_offset(layer)
    axes = np.ravel(layer.option("axis", -1)).tolist()
    shape = [size if k in np.mod(axes, x.ndim) else 1 for k, size in enumerate(x.shape)]
    normal = common.layer_normalised(x, axes, layer.option("epsilon", 1e-3))
    return normal.scaled(*(np.reshape(w, shape) if np.ndim(w) else w for w in (gain, offset)))


def _normalisation(layer: KerasLayer, x: Traced) -> Any:
    layer.insist("axis", [-1], -1, [x.ndim - 1], None)
    stated = [layer.option("mean"), layer.option("variance")]
    stated = [s["config"]["value"] if isinstance(s, dict) else s for s in stated]
    mean, variance = map(np.asarray, layer.weights.own()[:2] if stated[0] is None else stated)
    deviation = np.maximum(np.sqrt(variance), 1e-7)
    return x * deviation + mean if layer.option("invert") else (x - mean) / deviation


def _relu(layer: KerasLayer, x: Traced) -> Traced:
    slope, high = layer.option("negative_slope"), layer.option("max_value")
    if not slope:
        return x.clipped(0, high)
    return x.leaky(slope) if high is None else x.leaky(slope).clipped(None, high)


def _attention(layer: KerasLayer, inputs: list[Traced]) -> Traced:
    layer.insist("score_mode", "dot")
    query, value, key = (*inputs, inputs[1])[:3]
    scale = layer.weights.own()[0] if layer.option("use_scale") else 1.0
    return (query @ key.moveaxis(-1, -2)).scaled(scale, 0).softmax() @ value


def _multi_head_attention(
    layer: KerasLayer, query: Traced, value: Traced, key: Traced | None = None
) -> Traced:
    layer.insist("attention_axes", None, [1])

    def by_head(x: Traced, role: str) -> Traced:
        kernel, bias = layer.arrays(1, f"{role}_dense")
        y: Traced = (x @ kernel.reshape(len(kernel), -1)).reshape(*x.shape[:2], *kernel.shape[1:])
        return y.scaled(1, 0 if bias is None else bias).moveaxis(1, 2)

    q, k, v = by_head(query, "query"), by_head(key or value, "key"), by_head(value, "value")
    mixed = ((q @ k.moveaxis(-1, -2) / math.sqrt(q.shape[-1])).softmax() @ v).moveaxis(1, 2)
    kernel, bias = layer.arrays(1, "output_dense")
    return common.dense(
        mixed.reshape(*query.shape[:2], -1), kernel.reshape(-1, kernel.shape[-1]).T, bias
    )


def _merge(combine: Callable[[Any, Any], Any], layer: KerasLayer, first: Any, *more: Any) -> Any:
    """A layer takes a list, and Keras 3's operation of the same name takes two arguments."""
    total = reduce(combine, [first, *more] if more else first)
    return total / len(first) if layer.kind == "Average" else total


def _repeat(layer: KerasLayer, x: Traced) -> Traced:
    layer.findings.repeats = True
    return x[:, None][:, np.zeros(layer.number("n"), int)]


def _masking(layer: KerasLayer, x: Traced) -> Traced:
    if x.tape.maker(x.ids) is not x.tape.entries[0]:
        unreadable("a Keras Masking that does not read the input itself")
    layer.findings.padding = float(layer.option("mask_value", 0))
    return x


def _flatten(layer: KerasLayer, x: Traced) -> Traced:
    layer.insist("data_format", "channels_last", None)
    return x.reshape(x.shape[0], -1)


def _crop(layer: KerasLayer, x: Traced) -> Traced:
    start, end = layer.option("cropping")
    return x[:, start : x.shape[1] - end]


_LAYERS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys((*_CELLS, "RNN"), _recurrent),
    "Bidirectional": _bidirectional,
    "TimeDistributed": _time_distributed,
    "Dense": _dense,
    "Conv1D": _convolution,
    **dict.fromkeys(("MaxPooling1D", "GlobalMaxPooling1D"), partial(_pool, "maximum")),
    **dict.fromkeys(("AveragePooling1D", "GlobalAveragePooling1D"), partial(_pool, "mean")),
    "BatchNormalization": _batch_normalisation,
    "LayerNormalization": _layer_normalisation,
    "Normalization": _normalisation,
    "Rescaling": lambda layer, x: x.scaled(layer.option("scale"), layer.option("offset", 0)),
    "Activation": KerasLayer.activated,
    "ReLU": _relu,
    "LeakyReLU": lambda layer, x: x.leaky(
        layer.option("negative_slope", layer.option("alpha", 0.3))
    ),
    "PReLU": lambda layer, x: x.leaky(*layer.weights.own()),
    "ELU": lambda layer, x: common.elu(x, layer.option("alpha", 1.0)),
    "Softmax": lambda layer, x: x.softmax(layer.option("axis", -1)),
    "Attention": _attention,
    "MultiHeadAttention": _multi_head_attention,
    "Concatenate": lambda layer, parts: joined(parts, layer.option("axis", -1)),
    **dict.fromkeys(("Add", "Average"), partial(_merge, operator.add)),
    "Subtract": partial(_merge, operator.sub),
    "Multiply": partial(_merge, operator.mul),
    "Maximum": partial(_merge, partial(common.extreme, "maximum")),
    "Minimum": partial(_merge, partial(common.extreme, "minimum")),
    "RepeatVector": _repeat,
    "Masking": _masking,
    "Flatten": _flatten,
    "Reshape": lambda layer, x: x.reshape(x.shape[0], *layer.option("target_shape")),
    "Permute": lambda layer, x: x.moved(partial(np.transpose, axes=[0, *layer.option("dims")])),
    "Cropping1D": _crop,
    "GetItem": lambda layer, x, key: x[tuple(key) if isinstance(key, list) else key],
}
