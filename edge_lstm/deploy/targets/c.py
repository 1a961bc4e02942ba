"""C source, with the package for a board."""

from __future__ import annotations

import tempfile
from pathlib import Path

from edge_lstm.deploy.pi_package import pi_files
from edge_lstm.deploy.target import Export, ExportRequest, encoded
from edge_lstm.deploy.verification import Reference, c_source, on_board
from edge_lstm_export.boards import packages
from edge_lstm_export.boards.footprint import upper_bound
from edge_lstm_export.c import toolchain
from edge_lstm_export.c.harness import Harness
from edge_lstm_export.c.isa import WORKSTATION
from edge_lstm_export.c.source import Source


def c_files(request: ExportRequest, done: Export) -> dict[str, bytes]:
    model, board, reference = request.model, request.board, request.reference
    source = c_source(
        model, request.name, request.graph.precision, board, portable=request.portable
    )
    if not (board and board.linux):
        done.notes.append(packages.stack_advice(source.stack))
    if board is None:
        constants = source.table_bytes["portable"]
        done.notes.append(f"{constants:,} bytes of constants, {source.state_bytes:,} of state")
        _check_on_host(source, reference, done)
        return encoded(source.files)

    request.refuse_if_too_big(source.variants[0].table_bytes, source.state_bytes)
    measured: dict[str, int] = {}

    def emulate() -> int:
        measured.update(on_board(source, board, reference))
        return measured["differences"]

    if done.check(f"an emulated {board.core.name}", reference, emulate):
        flash, ram = measured["flash_bytes"], measured["ram_bytes"]
    else:
        bound = upper_bound(source, board.core)
        flash, ram = bound.flash, bound.ram
        _check_on_host(source, reference, done)
    request.refuse_if_too_big(flash, ram)
    how = "as compiled with GCC -O2" if measured else "predicted upper bounds"
    done.notes.append(f"flash {flash:,} bytes, RAM {ram:,} bytes with the stack ({how})")
    if board.linux:
        return encoded(source.files) | pi_files(model, source)
    return encoded(source.files | packages.library_files(source))


def _check_on_host(source: Source, reference: Reference, done: Export) -> None:
    def run(flags: tuple[str, ...]) -> int:
        with tempfile.TemporaryDirectory() as folder:
            harness = Harness(source, Path(folder))
            harness.build(toolchain.host_compiler(), ["-std=c99", "-O2", *flags])
            return reference.in_harness(harness)

    best = next(isa for isa in toolchain.runnable_instruction_sets() if isa in WORKSTATION)
    plain = (f"-D{source.name.upper()}_PORTABLE",)
    if (
        done.check("C compiled here", reference, lambda: run(plain))
        and best.headers
        and best.name in source.table_bytes
    ):
        done.check(f"C compiled here for {best.name}", reference, lambda: run(best.flags))
