"""The forecaster that training starts from."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from edge_lstm.data import statistics
from edge_lstm.data.series import Series
from edge_lstm.tasks.forecast.seasons import Seasons
from edge_lstm.training.initial import new_layers
from edge_lstm.training.settings import Settings
from firmware_ref.heads.forecast import Forecast
from firmware_ref.network import Network


def new_forecaster(
    series: Series,
    training_end: int,
    targets: tuple[int, ...],
    settings: Settings,
    rng: np.random.Generator,
) -> Network:
    """Its head is zero, so untrained it forecasts "same as last"."""
    truth, horizon = series.truth[:training_end], 1
    scaling = statistics.fit_scaling(series.log.names, truth, series.steps.resets, series.markers)
    level, drift = statistics.filled(truth[:, targets]), scaling.drift[list(targets)]
    seasons = Seasons(level)
    season = seasons.period() if settings.season is None else settings.season

    steps = np.arange(
        0, training_end, training_end // statistics.most_rows(len(targets) * horizon, 20_000) + 1
    )
    trend = np.outer(drift, np.arange(1, horizon + 1)).reshape(-1)
    moves = series.future(steps, targets, horizon, training_end) - trend
    moves -= level[steps].repeat(horizon, axis=1)
    least = np.repeat(1 / scaling.change_gain[list(targets)], horizon)
    gain = 2 ** np.rint(np.log2(np.maximum([statistics.spread(m) for m in moves.T], least)))

    rows = len(gain) * (3 if settings.interval else 1)
    head = {"weights": np.zeros((rows, settings.hidden), "f4"), "bias": np.zeros(rows, "f4")}
    head["bias"][len(gain) :] = 1
    if season and horizon > 1:
        head["season_weights"] = np.zeros((rows, min(horizon, season - 1) * len(targets)), "f4")
    output = Forecast(targets, horizon, settings.interval, season, gain.astype("f4"), head)
    output = replace(output, season_rate=seasons.rate(season)) if season else output
    width = scaling.width + len(targets) * bool(season)
    return Network(scaling, new_layers(settings, width, rng), output)
