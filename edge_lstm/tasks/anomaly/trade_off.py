"""What other thresholds would have done on a log."""

from __future__ import annotations

from typing import Any

from edge_lstm.tasks.anomaly import threshold as t
from edge_lstm.tasks.anomaly.metrics import episodes
from edge_lstm.tasks.anomaly.recording import Recording
from edge_lstm.tasks.evaluation import Scoring
from firmware_ref import Model

_BUDGETS = (100, 10, 1, 0.1, 0.01)  # times the model's own
_EXCESSES = (1.5, 2, 4)  # further out than normal data says anything about


def trade_off(model: Model, scoring: Scoring) -> list[dict[str, Any]]:
    """A row for each of several thresholds, lowest first. Without labels, every alarm is false."""
    tail, own = t.tail_of(model), t.budget_of(model)
    current, steps = t.detector_of(model.network).threshold, scoring.series.steps
    others = [own.at(own.per_step * times) for times in _BUDGETS]
    budgets = {round(t.threshold_for(tail, budget), 6): str(budget) for budget in others}
    highest = max(*budgets, current)
    budgets |= {round(s, 6): "" for s in map(t.score_at, _EXCESSES) if s > highest}
    budgets = {s: b for s, b in budgets.items() if abs(s - current) > 1e-5}
    budgets[current] = "" if str(own) in budgets.values() else str(own)

    recording, rows = Recording.of(model, steps), []
    for threshold, budget in sorted(budgets.items()):
        alarms = recording.alarms(threshold)[steps.of_row]
        row: dict[str, Any] = {
            "threshold": threshold,
            "current": threshold == current,
            "budget": budget or None,
        }
        row |= {"alarm_rate": float(alarms.mean())} | episodes(alarms, scoring.labels)
        false = row.setdefault("false_episodes", row["episodes"])
        rows.append(row | {"false_episode_rate": str(own.at(false / len(steps)))})
    return rows
