"""Holding a new detector to its budget on the test part, which the user gave as normal too."""

from __future__ import annotations

import logging
import math

import numpy as np

from edge_lstm.tasks.anomaly import threshold as t
from edge_lstm.tasks.anomaly.metrics import spans
from edge_lstm.tasks.anomaly.recording import Recording
from edge_lstm.tasks.evaluation import Evaluation
from firmware_ref.heads.anomaly.episodes import HOLD
from firmware_ref.ir.graph import Array
from firmware_ref.model import AnyModel

_USUAL_SHARE = 0.01  # of the time that false alarms may be on, whatever their number
_MOST_RAISED = 3.0  # beyond this, what alarmed is a fault, and raising the threshold would hide it
_log = logging.getLogger(__name__)


def corrected(model: AnyModel, held_out: Evaluation) -> AnyModel:
    tail, budget, rows = t.tail_of(model), t.budget_of(model), len(held_out.steps)
    threshold, expected = t.detector_of(model.network).threshold, budget.per_step * rows
    share = max(_USUAL_SHARE, 2 * np.interp(threshold, tail["thresholds"], tail["rates"]))

    def keeps(alarms: Array, grace: int = 0) -> bool:
        by_chance = 1 + expected + 2 * math.sqrt(expected)
        return len(spans(alarms)) < by_chance and alarms.sum() <= max(share * rows, grace)

    alarms = held_out.results["int8"][:, 1] > 0
    if keeps(alarms, grace=2 * HOLD):
        return model
    found = (
        f"the held-out part has {len(spans(alarms))} alarm(s), on {alarms.mean():.1%} of its rows, "
        f"which breaks the budget of {budget}"
    )
    recording = Recording.of(model, held_out.series.steps)
    for factor in np.geomspace(1, _MOST_RAISED, 24)[1:]:
        higher = float(t.score_at(factor * t.excess_at(threshold)))
        if keeps(recording.alarms(higher)[held_out.steps], grace=HOLD):
            _log.warning(
                "%s; raised the threshold from %.3f to %.3f, so its figures are no longer a test",
                *(found, threshold, higher),
            )
            thresholds = t.score_at(factor * t.excess_at(tail["thresholds"]))
            return t.noted(t.with_threshold(model, higher), thresholds=thresholds)
    _log.warning(
        "%s, and no sensible threshold can keep it: either that part holds a fault, or it is a "
        "normal state that training must see too",
        found,
    )
    return model
