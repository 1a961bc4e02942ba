"""The detector that training starts from, and one around an imported forecaster."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from edge_lstm.data import statistics
from edge_lstm.data.series import Series
from edge_lstm.data.statistics import power_of_two
from edge_lstm.tasks.anomaly.cycles import strongest_cycle
from edge_lstm.training.initial import new_layers
from edge_lstm.training.settings import Settings
from firmware_ref.heads.anomaly import Monitor
from firmware_ref.heads.anomaly.lookahead import AHEAD, Lookahead
from firmware_ref.heads.readout import Readout
from firmware_ref.ir.graph import Array
from firmware_ref.network import Network
from firmware_ref.scaling import Scaling

_FINEST_UNIT = 2.0**-10  # standard deviations


def watched(
    truth: Array,
    resets: Array,
    scaling: Scaling,
    targets: tuple[int, ...],
    by_rate: tuple[int, ...],
) -> Array:
    """Each target's level, or a meter's rate, before the gain. NaN where it was not measured."""
    columns, meters = truth[:, list(targets)] - scaling.centre[list(targets)], list(by_rate)
    rates = np.diff(columns[:, meters], axis=0, prepend=np.nan)
    rates[resets[resets < len(rates)]] = np.nan
    columns[:, meters] = rates - scaling.drift[list(targets)][meters]
    return np.asarray(columns)


def _gains(columns: Array, centres: Array) -> Array:
    spreads = np.array([statistics.spread(column) for column in columns.T])
    # A constant differs from its float32 centre only by rounding.
    moves = np.array(
        [np.nanmax(c, initial=-np.inf) > np.nanmin(c, initial=np.inf) for c in columns.T]
    )
    units = np.where(moves & (spreads > 0), spreads, np.maximum(np.abs(centres), 1) / 1000)
    return power_of_two(1 / np.maximum(units, 1e-25))


def _is_meter(column: Array, segments: Array) -> bool:
    """Whether it keeps going one way, so that it will leave any range."""
    known = ~np.isnan(column)
    changes = np.diff(column[known])[np.diff(segments[known]) == 0]
    return bool(np.count_nonzero(changes) > 8 and abs(changes.sum()) > np.abs(changes).sum() / 2)


def new_detector(
    series: Series,
    training_end: int,
    targets: tuple[int, ...],
    settings: Settings,
    rng: np.random.Generator,
) -> Network:
    """Its predictor's rows are zero, so untrained it predicts "same as last"."""
    truth, resets, chosen = series.truth[:training_end], series.steps.resets, list(targets)
    scaling = statistics.fit_scaling(series.log.names, truth, resets, series.markers)
    segments = series.segment_of_step[:training_end]
    by_rate = tuple(k for k, t in enumerate(targets) if _is_meter(truth[:, t], segments))
    signal = watched(truth, resets, scaling, targets, by_rate)
    is_meter = np.isin(range(len(chosen)), by_rate)
    gain = _gains(signal, np.where(is_meter, scaling.drift[chosen], scaling.centre[chosen]))
    signal *= gain

    # The head gives the network a target's level itself, so that it can take out slow change.
    sees_level = tuple(np.flatnonzero(scaling.level_gain[chosen]).tolist())
    is_target = np.isin(np.arange(truth.shape[1]), targets)
    scaling = replace(scaling, level_gain=scaling.level_gain * ~is_target)
    moves = [statistics.spread(c[steps:] - c[:-steps]) for steps in AHEAD for c in signal.T]
    rows = {
        "weights": np.zeros((len(moves), settings.hidden), "f4"),
        "bias": np.zeros(len(moves), "f4"),
    }
    predictor = Lookahead(AHEAD, power_of_two(np.maximum(moves, _FINEST_UNIT)), rows, sees_level)
    season = strongest_cycle(signal) if settings.season is None else settings.season
    layers = new_layers(settings, scaling.width + len(sees_level), rng)
    return Network(scaling, layers, Monitor(predictor, targets, gain, by_rate, season))


def around_import(network: Network, readout: Readout, series: Series) -> Network:
    targets, scaling = readout.targets, network.scaling
    signal = watched(series.truth, series.steps.resets, scaling, targets, ())
    gain = _gains(signal, scaling.centre[list(targets)])
    return replace(network, output=Monitor(readout, targets, gain, season=strongest_cycle(signal)))
