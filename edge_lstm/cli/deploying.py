"""Commands that put a model to work."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import edge_lstm
from edge_lstm.cli import options as o
from edge_lstm.cli.import_options import Importing
from edge_lstm.cli.reading import Reading
from firmware_ref import EdgeLstmError


def export(
    model: Annotated[
        str,
        Argument(
            metavar="MODEL", help="An .elstm file; or with --data, anything that `import` takes."
        ),
    ],
    format: Annotated[str, Option(help="c, onnx or tflite.")] = "c",
    output: Annotated[Path, Option("-o", "--output", help="The folder to write to.")] = Path("out"),
    precision: o.Precision = "int8",
    board: o.Board = None,
    name: Annotated[
        str | None, Option(help="Of the files and C functions. [default: the model file's]")
    ] = None,
    portable: Annotated[
        bool, Option("--portable", help="Plain C alone: slower, and the shortest to review.")
    ] = False,
    data: Annotated[
        Path | None,
        Option("--data", metavar="DATA", help="Import MODEL first, with these readings."),
    ] = None,
    *,
    importing: Importing,
    read: Reading,
) -> None:
    """Write a model as C, ONNX or TFLite, after checking it against the reference."""
    from edge_lstm.build.importing.sources import is_foreign
    from edge_lstm.deploy.pi_package import RUNTIME

    if data and not model.endswith(".elstm"):
        written = output / f"{name or Path(model).stem}.{format}"
        if written.resolve() == Path(model).resolve():
            raise EdgeLstmError(
                f"the export would replace {model}; choose another folder or --name"
            )
        loaded = edge_lstm.import_model(model, data, read=read, **importing)
    elif is_foreign(model):
        raise EdgeLstmError("a model that was trained elsewhere needs --data, to calibrate on")
    elif importing or data:
        raise EdgeLstmError("an .elstm file is already quantized, and takes no import options")
    else:
        loaded = edge_lstm.load(model)
    done = edge_lstm.export(
        loaded, format, output, precision=precision, board=board, name=name, portable=portable
    )
    listed = {
        path: size for path, size in done.files.items() if not path.is_relative_to(output / RUNTIME)
    }
    for path, size in listed.items():
        print(f"wrote {path} ({size:,} bytes)")
    if len(listed) < len(done.files):
        print(f"wrote {output / RUNTIME}; on the Pi, run: python3 run.py < readings.csv")
    print(*(f"checked in {check}" for check in done.checks), *done.notes, sep="\n")
