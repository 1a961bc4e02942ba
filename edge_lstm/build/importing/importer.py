"""From a model that was trained elsewhere, and some of its data, to an int8 model."""

from __future__ import annotations

import copy
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from edge_lstm.build.assembly import assemble
from edge_lstm.build.importing.assembly import Scaler, in_raw_units, matched
from edge_lstm.build.importing.blueprint import Blueprint, floats
from edge_lstm.build.importing.sources import Source
from edge_lstm.data import names
from edge_lstm.data.columns import Request
from edge_lstm.data.log import read_log
from edge_lstm.data.options import ReadOptions
from edge_lstm.data.series import Series, cadence_record
from edge_lstm.data.statistics import filled
from edge_lstm.evaluate.summaries import over_budget
from edge_lstm.model import Model
from edge_lstm.optional import needing
from edge_lstm.tasks import task_named
from edge_lstm.tasks.calibration_data import CalibrationData
from edge_lstm.tasks.job import FEWEST_ROWS, Names, as_names
from edge_lstm.tasks.task import TargetKind
from edge_lstm.training.settings import Settings
from firmware_ref import EdgeLstmError
from firmware_ref.files import PathLike
from firmware_ref.heads.readout import Readout
from firmware_ref.layers import Dense
from firmware_ref.network import MAX_WINDOW, Network
from firmware_ref.training_record import TrainingRecord

_USUAL_WINDOW = 30
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ImportOptions:
    inputs: Names = None  # in the order that the model takes them
    target: Names = None  # inputs whose next readings it predicts, or else what it estimates
    sequence: str | None = None  # the column of run ids, if the data holds several runs
    scaler: Any = None  # scikit-learn's, or a pair of a mean and a scale
    target_scaler: Any = None  # by default, the targets' columns of `scaler`
    window: int | None = None  # 0 to stream; by default, what the source says
    fine_tune: bool = False  # teach a streaming copy to answer as the windows do
    task: str = Settings.task
    classes: Sequence[str] = ()
    false_alarm_rate: float = Settings.false_alarm_rate
    max_loss: float = Settings.max_loss
    read: ReadOptions = field(default_factory=ReadOptions)

    @property
    def target_kind(self) -> TargetKind:
        return task_named(self.task).target_kind


def from_torch(module: Any, data: Any, **options: Any) -> Model:
    """`data` holds raw readings: (time, features), or (windows, time, features).

    `options` are the fields of `ImportOptions`.
    """
    with needing("torch", "importing a torch model"):
        from edge_lstm.build.importing.torch_module import read_module
    return _imported(lambda features: read_module(module, features), data, ImportOptions(**options))


def import_model(
    file: PathLike,
    data: Any,
    *,
    weights: PathLike | None = None,
    arguments: Mapping[str, Any] | None = None,
    activation: str | None = None,
    **options: Any,
) -> Model:
    """`file` is ONNX, Keras or torch weights; or `model.py:Class`, to be given `weights`."""
    source = Source.of(file, weights, arguments or {}, activation)
    return replace(_imported(source.read, data, ImportOptions(**options)), name=source.path.stem)


def _series(
    data: Any, options: ImportOptions, estimated: tuple[str, ...]
) -> tuple[Series, int | None]:
    """And the length of the windows, if the data comes as windows.

    The columns `estimated` are no inputs, and the data need not have them.
    """
    length = data.shape[1] if getattr(data, "ndim", 0) == 3 else None
    data = (floats(data), [""] * len(data)) if length else data
    inputs, texts = as_names(options.inputs), as_names(options.sequence)
    log = read_log(data, Request(inputs, texts, options.read, keep=estimated))
    if inputs and estimated and not length:
        with suppress(EdgeLstmError):
            log = read_log(data, Request((*inputs, *estimated), texts, options.read))
    series = Series.for_training(log, options.read)
    if estimated and all(names.matches(name, log.names) for name in estimated):
        series = series.with_targets_apart(estimated)
    # The original saw rows as they came, so short gaps are not filled in.
    series = (
        series.as_sequences()
        if series.log.text_names
        else replace(series, cadence=replace(series.cadence, fill=False))
    )
    if series.rows < FEWEST_ROWS:
        raise EdgeLstmError(
            f"too few rows: there are {series.rows}, and calibration needs {FEWEST_ROWS} or more"
        )
    for name in np.array(series.log.names)[np.isnan(series.truth).all(axis=0)]:
        raise EdgeLstmError(f"the column {str(name)!r} has no readings")
    return series, length


def _readings_that_fit(
    read: Callable[[int], Blueprint], data: Any, options: ImportOptions
) -> tuple[Blueprint, Series, int | None, tuple[str, ...]]:
    """The model, its inputs, their windows' length, and the targets if they are not inputs.

    With a target and no inputs, the model may read every column, only the targets, or all others.
    """
    inputs, targets = as_names(options.inputs), as_names(options.target)
    choices: list[tuple[ImportOptions, tuple[str, ...]]] = [(options, ())]
    labelled = options.target_kind is TargetKind.LABEL
    unlisted = (
        inputs
        and not labelled
        and not all(names.matches(n, inputs) or n.isdecimal() for n in targets)
    )
    if options.target_kind is TargetKind.VALUE or unlisted:
        choices = [(options, targets)]
    elif targets and not inputs:
        choices += [(replace(options, inputs=targets), ()), (options, targets)]
    problems = []
    for choice, estimated in choices:
        try:
            series, length = _series(data, choice, estimated)
            blueprint = read(len(series.log.names))
            blueprint.check()
            if blueprint.inputs == len(series.log.names):
                return blueprint, series, length, estimated
            raise EdgeLstmError(
                f"the model takes {blueprint.inputs} input(s), but the data has "
                f"{names.listed(series.log.names)}; choose with --inputs, in the model's order"
            )
        except EdgeLstmError as error:
            problems.append(error)
    raise problems[min(1, len(problems) - 1)]  # that of the likeliest reading of the options


def _imported(read: Callable[[int], Blueprint], data: Any, options: ImportOptions) -> Model:
    settings = Settings(
        options.task, false_alarm_rate=options.false_alarm_rate, max_loss=options.max_loss
    )
    blueprint, series, length, estimated = _readings_that_fit(read, data, options)
    for name in as_names(options.target) if options.target_kind is TargetKind.INPUT else ():
        if not (series.targets or name.isdecimal() or names.matches(name, series.log.names)):
            raise EdgeLstmError(
                f"there is no column {name!r}; if the model estimates it, give --task regress"
            )
    for note in (*series.summary(), *blueprint.notes):
        _log.info(note)
    for assumption in blueprint.assumptions:
        _log.warning(assumption)

    window = next((n for n in (options.window, blueprint.window, length) if n is not None), None)
    if window and not 1 <= window <= MAX_WINDOW:
        raise EdgeLstmError(f"a window has 1 to {MAX_WINDOW:,} readings, not {window}; 0 streams")
    scaler = Scaler.of(options.scaler, blueprint.inputs)
    network = in_raw_units(blueprint, scaler, series.truth, series.markers)
    if blueprint.runners:
        network, checked = matched(network, blueprint, scaler, filled(series.truth), window)
        _log.info(checked)
    output = _readout(network, blueprint, series, scaler, options, estimated)
    network = replace(network, output=output, window=window or 0)
    if options.task == Settings.task:
        likely = (
            "classify"
            if blueprint.ending == "log_softmax"
            else "forecast"
            if output.targets
            else "regress"
        )
        settings = replace(settings, task=likely)
    task = task_named(settings.task)
    network = task.adopted(network, options.classes)

    steps = len(series.steps)
    calibration = CalibrationData.until(series, max(steps * 3 // 4, 2), steps)
    if window is None:
        windowed = replace(network, window=_USUAL_WINDOW)
        _log.warning(
            "the source does not say whether it was trained on windows, so it will stream; if it "
            "was, give the length with --window (against windows of %d, %s)",
            _USUAL_WINDOW,
            task.change(windowed, network.trace().graph, calibration),
        )
    elif window:
        network = _chosen_mode(network, calibration, settings, options.fine_tune)
    record = TrainingRecord(
        time=options.read.time,
        count_unit=series.log.guessed_unit,
        sequence=options.sequence,
        cadence=cadence_record(series.cadence),
    )
    model = assemble(network, calibration, settings, record)
    _log.info("quantized with %(method)s", model.training.quantization)
    if warning := over_budget(model):
        _log.warning(warning)
    return model


def _readout(
    network: Network,
    blueprint: Blueprint,
    series: Series,
    scaler: Scaler,
    options: ImportOptions,
    estimated: tuple[str, ...],
) -> Readout:
    """The model's output with its names, and in the user's units."""
    output, last, count = network.output, blueprint.layers[-1], blueprint.outputs
    assert isinstance(output, Readout)
    if blueprint.ending or options.target_kind is TargetKind.LABEL:
        return replace(output, softmax=bool(blueprint.ending))

    inputs, named = series.log.names, as_names(options.target)
    targets = () if estimated else tuple(names.position_of(name, inputs) for name in named)
    ends_linearly = isinstance(last, Dense) and last.activation != "sigmoid"
    if (
        not named
        and options.target_kind is TargetKind.INPUT
        and ends_linearly
        and len(inputs) in (1, count)
    ):
        targets = tuple(range(len(inputs)))
        _log.info("taking its output as the next reading(s) of %s", ", ".join(inputs))
    if (estimated and count != len(estimated)) or (len(targets) > 1 and count != len(targets)):
        raise EdgeLstmError(
            f"the model gives {count} value(s), but {len(estimated or targets)} are named"
        )
    if targets:
        labels = tuple(inputs[k] for k in targets)
        output = replace(output, labels=labels, targets=targets, horizon=count // len(targets))
    elif estimated:
        output = replace(output, labels=series.targets.names if series.targets else estimated)
    own = (scaler.mean[list(targets)], scaler.scale[list(targets)]) if targets else None
    if options.target_scaler is None and options.scaler is not None and not targets:
        _log.warning(
            "the output stays in the model's own units; give the target's scaler to convert it"
        )
    back = Scaler.of(
        own if options.target_scaler is None else options.target_scaler, len(output.labels)
    )
    mean, scale = back.mean.repeat(output.horizon), back.scale.repeat(output.horizon)
    return replace(output, gain=floats(scale), offset=floats(output.offset * scale + mean))


def _chosen_mode(
    windowed: Network, data: CalibrationData, settings: Settings, fine_tune: bool
) -> Network:
    streaming = replace(copy.deepcopy(windowed), window=0)
    saving = f"streaming takes about 1/{windowed.window} of the work"
    if fine_tune:
        with needing("torch", "fine-tuning"):
            from edge_lstm.training.distillation import TO_STREAMING, distil
        training = data.steps.between(0, int(data.validation[0]))
        distil(streaming, windowed, training, settings, TO_STREAMING)
    change = task_named(settings.task).change(windowed, streaming.trace().graph, data)
    if fine_tune:
        _log.info("fine-tuned to stream: %s, and %s", saving, change)
        return streaming
    _log.info(
        "keeping windows of %d; %s, but %s (choose it with --window 0, or --fine-tune)",
        *(windowed.window, saving, change),
    )
    return windowed
