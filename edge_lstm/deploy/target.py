"""What an export target is given, and what it reports."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from edge_lstm.deploy.verification import Reference
from edge_lstm_export.boards.catalog import Board
from edge_lstm_export.c.toolchain import MissingToolError
from firmware_ref import EdgeLstmError, Model
from firmware_ref.ir.graph import Graph


@dataclass
class Export:
    files: dict[Path, int] = field(default_factory=dict)  # and their sizes in bytes
    checks: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def check(self, where: str, reference: Reference, count_differences: Callable[[], int]) -> bool:
        """False if a tool to run the export is missing."""
        try:
            differences = count_differences()
        except MissingToolError as error:
            self.notes.append(f"not checked in {where}: {error}")
            return False
        if differences:
            raise EdgeLstmError(
                f"{differences:,} values differ from the reference in {where}; nothing was written"
            )
        steps = f"{len(reference.readings):,} steps with spikes and missing readings"
        same = (
            "every output and state value identical"
            if reference.graph.integer
            else "outputs within rounding"
        )
        self.checks.append(f"{where}: {same} to firmware_ref, over {steps}")
        return True


@dataclass(frozen=True)
class ExportRequest:
    """One export to make."""

    model: Model
    name: str  # of the files and of C identifiers
    board: Board | None
    reference: Reference  # holds the graph, in the chosen precision
    portable: bool = False  # C with no variant for an instruction set

    @property
    def graph(self) -> Graph:
        return self.reference.graph

    def refuse_if_too_big(self, flash: int, ram: int) -> None:
        if self.board and (problem := self.board.overflow(flash, ram)):
            raise EdgeLstmError(
                f"{problem}; train with a smaller --hidden, or use `edge-lstm search`"
            )


# Generates and checks the files, by their paths in the output folder.
Target: TypeAlias = Callable[[ExportRequest, Export], dict[str, bytes]]


def encoded(texts: dict[str, str]) -> dict[str, bytes]:
    return {file: text.encode() for file, text in texts.items()}
