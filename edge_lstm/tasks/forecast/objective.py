"""Fitting a network to predict what comes next."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from edge_lstm.data import statistics
from edge_lstm.data.series import Series
from edge_lstm.training import batching
from edge_lstm.training.features import Features
from edge_lstm.training.fit import Fit, Observer, carried, fit, new_layers
from edge_lstm.training.settings import Settings
from edge_lstm.training.torch_core import State, TorchCore
from firmware_ref.heads.forecast import Forecast
from firmware_ref.ir.graph import Array
from firmware_ref.network import Network

_HUBER = 2.0  # standard deviations, past which an error counts linearly
_STRETCH = 0.7  # lanes see the series scaled by up to e^±this, so quiet and lively spells both fit
_YOUNG_SEASON = 0.2  # share of lanes that see a profile still building up, as after a reset
_INTERVAL_WEIGHT = 0.5


@dataclass(frozen=True)
class Parts:
    """The steps at which validation and test begin."""

    validation: int
    test: int


def _sample(end: int, most: int = 20_000) -> Array:
    return np.arange(0, end, end // most + 1)


def new_forecaster(
    series: Series,
    parts: Parts,
    targets: tuple[int, ...],
    settings: Settings,
    rng: np.random.Generator,
) -> Network:
    """Its head is zero, so untrained it forecasts "same as last"."""
    truth, horizon = series.truth[: parts.validation], settings.horizon
    scaling = statistics.fit_scaling(series.log.names, truth, series.steps.resets, series.markers)
    level, drift = statistics.filled(truth[:, targets]), scaling.drift[list(targets)]
    seasons = statistics.Seasons(
        (np.diff(level, axis=0) - drift) * scaling.change_gain[list(targets)]
    )
    season = seasons.period() if settings.season is None else settings.season

    steps = _sample(parts.validation)
    trend = np.outer(drift, np.arange(1, horizon + 1)).reshape(-1)
    moves = series.future(steps, targets, horizon, parts.validation) - trend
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


class ForecastObjective:
    def __init__(
        self,
        network: Network,
        series: Series,
        parts: Parts,
        settings: Settings,
        rng: np.random.Generator,
    ) -> None:
        self._network, self._series, self._parts, self._rng = network, series, parts, rng
        assert isinstance(network.output, Forecast)
        self._output = network.output
        self._features = Features(network, series.steps.between(0, parts.test), settings.device)
        self._features.silence_constant_inputs(network, slice(parts.validation))
        self.core = TorchCore(network.trace(), network.parameters(), settings.dropout)
        self.core.to(settings.device)
        self._lanes = batching.Lanes(series.steps.between(0, parts.validation).segments(), rng)
        self._checked = batching.covering(series.steps.segments(), parts.validation - 1, parts.test)
        self._state: State = {}
        self._stretch, self._maturity = np.ones((2, batching.LANES, 1), np.float32)
        self._lowest = self._features.lowest(parts.validation)

    def _wanted(self, batch: batching.Batch, end: int) -> tuple[Tensor, Tensor]:
        """What the head should say, and where that is known."""
        output, scaling = self._output, self._network.scaling
        source = np.repeat(output.targets, output.horizon)
        trend = np.resize(np.arange(1, output.horizon + 1), len(source)) * scaling.drift[source]
        future = self._series.future(batch.steps, output.targets, output.horizon, end)
        moves = future - scaling.centre[source] - self._features.level[batch.steps][..., source]
        known = ~np.isnan(moves) & batch.scored[..., None]
        wanted = np.where(known, (moves - trend) / output.gain, 0).clip(-1e4, 1e4)
        return self._features.tensor(wanted), self._features.tensor(known)

    def _varied(self, batch: batching.Batch) -> list[Tensor]:
        count, rng = int(batch.fresh.sum()), self._rng
        self._stretch[batch.fresh, 0] = np.exp(rng.uniform(-_STRETCH, _STRETCH, count))
        self._maturity[batch.fresh, 0] = np.where(
            rng.random(count) < _YOUNG_SEASON, rng.random(count), 1
        )
        inputs, scaling = len(self._network.scaling.centre), self._network.scaling
        levels = slice(inputs, inputs + np.count_nonzero(scaling.level_gain))
        features = self._features.values[batch.steps] * self._stretch
        features[..., levels] += self._lowest[levels] * (1 - self._stretch)  # the floor stays put
        features[..., levels.stop :] *= self._maturity
        return self._features.split(features)

    def training_loss(self) -> Tensor:
        batch = self._lanes.next()
        head, self._state = self.core(self._varied(batch), carried(self._state, batch.fresh))
        head = head / self._features.tensor(self._stretch)
        wanted, known = self._wanted(batch, self._parts.validation)
        middle, *reaches = head.split(wanted.shape[-1], -1)
        loss = 2 * torch.nn.functional.huber_loss(middle, wanted, reduction="none", delta=_HUBER)
        quantile = (1 + self._output.interval) / 2
        for sign, reach in zip((-1, 1), reaches, strict=False):
            beyond = sign * (wanted - middle.detach()) - reach
            loss = loss + _INTERVAL_WEIGHT * torch.maximum(
                quantile * beyond, (quantile - 1) * beyond
            )
        return (loss * known).sum() / known.sum().clamp(min=1)

    def _validation_errors(self) -> tuple[Tensor, list[Tensor], Tensor]:
        features = self._features.split(self._features.values[self._checked.steps])
        wanted, known = self._wanted(self._checked, self._parts.test)
        middle, *reaches = self.core(features, {})[0].split(wanted.shape[-1], -1)
        return wanted - middle, reaches, known

    def validation_loss(self) -> float:
        errors, _, known = self._validation_errors()
        return float((errors.clamp(-16, 16) ** 2 * known).sum() / known.sum().clamp(min=1))

    @torch.no_grad()
    def calibrate_interval(self) -> None:
        """Scale each target's bounds until they cover the wanted share of the validation part."""
        self.core.eval()
        errors, (down, up), known = self._validation_errors()
        needed = (errors.abs() / torch.where(errors < 0, down, up).clamp(min=1e-6)).cpu().numpy()
        needed[known.cpu().numpy() == 0] = np.nan
        output = self._output
        factors = []
        for target in np.split(needed, len(output.targets), axis=-1):
            ratios = target[~np.isnan(target)]
            share = min(output.interval * (1 + 1 / max(len(ratios), 1)), 1)
            factors.append(np.quantile(ratios, share).clip(0.01, 20) if len(ratios) else 1.0)
        for array in output.weights.values():
            array[len(output.gain) :].T[...] *= np.tile(np.repeat(factors, output.horizon), 2)


def fit_forecaster(
    network: Network,
    series: Series,
    parts: Parts,
    settings: Settings,
    rng: np.random.Generator,
    observer: Observer | None,
) -> Fit:
    objective = ForecastObjective(network, series, parts, settings, rng)
    done = fit(
        objective.core, objective.training_loss, objective.validation_loss, settings, observer
    )
    if settings.interval:
        objective.calibrate_interval()
    return done
