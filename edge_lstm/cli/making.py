"""Commands that write a model."""

from __future__ import annotations

import logging
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import edge_lstm
from edge_lstm.cli import options as o
from edge_lstm.cli.groups import Group
from edge_lstm.cli.import_options import FOREIGN_FILES, Importing
from edge_lstm.cli.reading import Reading
from edge_lstm.cli.training_options import TrainingOptions
from edge_lstm.data.options import ReadOptions
from edge_lstm.training.settings import Settings
from firmware_ref.cells import CELLS

_log = logging.getLogger(__name__)


def _architecture(
    cell: Annotated[str, Option(help=f"One of {', '.join(CELLS)}.")] = Settings.cell,
    hidden: Annotated[int, Option(help="Units in each layer.")] = Settings.hidden,
    layers: Annotated[int, Option(help="Stacked layers.")] = Settings.layers,
    dropout: Annotated[float, Option(help="Between stacked layers.")] = Settings.dropout,
    updates: Annotated[int | None, Option(help="The training budget. [default: by task]")] = None,
    learning_rate: Annotated[float, Option(help="At its peak.")] = Settings.learning_rate,
    device: Annotated[str, Option(help="cpu or cuda.")] = Settings.device,
) -> dict[str, Any]:
    """Fields of `Settings` that `search` chooses by itself."""
    return locals()


def train(
    training: TrainingOptions,
    output: o.Output = None,
    *,
    chosen: Annotated[dict[str, Any], Group(_architecture)],
    repeats: Annotated[
        int, Option(min=1, help="Train from this many seeds, and show the spread.")
    ] = 1,
) -> None:
    """Train a model on a log, and quantize it to int8."""
    from edge_lstm.cli import runs

    runs.train(replace(training, settings=replace(training.settings, **chosen)), output, repeats)


def search(
    training: TrainingOptions,
    output: o.Output = None,
    board: Annotated[
        str, Option(help="One of `edge-lstm boards`; costs are counted for it.")
    ] = "cortex-m4",
    max_flash: Annotated[
        int | None, Option(parser=o.byte_count, metavar="BYTES", help="Such as 16k.")
    ] = None,
    max_ram: Annotated[
        int | None, Option(parser=o.byte_count, metavar="BYTES", help="With the stack.")
    ] = None,
    max_instructions: Annotated[int | None, Option(help="Per step.")] = None,
    seconds: Annotated[
        float, Option(min=1, help="How long to search; in a fleet, for each device.")
    ] = 120,
) -> None:
    """Find the best model that fits a board. Run it again to resume."""
    from edge_lstm.cli import runs
    from edge_lstm.search.limits import Limits

    runs.search(training, output, Limits(board, max_flash, max_ram, max_instructions), seconds)


def import_(
    file: Annotated[str, Argument(help=FOREIGN_FILES)],
    data: Annotated[
        Path,
        Option("--data", metavar="DATA", help="Raw readings, to calibrate on and check against."),
    ],
    output: o.Output = None,
    *,
    importing: Importing,
    read: Reading,
) -> None:
    """Quantize a model that was trained elsewhere."""
    model = edge_lstm.import_model(file, data, read=read, **importing)
    path = o.model_path(output, model.name)
    model.save(path)
    print(f"wrote {path}: {', '.join(map(str, model.network.layers))}")


def demo(
    output: Annotated[Path, Option("-o", "--output", help="Where to put its files.")] = Path(
        "edge-lstm-demo"
    ),
) -> None:
    """Train, export and compare on four bundled years of temperatures."""
    from edge_lstm.build.train import Training
    from edge_lstm.cli import deploying, runs
    from edge_lstm.tasks.job import Columns

    data, model = (
        Path(edge_lstm.__file__).parent / "demo_data" / "seattle.csv",
        output / "seattle.elstm",
    )
    _log.info(
        "forecasting tomorrow's low in Seattle from daily lows and highs (NOAA, public domain)"
    )
    runs.train(Training(data, Columns(("temp_min",), ("temp_max",)), Settings()), model, repeats=1)
    for format in ("c", "onnx", "tflite"):
        print()
        deploying.export(str(model), format, output, importing={}, read=ReadOptions())
    report = output / "report.html"
    edge_lstm.compare(edge_lstm.load(model), data, html=report)
    print(
        f"\nwrote {report}\nnext, try: printf '5.0,12.8\\n2.8,10.6\\n' | edge-lstm stream {model}"
    )
