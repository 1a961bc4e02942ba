"""Commands that write a model."""

from __future__ import annotations

import json
import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import edge_lstm
from edge_lstm.cli import options as o
from edge_lstm.cli.reading import Reading
from edge_lstm.data.options import ReadOptions
from edge_lstm.training.settings import Settings
from firmware_ref import EdgeLstmError

_log = logging.getLogger(__name__)


def train(
    data: Annotated[
        Path, Argument(metavar="DATA", help="A log, or a folder with one for each device.")
    ],
    output: o.Output = None,
    task: o.Task = Settings.task,
    target: o.Targets = None,
    inputs: o.Inputs = None,
    cell: Annotated[str, Option(help="lstm, gru, rnn, peephole or cifg.")] = Settings.cell,
    hidden: Annotated[int, Option(help="Units in each layer.")] = Settings.hidden,
    layers: Annotated[int, Option(help="Stacked layers.")] = Settings.layers,
    dropout: Annotated[float, Option(help="Between stacked layers.")] = Settings.dropout,
    horizon: o.Horizon = Settings.horizon,
    interval: o.Interval = Settings.interval,
    season: o.Season = None,
    false_alarm_rate: o.FalseAlarmRate = Settings.false_alarm_rate,
    sequence: o.Sequence = None,
    split: o.Split = None,
    updates: Annotated[
        int | None, Option(help="The training budget. [default: 600 to 1500, by task]")
    ] = None,
    learning_rate: Annotated[float, Option(help="At its peak.")] = Settings.learning_rate,
    max_loss: o.MaxLoss = Settings.max_loss,
    seed: o.Seed = Settings.seed,
    repeats: Annotated[
        int, Option(min=1, help="Train from this many seeds, and show the spread.")
    ] = 1,
    device: Annotated[str, Option(help="cpu or cuda.")] = Settings.device,
    group_by: o.GroupBy = None,
    shared: o.Shared = False,
    workers: o.WorkerCount = None,
    scheduler: o.Scheduler = None,
    *,
    read: Reading,
) -> None:
    """Train a model on a log, and quantize it to int8."""
    settings = Settings(
        task=task, cell=cell, hidden=hidden, layers=layers, dropout=dropout, horizon=horizon,
        interval=interval, season=season, false_alarm_rate=false_alarm_rate, updates=updates,
        split=o.numbers(split) if split else None, learning_rate=learning_rate,
        max_loss=max_loss, seed=seed, device=device,
    )  # fmt: skip
    from edge_lstm.cli.runs import Run

    Run(
        data, output, settings, target, inputs, sequence, read, group_by, shared, workers, scheduler
    ).train(repeats)


def search(
    data: Annotated[
        Path, Argument(metavar="DATA", help="A log, or a folder with one for each device.")
    ],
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
    task: o.Task = Settings.task,
    target: o.Targets = None,
    inputs: o.Inputs = None,
    horizon: o.Horizon = Settings.horizon,
    interval: o.Interval = Settings.interval,
    season: o.Season = None,
    false_alarm_rate: o.FalseAlarmRate = Settings.false_alarm_rate,
    sequence: o.Sequence = None,
    split: o.Split = None,
    max_loss: o.MaxLoss = Settings.max_loss,
    seed: o.Seed = Settings.seed,
    group_by: o.GroupBy = None,
    shared: o.Shared = False,
    workers: o.WorkerCount = None,
    scheduler: o.Scheduler = None,
    *,
    read: Reading,
) -> None:
    """Find the best model that fits a board. Run it again to resume."""
    settings = Settings(
        task=task, horizon=horizon, interval=interval, season=season, seed=seed, max_loss=max_loss,
        false_alarm_rate=false_alarm_rate, split=o.numbers(split) if split else None,
    )  # fmt: skip
    from edge_lstm.cli.runs import Run
    from edge_lstm.search.limits import Limits

    limits = Limits(board, max_flash, max_ram, max_instructions)
    Run(
        data, output, settings, target, inputs, sequence, read, group_by, shared, workers, scheduler
    ).search(limits, seconds)


def import_(
    file: Annotated[
        str, Argument(help="torch weights, safetensors, .onnx, .keras, .h5, or model.py:Class.")
    ],
    data: Annotated[
        Path,
        Option("--data", metavar="DATA", help="Raw readings, to calibrate on and check against."),
    ],
    output: o.Output = None,
    inputs: o.Inputs = None,
    target: o.Targets = None,
    window: o.Window = None,
    fine_tune: Annotated[
        bool, Option("--fine-tune", help="Teach a streaming copy to answer as the windows do.")
    ] = False,
    mean: Annotated[
        str | None,
        Option(help="The model sees (reading - mean) / scale. One number per input, with commas."),
    ] = None,
    scale: Annotated[str | None, Option(help="See --mean.")] = None,
    target_mean: Annotated[
        str | None, Option(help="The same for the output, if it differs.")
    ] = None,
    target_scale: Annotated[str | None, Option(help="See --target-mean.")] = None,
    task: o.Task = Settings.task,
    classes: Annotated[
        str | None, Option(help="For classify: the labels in order, with commas.")
    ] = None,
    false_alarm_rate: o.FalseAlarmRate = Settings.false_alarm_rate,
    weights: o.Weights = None,
    args: Annotated[
        str, Option(metavar="JSON", help="With model.py:Class, its keyword arguments.")
    ] = "{}",
    activation: Annotated[
        str | None,
        Option(help="Between a state dict's dense layers: relu, tanh, sigmoid or linear."),
    ] = None,
    max_loss: o.MaxLoss = Settings.max_loss,
    *,
    read: Reading,
) -> None:
    """Quantize a model that was trained elsewhere."""
    try:
        arguments = dict(json.loads(args))
    except (ValueError, TypeError) as error:
        raise EdgeLstmError('--args takes a JSON object, such as {"hidden": 32}') from error

    def scaler(mean: str | None, scale: str | None) -> object:
        return (o.numbers(mean or "0"), o.numbers(scale or "1")) if mean or scale else None

    model = edge_lstm.import_model(
        file, data, weights=weights, arguments=arguments, activation=activation, inputs=inputs,
        target=target, window=window, fine_tune=fine_tune, scaler=scaler(mean, scale),
        target_scaler=scaler(target_mean, target_scale), task=task, max_loss=max_loss,
        classes=classes.split(",") if classes else (), false_alarm_rate=false_alarm_rate,
        read=read,
    )  # fmt: skip
    path = o.model_path(output, model.name)
    model.save(path)
    print(f"wrote {path}: {', '.join(map(str, model.network.layers))}")


def threshold(
    model: o.ModelFile,
    false_alarm_rate: Annotated[
        float | None, Option(parser=o.fraction, metavar="RATE", help="Such as 0.1%.")
    ] = None,
    score: Annotated[
        float | None, Option(help="Alarm above this score. At 0.5, only new records alarm.")
    ] = None,
    output: Annotated[Path | None, Option("-o", "--output", help="[default: MODEL itself]")] = None,
) -> None:
    """Move a detector's threshold, without retraining."""
    moved = edge_lstm.load(model).with_threshold(score, false_alarm_rate=false_alarm_rate)
    moved.save(output or model)
    print(f"wrote {output or model}: it alarms above {edge_lstm.inspect(moved)['threshold']:.4f}")


def demo(
    output: Annotated[Path, Option("-o", "--output", help="Where to put its files.")] = Path(
        "edge-lstm-demo"
    ),
) -> None:
    """Train, export and compare on four bundled years of temperatures."""
    from edge_lstm.cli import deploying

    data, model = (
        Path(edge_lstm.__file__).parent / "demo_data" / "seattle.csv",
        output / "seattle.elstm",
    )
    _log.info(
        "forecasting tomorrow's low in Seattle from daily lows and highs (NOAA, public domain)"
    )
    train(data, model, target=["temp_min"], inputs=["temp_max"], read=ReadOptions())
    for format in ("c", "onnx", "tflite"):
        print()
        deploying.export(str(model), format, output)
    report = output / "report.html"
    edge_lstm.compare(edge_lstm.load(model), data, html=report)
    print(
        f"\nwrote {report}\nnext, try: printf '5.0,12.8\\n2.8,10.6\\n' | edge-lstm stream {model}"
    )
