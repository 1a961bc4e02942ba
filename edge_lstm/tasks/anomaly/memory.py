"""Choosing the shapes that a detector remembers."""

from __future__ import annotations

import math

import numpy as np

from edge_lstm.data.statistics import filled, power_of_two
from edge_lstm.quantize.rounding import real_arrays, round_dense
from firmware_ref.heads.anomaly.shapes import FURTHEST, MATCH, Shapes
from firmware_ref.ir import ops
from firmware_ref.ir.graph import Array
from firmware_ref.steps import Steps
from firmware_ref.tracing import FEATURE

_MOST_POINTS, _FEWEST_POINTS = 24, 4
_SHAPES_IN_ALL, _FEWEST_SHAPES = 64, 16  # the latter for each channel
_WITHOUT_A_CYCLE = 64  # steps in a window
_MOST_WINDOWS, _ROUNDS = 4000, 8


def remembered(signals: Array, steps: Steps, season: int) -> Shapes:
    """`signals` has a row for each of `steps`. A window is one cycle, if the recordings allow."""
    runs = [run for run in steps.segments() if run.stop > run.start]
    longest = max(run.stop - run.start for run in runs)
    length = min(season, longest * 2 // 3) if season else min(_WITHOUT_A_CYCLE, longest // 8)
    stride = max(math.ceil(length / _MOST_POINTS), 1)
    points = max(round(length / stride), _FEWEST_POINTS)
    rng = np.random.default_rng(0)
    starts = np.concatenate([np.arange(run.start, run.stop - points * stride + 1) for run in runs])
    starts = rng.permutation(starts)[:_MOST_WINDOWS] if len(starts) else np.zeros(1, int)
    edges = np.minimum(starts[:, None] + stride * np.arange(points + 1), len(signals))
    count = max(_SHAPES_IN_ALL // signals.shape[1], _FEWEST_SHAPES)

    gains, matches = [], []
    for column in np.nan_to_num(filled(signals)).clip(-FURTHEST, FURTHEST).T:
        windows = np.diff(np.append(0, np.cumsum(column, dtype=np.float64))[edges]) / stride
        windows -= windows.mean(axis=1, keepdims=True)
        largest = np.quantile(np.sqrt(np.mean(windows**2, axis=1)), 0.99)
        gains.append(power_of_two(1 / np.maximum(largest, 2.0**-4)))
        matches.append(_product_for(_k_means(windows * gains[-1], count, rng)))
    return Shapes(points, stride, np.array(gains), tuple(matches))


def _k_means(windows: Array, count: int, rng: np.random.Generator) -> Array:
    """With k-means++ for a start. It gives fewer centres where there are fewer distinct windows."""
    chosen, distances = [windows[0]], np.sum((windows - windows[0]) ** 2, axis=1)
    while len(chosen) < count and distances.sum() > 1e-9:
        chosen.append(windows[rng.choice(len(windows), p=distances / distances.sum())])
        distances = np.minimum(distances, np.sum((windows - chosen[-1]) ** 2, axis=1))
    centres = np.array(chosen)
    for _ in range(_ROUNDS):
        nearest = np.argmax(2 * windows @ centres.T - np.sum(centres**2, axis=1), axis=1)
        sums, members = np.zeros_like(centres), np.bincount(nearest, minlength=len(centres))
        np.add.at(sums, nearest, windows)
        centres[members > 0] = sums[members > 0] / members[members > 0, None]
    return centres


def _product_for(centres: Array) -> dict[str, Array]:
    """The centres move onto int8's grid first, since a bias must match its row very closely."""
    points = centres.shape[1]

    def arrays(weights: Array) -> dict[str, Array]:
        bias = -np.sum(weights**2, axis=1) * points / 4
        return {"weights": weights.astype("f4"), "bias": bias.astype("f4")}

    exact = arrays(2 * centres / points)
    product = ops.dense(ops.state("window", points, FEATURE), format=MATCH, **exact)
    rounded = ops.dense(product.inputs[0], format=MATCH, **round_dense(product))
    return arrays(real_arrays(rounded)["weights"])
