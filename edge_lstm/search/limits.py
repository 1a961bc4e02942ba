"""What a model may cost on a board, and what it does cost."""

from __future__ import annotations

from bisect import bisect_left
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from edge_lstm.build.fitting import untrained
from edge_lstm.deploy.verification import Reference, c_source, on_board
from edge_lstm.evaluate import synthetic
from edge_lstm.quantize.rounding import integer_graph
from edge_lstm.tasks import task_named
from edge_lstm.tasks.calibration_data import CalibrationData
from edge_lstm.tasks.job import Job
from edge_lstm.training.settings import Settings
from edge_lstm_export.boards.catalog import board_named
from edge_lstm_export.boards.footprint import predicted_footprint, predicted_instructions
from edge_lstm_export.c.harness import COUNTED, WARM_UP
from edge_lstm_export.c.source import generate
from edge_lstm_export.c.toolchain import MissingToolError
from firmware_ref import Model
from firmware_ref.ir.graph import Graph


@dataclass(frozen=True)
class Cost:
    flash: int
    ram: int
    instructions: int


@dataclass(frozen=True)
class Limits:
    board: str = "cortex-m4"
    flash: int | None = None  # bytes
    ram: int | None = None
    instructions: int | None = None  # per step

    def allow(self, cost: Cost) -> bool:
        board = board_named(self.board)
        pairs = (
            (cost.flash, self.flash),
            (cost.flash, board.flash),
            (cost.ram, self.ram),
            (cost.ram, board.ram),
        )
        return all(
            limit is None or used <= limit
            for used, limit in (*pairs, (cost.instructions, self.instructions))
        )

    def predicted(self, graph: Graph) -> Cost:
        core = board_named(self.board).core
        source = generate(graph, "model", core.instruction_sets[:1])
        return Cost(*predicted_footprint(source, core), predicted_instructions(graph, core))

    def before_training(self, job: Job, settings: Settings) -> Cost:
        network, rng = untrained(job, settings), np.random.default_rng(0)
        # Equal arrays would be stored once, and trained ones differ.
        for array in network.parameters().values():
            array += rng.normal(0, 0.1, array.shape)
        sample = CalibrationData.until(job.series, 1, min(200, len(job.series.steps)))
        return self.predicted(integer_graph(task_named(settings.task).completed(network, sample)))

    def measured(self, model: Model) -> Cost | None:
        """As compiled and emulated; None without the tools."""
        board, calm = (
            board_named(self.board),
            synthetic.plausible_readings(model, WARM_UP + COUNTED),
        )
        with suppress(MissingToolError):
            found = on_board(
                c_source(model, "model", "int8", board),
                board,
                Reference.of(model.graph(), calm),
                calm,
            )
            return Cost(found["flash_bytes"], found["ram_bytes"], found["instructions_per_step"])
        return None

    def widest(self, job: Job, settings: Settings, sizes: tuple[int, ...]) -> int:
        """How many of the rising hidden `sizes` fit."""
        return bisect_left(
            sizes,
            True,
            key=lambda n: not self.allow(self.before_training(job, replace(settings, hidden=n))),
        )
