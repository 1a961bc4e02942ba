"""Forecast accuracy with default settings: every cell, a long horizon, and intervals."""

from __future__ import annotations

import time
from typing import Any

import numpy as np
import pandas as pd

import edge_lstm
from benchmarks.common import SERIES, data, geometric_mean, in_parallel, record
from firmware_ref.cells import CELLS

_ETT_SPLIT = (8640, 2880, 2880)


def _trained(file: str, settings: dict[str, Any]) -> dict[str, Any]:
    train, start = edge_lstm.train, time.perf_counter()
    model = train(data("forecast", file), SERIES[file], **settings)
    return {**model.training["results"], "seconds": time.perf_counter() - start}


def _over_last(results: dict[str, Any], metrics: dict[str, float]) -> float:
    return float(metrics["rmse"] / results["baselines"]["same_as_last"]["rmse"])


def series_rows(
    runs: list[dict[str, Any]], intervals: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = [
        {
            "series": f"{file.split('.')[0][:14]}, {SERIES[file]}",
            "seasonal naive": _over_last(run, run["baselines"]["seasonal_naive"]),
            "ridge": _over_last(run, run["baselines"]["ridge"]),
            "float": _over_last(run, run["float"]),
            "int8": _over_last(run, run["int8"]),
            "90% interval covers, %": 100 * bounded["int8"]["coverage"],
            "seconds": run["seconds"],
        }
        for file, run, bounded in zip(SERIES, runs, intervals, strict=True)
    ]
    means = {name: geometric_mean(row[name] for row in rows) for name in list(rows[0])[1:]}
    return [*rows, {"series": "geometric mean", **means}]


def horizon_rows() -> list[dict[str, Any]]:
    frame = pd.read_csv(data("forecast", "ETTh1.csv"))[: sum(_ETT_SPLIT)]
    results = edge_lstm.train(frame, "OT", horizon=24, split=_ETT_SPLIT).training["results"]
    unit = frame["OT"][: _ETT_SPLIT[0]].std(ddof=0)
    scored = results["baselines"] | {name: results[name] for name in ("float", "int8")}
    return [
        {"forecast": name.replace("_", " "), "MSE": m["mse"] / unit**2, "MAE": m["mae"] / unit}
        for name, m in scored.items()
    ]


def main() -> None:
    variants = [{"cell": cell} for cell in CELLS] + [{"interval": 0.9}]
    flat = in_parallel(_trained, [(file, variant) for variant in variants for file in SERIES])
    *by_cell, intervals = (flat[at : at + len(SERIES)] for at in range(0, len(flat), len(SERIES)))
    record("forecasts", series_rows(by_cell[0], intervals))
    cells = [
        {
            "cell": cell,
            "int8 over last, geometric mean": geometric_mean(
                _over_last(r, r["int8"]) for r in runs
            ),
            "worst series": max(_over_last(r, r["int8"]) for r in runs),
            "int8 over float, mean %": float(np.mean([100 * r["loss"] for r in runs])),
            "worst %": max(100 * r["loss"] for r in runs),
            "longest training, s": max(r["seconds"] for r in runs),
        }
        for cell, runs in zip(CELLS, by_cell, strict=True)
    ]
    record("cells", cells)
    record("horizon", horizon_rows())


if __name__ == "__main__":
    main()
