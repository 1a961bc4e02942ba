"""The exact way in: the original as our layers, checked, named, and in windows or streaming."""

from __future__ import annotations

import copy
import logging
from dataclasses import replace

import numpy as np

from edge_lstm.build.importing import autoencoders, trial
from edge_lstm.build.importing.errors import untranslatable
from edge_lstm.build.importing.job import ImportJob
from edge_lstm.build.importing.naming import Meaning, OutputForm, meaning_of, named_readout
from edge_lstm.build.importing.translation.blueprint import Blueprint, can_stream, translate
from edge_lstm.optional import needing
from edge_lstm.tasks import task_named
from edge_lstm.tasks.calibration_data import CalibrationData
from edge_lstm.tasks.task import TargetKind
from edge_lstm.training.settings import Settings
from firmware_ref import EdgeLstmError
from firmware_ref.ir.graph import Array
from firmware_ref.layers import Dense, Recurrent
from firmware_ref.network import Network

_ANOTHER_LENGTH = 360
_log = logging.getLogger(__name__)


def _blueprint(
    job: ImportJob, length: int, *, all_steps: bool = False, order: Array | None = None
) -> Blueprint:
    return translate(
        job.original.recorded(length),
        job.scaling,
        job.scaler,
        all_steps=all_steps,
        as_logits=job.options.target_kind is TargetKind.LABEL,
        order=order,
    )


def _meaning(job: ImportJob, blueprint: Blueprint) -> Meaning:
    network, own = blueprint.network, blueprint.readout
    last = next(x for x in reversed(network.layers) if isinstance(x, Dense | Recurrent))
    could_be_readings = (
        isinstance(last, Dense) and last.activation != "sigmoid" and not own.softmaxes
    )
    form = OutputForm(blueprint.shape, own.softmax, blueprint.log_softmax, could_be_readings)
    return meaning_of(form, job.series, job.options, job.estimated)


def _forecasts_a_whole_window(job: ImportJob, blueprint: Blueprint) -> bool:
    """An output for each step may be of each next reading, or of the window after this one."""
    if job.options.horizon or not job.window:
        return job.options.horizon == job.length
    meaning = _meaning(job, blueprint)
    if not meaning.targets or meaning.horizon > 1:
        return False
    steps, answers = np.arange(1, job.length + 1), job.trial.answers
    whole, each = (
        job.error_against(answers, meaning, steps - back) for back in (0, job.length - 1)
    )
    return whole < min(each / 2, 1)


def _check_window(job: ImportJob, blueprint: Blueprint) -> None:
    if job.window and job.window != job.length and not blueprint.suits_any_window:
        raise EdgeLstmError(f"the model takes windows of {job.length} readings, not {job.window}")
    if job.window == 0 and not can_stream(blueprint.network):
        untranslatable("into a stream a model that works on its whole window at once")
    if job.window or job.original.length or job.original.window == 0:
        return
    try:
        other = _blueprint(job, job.original.length_for(_ANOTHER_LENGTH)).network.layers
    except EdgeLstmError:
        other = ()
    if not can_stream(blueprint.network) or [*map(str, other)] != [
        *map(str, blueprint.network.layers)
    ]:
        raise EdgeLstmError("what the model computes depends on its window's length; give --window")


def _check(job: ImportJob, blueprint: Blueprint) -> None:
    gap = trial.check(blueprint, job.trial, job.original.tolerance)
    if job.original.runtime:
        _log.info(
            "float matches the original in %s within %.1e, in all %d output value(s) of %d windows",
            *(job.original.runtime, gap, *job.trial.answers.shape[::-1]),
        )


def _autoencoder(job: ImportJob, whole: Blueprint, direction: int) -> tuple[Network, Meaning]:
    if job.options.fine_tune or job.window == 0:
        raise EdgeLstmError(
            "an autoencoder needs its window, so neither --window 0 nor --fine-tune"
        )
    job.check_readings(job.trial.answers, Meaning("anomaly", ()))
    _check(job, whole)
    job = replace(job, original=autoencoders.RebuildingError(job.original, direction))
    blueprint = _blueprint(job, job.length, all_steps=True)
    trial.check(blueprint, job.trial, job.original.tolerance)
    output, meaning = autoencoders.watching(job, blueprint.readout)
    return replace(blueprint.network, output=output), meaning


def translated(job: ImportJob) -> tuple[Network, Meaning]:
    """In window mode, with its output named and in the user's units."""
    blueprint = _blueprint(job, job.length)
    _check_window(job, blueprint)
    if direction := autoencoders.rebuilding_direction(job):
        return _autoencoder(job, blueprint, direction)
    all_steps = blueprint.answers_every_step and _forecasts_a_whole_window(job, blueprint)
    blueprint = _blueprint(job, job.length, all_steps=True) if all_steps else blueprint
    meaning = _meaning(job, blueprint)
    job.check_readings(job.trial.answers[:, blueprint.times == job.length - 1], meaning)
    if meaning.order is not None:
        blueprint = _blueprint(job, job.length, all_steps=all_steps, order=meaning.order)
    _check(job, blueprint)
    if blueprint.answers_every_step and job.window:
        _log.info("it answers at every step of a window; the result is its answer at the last")
    output = named_readout(blueprint.readout, meaning, job.scaler, job.options)
    if job.options.fine_tune and not (job.window and blueprint.can_be_tuned):
        raise EdgeLstmError(
            "--fine-tune needs a --window, and layers that take one step with each reading; "
            "--distill has no such limit"
        )
    return replace(blueprint.network, output=output, window=job.window or job.length), meaning


def in_chosen_mode(
    job: ImportJob, windowed: Network, data: CalibrationData, settings: Settings
) -> Network:
    """It says what the other mode would do to the results."""
    streaming, task = replace(copy.deepcopy(windowed), window=0), task_named(settings.task)
    if job.window == 0:
        return streaming
    if not can_stream(windowed):
        return windowed
    saving = f"streaming takes about 1/{windowed.window} of the work"
    if job.options.fine_tune:
        with needing("torch", "fine-tuning"):
            from edge_lstm.training.distillation import TO_STREAMING, distil
        training = data.steps.between(0, int(data.validation[0]))
        distil(streaming, windowed, training, settings, TO_STREAMING)
    change = task.change(windowed, streaming.trace().graph, data)
    if job.window is None:
        _log.warning(
            "the source does not say whether it was trained on windows, so it will stream; if it "
            "was, give the length with --window (against windows of %d, %s)",
            *(windowed.window, change),
        )
    elif job.options.fine_tune:
        _log.info("fine-tuned to stream: %s, and %s", saving, change)
    else:
        if windowed.window > 1:
            _log.info(
                "keeping windows of %d; %s, but %s (choose it with --window 0, or --fine-tune)",
                *(windowed.window, saving, change),
            )
        return windowed
    return streaming
