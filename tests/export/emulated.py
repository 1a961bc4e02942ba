"""Running a graph on an emulated board."""

from edge_lstm.deploy.verification import Reference
from edge_lstm_export.boards.catalog import board_named
from edge_lstm_export.boards.emulation import Emulated
from edge_lstm_export.c.source import generate
from tests.tools import need, run


def ready(name):
    board = board_named(name)
    need(board.core.compiler.command, board.core.emulator.command)
    return board


def differences(name, graph, readings, folder, *flags):
    board = ready(name)
    source = generate(graph, "m", board.core.instruction_sets, readings[:3])
    emulated = Emulated.build(source, board, folder, "-Wall", "-Wextra", "-Werror", *flags)
    guard = board.core.instruction_sets[0].guard
    run(
        emulated.compiler,
        *board.core.flags,
        "-O2",
        "-E",
        "-",
        input=f"#if !({guard})\n#error it fell back\n#endif\n",
    )
    return Reference.of(graph, readings).in_harness(emulated.harness)
