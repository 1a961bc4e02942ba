"""Alarms against labels, as episodes, and row by row with no point adjustment."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np

from edge_lstm.data.clock import proved_order, stamps
from edge_lstm.data.lines import file_lines
from edge_lstm.data.rows import sniff_separator, split_rows
from firmware_ref import EdgeLstmError
from firmware_ref.ir.graph import Array

_NORMAL = ("", "0", "false", "no", "normal", "ok", "off")


def anomalous(labels: Array) -> Array:
    return np.array([label.lower() not in _NORMAL for label in labels])


def in_windows(path: Path, data_name: str, seconds: Array | None) -> Array:
    """A file of first and last times: two columns, a JSON list of pairs, or NAB's JSON by file."""
    if seconds is None:
        raise EdgeLstmError("a file of windows needs data with a time column")
    lines = [line for block in file_lines(path) for line in block]
    try:
        if path.suffix.lower() == ".json":
            pairs = json.loads("\n".join(lines))
            if isinstance(pairs, dict):
                (pairs,) = (v for name, v in pairs.items() if Path(name).name == data_name)
        else:
            rows = split_rows(lines, sniff_separator(lines))
            pairs = [row[:2] for row in rows if row and any(map(str.isdigit, row[0]))]
        texts = [str(end) for first, last in pairs for end in (first, last)]
        numeric = all(text.replace(".", "", 1).isdecimal() for text in texts)
        ends = np.array(texts, float) if numeric else stamps(texts, bool(proved_order(texts)))
        if np.isnan(ends).any():
            raise ValueError
    except (ValueError, TypeError) as error:
        raise EdgeLstmError(f"{path} has no list of (first, last) times for {data_name}") from error
    inside = np.zeros(len(seconds), bool)
    for first, last in ends.reshape(-1, 2):
        inside |= (seconds >= first) & (seconds <= last)
    return inside


def _share(part: Any, whole: Any) -> float | None:
    return float(part / whole) if whole else None


def average_precision(scores: Array, labels: Array) -> float | None:
    order = np.argsort(-scores, kind="stable")
    last_of_tie = np.flatnonzero(np.diff(scores[order], append=-np.inf))
    hits = np.cumsum(labels[order])[last_of_tie]
    return _share(np.sum(np.diff(hits, prepend=0) * hits / (last_of_tie + 1)), labels.sum())


def spans(flags: Array) -> Array:
    """Each run of true values, as its first row and the row after its last."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


def episodes(alarms: Array, labels: Array | None) -> dict[str, Any]:
    """An episode is false if none of its rows is labelled."""
    raised = spans(alarms)
    if labels is None:
        return {"episodes": len(raised)}
    faults = spans(labels)
    delays = [alarms[start:end].argmax() for start, end in faults if alarms[start:end].any()]
    labelled_before = np.append(0, np.cumsum(labels))[raised]
    return {
        "episodes": len(raised),
        "false_episodes": int(np.sum(np.diff(labelled_before) == 0)),
        "events_found": _share(len(delays), len(faults)),
        "detection_delay": _share(sum(delays), len(delays)),
    }


def detection(scores: Array, alarms: Array, labels: Array | None) -> dict[str, Any]:
    metrics = {"alarm_rate": float(alarms.mean())} | episodes(alarms, labels)
    if labels is None:
        return metrics
    hits = (alarms & labels).sum()
    return metrics | {
        "precision": _share(hits, alarms.sum()),
        "recall": _share(hits, labels.sum()),
        "f1": _share(2 * hits, alarms.sum() + labels.sum()),
        "false_alarm_rate": _share(alarms.sum() - hits, (~labels).sum()),
        "missed_alarm_rate": _share(labels.sum() - hits, labels.sum()),
        "pr_auc": average_precision(scores, labels),
    }


def score(results: dict[str, Array], labels: Array | None) -> dict[str, Any]:
    alarms = {name: result[:, 1] > 0 for name, result in results.items()}
    report: dict[str, Any] = {n: detection(r[:, 0], alarms[n], labels) for n, r in results.items()}
    rows = len(alarms["int8"])
    chance = np.random.default_rng(0).random(rows)
    baselines = {
        "always_alarm": detection(np.ones(rows), np.ones(rows, bool), labels),
        "random": detection(chance, chance < alarms["int8"].mean(), labels),
    }
    agreement = float(np.mean(alarms["int8"] == alarms["float"]))
    f1_drop = (report["float"].get("f1") or 0) - (report["int8"].get("f1") or 0)
    loss = 1 - agreement if labels is None or not labels.any() else f1_drop
    return report | {"baselines": baselines, "agreement": agreement, "loss": loss, "scored": rows}
