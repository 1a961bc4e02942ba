"""Readings in the forms that callers hold them, as an array in the model's order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from firmware_ref.errors import EdgeLstmError
from firmware_ref.ir.graph import Array

_PLAIN = {float, int, list, tuple, str, np.float32, np.float64, np.ndarray}


def as_array(
    readings: Any, inputs: Sequence[str], dtype: DTypeLike, *, one_step: bool = False
) -> Array:
    """Contiguous, and `dtype` unless it is float32 already.

    Whatever has names goes by name, and whatever is masked becomes NaN.
    """
    if getattr(readings, "dtype", None) == np.dtype(np.float32):
        dtype = np.float32
    try:
        with np.errstate(over="ignore"):
            return np.asarray(_in_order(readings, inputs, one_step), dtype, order="C")
    except EdgeLstmError:
        raise
    except (TypeError, ValueError, OverflowError) as error:
        raise EdgeLstmError(f"readings must be numbers: {error}") from error


def _in_order(readings: Any, inputs: Sequence[str], one_step: bool) -> Any:
    if isinstance(readings, list | tuple):
        if set(map(type, readings)) <= _PLAIN:
            return readings
        return [_in_order(item, inputs, one_step=True) for item in readings]
    if (labels := _labels(readings, one_step)) is None:
        return _unmasked(readings)
    columns = [_unmasked(readings[label]) for label in _chosen(labels, inputs)]
    return np.stack([np.asarray(column, np.float64) for column in columns], axis=-1)


def _unmasked(numbers: Any) -> Any:
    # Not isinstance, which would make every caller wait for numpy.ma to be imported.
    return (
        numbers.astype(np.float64).filled(np.nan) if hasattr(type(numbers), "filled") else numbers
    )


def _labels(readings: Any, one_step: bool) -> list[Any] | None:
    """The column names of a dict, a DataFrame, one of its rows, or a structured array."""
    # A pandas row is labelled by column, but a pandas column is labelled by time.
    labelled_row = one_step and hasattr(readings, "iloc") and readings.index.dtype.kind == "O"
    if isinstance(readings, Mapping) or hasattr(readings, "columns") or labelled_row:
        return list(readings.keys() if hasattr(readings, "keys") else readings.columns)
    fields = getattr(getattr(readings, "dtype", None), "names", None)
    return list(fields) if fields else None


def _chosen(labels: list[Any], inputs: Sequence[str]) -> list[Any]:
    """The label of each input. A model of unnamed columns knows them by position, from 1."""
    by_name = {str(label): label for label in labels}
    if all(name.isdigit() for name in inputs) and not set(inputs) <= set(by_name):
        by_name = {str(position): label for position, label in enumerate(labels, 1)}
    for name in inputs:
        if name not in by_name:
            raise EdgeLstmError(f"the readings have no {name!r}; they have {list(by_name)}")
    return [by_name[name] for name in inputs]
