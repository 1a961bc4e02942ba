"""Commands that put a model to work."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import edge_lstm
from edge_lstm.cli import options as o
from edge_lstm.cli.output import print_table
from edge_lstm.data.options import ReadOptions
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
    data: Annotated[
        Path | None,
        Option("--data", metavar="DATA", help="Import MODEL first, with these readings."),
    ] = None,
    inputs: o.Inputs = None,
    target: o.Targets = None,
    window: o.Window = None,
    weights: o.Weights = None,
) -> None:
    """Write a model as C, ONNX or TFLite, after checking it against the reference."""
    foreign = ".py:" in model or Path(model).suffix.lower() in (
        ".pt",
        ".pth",
        ".ckpt",
        ".safetensors",
        ".onnx",
        ".keras",
        ".h5",
    )
    if data and not model.endswith(".elstm"):
        loaded = edge_lstm.import_model(
            model, data, inputs=inputs, target=target, window=window, weights=weights
        )
        if (output / f"{name or loaded.name}.{format}").resolve() == Path(model).resolve():
            raise EdgeLstmError(
                f"the export would replace {model}; choose another folder or --name"
            )
    elif foreign or inputs or target or weights or window is not None:
        raise EdgeLstmError(
            "a model that was trained elsewhere needs "
            "--data; an .elstm file takes no import options"
        )
    else:
        loaded = edge_lstm.load(model)
    done = edge_lstm.export(loaded, format, output, precision=precision, board=board, name=name)
    listed = {
        path: size for path, size in done.files.items() if not path.is_relative_to(output / "lib")
    }
    for path, size in listed.items():
        print(f"wrote {path} ({size:,} bytes)")
    if len(listed) < len(done.files):
        print(f"wrote {output / 'lib'}; on the Pi, run: python3 run.py < readings.csv")
    print(*(f"checked in {check}" for check in done.checks), *done.notes, sep="\n")


def stream(
    model: o.ModelFile,
    data: Annotated[
        str,
        Argument(
            metavar="[DATA]",
            help="A log, - for standard input, a serial port, or mqtt[s]://HOST/TOPIC.",
        ),
    ] = "-",
    engine: Annotated[str, Option(help="auto, native, numpy, onnx, tflite or torch.")] = "auto",
    precision: o.Precision = "int8",
    follow: Annotated[
        bool, Option("--follow", help="Keep reading as the log grows, across rotation.")
    ] = False,
    baud: Annotated[int | None, Option(min=1, help="Of a serial port. [default: 115200]")] = None,
    format: Annotated[str, Option(help="json or csv.")] = "json",
    to: Annotated[
        str, Option(metavar="ADDRESS", help="mqtt[s]://HOST/TOPIC, or - for standard output.")
    ] = "-",
    key: Annotated[
        str | None, Option(metavar="FIELD", help="Keep one state for each value of this field.")
    ] = None,
    state: Annotated[
        Path | None, Option(metavar="FILE", help="Keep the state here across restarts.")
    ] = None,
    save_every: Annotated[
        float, Option(min=0, metavar="SECONDS", help="How often to write --state.")
    ] = 300,
    time: o.Time = None,
    separator: o.Separator = None,
    decimal: o.Decimal = None,
    day_first: o.DayFirst = None,
    missing: o.Missing = None,
) -> None:
    """Print a result for each reading of a log or a live feed."""
    from edge_lstm.live.service import Service, serve

    loaded, read = edge_lstm.load(model), ReadOptions(time, separator, decimal, day_first, missing)
    service = Service(data, follow, baud, to, format, key, state, save_every, read)
    serve(loaded, loaded.stream(engine, precision=precision), service)


def boards() -> None:
    """List the boards that --board takes, and how far each is tested."""
    from edge_lstm_export.boards.catalog import BOARDS

    def size(count: int | None) -> str:
        return f"{count >> 10} KB" if count else "-"

    rows = [[b.name, b.core.name, b.core.isa, size(b.flash), size(b.ram), b.tested] for b in BOARDS]
    print_table([["board", "core", "kernel", "flash", "RAM", "tested"], *rows], text_columns=6)
    print("None has been tested on a physical board.")
