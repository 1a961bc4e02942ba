"""Turning a forecaster into a detector: the usual range of each statistic, from normal data."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from edge_lstm.data.statistics import filled, spread
from edge_lstm.engines import quickest_for
from firmware_ref.heads.detector import SMOOTHING, STATISTICS, WARM_UP, Detector
from firmware_ref.heads.forecast import Forecast
from firmware_ref.heads.readout import Readout
from firmware_ref.ir import ops
from firmware_ref.ir.graph import Array, Graph
from firmware_ref.ir.op import Op
from firmware_ref.network import Network
from firmware_ref.steps import Steps

# How far past its record a statistic must go to set a new one, as a share of its range.
_MARGINS = {"level": 1 / 16, "error": 1, "unchanged": 2, "mean level": 1 / 8, "noise": 1 / 2,
            "slow noise": 1 / 2, "relation": 1 / 2}  # fmt: skip
# How much a rise in these statistics counts towards the score. Errors on the training part are
# smaller than later ones, so their mean counts less. The slow mean has too few independent samples
# to give a range, so it can only set a record.
_TRUST = {"noise": 0.75, "slow noise": 0}
_FOLLOW_LEVEL = ("level", "mean level", "relation")
_WANDER = 32.0  # widens the range of a level that moved between the parts of the training data
FEW_SAMPLES = 5.0  # widens a range that rests on few independent samples
GROSS = 3.0  # times the usual range, past which a training row is taken to be a fault itself
_OFF = 15.9  # a record that nothing can beat


def probe(graph: Graph, name: str) -> Graph:
    """The graph whose result is one of this one's labelled values."""
    value = next(value for value in graph.values if value.name == name and value.op != Op.STATE)
    return graph.returning(ops.dequantize(value, np.ones(value.size)))


def _inverse(sizes: Array) -> Array:
    return np.asarray(1 / np.maximum(sizes, 1e-25), np.float32)


def _extent(values: Array, least: float) -> Array:
    """Each column's largest magnitude, capped so that one outlier cannot set the scale."""
    usual = np.array([spread(column) for column in values.T])
    return np.asarray(np.maximum(np.minimum(np.abs(values).max(axis=0), 16 * usual), least))


def _longest_runs(levels: Array) -> Array:
    moves = (np.flatnonzero(np.diff(column, prepend=np.inf, append=np.inf)) for column in levels.T)
    return np.array([np.diff(where).max() for where in moves])


def with_detector(network: Network, steps: Steps, truth: Array) -> Network:
    """Each stage is scaled from what the stage before it gives on the training part."""
    forecast, scaling = network.output, network.scaling
    assert isinstance(forecast, Forecast | Readout)
    targets, width = list(forecast.targets), len(forecast.targets)
    centre, first = scaling.centre[targets], slice(None, None, forecast.horizon)
    as_seen = truth if scaling.remainders else truth.astype(np.float32)
    levels = filled(as_seen[:, targets]).astype(np.float64) - centre
    reach = _extent(levels, 0)
    level_gain = _inverse(np.where(reach > 0, reach, np.maximum(np.abs(centre), 1) / 1000))
    if isinstance(forecast, Forecast):
        expected = forecast.gain[first] * scaling.change_gain[targets], np.zeros(width, "f4")
    else:
        expected = forecast.unit[first] * level_gain, (forecast.offset[first] - centre) * level_gain
    relation = _relation(levels * level_gain)
    count = len(STATISTICS) - (not relation)
    ones, sides = np.ones(width, "f4"), np.ones(2 * count * width, "f4")
    detector = Detector(
        forecast=forecast,
        level_gain=level_gain,
        unchanged_gain=_inverse(np.maximum(_longest_runs(levels), 4)),
        expected_gain=expected[0],
        expected_offset=expected[1],
        relation=relation,
        # The rest are placeholders, until the stages before them have been run.
        error_gain=ones,
        usual_error=0 * ones,
        smoothed_gain=np.tile(ones, count - 3),
        sensitivity=sides,
        record=sides,
        margin=sides,
        least_margin=sides,
        threshold=1.0,
    )

    def watch(name: str) -> Array:
        graph = probe(replace(network, output=detector).trace().graph, name)
        return steps.replay(quickest_for(graph, len(steps)))[WARM_UP:]

    errors = watch("error")
    error_gain = _inverse(_extent(errors, 2.0**-6))
    usual = np.minimum(np.abs(errors) * error_gain, 1).mean(axis=0)
    detector = replace(detector, error_gain=error_gain, usual_error=usual.astype("f4"))
    rising = watch("sides")[:, : count * width].astype(np.float64)
    smoothed_gain = _inverse(np.maximum(np.abs(rising[:, 3 * width :]).max(axis=0), 2.0**-5))
    rising[:, 3 * width :] *= smoothed_gain
    ranges = _ranges(rising, width, trending=_trending(levels, scaling.drift[targets]))
    return replace(network, output=replace(detector, smoothed_gain=smoothed_gain, **ranges))


def _relation(levels: Array) -> dict[str, Array]:
    """Each channel less its regression on the others, where they explain most of it."""
    width = levels.shape[1]
    covariance = np.atleast_2d(np.cov(levels.T)) + 1e-9 * np.eye(width)
    precision = np.linalg.inv(covariance + 1e-3 * np.diag(np.diag(covariance)))
    weights = precision / np.diag(precision)[:, None]
    rest = (levels - levels.mean(axis=0)) @ weights.T
    related = rest.var(axis=0) < 0.4 * levels.var(axis=0)
    if width == 1 or not related.any():
        return {}
    weights *= (related / _extent(rest, 2.0**-6))[:, None]
    return {"weights": weights.astype("f4"), "bias": (-weights @ levels.mean(axis=0)).astype("f4")}


def _trending(levels: Array, drift: Array) -> Array:
    """Meters and steady trends leave any range, so their level says nothing."""
    means = np.array([part.mean(axis=0) for part in np.array_split(levels, 8)])
    steps = np.diff(means, axis=0)
    return np.asarray((drift != 0) | (steps > 0).all(axis=0) | (steps < 0).all(axis=0))


def _ranges(rising: Array, width: int, trending: Array) -> dict[str, Any]:
    kinds = np.repeat(STATISTICS, width)[: rising.shape[1]]
    follows, stuck = np.isin(kinds, _FOLLOW_LEVEL), kinds == "unchanged"
    off = (follows & (kinds != "relation") & np.resize(trending, len(kinds))) | (
        stuck & (rising[-1] > 0) & (np.diff(rising, axis=0) >= 0).all(axis=0)  # it never moved
    )
    wander = np.std([part.mean(axis=0) for part in np.array_split(rising, 6)], axis=0)
    share = wander / (rising.std(axis=0) + 1e-9)
    share[kinds == "mean level"] = share[:width]  # judged on the unsmoothed level
    wander *= follows * _WANDER * share**3
    memory = np.array([1 / SMOOTHING.get(kind, 1) for kind in kinds])

    def usual_range(rows: Array, far: float) -> Array:
        low, nearly_low, nearly_high, high = np.quantile(rows, [far, 0.02, 0.98, 1 - far], axis=0)
        up, down = np.maximum(high, 1.5 * nearly_high), np.maximum(-low, -1.5 * nearly_low)
        edges = np.array([np.maximum(up, down / 2), np.maximum(down, up / 2)])
        edges = edges * (1 + FEW_SAMPLES * np.sqrt((memory + 4) / len(rows))) + wander
        return np.asarray(np.maximum(edges, np.where(stuck, 2, 1 / 16)))

    sides = np.stack([rising, -rising], axis=1)
    normal = ordinary_rows((sides / usual_range(rising, 0.02))[..., ~off].max(axis=(1, 2)) > GROSS)
    trust = np.array([_TRUST.get(kind, 1) for kind in kinds])
    trust = np.array([trust, trust > 0])  # for the rising side, then the falling one
    sensitivity = ~off * trust / usual_range(rising[normal], 0.001)
    record, margin = sides.max(axis=0), np.array([_MARGINS[kind] for kind in kinds])
    least = margin * np.maximum(record.sum(axis=0), np.where(stuck, 1, 1 / 16))
    arrays = {
        "sensitivity": sensitivity,
        "record": np.where(off, _OFF, record),
        "margin": np.tile(margin, 2),
        "least_margin": np.tile(np.where(off, 1, least), 2),
    }
    return {name: array.reshape(-1).astype("f4") for name, array in arrays.items()}


def ordinary_rows(gross: Array) -> Array:
    """A mask without the gross rows and the 31 after each, unless such rows are common."""
    tainted = np.convolve(gross, np.ones(32))[: len(gross)] > 0
    return ~tainted if gross.mean() < 0.05 and tainted.mean() < 0.4 else np.ones_like(gross)
