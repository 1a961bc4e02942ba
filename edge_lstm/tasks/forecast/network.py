"""The forecaster that training starts from."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from edge_lstm.data import statistics
from edge_lstm.data.series import Series
from edge_lstm.data.statistics import power_of_two
from edge_lstm.engines import quickest_for
from edge_lstm.tasks.forecast.cycles import Cycles, find_cycles
from edge_lstm.tasks.forecast.limits import limits_of
from edge_lstm.tasks.forecast.seasons import mean_cycle
from edge_lstm.tasks.forecast.validation import sees_few_horizons
from edge_lstm.training.initial import new_layers
from edge_lstm.training.settings import Settings
from firmware_ref.heads.deviations import Deviations
from firmware_ref.heads.forecaster import Evidence, Forecaster
from firmware_ref.heads.seasons import Season
from firmware_ref.ir import ops
from firmware_ref.ir.graph import Array, Graph, Value
from firmware_ref.network import Network
from firmware_ref.scaling import Scaling
from firmware_ref.steps import Steps
from firmware_ref.tracing import HeadInput, Tracing

_BASE_OF_SEASONS = 16  # cycles in the mean that seasons deviate from; a faster one would ripple
_FAR = 16  # standard deviations
_FACTOR_RANK, _KNOWN_RANK = 8, 12


def new_forecaster(
    series: Series,
    training_end: int,
    targets: tuple[int, ...],
    settings: Settings,
    rng: np.random.Generator,
) -> Network:
    """Untrained, it forecasts "same as last", plus a season's usual move."""
    truth, steps = series.truth[:training_end], series.steps.between(0, training_end)
    scaling = statistics.fit_scaling(series.log.names, truth, steps.resets, series.markers)
    shared, horizon = bool(settings.share_channels) and len(targets) > 1, series.horizon
    if shared and not scaling.level_gain[list(targets)].all():  # every row needs the same features
        scaling.level_gain[list(targets)] = 0
    watched, count = [*targets, *series.known], len(targets)
    levels = statistics.filled(truth[:, watched]) - np.outer(
        np.arange(training_end), scaling.drift[watched]
    )
    cycles = find_cycles(
        levels[:, :count], steps.clock, series.cadence.period, horizon, settings.season
    )

    least = 1 / scaling.change_gain[watched]
    deviations = _deviations(scaling, watched, levels, cycles, horizon)
    history = (
        _last_deviations(scaling, deviations, steps) if deviations else np.diff(levels, axis=0)
    )
    unit = power_of_two(np.maximum([statistics.spread(column) for column in history.T], least))
    move_gain = unit[:count] / np.maximum(_usual_move(levels[:, :count], horizon), least[:count])
    if deviations:
        history = np.where(np.isnan(truth[:, watched]), np.nan, history / unit).clip(-_FAR, _FAR)
    output = Forecaster(
        targets=targets,
        horizon=horizon,
        interval=settings.interval,
        unit=unit,
        move_gain=power_of_two(np.full(count, np.median(move_gain)) if shared else move_gain),
        weights={},
        levels=tuple(np.flatnonzero(scaling.level_gain).tolist()),
        known=series.known,
        shared=shared,
        deviations=deviations,
        seasons=(*_with_tables(cycles, history, steps), *cycles.counted),
        calendar=cycles.calendar,
        limits=None if scaling.remainders else limits_of(truth[:, targets]),
    )
    if sees_few_horizons(output, training_end):
        scaling, output = (
            replace(scaling, level_gain=0 * scaling.level_gain),
            replace(output, levels=()),
        )
    evidence = evidence_of(scaling, output)
    output = replace(output, weights=new_weights(output, evidence, settings.hidden, rng))
    return Network(scaling, new_layers(settings, evidence.layer_inputs, rng), output)


def _usual_move(levels: Array, horizon: int) -> Array:
    leads = np.unique(np.linspace(1, horizon, 8).astype(int))
    sample = levels[-100_000:]
    sizes = [[statistics.spread(c[lead:] - c[:-lead]) for lead in leads] for c in sample.T]
    return np.asarray(np.sqrt(np.mean(np.square(sizes), axis=1)))


def _deviations(
    scaling: Scaling, watched: list[int], levels: Array, cycles: Cycles, horizon: int
) -> Deviations | None:
    """One step ahead and with no season, the cell's own memory does as well."""
    seasons = [season.steps for season in (*cycles.by_clock, *cycles.counted)]
    if horizon == 1 and not seasons:
        return None
    base = min(seasons, default=horizon)
    others = {max(base // 4, 2), base, 2 * horizon} if horizon > 1 else {3, 12}
    spans = [*sorted(others - {_BASE_OF_SEASONS * base}), _BASE_OF_SEASONS * base]
    spreads = [statistics.spread(column - statistics.trimmed_mean(column)) for column in levels.T]
    limit = _FAR * np.maximum(spreads, 1 / scaling.change_gain[watched])
    return Deviations(
        tuple(watched), tuple(spans), limit.astype("f4"), scaling.level_gain[watched] > 0
    )


def _last_deviations(scaling: Scaling, deviations: Deviations, steps: Steps) -> Array:
    tracing, readings, count = Tracing(), ops.readings(len(scaling.centre)), len(deviations.inputs)
    each, _ = deviations.trace(tracing, scaling.sense(tracing, readings))
    last = ops.slice_of(each, each.size - count, count)
    graph = Graph(readings, last, tuple(tracing.states), integer=False)
    return steps.replay(quickest_for(graph, len(steps)))


def _with_tables(cycles: Cycles, deviations: Array, steps: Steps) -> list[Season]:
    seasons = []
    for season in cycles.by_clock:
        assert cycles.calendar is not None and steps.clock is not None
        phases = cycles.calendar.phases_at(steps.clock, season.steps)
        table = [mean_cycle(column, phases, season.steps) for column in deviations.T]
        seasons.append(replace(season, table=np.array(table, np.float32)))
    return seasons


def evidence_of(scaling: Scaling, output: Forecaster) -> Evidence:
    """What the head will read, which decides the shapes of its weights."""
    found: list[Evidence] = []

    class Untrainable(Forecaster):
        def trace(self, tracing: Tracing, given: HeadInput) -> Value:
            found.append(self.evidence(tracing, given))
            tracing.head = given.features
            return given.sensed.level

    Network(scaling, (), Untrainable(**vars(output))).trace()
    return found[0]


def new_weights(
    output: Forecaster, evidence: Evidence, hidden: int, rng: np.random.Generator
) -> dict[str, Array]:
    moves, usual = len(output.targets) * output.horizon // output.rows, len(evidence.usual_moves)
    terms = usual + len(evidence.known_moves) * len(output.known)

    def summary(rank: int, columns: int) -> Array:
        return np.asarray(rng.uniform(-1, 1, (rank, columns)) / np.sqrt(columns))

    weights = {
        "output_weights": np.zeros((moves * len(output.parts), hidden)),
        "output_bias": np.arange(moves * len(output.parts)) >= moves,  # bounds start one unit away
        "direct_weights": np.zeros((moves, evidence.signals.size)),
    }
    if terms:
        rank = min(_FACTOR_RANK, terms * moves)
        weights["factors_in_weights"] = summary(rank, hidden)
        weights["factors_weights"] = np.zeros((terms * moves, rank))
        weights["factors_bias"] = (np.arange(terms) < usual).repeat(moves) / max(usual, 1)
    if output.known:
        rank = min(_KNOWN_RANK, evidence.known_moves[0].size)
        weights["known_in_weights"] = summary(rank, evidence.known_moves[0].size)
        weights["known_weights"] = np.zeros((moves, rank))
    return {name: array.astype(np.float32) for name, array in weights.items()}
