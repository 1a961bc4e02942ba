"""From how far each statistic is out of range to a score, an alarm, and what to blame."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from firmware_ref.heads.anomaly import floats as f
from firmware_ref.heads.anomaly.ranges import Learning, Ranges
from firmware_ref.heads.anomaly.statistics import REASONS
from firmware_ref.heads.reductions import fold_max
from firmware_ref.ir import ops
from firmware_ref.ir.graph import FLOAT, Value
from firmware_ref.tracing import Tracing, vector

EDGE = 0.25  # the score at the edge of the normal range
NEWS = 0.5  # added to it on a step that is much worse than any lately
RELEASE = 0.875  # share of the threshold that keeps an alarm on
HOLD = 16  # steps below that which end it
_MUCH_WORSE, _LATELY = 2.0, 64
SQUARINGS = 5
_FAINT, _GROSS = 2.0**-6, 2.0**16


@dataclass(frozen=True)
class Verdict:
    score: Value
    alarm: Value
    event: Value
    channel: Value
    reason: Value  # of the statistic most to blame, even with no alarm


def verdict(
    tracing: Tracing, excess: Value, ranges: Ranges, threshold: float, learning: Learning
) -> Verdict:
    excess = _comparable(ops.named("excess", excess), ranges)
    score = ops.named("score", _score(tracing, fold_max(excess)))
    limit = ops.named("threshold", vector([threshold], FLOAT))
    left, blamed = (ops.state(name, 1, FLOAT) for name in ("alarm_steps_left", "blamed"))
    needed = f.when(left, f.mul(limit, RELEASE), limit)
    # News counts only against a threshold that nothing else can pass, or none would hold it back.
    plain = f.if_above(score, NEWS, f.sub(score, NEWS), score)
    judged = f.if_above(NEWS, limit, plain, score)
    raised = f.when(learning.active, 0, f.if_above(judged, needed, 1, 0))
    held = f.when(learning.active, 0, f.maximum(f.sub(left, 1), 0))

    suspect = _most_to_blame(excess, ranges)
    culprit = tracing.keep(blamed, f.when(raised, suspect, f.when(held, blamed, suspect))).after
    positions = np.arange(excess.size)
    channel, reason = (
        fold_max(f.if_equal(culprit, positions, codes, 0))
        for codes in (positions % ranges.width, ranges.each(lambda s: REASONS.index(s.reason)))
    )
    ops.named("suspected_reason", reason)
    # Silence has no noise to ride out: it is over with the next reading.
    hold = f.if_equal(reason, REASONS.index("missing"), 1, HOLD)
    alarm = f.when(tracing.keep(left, f.when(raised, hold, held)).after, 1, 0)
    return Verdict(score, alarm, f.when(left, 0, alarm), channel, reason)


def _comparable(excess: Value, ranges: Ranges) -> Value:
    """Within its range, only a change of shape says much: a level nears its edge in every cycle."""
    steep = excess = f.clipped(excess, _FAINT, _GROSS)
    for _ in range(SQUARINGS):
        steep = f.clipped(f.mul(steep, steep), _FAINT, excess)
    return f.when(ranges.each(lambda s: s.reason == "shape"), excess, steep)


def _score(tracing: Tracing, worst: Value) -> Value:
    lately = ops.state("worst_lately", 1, FLOAT)
    faded = f.sub(lately, f.div(lately, _LATELY))
    tracing.keep(lately, f.maximum(f.maximum(faded, f.if_above(worst, 1, worst, 0)), _FAINT))
    news = f.if_above(worst, f.maximum(f.mul(lately, _MUCH_WORSE), 1), NEWS, 0)
    return f.add(f.div(f.mul(worst, 2 * EDGE), f.add(worst, 1)), news)


def _most_to_blame(excess: Value, ranges: Ranges) -> Value:
    """The position of the first statistic that is out of range, on its worst channel."""
    precedence = np.arange(len(ranges.names), 0, -1).repeat(ranges.width)
    rank = f.add(f.div(excess, f.add(excess, 1)), f.if_above(excess, 1, precedence, 0))
    return fold_max(f.if_equal(rank, fold_max(rank), np.arange(excess.size), 0))
