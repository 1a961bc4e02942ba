"""Soft sensors and remaining life with default settings, under each data set's usual protocol."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

import edge_lstm
from benchmarks.common import data, in_parallel, record

SEEDS = (0, 1, 2)
_SILVERBOX_ROWS, _SILVERBOX_SKIPPED = slice(40_650, 127_400), 50
Figures = dict[str, float]


def _on_test_file(stem: str, target: str, run: str, metric: str, seed: int) -> Figures:
    training, test = (data("regress", f"{stem}_{part}.csv.gz") for part in ("train", "test"))
    model = edge_lstm.train(training, target, task="regress", sequence=run, seed=seed)
    report = edge_lstm.compare(model, test)
    scored = {"linear": report["baselines"]["ridge"]} | {k: report[k] for k in ("float", "int8")}
    return {name: metrics[metric] for name, metrics in scored.items()}


def fd001(seed: int) -> Figures:
    return _on_test_file("cmapss_FD001", "rul", "unit", "rmse_at_last_rows", seed)


def fd002(seed: int) -> Figures:
    return _on_test_file("cmapss_FD002", "rul", "unit", "rmse_at_last_rows", seed)


def battery(seed: int) -> Figures:
    return _on_test_file("battery", "soc", "drive", "mae", seed)


def silverbox(seed: int) -> Figures:
    frame = 1000 * pd.read_csv(data("regress", "silverbox.csv"))[_SILVERBOX_ROWS][["V1", "V2"]]
    training, test = frame[: len(frame) * 3 // 4], frame[len(frame) * 3 // 4 :].copy()
    test.loc[test.index[:_SILVERBOX_SKIPPED], "V2"] = np.nan
    report = edge_lstm.compare(edge_lstm.train(training, "V2", task="regress", seed=seed), test)
    scored = {"linear": report["baselines"]["ridge"]} | {k: report[k] for k in ("float", "int8")}
    return {name: metrics["rmse"] for name, metrics in scored.items()}


def benzene(seed: int) -> Figures:
    """Least squares on the current readings gets the validation part to fit on too."""
    path, target = data("forecast", "AirQualityUCI.csv"), "C6H6(GT)"
    frame = pd.read_csv(path, sep=";", decimal=",").replace(-200, np.nan)
    inputs = [name for name in frame.columns if name.startswith("PT08")]
    model = edge_lstm.train(path, target, inputs, task="regress", seed=seed)
    rows = frame[[*inputs, target]].dropna()
    x, y = np.column_stack([rows[inputs], np.ones(len(rows))]), rows[target].to_numpy()
    seen = rows.index < model.training["seen"]["rows"]
    missed = x[~seen] @ np.linalg.lstsq(x[seen], y[seen], rcond=None)[0] - y[~seen]
    ours = {name: model.training["results"][name]["rmse"] for name in ("float", "int8")}
    return {"linear": float(np.sqrt(np.mean(missed**2))), **ours}


CASES: dict[str, Callable[[int], Figures]] = {
    "C-MAPSS FD001, RMSE in cycles": fd001,
    "C-MAPSS FD002, RMSE in cycles": fd002,
    "Battery charge, MAE in %": battery,
    "Silverbox, RMSE in mV": silverbox,
    "Benzene, RMSE in µg/m³": benzene,
}


def _row(case: str) -> dict[str, Any]:
    first, *others = map(CASES[case], SEEDS)
    return {
        "data": case,
        **first,
        "int8, other seeds": ", ".join(f"{f['int8']:.3g}" for f in others),
    }


def main() -> None:
    record("regression", in_parallel(_row, [(case,) for case in CASES]))


if __name__ == "__main__":
    main()
