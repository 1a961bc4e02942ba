"""Labelled sequences: a UCR/UEA `.ts` file, or a pair of arrays."""

from __future__ import annotations

import os
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from edge_lstm.data import names
from edge_lstm.data.columns import Records, Request, as_labels
from firmware_ref import EdgeLstmError
from firmware_ref.ir.graph import Array


def is_ts_file(data: Any) -> bool:
    return isinstance(data, str | os.PathLike) and Path(data).suffix.lower() == ".ts"


def are_sequences(data: Any) -> bool:
    return is_ts_file(data) or (isinstance(data, tuple) and len(data) == 2)


def read_sequences(data: Any, request: Request) -> tuple[tuple[str, ...], Records]:
    """The records' texts are each row's label and the number of its sequence."""
    given, labels = _ts_file(Path(data)) if is_ts_file(data) else data
    try:
        sequences = [np.asarray(one, np.float64).reshape(len(one), -1) for one in given]
        values = np.concatenate(sequences)
    except (TypeError, ValueError) as error:
        problem = "sequences must each be (time, features) numbers, with the same features"
        raise EdgeLstmError(problem) from error
    if len(labels) != len(sequences):
        raise EdgeLstmError(f"there are {len(sequences)} sequences but {len(labels)} labels")
    titles = tuple(str(k + 1) for k in range(values.shape[1]))
    if request.columns and all(name.isdecimal() for name in request.columns):
        values = values[:, [names.position_of(name, titles) for name in request.columns]]
    elif request.columns and len(request.columns) != len(titles):
        raise EdgeLstmError(f"expected {len(request.columns)} features, but found {len(titles)}")
    lengths = [len(one) for one in sequences]
    texts = as_labels(np.asarray(labels).tolist()), as_labels(range(len(sequences)))
    return request.columns or titles, Records(values, texts=tuple(t.repeat(lengths) for t in texts))


def _ts_file(path: Path) -> tuple[list[Array], list[str]]:
    try:
        lines = path.read_text("utf-8-sig", "replace").splitlines()
    except OSError as error:
        raise EdgeLstmError(f"cannot read {path}: {error.strerror}") from error
    tags = [line.lower().split()[:2] for line in lines if line.startswith("@")]
    if ["@classlabel", "true"] not in tags or ["@timestamps", "true"] in tags:
        raise EdgeLstmError(f"{path} must have '@classLabel true' and no time stamps")
    sequences, labels = [], []
    for number, line in enumerate(lines, 1):
        if line.strip() and line[0] not in "#@%":
            *channels, label = line.strip().split(":")
            sequences.append(_ts_sequence(channels, number))
            labels.append(label)
    return sequences, labels


def _ts_sequence(channels: Sequence[str], line: int) -> Array:
    cells = zip_longest(*(c.replace("?", "nan").split(",") for c in channels), fillvalue="nan")
    try:
        values = np.array(list(cells), np.float64)
        return values[: np.flatnonzero(~np.isnan(values).all(axis=1))[-1] + 1]  # drop any padding
    except (ValueError, IndexError) as error:
        raise EdgeLstmError(f"line {line}: expected numbers, ':' and a label") from error
