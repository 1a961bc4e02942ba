"""Readings in the forms that callers hold them, as an array in the model's order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from firmware_ref.errors import EdgeLstmError
from firmware_ref.ir.graph import Array, Graph, Signature
from firmware_ref.steps import looking_ahead
from firmware_ref.told import COMING

_PLAIN = {float, int, list, tuple, str, np.float32, np.float64, np.ndarray}


def as_array(
    readings: Any, signature: Signature, dtype: DTypeLike, *, one_step: bool = False
) -> Array:
    """Contiguous, and `dtype` unless it is float32 already.

    Whatever has names goes by name, and whatever is masked is NaN, as is an absent known input.
    """
    if getattr(readings, "dtype", None) == np.dtype(np.float32):
        dtype = np.float32
    try:
        with np.errstate(over="ignore"):
            return np.asarray(_in_order(readings, signature, one_step), dtype, order="C")
    except EdgeLstmError:
        raise
    except (TypeError, ValueError, OverflowError) as error:
        raise EdgeLstmError(f"readings must be numbers: {error}") from error


def coming_after_one(known: Any, graph: Graph) -> Array:
    """(known inputs, horizon), from each one's next values."""
    return _known_columns(known, graph.signature, coming_horizon(graph)).T


def coming_after_each(known: Any, graph: Graph, rows: int) -> Array:
    """(rows, known inputs, horizon), from columns that start at the first row."""
    horizon = coming_horizon(graph)
    return looking_ahead(_known_columns(known, graph.signature, rows + horizon), horizon)[:rows]


def coming_horizon(graph: Graph) -> int:
    if not graph.signature.known:
        raise EdgeLstmError("the model has no known inputs; train it with --known")
    coming = next(state.before for state in graph.states if state.name == COMING)
    return coming.size // len(graph.signature.known)


def _known_columns(known: Any, signature: Signature, rows: int) -> Array:
    labels = {str(label): label for label in _labels(known, one_step=False) or ()}
    if labels.keys() - set(signature.inputs) if isinstance(known, Mapping) else not labels:
        raise EdgeLstmError(
            f"`known` goes by name, and the known inputs are {list(signature.known)}"
        )
    columns = np.full((rows, len(signature.known)), np.nan)
    for column, name in zip(columns.T, signature.known, strict=True):
        if name in labels:
            given = as_array(known[labels[name]], signature, np.float64).reshape(-1)[:rows]
            column[: len(given)] = given
    return columns


def _in_order(readings: Any, signature: Signature, one_step: bool) -> Any:
    if isinstance(readings, list | tuple):
        if set(map(type, readings)) <= _PLAIN:
            return readings
        return [_in_order(item, signature, one_step=True) for item in readings]
    if (labels := _labels(readings, one_step)) is None:
        return _unmasked(readings)
    present = [n for n in signature.inputs if n not in signature.known or n in map(str, labels)]
    columns = {
        name: np.asarray(_unmasked(readings[label]), np.float64)
        for name, label in zip(present, _chosen(labels, present), strict=True)
    }
    absent = np.full_like(columns[present[0]], np.nan)
    return np.stack([columns.get(name, absent) for name in signature.inputs], axis=-1)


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
