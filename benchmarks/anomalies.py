"""Detectors on public data, with default settings and the int8 model.

Of each family of series, every third by name was held back while the detector was designed. The
ablation trains for 0 updates, which leaves the same detector on "same as last" predictions.
"""

from __future__ import annotations

import json
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

import edge_lstm
from benchmarks import nab_score
from benchmarks.common import Row, data, in_parallel, record
from benchmarks.vus import moved_back, vus_pr
from edge_lstm.data.series import Series
from edge_lstm.engines import quickest_for
from edge_lstm.tasks.anomaly.metrics import detection, episodes
from firmware_ref.ir.graph import Array

T = TypeVar("T")
_SKAB_TRAINING_ROWS = 400
_VARIANTS = {"LSTM": None, "same as last": 0}
_MACHINE = "realKnownCause/machine_temperature_system_failure.csv"


@dataclass(frozen=True)
class Run:
    """A detector's results for each row of a log, as `edge-lstm stream` would give them."""

    score: Array
    alarm: Array
    event: Array
    delay_steps: int

    @classmethod
    def of(cls, frame: pd.DataFrame, training_rows: int, updates: int | None = None) -> Run:
        model = edge_lstm.train(frame[:training_rows], task="anomaly", updates=updates)
        steps = Series.for_model(model, frame, edge_lstm.ReadOptions()).steps
        results = steps.replay(quickest_for(model.graph(), len(steps)))[steps.of_row]
        score, alarm, _, event = results.T[:4].astype(float)
        return cls(score, alarm > 0, event > 0, edge_lstm.inspect(model)["delay_steps"])


def held_back(names: Iterable[str], family: Callable[[str], str] = lambda _: "") -> set[str]:
    ordered = sorted(names)
    families = ([name for name in ordered if family(name) == f] for f in set(map(family, ordered)))
    return {name for members in families for name in members[2::3]}


def _parts(runs: dict[str, T], unseen: set[str]) -> Iterator[tuple[str, list[T]]]:
    yield "seen", [run for name, run in runs.items() if name not in unseen]
    yield "held back", [run for name, run in runs.items() if name in unseen]
    yield "all", list(runs.values())


def _table(
    work: Callable[[str], T], names: Sequence[str], unseen: set[str], row: Callable[[list[T]], Row]
) -> list[Row]:
    runs = dict(zip(names, in_parallel(work, [(name,) for name in names]), strict=True))
    return [{"files": part, **row(own)} for part, own in _parts(runs, unseen)]


def _tsb_index() -> pd.DataFrame:
    return pd.read_csv(data("anomaly", "TSB", "index.csv")).set_index("file")


def _tsb_file(name: str, updates: int | None) -> dict[str, Any]:
    facts: Any = _tsb_index().loc[name]
    run = Run.of(pd.read_csv(data("anomaly", "TSB", name)), facts.train_rows, updates)
    labels = np.zeros(len(run.score), bool)
    for span in facts.anomalies.split(";"):
        labels[slice(*map(int, span.split(":")))] = True
    delayed, prompt = (
        vus_pr(moved_back(run.score, delay), labels, facts.vus_window)
        for delay in (run.delay_steps, 0)
    )
    return {"set": facts.set, "VUS-PR": delayed, "with no delay": prompt, "TSPulse": facts.TSPulse}


def tsb() -> list[Row]:
    def row(runs: list[dict[str, Any]]) -> Row:
        frame = pd.DataFrame(runs)
        return {**frame.drop(columns="set").mean(), **frame.groupby("set")["VUS-PR"].mean()}

    families = {str(name): family for name, family in _tsb_index()["set"].items()}
    unseen = held_back(families, families.__getitem__)
    return [
        {"predictor": predictor, **part}
        for predictor, updates in _VARIANTS.items()
        for part in _table(partial(_tsb_file, updates=updates), list(families), unseen, row)
    ]


def _nab_labels() -> dict[str, list[list[str]]]:
    return dict(json.loads(data("anomaly", "NAB", "labels", "combined_windows.json").read_text()))


def _nab_log(name: str) -> tuple[pd.DataFrame, list[Any]]:
    """And the first and last row of each labelled window."""
    frame = pd.read_csv(data("anomaly", "NAB", "data", name))
    times = pd.to_datetime(frame["timestamp"])
    return frame, [np.flatnonzero(times.between(a, b))[[0, -1]] for a, b in _nab_labels()[name]]


def _nab_file(name: str) -> tuple[Run, list[Any]]:
    frame, windows = _nab_log(name)
    return Run.of(frame, nab_score.probation(len(frame))), windows


def nab() -> list[Row]:
    def row(runs: list[tuple[Run, list[Any]]]) -> Row:
        events = [nab_score.File(run.event * 1.0, windows) for run, windows in runs]
        scores = [nab_score.File(run.score, windows) for run, windows in runs]
        return {
            "default events, no labels": nab_score.score_of(events),
            "best threshold": float(nab_score.sweep(scores)[1].max()),
            "rows alarmed, %": 100 * np.concatenate([run.alarm for run, _ in runs]).mean(),
        }

    names = list(_nab_labels())
    return _table(_nab_file, names, held_back(names, lambda name: name.split("/")[0]), row)


def _skab_file(name: str) -> tuple[Array, Array, Array]:
    frame = pd.read_csv(data("anomaly", "SKAB", "valve1", name), sep=";")
    test = slice(_SKAB_TRAINING_ROWS, None)
    run = Run.of(frame.drop(columns=["anomaly", "changepoint"]), test.start)
    return run.score[test], run.alarm[test], frame["anomaly"].to_numpy()[test] > 0


def skab() -> list[Row]:
    def row(runs: list[tuple[Array, Array, Array]]) -> Row:
        found = detection(*map(np.concatenate, zip(*runs, strict=True)))
        rates = {f"{k} alarms, %": 100 * found[f"{k}_alarm_rate"] for k in ("false", "missed")}
        return {"F1": found["f1"], **rates, "PR-AUC": found["pr_auc"]}

    names = sorted(path.name for path in data("anomaly", "SKAB", "valve1").glob("*.csv"))
    return _table(_skab_file, names, held_back(names), row)


def fan() -> list[Row]:
    """Trained on the first half of `medium`. A recording counts if its last step alarms."""
    healthy = sorted(data("vibration", "medium").glob("*.csv"))
    with tempfile.TemporaryDirectory() as folder:
        for path in healthy[: len(healthy) // 2]:
            shutil.copy(path, folder)
        stream = edge_lstm.train(folder, task="anomaly", shared=True).stream()

    def alarms(path: Path) -> float:
        stream.reset()
        return float(stream.run(np.loadtxt(path, delimiter=","))[-1, 1])

    rows: list[Row] = []
    for state in ("medium", "off", "low", "medium_unbalanced"):
        paths = sorted(data("vibration", state).glob("*.csv"))
        ends = {p.name: alarms(p) for p in paths if p not in healthy[: len(healthy) // 2]}
        parts = _parts(ends, held_back(path.name for path in paths))
        rows.append({"recordings": state} | {f"{k}, %": 100 * np.mean(own) for k, own in parts})
    return rows


def plant() -> list[Row]:
    """Single logs, none of them held back."""
    frame, windows = _nab_log(_MACHINE)
    week, rows = 7 * 288, np.arange(len(frame))
    alarm = Run.of(frame, week).alarm
    labels = np.any([(rows >= first) & (rows <= last) for first, last in windows], axis=0)
    found = episodes(alarm[week:], labels[week:])
    failure = frame["timestamp"].between("2014-02-08", "2014-02-09 12:00").to_numpy()

    free = edge_lstm.train(
        data("anomaly", "SKAB", "anomaly-free", "anomaly-free.csv"), task="anomaly"
    )
    air = pd.read_csv(data("forecast", "AirQualityUCI.csv"), sep=";", decimal=",").dropna(
        subset="T"
    )
    july = air["Date"].str.endswith("07/2004").to_numpy()
    summer = Run.of(air[["T"]].replace(-200, np.nan), 45 * 24).alarm & (air["T"] != -200).to_numpy()
    figures = {
        "machine temperature: faults found, of 4": round(found["events_found"] * len(windows)),
        "machine temperature: false episodes": found["false_episodes"],
        "machine temperature: alarm on in the February failure, %": 100 * alarm[failure].mean(),
        "SKAB anomaly-free: held-out rows alarmed, %": 100
        * free.training["results"]["int8"]["alarm_rate"],
        "SKAB anomaly-free: threshold": edge_lstm.inspect(free)["threshold"],
        "air temperature from 45 spring days: July's readings alarmed, %": 100
        * summer[july].mean(),
    }
    return [{"case": case, "result": figure} for case, figure in figures.items()]


TABLES = {table.__name__: table for table in (plant, fan, skab, tsb, nab)}


def main(names: Sequence[str] = ()) -> None:
    for name in names or TABLES:
        record(name, TABLES[name]())


if __name__ == "__main__":
    main(sys.argv[1:])
