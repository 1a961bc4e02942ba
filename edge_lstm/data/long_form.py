"""Logs with one row for each sensor and time, turned to one column for each sensor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edge_lstm.data import names
from edge_lstm.data.columns import ColumnReader, Records
from edge_lstm.data.spacing import is_regular
from firmware_ref import EdgeLstmError
from firmware_ref.ir.graph import Array


def pivoted(records: Records, columns: ColumnReader) -> tuple[tuple[str, ...], Records, list[str]]:
    """The sensors, their records, and the sensors that never gave a number.

    Rows fall at the first sensor's times, and hold what each other reported since the row before.
    """
    assert records.seconds is not None
    wanted, own = columns.request.columns, len(columns.request.texts)
    sensor = _series_names(records.seconds, records.texts[own], records.texts[own + 1 :])
    order = np.argsort(records.seconds, kind="stable")
    seconds, sensor = records.seconds[order], sensor[order]
    records = replace(records, texts=records.texts[:own])[order]
    found, counts = np.unique(sensor[np.isfinite(records.values[:, 0])], return_counts=True)
    # The busiest leads, so that a door that opens twice a day does not set the pace.
    sensors = found[np.argsort(-counts, kind="stable")].tolist()
    if not sensors:
        raise EdgeLstmError(f"the column {columns.names[0]!r} holds no numbers")
    silent = sorted(set(sensor) - {*sensors, ""})
    if len(sensors) == 1 and not wanted and not names.VALUE.fullmatch(columns.names[0]):
        return columns.names, records[sensor == sensors[0]], silent
    chosen = tuple(sensors[names.position_of(name, sensors)] for name in wanted) or tuple(sensors)
    lead = records[sensor == chosen[0]]
    values = np.repeat(lead.values, len(chosen), axis=1)
    for column, name in enumerate(chosen[1:], 1):
        rows = sensor == name
        latest = np.searchsorted(seconds[rows], seconds[sensor == chosen[0]], side="right") - 1
        fresh = np.diff(latest, prepend=-1) > 0
        if not is_regular(np.diff(seconds[rows])):  # it reports changes, so its last value stands
            fresh = latest >= 0
        values[:, column] = np.where(fresh, records.values[rows, 0][latest], np.nan)
    return chosen, replace(lead, values=values), silent


def _series_names(seconds: Array, sensor: Array, tags: Sequence[Array]) -> Array:
    """A tag joins the name where one sensor's rows are really several series, as of two rooms."""
    for tag in tags:
        if len(set(tag)) > 1:
            tagged = sensor + " " + tag
            if _disorder(seconds, tagged) * 1.5 < _disorder(seconds, sensor):
                sensor = tagged
    return sensor


def _disorder(seconds: Array, series: Array) -> int:
    """How often time stands still or turns round within a series."""
    which = np.unique(series, return_inverse=True)[1]
    order = np.argsort(which, kind="stable")
    steps = np.diff(seconds[order])[np.diff(which[order]) == 0]
    return int(min((steps <= 0).sum(), (steps >= 0).sum()))
