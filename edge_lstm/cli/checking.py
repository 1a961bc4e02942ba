"""Commands that report on a model."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import edge_lstm
from edge_lstm.cli import options as o
from edge_lstm.cli.output import print_comparison, print_json, print_table
from edge_lstm.cli.reading import Reading
from firmware_ref import EdgeLstmError

_log = logging.getLogger(__name__)


def compare(
    model: o.ModelFile,
    data: o.Data,
    labels: Annotated[
        str | None,
        Option(
            "--labels",
            "--target",
            metavar="COL|FILE",
            help="The column of labels or true values; for a detector, or a file of windows.",
        ),
    ] = None,
    exported: Annotated[
        Path | None,
        Option(metavar="FILE", help="Also score this .onnx or .tflite export of MODEL."),
    ] = None,
    max_loss: Annotated[
        float | None,
        Option(
            parser=o.fraction, metavar="LOSS", help="Fail if int8 loses more than this, such as 1%."
        ),
    ] = None,
    html: Annotated[Path | None, Option(metavar="FILE", help="Write a report.")] = None,
    as_json: o.AsJson = False,
    *,
    read: Reading,
) -> None:
    """Score float, int8 and the baselines. Given the training log, only its held-out part."""
    if model.suffix.lower() in (".onnx", ".tflite"):
        raise EdgeLstmError(f"give the .elstm file first, and {model} with --exported")
    report = edge_lstm.compare(
        edge_lstm.load(model),
        data,
        labels=labels,
        exported=exported,
        html=html,
        max_loss=max_loss,
        read=read,
    )
    (print_json if as_json else print_comparison)(report)
    if html:
        _log.info("wrote %s", html)
    if max_loss is not None and not report["loss"] <= max_loss:
        raise EdgeLstmError(
            f"int8 loses {report['loss']:.2%} against float, more than {max_loss:.2%}"
        )


def inspect(
    model: o.ModelFile,
    memory: Annotated[
        bool, Option("--memory", help="Show how much an input k steps back moves the output.")
    ] = False,
    data: o.OwnData = None,
    as_json: o.AsJson = False,
    *,
    read: Reading,
) -> None:
    """Show a model's layers, sizes and cost."""
    report = edge_lstm.inspect(edge_lstm.load(model), data, with_memory=memory, read=read)
    if as_json:
        print_json(report)
        return
    print_table(_facts(report), text_columns=2)
    print()
    features = (
        [k, f["input"], f["value"], f"{f['offset']:.8g}", f"{f['gain']:.8g}"]
        for k, f in enumerate(report["features"])
    )
    print_table([["feature", "input", "value", "offset", "gain"], *features], text_columns=3)
    if memory:
        moves = report["memory"]
        print("\nhow far the output moves when a reading changes by its usual step")
        print_table(
            [
                ["steps back", *moves],
                *([lag, *(f"{m[lag]:.2g}" for m in moves.values())] for lag in moves["float"]),
            ]
        )


def _facts(report: dict[str, Any]) -> list[list[object]]:
    outputs, record = report["outputs"], report["quantization"]
    facts = {
        "task": report["task"],
        "inputs": ", ".join(report["inputs"]),
        "outputs": ", ".join(outputs if len(outputs) < 9 else [outputs[0], "...", outputs[-1]]),
        "layers": ", ".join(
            f"{layer['layer']}: {layer['parameters']:,} parameters" for layer in report["layers"]
        ),
        "parameters": f"{report['parameters']:,}",
        "multiply-adds per step": f"{report['multiply_adds_per_step']:,}",
        **{
            f"{name} bytes": "{weights:,} of weights, {state:,} of state".format(**b)
            for name, b in report["bytes"].items()
        },
        "state": ", ".join(f"{name}{shape}" for name, shape in report["state"].items()),
        **{
            name.replace("_", " "): report.get(name)
            for name in (
                "window",
                "horizon",
                "season",
                "clock",
                "shared_channels",
                "limits",
                "period_seconds",
                "missing_markers",
                "threshold",
                "delay_steps",
                "warm_up_steps",
            )
        },
        "quantization": record and f"{record['method']}; {record['loss']:.2%} loss on validation",
    }
    return [[name, value] for name, value in facts.items() if value]


def bench(model: o.ModelFile, precision: o.Precision = "int8", as_json: o.AsJson = False) -> None:
    """Time a model in every engine on this machine."""
    from edge_lstm.evaluate import timing
    from edge_lstm.evaluate.summaries import number

    report = timing.bench(edge_lstm.load(model), precision)
    if as_json:
        print_json(report)
        return
    print("{cpu} ({isa}), {cores} cores, {system}, Python {python}".format(**report["machine"]))
    rows = [[name, *map(number, figures.values())] for name, figures in report["engines"].items()]
    rows += [[name, "not measured"] for name in report["skipped"]]
    print_table(
        [[precision, "median us", "p99 us", "readings/s", "start-up s", "memory MB"], *rows]
    )
