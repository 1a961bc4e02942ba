"""The `edge-lstm` command. Each command imports what it needs, so that start-up stays quick."""

from __future__ import annotations

import importlib
import io
import logging
import sys
from typing import Annotated, NoReturn

import typer

from edge_lstm.cli.groups import with_groups_expanded
from edge_lstm.cli.output import printable
from firmware_ref import EdgeLstmError

_COMMANDS = {
    "demo": "making.demo",
    "train": "making.train",
    "import": "making.import_",
    "search": "making.search",
    "threshold": "threshold.threshold",
    "export": "deploying.export",
    "stream": "streaming.stream",
    "boards": "boards.boards",
    "compare": "checking.compare",
    "verify": "boards.verify",
    "inspect": "checking.inspect",
    "bench": "checking.bench",
}


def _start(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Recurrent models for small devices: one int8 answer, bit for bit, on every runtime."""
    if version:
        from importlib import metadata

        print(metadata.version("edge-lstm"))
    elif not context.invoked_subcommand:
        print(context.get_help())


def _application(first_word: str) -> typer.Typer:
    """With only the command that is asked for, since loading them all slows start-up."""
    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    app.callback(invoke_without_command=True)(_start)
    for name in [first_word] if first_word in _COMMANDS else _COMMANDS:
        module, _, function = _COMMANDS[name].partition(".")
        command = getattr(importlib.import_module(f"{__name__}.{module}"), function)
        app.command(name)(with_groups_expanded(command))
    return app


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + printable(record.getMessage()), file=sys.stderr)


def _fail(message: str, status: int = 1) -> NoReturn:
    print(f"error: {printable(message)}", file=sys.stderr)
    sys.exit(status)


def main() -> None:
    for output in (sys.stdout, sys.stderr):
        if isinstance(output, io.TextIOWrapper):  # on Windows, a pipe would get a legacy code page
            output.reconfigure(encoding="utf-8", errors="backslashreplace")
    logger = logging.getLogger("edge_lstm")
    logger.setLevel(logging.INFO)
    logger.addHandler(_Messages())
    logger.propagate = False
    app = _application("".join(sys.argv[1:2]))
    try:
        sys.exit(app(prog_name="edge-lstm", standalone_mode=False))
    except EdgeLstmError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except typer.Abort:
        _fail("interrupted", 130)
    except Exception as error:
        if not hasattr(error, "format_message"):  # Typer does not export its class of usage errors
            raise
        _fail(error.format_message(), 2)
