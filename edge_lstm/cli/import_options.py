"""The options that say how to import a model, for `import` and `export` alike."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from edge_lstm.cli import options as o
from edge_lstm.cli.groups import Group
from edge_lstm.cli.threshold import Budget
from firmware_ref import EdgeLstmError

FOREIGN_FILES = (
    "torch weights or a checkpoint, safetensors, .onnx, .keras, .h5, .tflite, RTNeural's .json, "
    "or model.py:Class."
)


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value for name, value in options.items() if value is not None and value is not False
    }


def _source(
    weights: Annotated[Path | None, Option(help="With model.py:Class, its weights.")] = None,
    args: Annotated[
        str | None, Option(metavar="JSON", help="With model.py:Class, its keyword arguments.")
    ] = None,
    activation: Annotated[
        str | None,
        Option(
            help="For a state dict, such as relu or linear: between its dense layers, or if it "
            "has only one, before that."
        ),
    ] = None,
) -> dict[str, Any]:
    try:
        arguments = None if args is None else dict(json.loads(args))
    except (ValueError, TypeError) as error:
        raise EdgeLstmError('--args takes a JSON object, such as {"hidden": 32}') from error
    return {"weights": weights, "arguments": arguments, "activation": activation}


def _scalers(
    mean: Annotated[
        str | None,
        Option(help="The model sees (reading - mean) / scale. One number per input, with commas."),
    ] = None,
    scale: Annotated[str | None, Option(help="See --mean.")] = None,
    target_mean: Annotated[
        str | None, Option(help="The same for the output, if it differs.")
    ] = None,
    target_scale: Annotated[str | None, Option(help="See --target-mean.")] = None,
) -> dict[str, Any]:
    def scaler(mean: str | None, scale: str | None) -> object:
        return (o.numbers(mean or "0"), o.numbers(scale or "1")) if mean or scale else None

    return {"scaler": scaler(mean, scale), "target_scaler": scaler(target_mean, target_scale)}


def _teaching(
    fine_tune: Annotated[
        bool, Option("--fine-tune", help="Teach a streaming copy to answer as the windows do.")
    ] = False,
    distill: Annotated[
        bool,
        Option("--distill", help="Train a streaming model to answer as this one does."),
    ] = False,
    hidden: Annotated[int | None, Option(help="With --distill, its units. [default: 64]")] = None,
    updates: Annotated[
        int | None, Option(help="With --distill, the training budget. [default: 2400]")
    ] = None,
) -> dict[str, Any]:
    return locals()


def _meaning(
    inputs: o.Inputs = None,
    target: o.Targets = None,
    sequence: Annotated[str | None, Option(metavar="COL", help="The column of run ids.")] = None,
    window: Annotated[
        int | None, Option(help="The window length that it was trained on; 0 to stream.")
    ] = None,
    horizon: Annotated[
        int | None,
        Option(min=1, help="The steps ahead that it forecasts, if its shape hides that."),
    ] = None,
    task: Annotated[str | None, Option(help=f"{o.TASK_CHOICES} [default: by its output]")] = None,
    classes: Annotated[
        str | None, Option(help="For classify: the labels in order, with commas.")
    ] = None,
    false_alarm_rate: Annotated[
        float | None,
        Option(parser=o.fraction, metavar="RATE", help="For anomaly: as in `train`."),
    ] = None,
    budget: Budget = None,
    max_loss: Annotated[
        float | None,
        Option(
            parser=o.fraction,
            metavar="LOSS",
            help="int8's worst error, as a share of the output's range. [default: 0.5%]",
        ),
    ] = None,
) -> dict[str, Any]:
    return locals() | {"classes": classes.split(",") if classes else None}


def _import_options(
    meaning: Annotated[dict[str, Any], Group(_meaning)],
    scalers: Annotated[dict[str, Any], Group(_scalers)],
    source: Annotated[dict[str, Any], Group(_source)],
    teaching: Annotated[dict[str, Any], Group(_teaching)],
) -> dict[str, Any]:
    """The keyword arguments of `import_model` that the user gave."""
    return _given(meaning | scalers | source | teaching)


Importing = Annotated[dict[str, Any], Group(_import_options)]
