"""The `stream` command."""

from __future__ import annotations

import atexit
import gc
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import edge_lstm
from edge_lstm.cli import options as o
from edge_lstm.cli.reading import Reading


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
    maps: Annotated[
        list[str] | None,
        Option(
            "--map",
            metavar="INPUT=FIELD_OR_TOPIC",
            help="Feed an input from a field (outer.inner), a topic, or TOPIC#FIELD. Repeatable.",
        ),
    ] = None,
    known: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="The known inputs' values by time; read again when it changes."
        ),
    ] = None,
    learn: Annotated[
        int | None,
        Option(min=1, metavar="STEPS", help="A detector takes this many first readings as normal."),
    ] = None,
    state: Annotated[
        Path | None, Option(metavar="FILE", help="Keep the state here across restarts.")
    ] = None,
    save_every: Annotated[
        float, Option(min=0, metavar="SECONDS", help="How often to write --state.")
    ] = 300,
    *,
    read: Reading,
) -> None:
    """Print a result for each reading of a log or a live feed."""
    gc.set_threshold(100_000)  # imports and parsed rows make many objects, but few cycles
    from edge_lstm.live.service import Service, serve

    loaded = edge_lstm.load(model)
    service = Service(
        source=data,
        follow=follow,
        baud=baud,
        output=to,
        style=format,
        key=key,
        state=state,
        save_every=save_every,
        read=read,
        maps=maps or (),
        known=known,
        learn=learn,
    )
    opened = loaded.stream(engine, precision=precision)
    if opened.engine == "native":  # other runtimes report what is left uncollected as leaks
        atexit.register(gc.freeze)  # Python's last collection would take an eighth of a short run
    serve(loaded, opened, service)
