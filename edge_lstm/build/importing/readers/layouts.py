"""Which axis of a model's input is time, which its files seldom say."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np

from edge_lstm.build.importing.errors import UntranslatableError
from edge_lstm.build.importing.original import Original
from edge_lstm.build.importing.tape import Cell, Linear, Reduction, Tape
from edge_lstm.build.importing.traced import Traced
from firmware_ref import EdgeLstmError

AnyOriginal = TypeVar("AnyOriginal", bound=Original)


def _runs_through_time(tape: Tape) -> bool:
    """Whether a cell takes the readings in turn: not all at once, nor each as a sequence."""
    latest, steps = np.full(tape.size, -1), list[int]()
    latest[tape.entries[0].ids] = np.arange(tape.length)[:, None]
    for entry in (entry for entry in tape.entries if entry.inputs):
        read = latest[entry.inputs[0]]
        if isinstance(entry.operation, Cell):
            steps += read.max(axis=-1).tolist()
        if isinstance(entry.operation, Cell | Linear | Reduction):
            read = read.max(axis=-1, keepdims=not isinstance(entry.operation, Reduction))
        elif read.shape != entry.ids.shape:
            read = read.max()
        latest[entry.ids] = read
    if not steps:  # its cells are written out, so its products must follow time instead
        steps = [int(latest[e.start]) for e in tape.entries if isinstance(e.operation, Linear)]
        return len(set(steps)) > 1
    alone = tape.length == 1 and all(
        e.ids.shape[1] == 1
        for e in tape.entries
        if e.ids.ndim == 3 and isinstance(e.operation, Cell)
    )
    return not tape.batched and (len(set(steps)) > 1 or alone)


def likeliest(candidates: Iterable[AnyOriginal], features: int, window: int | None) -> AnyOriginal:
    """Of the ways to feed a model, the first that makes sense, or else the first that runs."""
    ranked, problems = list[tuple[tuple[bool, bool], AnyOriginal]](), list[EdgeLstmError]()
    for candidate in candidates:
        try:
            sensible = _runs_through_time(candidate.recorded(candidate.length_for(window)))
        except UntranslatableError:
            sensible = False
        except EdgeLstmError as error:
            problems.append(error)
            continue
        ranked.append(((sensible, candidate.inputs == features), candidate))
        if all(ranked[-1][0]):
            break
    if not ranked:
        raise problems[0]
    return max(ranked, key=lambda pair: pair[0])[1]


def heads_among(outputs: Sequence[object]) -> list[int]:
    """Which outputs are results: the first, and others that are not just a cell's last state."""

    def is_head(output: object) -> bool:
        if not isinstance(output, Traced):
            return False
        return not all(isinstance(e.operation, Cell) for e in output.tape.makers(output.ids))

    return [0, *(k for k in range(1, len(outputs)) if is_head(outputs[k]))]
