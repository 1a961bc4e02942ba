"""The columns of the user's data that the model reads."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from edge_lstm.build.importing.options import ImportOptions
from edge_lstm.build.importing.original import Original
from edge_lstm.build.importing.readers.common import floats
from edge_lstm.data import names
from edge_lstm.data.columns import Request
from edge_lstm.data.log import read_log
from edge_lstm.data.series import Series
from edge_lstm.tasks.job import FEWEST_ROWS, as_names
from edge_lstm.tasks.task import TargetKind
from firmware_ref import EdgeLstmError
from firmware_ref.cadence import Cadence

# From the number of columns, and the window if that is known.
Reader: TypeAlias = Callable[[int, int | None], Original]


def _series(
    data: Any, options: ImportOptions, estimated: tuple[str, ...]
) -> tuple[Series, int | None]:
    """And the length of the windows, if the data comes as windows.

    The columns `estimated` are no inputs, and the data need not have them.
    """
    length = data.shape[1] if getattr(data, "ndim", 0) == 3 else None
    data = (floats(data), [""] * len(data)) if length else data
    inputs, texts = as_names(options.inputs), as_names(options.sequence)
    log = read_log(data, Request(inputs, texts, options.read, keep=estimated))
    if inputs and estimated and not length:
        with suppress(EdgeLstmError):
            log = read_log(data, Request((*inputs, *estimated), texts, options.read))
    series = Series.for_training(log, options.read)
    if estimated and all(names.matches(name, log.names) for name in estimated):
        series = series.with_targets_apart(estimated)
    # The original saw rows as they came, so short gaps are not filled in.
    series = (
        series.as_sequences()
        if series.log.text_names
        else replace(series, cadence=Cadence(series.cadence.period))
    )
    if series.rows < FEWEST_ROWS:
        raise EdgeLstmError(
            f"too few rows: there are {series.rows}, and calibration needs {FEWEST_ROWS} or more"
        )
    for name in np.array(series.log.names)[np.isnan(series.truth).all(axis=0)]:
        raise EdgeLstmError(f"the column {str(name)!r} has no readings")
    return series, length


def readings_that_fit(
    read: Reader, data: Any, options: ImportOptions
) -> tuple[Original, Series, int | None, tuple[str, ...]]:
    """The model, its inputs, their windows' length, and the targets if they are not inputs.

    With a target and no inputs, the model may read every column, only the targets, or all others.
    """
    inputs, targets = as_names(options.inputs), as_names(options.target)
    choices: list[tuple[ImportOptions, tuple[str, ...]]] = [(options, ())]
    labelled = options.target_kind is TargetKind.LABEL
    unlisted = (
        inputs
        and not labelled
        and not all(names.matches(n, inputs) or n.isdecimal() for n in targets)
    )
    if options.target_kind is TargetKind.VALUE or unlisted:
        choices = [(options, targets)]
    elif targets and not inputs:
        choices += [(replace(options, inputs=targets), ()), (options, targets)]
    problems = []
    for choice, estimated in choices:
        try:
            series, length = _series(data, choice, estimated)
            original = read(len(series.log.names), options.window or length)
            if original.inputs == len(series.log.names):
                return original, series, length, estimated
            raise EdgeLstmError(
                f"the model takes {original.inputs} input(s), but the data has "
                f"{names.listed(series.log.names)}; choose with --inputs, in the model's order"
            )
        except EdgeLstmError as error:
            problems.append(error)
    raise problems[min(1, len(problems) - 1)]  # that of the likeliest reading of the options
