"""The detector's head."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Self

import numpy as np

from firmware_ref.heads.anomaly import floats as f
from firmware_ref.heads.anomaly.episodes import EDGE, Verdict, verdict
from firmware_ref.heads.anomaly.lookahead import AHEAD, Lookahead, errors_of, fallen_due
from firmware_ref.heads.anomaly.ranges import Learning, Normal, Ranges
from firmware_ref.heads.anomaly.shapes import Shapes
from firmware_ref.heads.anomaly.statistics import REASONS, STATISTICS
from firmware_ref.heads.head import Head
from firmware_ref.heads.readout import Readout
from firmware_ref.heads.reductions import total
from firmware_ref.ir import ops
from firmware_ref.ir.graph import FLOAT, Array, Value, ancestors
from firmware_ref.learning import RECENT_LEVEL
from firmware_ref.parts import Observed, Part
from firmware_ref.tracing import FEATURE, Feature, HeadInput, Sensed, Tracing

OUTPUTS = ("score", "alarm", "channel", "event", "reason", "expected", "actual")
LEVEL_ABNORMAL = "level_abnormal"  # a state: as judged at the last step
WARM_UP = 8  # readings before predictions count
LARGEST_SIGNAL = 2.0**16
LEAST_SIZE = 2.0**-9  # added to each size, so that ratios of sizes are finite
_NOT_ZERO = 2.0**-24  # 0 means "nothing yet" in the state, and no mean may decay towards it
RECENT = 256  # steps
_WILD = 8.0  # standard deviations past which a reading pulls the recent level no harder
_SHORT_GAP = 2  # missing steps that leave a shape recognisable


@dataclass(frozen=True, eq=False)
class Monitor(Head, kind="monitor"):
    """Watches a signal for each target: its level, or a meter's rate, in standard deviations.

    It is built in stages. Until it has `ranges`, its result is what it measures.
    """

    predictor: Lookahead | Readout
    targets: tuple[int, ...]
    gain: Array  # to the signal: a power of two
    by_rate: tuple[int, ...] = ()  # the channels that are meters
    season: int = 0  # the cycle that was found, if any
    shapes: Shapes | None = None
    relation: dict[str, Array] | None = None  # each signal, less what the others say it should be
    usual_errors: Array | None = None  # of each prediction
    familiar: Array | None = None  # how far each recent level strayed in training
    ranges: Ranges | None = None
    threshold: float = EDGE

    task = "anomaly"

    @property
    def ahead(self) -> tuple[int, ...]:
        if isinstance(self.predictor, Lookahead):
            return self.predictor.ahead
        return tuple(steps for steps in AHEAD if steps <= self.predictor.horizon)

    @property
    def statistics(self) -> tuple[str, ...]:
        absent = {"relation": not self.relation, "distance": not self.shapes}
        return tuple(name for name in STATISTICS if not absent.get(name))

    @property
    def delay_steps(self) -> int:
        """The middle of what the score rests on: the predictions and their average, or a window."""
        errors = max(self.ahead) / 2 + STATISTICS["errors"].memory * math.log(2)
        return round(max(errors, self.shapes.steps / 2 if self.shapes else 0))

    @property
    def episode_outputs(self) -> tuple[int, int]:
        return OUTPUTS.index("alarm"), OUTPUTS.index("event")

    def output_labels(self, inputs: tuple[str, ...]) -> tuple[str, ...]:
        return OUTPUTS

    def parameters(self) -> dict[str, Array]:
        return self.predictor.parameters()

    def with_formats(self, observed: Callable[[Part], Observed]) -> Self:
        return replace(self, predictor=self.predictor.calibrated(observed(self.predictor)))

    def features(self, tracing: Tracing, sensed: Sensed) -> list[Feature]:
        watched = ops.take(sensed.level, self.targets)
        if self.by_rate:
            assert sensed.change is not None
            is_meter = np.isin(np.arange(watched.size), self.by_rate)
            watched = f.when(is_meter, ops.take(sensed.change, self.targets), watched)
        scaled = f.clipped(f.mul(watched, self.gain), -LARGEST_SIGNAL, LARGEST_SIGNAL)
        signal = deviation = swing = ops.named("signal", f.add(scaled, _NOT_ZERO))
        if self.ranges and self.familiar is not None:
            usual = self.ranges.of("level", self.ranges.normal().centre)
            # The network sees no more of a slow change than it did in training, so it predicts
            # as well in another season.
            recent = _recent_level(tracing, signal, self._present(sensed))
            slow = f.clipped(f.sub(recent, usual), -self.familiar, self.familiar)
            deviation, swing = f.sub(signal, usual), f.add(f.sub(signal, recent), slow)
        features = [
            _feature("level, less any unfamiliar slow change", self.targets, swing),
            _feature("deviation from the usual level", self.targets, deviation),
        ]
        if self.shapes:
            newest, complete = self.shapes.next_points(tracing, deviation)
            features.append(_feature("next point of its shape", self.targets, newest))
            features.append(_feature("1 if that point is complete", self.targets[:1], complete))
        return features

    def trace(self, tracing: Tracing, given: HeadInput) -> Value:
        made = {value.name: value for value in ancestors([given.all_features])}  # by `features`
        signal, sensed = made["signal"], given.sensed
        present = self._present(sensed)
        products = self._products(tracing, given)
        rows, residual = products["rows"], products.get("relation")
        predictions = self._predictions(rows, signal, sensed)
        settled = _settled(tracing, present)
        due = fallen_due(tracing, f.when(settled, predictions, 0), self.ahead)
        errors = errors_of(f.when(present, due, 0), signal)
        measures = self._measures(tracing, signal, present, settled, errors)
        if residual:
            measures["relation"] = f.add(residual, _NOT_ZERO), present
        if self.shapes:
            distance = f.add(f.maximum(products["distance"], 0), LEAST_SIZE)
            whole = _unbroken_for(tracing, measures["missing"][0], self.shapes.steps)
            measures["distance"] = distance, whole
        measured, counts = (ops.concat(*(measures[n][k] for n in self.statistics)) for k in (0, 1))
        if not self.ranges:
            return ops.concat(measured, counts)

        normal, learning = Normal.among(made), Learning.among(made)
        statistics = self.ranges.averaged(tracing, measured, counts, normal, learning)
        excess = self.ranges.excess(tracing, statistics, counts, normal, learning)
        of_level = f.maximum(*(self.ranges.of(name, excess) for name in ("level", "mean level")))
        tracing.keep(made[LEVEL_ABNORMAL], f.if_above(of_level, 1, 1, 0))
        found = verdict(tracing, excess, self.ranges, self.threshold, learning)
        usual, predicted = self.ranges.of("level", normal.centre), ops.slice_of(due, 0, signal.size)
        expected = f.if_equal(
            found.reason, REASONS.index("level"), usual, f.when(predicted, predicted, usual)
        )
        if residual:
            implied = f.sub(signal, residual)
            expected = f.if_equal(found.reason, REASONS.index("relation"), implied, expected)
        return self._result(found, expected, signal, sensed)

    def _present(self, sensed: Sensed) -> Value:
        flags = ops.select(sensed.present, ops.filled(1, sensed.level), ops.filled(0, sensed.level))
        return ops.take(flags, self.targets)

    def _products(self, tracing: Tracing, given: HeadInput) -> dict[str, Value]:
        """All of the step that is in integers: the predictor's rows, relations, and shapes."""
        own, width, features = given.own_features, len(self.targets), given.features
        assert own is not None
        swing, deviation = (ops.slice_of(own, start, width) for start in (0, width))
        if isinstance(self.predictor, Lookahead) and self.predictor.sees_level:
            features = ops.concat(features, ops.take(swing, self.predictor.sees_level))
        products = {"rows": self.predictor.predict(tracing, features, given.stack)}
        if self.relation:
            weights, bias = self.relation["weights"], self.relation["bias"]
            products["relation"] = ops.dense(deviation, weights, bias, FEATURE)
        if self.shapes:
            newest, complete = ops.slice_of(own, 2 * width, width), ops.slice_of(own, 3 * width, 1)
            products["distance"] = self.shapes.distances(tracing, newest, complete)
        return _as_floats(products, {"rows": self.predictor.unit})

    def _predictions(self, rows: Value, signal: Value, sensed: Sensed) -> Value:
        """Of the signal; over the steps ahead, then the channels."""
        if isinstance(self.predictor, Lookahead):
            return f.add(rows, signal)
        first_rows = np.arange(signal.size) * self.predictor.horizon
        used = (np.array(self.ahead)[:, None] - 1 + first_rows).reshape(-1)
        offset = self.predictor.offset[used] - np.resize(sensed.centre[[*self.targets]], len(used))
        scaled = f.mul(f.add(ops.take(rows, used), offset), self.gain)
        return f.add(f.clipped(scaled, -LARGEST_SIGNAL, LARGEST_SIGNAL), _NOT_ZERO)

    def _measures(
        self, tracing: Tracing, signal: Value, present: Value, settled: Value, errors: Value
    ) -> dict[str, tuple[Value, Value]]:
        """For each statistic: this step's value, and a flag for whether it counts."""
        previous, unchanged, missing = (
            ops.state(name, signal.size, FLOAT) for name in ("previous", "unchanged", "missing")
        )
        tracing.keep(previous, signal)
        run = f.if_equal(signal, previous, f.add(unchanged, present), 0)
        next_error, always = ops.slice_of(errors, 0, signal.size), ops.filled(1, signal)
        relative = f.div(errors, 1 if self.usual_errors is None else self.usual_errors)
        mean = f.div(total(f.if_equal(errors, -1, 1, relative), signal.size), len(self.ahead))
        silence = f.when(present, 0, f.add(missing, 1))
        # The counts start from 1, since a statistic of 0 stands for the centre of its range.
        return {
            "missing": (f.add(tracing.keep(missing, silence).after, 1), always),
            "unchanged": (f.add(tracing.keep(unchanged, run).after, 1), always),
            "mean level": (signal, present),
            "movement": (f.add(f.magnitude(f.sub(signal, previous)), LEAST_SIZE), settled),
            "next error": (f.maximum(next_error, _NOT_ZERO), always),
            "level": (signal, present),
            "errors": (f.add(mean, LEAST_SIZE), f.if_equal(next_error, -1, 0, 1)),
        }

    def _result(self, found: Verdict, expected: Value, signal: Value, sensed: Sensed) -> Value:
        """With the blamed channel's expected and actual reading, in the user's units."""
        level, channels = ops.take(sensed.level, self.targets), np.arange(signal.size)
        would_be = f.div(expected, self.gain)
        if self.by_rate:
            assert sensed.change is not None
            on_course = f.sub(level, ops.take(sensed.change, self.targets))
            would_be = f.add(would_be, f.when(np.isin(channels, self.by_rate), on_course, 0))
        readings = (
            total(f.if_equal(found.channel, channels, f.add(x, sensed.centre[[*self.targets]]), 0))
            for x in (would_be, level)
        )
        reason = f.when(found.alarm, found.reason, 0)
        return ops.concat(found.score, found.alarm, found.channel, found.event, reason, *readings)


def _feature(meaning: str, inputs: tuple[int, ...], value: Value) -> Feature:
    ones = np.ones(value.size, np.float32)
    return Feature(meaning, inputs, value, ones, 0 * ones)


def _as_floats(parts: dict[str, Value], units: dict[str, Array]) -> dict[str, Value]:
    """Through one conversion. Each part keeps its integers, and a gain makes up for their scale."""
    ratios = {name: FEATURE.scale / part.format.scale for name, part in parts.items()}
    alike = [
        ops.scaled(x, np.full(x.size, ratios[name], "f4"), FEATURE) for name, x in parts.items()
    ]
    gains = [units.get(name, np.ones(x.size)) / ratios[name] for name, x in parts.items()]
    joined = ops.dequantize(ops.concat(*alike), np.concatenate(gains))
    starts = accumulate((part.size for part in parts.values()), initial=0)
    return {name: ops.slice_of(joined, next(starts), x.size) for name, x in parts.items()}


def _recent_level(tracing: Tracing, signal: Value, present: Value) -> Value:
    """A running mean that leaves out a level fault, so that its end is no surprise."""
    counts = f.when(ops.state(LEVEL_ABNORMAL, signal.size, FLOAT), 0, present)
    learning = Learning.traced(tracing)
    recent = ops.state(RECENT_LEVEL, signal.size, FLOAT)
    tamed = f.clipped(signal, f.sub(recent, _WILD), f.add(recent, _WILD))
    mean = learning.mean(recent, f.when(learning.active, signal, tamed), RECENT)
    return tracing.keep(recent, f.when(counts, mean, recent)).after


def _settled(tracing: Tracing, present: Value) -> Value:
    """A flag: the network has had enough readings, since the reset or a gap, to predict from."""
    state = ops.state("readings_seen", present.size, FLOAT)
    seen = f.clipped(f.add(state, f.when(present, 1, -1)), 0, WARM_UP)
    return f.if_equal(tracing.keep(state, seen).after, WARM_UP, 1, 0)


def _unbroken_for(tracing: Tracing, missing: Value, steps: int) -> Value:
    """A flag: the last `steps` had no gap to speak of. `missing` counts from 1."""
    state = ops.state("steps_unbroken", missing.size, FLOAT)
    unbroken = f.if_above(missing, 1 + _SHORT_GAP, 0, f.minimum(f.add(state, 1), steps))
    return f.if_equal(tracing.keep(state, unbroken).after, steps, 1, 0)
