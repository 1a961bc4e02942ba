"""Comparing errors that are numbers: with a baseline's, and int8's with float's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from edge_lstm.quantize.fidelity import output_ranges
from firmware_ref.ir.graph import Array


def relative_rmse(
    ours: Mapping[str, Any], other: Mapping[str, Any], combine: Any = np.mean
) -> float:
    """Target by target, since their units differ."""
    a, b = (np.array([*m.get("rmse_by_target", {"": m["rmse"]}).values()]) for m in (ours, other))
    return float(combine((a + 1e-30) / (b + 1e-30)))


def shortfall(ours: Mapping[str, Any], baseline: Mapping[str, Any]) -> str | None:
    ratio = relative_rmse(ours, baseline)
    how_much = f"{ratio - 1:.1%}" if ratio < 100 else "far"
    return None if ratio < 1 else f"its error is {how_much} higher"


def rounding_loss(float_errors: Array, int8_errors: Array, negligible: Array) -> float:
    """The rise in RMSE, for the worst target; errors are (steps, targets, ...).

    A short validation part can favour int8 by luck, so the rise that int8's own noise would cause
    on average counts too. Errors are never taken as less than `negligible`.
    """
    axes = (0, *range(2, float_errors.ndim))
    exact, rounded, noise = (
        np.nansum(np.square(e, dtype=np.float64), axis=axes)
        for e in (float_errors, int8_errors, int8_errors - float_errors)
    )
    floor = np.square(negligible, dtype=np.float64) * float_errors[:, 0].size
    exact, rounded = exact + floor, rounded + floor
    return float(np.sqrt(np.maximum(rounded, exact + noise) / exact).max() - 1)


def deviation(exact: Array, rounded: Array) -> float:
    """Where no truth is known: the 99th percentile of the difference, over the output's range."""
    differences = np.quantile(np.abs(rounded - exact), 0.99, axis=0)
    return float((differences / output_ranges(exact)).max())


def against_float(results: Mapping[str, Array]) -> dict[str, Any]:
    """The report for data that does not hold the truth."""
    exact = results["float"].astype(np.float64)
    report: dict[str, Any] = {
        name: {
            "rmse_from_float": float(np.sqrt(np.mean((result - exact) ** 2))),
            "max_from_float": float(np.abs(result - exact).max()),
        }
        for name, result in results.items()
    }
    return report | {
        "baselines": {},
        "loss": deviation(exact, results["int8"]),
        "scored": len(exact),
    }


def rise_in_rmse(squared_errors: Array) -> Array:
    """From summed squares as (float and int8, ..., targets): the rise for the worst target."""
    exact, rounded = squared_errors + 1e-30
    return np.asarray(np.sqrt(rounded / exact).max(axis=-1) - 1)
