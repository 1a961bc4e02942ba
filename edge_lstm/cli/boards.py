"""The `boards` and `verify` commands."""

from __future__ import annotations

import edge_lstm
from edge_lstm.cli import options as o
from edge_lstm.cli.output import print_json, print_table
from edge_lstm.cli.reading import Reading
from firmware_ref import EdgeLstmError


def boards() -> None:
    """List the boards that --board takes, and how far each is tested."""
    from edge_lstm_export.boards.catalog import BOARDS

    def size(count: int | None) -> str:
        return f"{count >> 10} KB" if count else "-"

    rows = [[b.name, b.core.name, b.core.isa, size(b.flash), size(b.ram), b.tested] for b in BOARDS]
    print_table([["board", "core", "kernel", "flash", "RAM", "tested"], *rows], text_columns=6)
    print("Flash and RAM are what the SDK's defaults leave for a program, yours included.")
    print("None has been tested on a physical board.")


def verify(
    model: o.ModelFile,
    board: o.Board = None,
    data: o.OwnData = None,
    as_json: o.AsJson = False,
    *,
    read: Reading,
) -> None:
    """Check that every installed engine, or an emulated board, gives the reference's answer."""
    report = edge_lstm.verify(edge_lstm.load(model), data, board=board, read=read)
    if as_json:
        print_json(report)
    else:
        found = (
            {f"emulated {report['core']}": report["differences"]}
            if board
            else report["differences"]
        )
        rows = [
            [name, f"{count:,} values differ" if count else "identical"]
            for name, count in found.items()
        ]
        rows += [[name, f"not run: {why}"] for name, why in report.get("skipped", {}).items()]
        print_table(
            [["", f"against firmware_ref, over {report['steps']:,} steps"], *rows], text_columns=2
        )
        if board:
            print(
                "{instructions_per_step:,} instructions per step "
                "({integer_instructions_per_step:,} through the "
                "integer entry); these are not cycles\nflash "
                "{flash_bytes:,} bytes; RAM {ram_bytes:,} bytes, "
                "of which {stack_bytes:,} are stack".format(**report)
            )
    if not report["identical"]:
        raise EdgeLstmError("the results differ from the reference")
    if not report.get("fits", True):
        raise EdgeLstmError(f"the model does not fit {board}")
