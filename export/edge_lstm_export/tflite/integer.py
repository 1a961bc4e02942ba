"""The integer ops that have no one operator which is exact, or present, in every kernel set."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
import tflite

from edge_lstm_export.tflite.builder import IMAGE, Builder
from edge_lstm_export.tflite.flatbuffer import Tensor
from firmware_ref.ir.graph import UNIT, Array

_RELU = {"FusedActivationFunction": tflite.ActivationFunctionType.RELU}


def dense(build: Builder, x: Tensor, arrays: Mapping[str, Array], like: Tensor) -> Tensor:
    """A 1x1 convolution with an int64 bias: the only product with a scale for each row that all
    kernel sets have. They all round it once, as the reference does."""
    if math.frexp(x.scale)[0] != 0.5:  # dividing by it would be inexact
        x = build.relabelled(x, 1.0)
    ratios = np.ldexp(arrays["multiplier"] * 1.0, -arrays["shift"].astype(int))
    weights = arrays["weights"][:, None, None, :]
    inputs = [
        build.in_rank(x, IMAGE),
        build.constant(weights, np.int8, ratios * like.scale / x.scale),
        build.constant(arrays["bias"], np.int64, ratios * like.scale),
    ]
    return build.add("CONV_2D", inputs, [like.blank((1, 1, x.rows, len(weights)))])


def product(build: Builder, a: Tensor, b: Tensor, shift: int, like: Tensor) -> Tensor:
    """Runtimes work the shift out from the three scales, so these must give it exactly."""
    wanted = math.ldexp(like.scale, -shift)
    if a.scale * b.scale != wanted:
        b_scale = math.ldexp(1, math.frexp(b.scale)[1] - 1)
        a, b = build.relabelled(a, wanted / b_scale), build.relabelled(b, b_scale)
    return build.elementwise("MUL", a, b, like=like)


def step(build: Builder, x: Tensor, height: int, like: Tensor) -> Tensor:
    """Comparisons have no int16 form, but any positive number times the highest saturates."""
    top = _times(build, _relu(build, x), UNIT.highest, shift=0, like=like)
    return top if height == UNIT.highest else _times(build, top, height, shift=15, like=like)


def saturated_to_8_bits(build: Builder, x: Tensor) -> Tensor:
    """Times 256 saturates. Times 255 / 65536 then gives x back, or 127 or -128 for the two ends."""
    return _times(build, _times(build, x, 256, shift=0, like=x), 255, shift=16, like=x)


def _times(build: Builder, x: Tensor, factor: int, *, shift: int, like: Tensor) -> Tensor:
    scale = math.ldexp(like.scale / x.scale, -shift)
    factors = build.constant(np.full((1, x.size), factor), np.int16, [scale])
    return product(build, x, factors, shift, like)


# MAXIMUM and MINIMUM got their int16 forms only in September 2024, after Arduino's last library.


def maximum(build: Builder, a: Tensor, b: Tensor) -> Tensor:
    for x, other in ((a, b), (b, a)):
        if other.data is not None and not other.data.any():
            return _relu(build, x)
    rows = max(a.rows, b.rows)
    images = [build.in_rank(_with_rows(build, x, rows), IMAGE) for x in (a, b)]
    pair, out = build.concatenated(images, axis=-3), a.blank((1, 1, rows, a.size))
    return build.add("MAX_POOL_2D", [pair], [out], FilterHeight=2, FilterWidth=1)


def minimum(build: Builder, a: Tensor, b: Tensor) -> Tensor:
    for x, other in ((a, b), (b, a)):
        if other.data is not None and other.data.min() >= 0:  # let the first sum saturate
            room = UNIT.highest - other.data
            raised = build.elementwise("ADD", x, build.constant(room, x.dtype, x.scales))
            return build.elementwise("ADD", raised, build.constant(-room, x.dtype, x.scales))
    return _inverted(build, maximum(build, _inverted(build, a), _inverted(build, b)))


def _relu(build: Builder, x: Tensor) -> Tensor:
    return build.elementwise("ADD", x, build.filled(0, x), **_RELU)


def _inverted(build: Builder, x: Tensor) -> Tensor:
    """-1 - x reverses the order, and unlike -x it never saturates."""
    if x.data is not None:
        return build.constant(~x.data, x.dtype, x.scales)
    return build.elementwise("SUB", build.filled(-1, x), x)


def _with_rows(build: Builder, x: Tensor, rows: int) -> Tensor:
    if x.rows == rows:
        return x
    if x.data is not None:
        return build.constant(x.data.repeat(rows, axis=-2), x.dtype, x.scales)
    return build.elementwise("ADD", x, build.constant(np.zeros((rows, x.size)), x.dtype, x.scales))
