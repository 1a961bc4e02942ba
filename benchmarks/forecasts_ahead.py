"""Forecasts many steps ahead, with default settings and the int8 model, beside their peers."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor

import edge_lstm
from benchmarks.common import data, geometric_mean, in_parallel, record
from firmware_ref.ir.graph import Array

_DAY_AHEAD = {
    "bike_sharing.csv": ("users", ["holiday", "temp", "hum", "windspeed"]),
    "price_DE.csv": ("OT", ["Wind power forecast", "Ampirion zonal load forecast"]),
    "price_NP.csv": ("OT", ["Grid load forecast", "Wind power forecast"]),
}
_ETT = {  # the file, and its rows in an hour
    "ETTh1": (("forecast", "ETTh1.csv"), 1),
    "ETTm1": (("forecast-ahead", "ETTm1.csv.gz"), 4),
}
_ETT_CASES = (("ETTh1", 96), ("ETTh1", 720), ("ETTm1", 96))
_ETT_HOURS = 8640, 2880, 2880
_HORIZON, _WEEK = 24, 168


def _boosting_mae(frame: pd.DataFrame, target: str, known: list[str]) -> float:
    """One model for all steps ahead, fitted to everything before the test part."""
    y, times, test = (
        frame[target].to_numpy(),
        pd.DatetimeIndex(frame.iloc[:, 0]),
        len(frame) * 4 // 5,
    )

    def examples(first: int, end: int) -> tuple[Array, Array]:
        origin, ahead = (a.reshape(-1) for a in np.mgrid[first:end, 1 : _HORIZON + 1])
        at = origin + ahead
        lags = y[origin], y[origin - 1], y[at - 24], y[at - 48], y[at - _WEEK]
        columns = *lags, times.hour[at], times.day_of_week[at], ahead, frame[known].to_numpy()[at]
        return np.column_stack(columns), y[at]

    peer = HistGradientBoostingRegressor(max_iter=300, random_state=0).fit(
        *examples(_WEEK, test - _HORIZON)
    )
    features, truth = examples(test - 1, len(y) - _HORIZON)
    return float(np.abs(peer.predict(features) - truth).mean())


def _day_ahead(file: str) -> dict[str, Any]:
    frame, (target, known) = (
        pd.read_csv(data("forecast-ahead", file), skipinitialspace=True),
        _DAY_AHEAD[file],
    )
    model = edge_lstm.train(frame, target, known=known, horizon=_HORIZON)
    ours, test = model.training["results"]["int8"]["mae"], len(frame) * 4 // 5
    blind = model.stream().run(frame, time=pd.DatetimeIndex(frame.iloc[:, 0]))
    peer = _boosting_mae(frame, target, known)
    return {
        "series": file.removesuffix(".csv"),
        "boosting": peer,
        "int8": ours,
        "int8 over boosting": ours / peer,
        "int8, told nothing coming": float(np.abs(_errors(blind, frame[target], test - 1)).mean()),
    }


def _errors(forecasts: Array, readings: pd.Series, first: int, end: int | None = None) -> Array:
    horizon = forecasts.shape[1]
    origins = np.arange(first, len(readings) - horizon if end is None else end)
    return np.asarray(
        forecasts[origins] - readings.to_numpy()[origins[:, None] + np.arange(1, horizon + 1)]
    )


def _ett(name: str, horizon: int) -> dict[str, Any]:
    path, hourly = _ETT[name]
    frame = pd.read_csv(data(*path), index_col="date")[: sum(_ETT_HOURS) * hourly]
    training = frame[: _ETT_HOURS[0] * hourly]
    model = edge_lstm.train(
        (frame - training.mean()) / training.std(ddof=0), horizon=horizon, split=_ETT_HOURS
    )
    results, board = model.training["results"], edge_lstm.verify(model, board="cortex-m4")
    return {
        "series": f"{name}, {horizon} ahead",
        "ridge": results["baselines"]["ridge"]["mse"],
        "float": results["float"]["mse"],
        "int8": results["int8"]["mse"],
        "weights": "shared" if edge_lstm.inspect(model)["shared_channels"] else "joined",
        "M4 flash, bytes": board["flash_bytes"],
        "RAM, bytes": board["ram_bytes"],
        "instructions": board["instructions_per_step"],
    }


def _rmse(errors: list[Array]) -> float:
    return float(np.sqrt(np.mean(np.square(np.concatenate(errors)))))


def _solar() -> list[dict[str, Any]]:
    """The day after each of many starts, which fall at every time of day."""
    frame, day, cut = pd.read_csv(data("forecast", "serf_east_15min_ac_power.csv")), 96, 16
    model, test = edge_lstm.train(frame, horizon=_HORIZON), len(frame) * 4 // 5
    power, times = frame["ac_power"], frame.iloc[:, 0].to_numpy()
    usual = power[:test].groupby(np.arange(test) % day).mean().to_numpy()
    by_the_hour = usual[(np.arange(len(frame))[:, None] + np.arange(1, _HORIZON + 1)) % day]

    def after(rows: Array) -> Array:
        forecasts = np.zeros_like(by_the_hour)
        forecasts[rows] = model.stream().run(power[rows], time=times[rows])
        return forecasts

    unbroken, cases = after(np.arange(len(frame))), dict[str, list[Array]]()
    for start in range(test, len(frame) - day - _HORIZON, 29):
        first_day = np.arange(start, start + day)
        for name, forecasts in {
            "kept going": unbroken,
            "the day after a reset": after(first_day),
            "the day after a 4-hour cut": after(np.append(np.arange(start - cut), first_day)),
            "a time-of-day mean": by_the_hour,
        }.items():
            cases.setdefault(name, []).append(_errors(forecasts, power, start, start + day))
    return [{"case": f"solar, {name}", "RMSE": _rmse(errors)} for name, errors in cases.items()]


def _taxi() -> list[dict[str, Any]]:
    """The two weeks after each of ten readings, with that reading and without."""
    frame, weeks = (
        pd.read_csv(data("anomaly", "NAB", "data", "realKnownCause", "nyc_taxi.csv")),
        672,
    )
    model, whole, lost = edge_lstm.train(frame), list[Array](), list[Array]()
    for row in np.linspace(len(frame) * 4 // 5, len(frame) - weeks - 2, 10).astype(int):
        for errors, log, first in ((whole, frame, row + 1), (lost, frame.drop(index=row), row)):
            forecasts = model.stream().run(log, time=log["timestamp"])
            errors.append(_errors(forecasts, log["value"], first, first + weeks))
    worst = max(range(10), key=lambda k: _rmse([lost[k]]) / _rmse([whole[k]]))
    return [
        {"case": f"taxi, {name}{which}", "RMSE": _rmse(errors[part])}
        for which, part in (("", slice(None)), (", the worst of ten", slice(worst, worst + 1)))
        for name, errors in (("kept going", whole), ("one reading lost", lost))
    ]


def main() -> None:
    rows = in_parallel(_day_ahead, [(file,) for file in _DAY_AHEAD])
    ratio = geometric_mean(row["int8 over boosting"] for row in rows)
    record("day_ahead", [*rows, {"series": "geometric mean", "int8 over boosting": ratio}])
    record("mishaps", [*_solar(), *_taxi()])
    record("ett", in_parallel(_ett, _ETT_CASES))


if __name__ == "__main__":
    main()
