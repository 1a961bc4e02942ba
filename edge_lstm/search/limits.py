"""What a model may cost on a board, and what it does cost."""

from __future__ import annotations

import tempfile
from bisect import bisect_left
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from pathlib import Path

import numpy as np

from edge_lstm.build.fitting import untrained
from edge_lstm.deploy.verification import c_source
from edge_lstm.evaluate import synthetic
from edge_lstm.quantize.rounding import integer_graph
from edge_lstm.tasks.job import Job
from edge_lstm.training.settings import Settings
from edge_lstm_export.boards.catalog import Board, board_named
from edge_lstm_export.boards.emulation import Emulated
from edge_lstm_export.boards.footprint import Cost, upper_bound
from edge_lstm_export.c.harness import COUNTED, WARM_UP
from edge_lstm_export.c.source import Source, generate
from edge_lstm_export.c.toolchain import MissingToolError
from firmware_ref import Model
from firmware_ref.ir.graph import Array, Graph

__all__ = ["Cost", "Limits"]

_MOST_OVER = 4  # times the real cost: a bound further than this past a limit is not worth compiling


@dataclass(frozen=True)
class Limits:
    board: str = "cortex-m4"
    flash: int | None = None  # bytes
    ram: int | None = None
    instructions: int | None = None  # per step

    def allow(self, cost: Cost) -> bool:
        pairs = zip(astuple(cost), (self.flash, self.ram, self.instructions), strict=True)
        within = all(limit is None or used <= limit for used, limit in pairs)
        return within and not board_named(self.board).overflow(cost.flash, cost.ram)

    def predicted(self, graph: Graph) -> Cost:
        """An upper bound; or the compiled cost, if only that can tell whether the graph fits."""
        board = board_named(self.board)
        readings = np.random.default_rng(0).normal(size=(WARM_UP + COUNTED, graph.readings.size))
        readings = readings.astype(np.float32)
        source = generate(graph, "model", board.core.instruction_sets[:1], readings[:1])
        bound = upper_bound(source, board.core)
        least = Cost(
            flash=source.variants[0].table_bytes,
            ram=source.state_bytes,
            instructions=bound.instructions // _MOST_OVER,
        )
        if self.allow(bound) or not self.allow(least):
            return bound
        return _compiled(source, board, readings) or bound

    def before_training(self, job: Job, settings: Settings) -> Cost:
        return self.predicted(integer_graph(untrained(job, settings)))

    def measured(self, model: Model) -> Cost | None:
        """As compiled and emulated; None without the tools."""
        board = board_named(self.board)
        readings = synthetic.plausible_readings(model, WARM_UP + COUNTED)
        return _compiled(c_source(model, "model", "int8", board), board, readings)

    def cost(self, model: Model) -> Cost:
        return self.measured(model) or self.predicted(model.graph())

    def widest(self, job: Job, settings: Settings, sizes: tuple[int, ...]) -> int:
        """How many of the rising hidden `sizes` fit."""
        return bisect_left(
            sizes,
            True,
            key=lambda n: not self.allow(self.before_training(job, replace(settings, hidden=n))),
        )


_known_costs: dict[tuple[str, str], Cost] = {}


def _compiled(source: Source, board: Board, readings: Array) -> Cost | None:
    key = source.graph.digest, board.name
    if key not in _known_costs:
        with suppress(MissingToolError), tempfile.TemporaryDirectory() as folder:
            _known_costs[key] = Emulated.build(source, board, Path(folder)).cost(readings)
    return _known_costs.get(key)
