"""Cells that a model steps through itself, made whole again.

Exporters write a loop as its products and gates, over and over. This finds the pattern of a cell at
the last step, follows it back to the first, and puts one `Cell` in place of them all. Whatever it
takes for a cell is then checked against the original, like all else.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import permutations

import numpy as np

from edge_lstm.build.importing.readers.common import CellForm, recurrent
from edge_lstm.build.importing.tape import (
    Activation,
    Cell,
    Entry,
    Linear,
    Reduction,
    Scaled,
    Tape,
)
from firmware_ref.cells import CELLS
from firmware_ref.elementwise import Rectifier
from firmware_ref.ir.graph import Array
from firmware_ref.layers import Recurrent

_MOST_VISITED = 64  # vectors between a cell's output and its products
_DEEPEST_SUM = 12


@dataclass(frozen=True)
class Term:
    """`weights @ source`, where the weights are rows of `matrix`."""

    weights: Array
    source: Array
    matrix: Array


@dataclass
class Sum:
    terms: list[Term] = field(default_factory=list)
    bias: Array | float = 0.0
    others: list[Array] = field(default_factory=list)  # summands that are no matrix product
    hard: bool = False  # it goes into a clip from 0 to 1, and not into a sigmoid

    def of(self, source: Array) -> Array | None:
        return next((t.weights for t in self.terms if np.array_equal(t.source, source)), None)


@dataclass(frozen=True)
class Step:
    layer: Recurrent
    x: Array
    h: Array  # before the step
    earlier_x: Array  # at the step before, if that is the first


def same_cell(a: Recurrent, b: Recurrent) -> bool:
    if str(a) != str(b):
        return False
    return all(np.array_equal(array, b.weights[name]) for name, array in a.weights.items())


class _Patterns:
    """Each method takes a vector of ids, and says how it was made."""

    def __init__(self, tape: Tape) -> None:
        self._tape = tape

    def _operands(self, ids: Array) -> tuple[object, Array, Array]:
        """The operation, its input for each id, and each id's place in its result."""
        entry = self._tape.maker(ids)
        if entry is None or not isinstance(
            entry.operation, Scaled | Activation | Reduction | Linear
        ):
            return None, ids, ids
        places, (source,) = ids - entry.start, entry.inputs
        if isinstance(entry.operation, Linear):
            rows, places = np.divmod(places, len(entry.operation.weights))
            operation = entry.operation if (rows == rows[0]).all() else None
            return operation, source.reshape(-1, source.shape[-1])[rows[0]], places
        return entry.operation, source.reshape(entry.ids.size, -1)[places].T, places

    def _parts(self, ids: Array, how: str) -> list[Array]:
        operation, parts, _ = self._operands(ids)
        is_pair = isinstance(operation, Reduction) and operation.how == how and len(parts) == 2
        return list(parts) if is_pair else []

    def _either_way(self, ids: Array, how: str) -> Iterator[tuple[Array, Array]]:
        return permutations(self._parts(ids, how), 2)

    def _sum(self, ids: Array, gain: Array | float = 1.0, total: Sum | None = None) -> Sum:
        total, pending = total or Sum(), [(ids, np.ones(len(ids)) * gain, 0)]
        while pending:
            ids, gain, depth = pending.pop()
            operation, sources, places = self._operands(ids)
            if isinstance(operation, Linear):
                weights = operation.weights[places] * gain[:, None]
                total.terms.append(Term(weights, sources, operation.weights))
            elif isinstance(operation, Scaled):
                total.bias = total.bias + gain * operation.offset.reshape(-1)[places]
                pending.append((sources[0], gain * operation.gain.reshape(-1)[places], depth))
            elif depth < _DEEPEST_SUM and (parts := self._parts(ids, "sum")):
                pending += [(part, gain, depth + 1) for part in parts]
            else:
                total.others.append(ids)
        return total

    def _activation(self, ids: Array) -> tuple[str, Array]:
        operation, sources, _ = self._operands(ids)
        name = str(operation.function) if isinstance(operation, Activation) else ""
        return (name, sources[0]) if name in ("tanh", "sigmoid", "relu") else ("linear", ids)

    def _gate(self, ids: Array) -> Sum | None:
        """What goes into a sigmoid, a hard sigmoid, or 1 less either."""
        gain, offset, low, high = 1.0, 0.0, -np.inf, np.inf  # ids = clip(gain * inner + offset)
        while True:
            operation, sources, places = self._operands(ids)
            if np.allclose([low, high], [0, 1], atol=1e-6):
                found = self._sum(ids, gain, Sum(bias=offset - 0.5, hard=True))
                break
            function = operation.function if isinstance(operation, Activation) else None
            if isinstance(operation, Scaled):
                offset += gain * operation.offset.flat[places[0]]
                gain *= operation.gain.flat[places[0]]
            elif isinstance(function, Rectifier) and function.slopes is None and gain:
                ends = function.low, function.high
                own = np.where(np.isnan(known := np.array(ends, float)), [-np.inf, np.inf], known)
                low, high = np.clip(np.sort(gain * own + offset), low, high)
            elif function == "sigmoid" and (gain, offset) in ((1, 0), (-1, 1)):
                found = self._sum(sources[0], gain)
                break
            else:
                return None
            ids = sources[0]
        return found if len(found.terms) == 2 and not found.others else None

    def _gated(self, ids: Array) -> Iterator[tuple[Sum, Array]]:
        for gate, other in self._either_way(ids, "product"):
            if found := self._gate(gate):
                yield found, other

    def _earlier_input(self, h: Array, matrix: Array) -> Array | None:
        """What `matrix` multiplied in the making of `h`."""
        pending = deque([h])
        for _ in range(_MOST_VISITED):
            operation, sources, _ = self._operands(pending.popleft()) if pending else (None, h, h)
            if isinstance(operation, Linear):
                if np.array_equal(operation.weights, matrix):
                    return sources
            elif operation is not None:
                pending.extend(sources[:2])
        return None

    def _step(
        self, cell: str, sums: Mapping[str, Sum], activation: str, recalled: Sum | None = None
    ) -> Step | None:
        """`recalled` is the part of a GRU's candidate that comes from `h`."""
        gates = [sums[name] for name in CELLS[cell].gates]
        for x, h in permutations(term.source for term in gates[0].terms):
            own = [t for t in sums["candidate"].terms if np.array_equal(t.source, x)]
            if not own or (earlier := self._earlier_input(h, own[0].matrix)) is None:
                continue
            from_x, from_h = ([gate.of(source) for gate in gates] for source in (x, h))
            hidden_bias = np.zeros((len(gates), len(h)))
            if recalled:
                from_h[-1], hidden_bias[-1] = recalled.terms[0].weights, recalled.bias
            if any(weights is None for weights in (*from_x, *from_h)):
                continue
            weights = {
                "input_weights": np.concatenate(from_x),  # type: ignore[arg-type]
                "hidden_weights": np.concatenate(from_h),  # type: ignore[arg-type]
                "input_bias": np.concatenate([g.bias + hidden_bias[0] for g in gates]),
                "hidden_bias": hidden_bias.reshape(-1),
            }
            form = CellForm(
                activation=activation,
                hard_gates=(1, 0.5) if gates[0].hard else None,
                reset_first=recalled is not None and recalled.of(h) is None,
            )
            if len(h) == len(own[0].weights):
                return Step(recurrent(cell, weights, form), x, h, earlier)
        return None

    def _lstm(self, ids: Array) -> Iterator[Step | None]:
        for output, squashed in self._gated(ids):
            activation, c = self._activation(squashed)
            for kept, added in self._either_way(c, "sum"):
                for (forget, _), (input, g) in zip(
                    self._gated(kept), self._gated(added), strict=False
                ):
                    candidate = self._sum(self._activation(g)[1])
                    if len(candidate.terms) == 2 and not candidate.others:
                        gates = {"input": input, "forget": forget, "output": output}
                        yield self._step("lstm", gates | {"candidate": candidate}, activation)

    def _gru(self, ids: Array) -> Iterator[Step | None]:
        """`z * h + (1 - z) * n`, or `z * (h - n) + n`."""
        for kept, added in self._either_way(ids, "sum"):
            for update, _ in self._gated(kept):
                for n in (added, *(n for _, n in self._gated(added))):
                    activation, total = self._activation(n)
                    candidate = self._sum(total)
                    for reset, recalled in self._resets(candidate):
                        sums = {"reset": reset, "update": update, "candidate": candidate}
                        yield self._step("gru", sums, activation, recalled)

    def _resets(self, candidate: Sum) -> Iterator[tuple[Sum, Sum]]:
        if len(candidate.terms) == len(candidate.others) == 1:
            for reset, product in self._gated(candidate.others[0]):
                if len((recalled := self._sum(product)).terms) == 1:
                    yield reset, recalled
        elif len(candidate.terms) == 2 and not candidate.others:
            for term in candidate.terms:
                yield from ((reset, Sum([term])) for reset, _ in self._gated(term.source))

    def _rnn(self, ids: Array) -> Iterator[Step | None]:
        activation, total = self._activation(ids)
        candidate = self._sum(total)
        if len(candidate.terms) == 2 and not candidate.others:
            step = self._step("rnn", {"candidate": candidate}, activation)
            # A gate has the same shape, but what comes back to it is not its own kind.
            if step and not self._sum(self._activation(step.h)[1]).others:
                yield step

    def step(self, ids: Array) -> Step | None:
        found = (step for form in (self._lstm, self._gru, self._rnn) for step in form(ids))
        return next(filter(None, found), None)


def _replace_by(entry: Entry, ids: Array) -> None:
    shape = entry.ids.shape
    entry.operation, entry.inputs = Scaled(np.ones(shape), np.zeros(shape)), (ids.reshape(shape),)


def _roll_up_gates(tape: Tape) -> None:
    patterns, live = _Patterns(tape), {e for ids in tape.outputs for e in tape.makers(ids)}
    for entry in tape.entries[::-1]:
        if entry not in live:
            continue
        h = np.atleast_2d(entry.ids).reshape(-1, np.atleast_1d(entry.ids).shape[-1])[0]
        if isinstance(entry.operation, Activation | Reduction | Scaled) and (
            last := patterns.step(h)
        ):
            steps = [last]
            while (step := patterns.step(steps[-1].h)) and same_cell(step.layer, last.layer):
                steps.append(step)
            x = np.stack([steps[-1].earlier_x, *(step.x for step in steps[::-1])])
            shape = 1 + CELLS[last.layer.cell].has_cell_state, len(x), len(h)
            outputs = tape.add(Cell(last.layer), shape, x)[0]
            for old, new in zip([h, *(step.h for step in steps)], outputs[::-1], strict=True):
                if made := tape.maker(old):
                    _replace_by(made, np.resize(new, made.ids.shape))
            live.update(tape.makers(x))
        live.update(maker for source in entry.inputs for maker in tape.makers(source))


def _join_calls(tape: Tape) -> None:
    """A cell that goes on from where the same cell stopped is one with it."""
    runs: dict[bytes, list[Entry]] = {}  # by the state that they end in
    for entry in tape.entries:
        if isinstance(entry.operation, Cell):
            key = entry.inputs[1].tobytes() if entry.inputs[1:] else b""
            earlier = runs[key][0].operation if key in runs else None
            goes_on = isinstance(earlier, Cell) and same_cell(earlier.layer, entry.operation.layer)
            runs[entry.ids[:, -1].tobytes()] = [*(runs.pop(key) if goes_on else ()), entry]
    for run in (run for run in runs.values() if len(run) > 1):
        x, (states, _, units) = np.concatenate([e.inputs[0] for e in run]), run[0].ids.shape
        whole = tape.add(run[0].operation, (states, len(x), units), x, *run[0].inputs[1:])
        ends = np.cumsum([len(entry.inputs[0]) for entry in run])
        for entry, part in zip(run, np.split(whole, ends[:-1], axis=1), strict=True):
            _replace_by(entry, part)


def roll_up(tape: Tape) -> None:
    """In place. After it, an entry may come before those that it reads."""
    _roll_up_gates(tape)
    _join_calls(tape)
