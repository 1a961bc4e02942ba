"""Checking that engines, exports and emulated boards give the reference's answer."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from edge_lstm.data.options import ReadOptions
from edge_lstm.data.series import Series
from edge_lstm.engines import ENGINES, open_stream
from edge_lstm.engines.native import NativeStream
from edge_lstm.evaluate import synthetic
from edge_lstm_export.boards.catalog import Board, board_named
from edge_lstm_export.boards.emulation import Emulated
from edge_lstm_export.c.harness import COUNTED, WARM_UP, Harness, Run
from edge_lstm_export.c.isa import PORTABLE, WORKSTATION
from edge_lstm_export.c.source import Sampling, Source, generate, integer_ends
from edge_lstm_export.c.toolchain import MissingToolError, runnable_instruction_sets
from firmware_ref import EdgeLstmError, Model, Stream
from firmware_ref.ir.graph import Array, Graph
from firmware_ref.remainders import split
from firmware_ref.stream import NumpyStream

SELF_TEST_STEPS = 8
_MOST_WORK = 4e8  # multiply-adds in one check
_FLOAT_TOLERANCE = 1e-3  # of the result's range


def check_readings(
    model: Model, steps: int, data: Any = None, read: ReadOptions | None = None
) -> Array:
    steps = int(np.clip(_MOST_WORK // model.graph().multiply_adds, min(100, steps), steps))
    if data is None:
        return synthetic.hard_readings(model, steps)
    return split(Series.for_model(model, data, read or ReadOptions()).steps.readings[:steps])[0]


@dataclass(frozen=True)
class Reference:
    """`firmware_ref`'s result and state at every step."""

    graph: Graph
    readings: Array
    results: Array
    states: dict[str, Array]
    integers: Sequence[Array]  # what the C's integer entry takes and gives, if it has one

    @classmethod
    def of(cls, graph: Graph, readings: Array) -> Reference:
        names = [state.name for state in graph.states]
        watched = [graph.result, *(state.after for state in graph.states), *integer_ends(graph)]
        results, *others = NumpyStream(graph).watch(readings, watched)
        states = dict(zip(names, others[: len(names)], strict=True))
        return cls(graph, readings, results, states, integers=others[len(names) :])

    def differences(self, results: Array, states: dict[str, Array]) -> int:
        """How many values differ: at all in int8, or by more than rounding in float32.

        Float state is not compared, nor a float result once spikes have had a chance to send two
        roundings of a recurrence different ways.
        """
        if not self.graph.integer:
            calm = slice(min(len(results) // 2, 100))
            wanted = self.results[calm]
            slack = _FLOAT_TOLERANCE * (np.ptp(wanted, axis=0) + 1e-2) + 1e-5 * np.abs(wanted)
            overflowed = ~np.isfinite(results) & np.isfinite(self.results).all()
            return int((~(np.abs(results[calm] - wanted) <= slack)).sum() + overflowed.sum())
        pairs = [(results.view(np.uint32), self.results.view(np.uint32))]
        pairs += [(states[name], wanted) for name, wanted in self.states.items()]
        return sum(int((found != wanted).sum()) for found, wanted in pairs)

    def in_stream(self, stream: Stream) -> int:
        steps = [(stream.step(row), *stream.state.values()) for row in self.readings]
        return self.in_histories([np.array(history) for history in zip(*steps, strict=True)])

    def in_histories(self, histories: Sequence[Array]) -> int:
        """The result and then each state, at every step, as a runtime returns them."""
        results, *states = (
            h.reshape(w.shape)
            for h, w in zip(histories, [self.results, *self.states.values()], strict=True)
        )
        return self.differences(results, dict(zip(self.states, states, strict=True)))

    def in_run(self, run: Run) -> int:
        return self.differences(run.results, run.states) + bool(run.self_test)

    def in_integer_entry(self, harness: Harness) -> int:
        if not self.integers:
            return 0
        features, outputs = self.integers
        return int((harness.run_integers(features) != outputs).sum())

    def in_harness(self, harness: Harness) -> int:
        return self.in_run(harness.run(self.readings)) + self.in_integer_entry(harness)


def c_source(
    model: Model, name: str, precision: str, board: Board | None = None, *, portable: bool = False
) -> Source:
    cadence = model.cadence
    sampling = Sampling(
        period=float(cadence.period),
        warm_up=model.graph().signature.untimed_warm_up,
        timed_warm_up=model.training.warm_up,
        # With no clock, only the caller can say that a row is missing.
        fills_gaps=cadence.fill or not cadence.period,
        reset_after=int(cadence.longest_gap),
    )
    instruction_sets = board.core.instruction_sets if board else WORKSTATION
    return generate(
        model.graph(precision),
        name,
        [PORTABLE] if portable else instruction_sets,
        synthetic.plausible_readings(model, SELF_TEST_STEPS),
        sampling=sampling,
        cells=model.graph("float32").cells,
    )


def on_board(
    source: Source, board: Board, reference: Reference, calm: Array | None = None
) -> dict[str, Any]:
    """With `calm` readings, it also counts instructions."""
    with tempfile.TemporaryDirectory() as folder:
        emulated = Emulated.build(source, board, Path(folder))
        run = emulated.harness.run(reference.readings)
        report = {
            "differences": reference.in_run(run) + reference.in_integer_entry(emulated.harness),
            "flash_bytes": emulated.flash_bytes(),
            "ram_bytes": source.state_bytes + run.stack_bytes,
            "stack_bytes": run.stack_bytes,
        }
        counts = [] if calm is None else [round(n) for n in emulated.instructions(calm)]
    return report | dict(
        zip(("instructions_per_step", "integer_instructions_per_step"), counts, strict=False)
    )


def verify(
    model: Model, data: Any = None, *, board: str | None = None, read: ReadOptions | None = None
) -> dict[str, Any]:
    """Every installed engine, or with `board` the cross-compiled C, against `firmware_ref`."""
    graph = model.graph()
    reference = Reference.of(graph, check_readings(model, 2000, data, read))
    report: dict[str, Any] = {"steps": len(reference.readings)}
    if board:
        target, calm = board_named(board), synthetic.plausible_readings(model, WARM_UP + COUNTED)
        found = on_board(c_source(model, "model", "int8", target), target, reference, calm)
        fits = not target.overflow(found["flash_bytes"], found["ram_bytes"])
        facts = {"board": target.name, "core": target.core.name, "fits": fits}
        return {"identical": not found["differences"], **report, **facts, **found}

    openers: dict[str, Callable[[], Stream]] = {
        f"native ({isa.name})": partial(NativeStream, graph, isa.name)
        for isa in runnable_instruction_sets()
    }
    openers |= {
        name: partial(open_stream, graph, name)
        for name in ENGINES
        if name not in ("native", "numpy")
    }
    engines, skipped = {}, {}
    for name, opener in openers.items():
        try:
            engines[name] = reference.in_stream(opener())
        except MissingToolError as error:
            skipped[name] = str(error)
    if not engines:
        raise EdgeLstmError(
            f"there is no engine to compare with NumPy: {skipped['native (portable)']}"
        )
    return {
        "identical": not any(engines.values()),
        **report,
        "differences": engines,
        "skipped": skipped,
    }
