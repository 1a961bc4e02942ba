"""From a model that was trained elsewhere, and some of its data, to an int8 model."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from edge_lstm.build.assembly import assemble
from edge_lstm.build.importing import autoencoders, distilling
from edge_lstm.build.importing.job import ImportJob
from edge_lstm.build.importing.naming import Meaning
from edge_lstm.build.importing.options import ImportOptions
from edge_lstm.build.importing.readings import Reader, readings_that_fit
from edge_lstm.build.importing.sources import Source
from edge_lstm.build.importing.translating import in_chosen_mode, translated
from edge_lstm.data import names
from edge_lstm.evaluate.summaries import over_budget
from edge_lstm.model import Model
from edge_lstm.optional import needing
from edge_lstm.quantize.calibration import affordable_steps
from edge_lstm.tasks import task_named
from edge_lstm.tasks.calibration_data import CalibrationData
from edge_lstm.tasks.job import as_names
from edge_lstm.tasks.task import TargetKind
from edge_lstm.training.settings import Settings
from firmware_ref import EdgeLstmError
from firmware_ref.files import PathLike
from firmware_ref.network import Network
from firmware_ref.training_record import TrainingRecord

_log = logging.getLogger(__name__)


def from_torch(module: Any, data: Any, **options: Any) -> Model:
    """`data` holds raw readings: (time, features), or (windows, time, features).

    `options` are the fields of `ImportOptions`.
    """
    with needing("torch", "importing a torch model"):
        from edge_lstm.build.importing.readers.torch_module import read_module
    return _imported(_job(partial(read_module, module), data, ImportOptions(**options)))


def import_model(
    file: PathLike,
    data: Any,
    *,
    weights: PathLike | None = None,
    arguments: Mapping[str, Any] | None = None,
    activation: str | None = None,
    **options: Any,
) -> Model:
    """`file` is of any kind in `sources.FILE_KINDS`; or `model.py:Class`, to be given `weights`."""
    source = Source.of(file, weights, arguments or {}, activation)
    model = _imported(_job(source.read, data, ImportOptions(**options)))
    return replace(model, name=source.path.stem)


def _job(read: Reader, data: Any, options: ImportOptions) -> ImportJob:
    original, series, length, estimated = readings_that_fit(read, data, options)
    for name in as_names(options.target) if options.target_kind is TargetKind.INPUT else ():
        if not (series.targets or name.isdecimal() or names.matches(name, series.log.names)):
            raise EdgeLstmError(
                f"there is no column {name!r}; if the model estimates it, give --task regress"
            )
    for note in (*series.summary(), *original.notes):
        _log.info("%s", note)
    for assumption in original.assumptions:
        _log.warning("%s", assumption)
    window = next((n for n in (options.window, original.window, length) if n is not None), None)
    return ImportJob(original, series, replace(options, window=window), estimated, window)


def _imported(job: ImportJob) -> Model:
    steps = len(job.series.steps)
    if not job.options.distill:
        network, meaning = translated(job)
        settings = _settings(job, meaning)
        network = task_named(meaning.task).adopted(network, job.options.classes)
        data = _calibration_data(job, network, steps)
        if meaning.rebuilds:
            return _assembled(job, autoencoders.as_detector(network, job.series), data, settings)
        return _assembled(job, in_chosen_mode(job, network, data, settings), data, settings)
    if autoencoders.rebuilding_direction(job):
        raise EdgeLstmError(
            "an autoencoder cannot be distilled, since a stream has no window to rebuild; "
            "`train --task anomaly` makes a detector from the same data"
        )
    lessons = distilling.lessons_from(job)
    settings = _settings(job, lessons.meaning)
    student = distilling.student_of(job, lessons, settings)
    network = task_named(settings.task).adopted(student, job.options.classes)
    model = _assembled(job, network, _calibration_data(job, network, lessons.kept_from), settings)
    return model.noting(
        settings={"distillation": distilling.closeness(model, student, job, lessons)}
    )


def _settings(job: ImportJob, meaning: Meaning) -> Settings:
    if meaning.rebuilds:
        _log.info(
            "it rebuilds its window, so it becomes a detector of the error in that "
            "(for the output itself, say --task regress)"
        )
    elif meaning.targets and (meaning.horizon > 1 or not job.options.target):
        ahead = "reading" if meaning.horizon == 1 else f"{meaning.horizon} readings"
        _log.info("taking its output as the next %s of %s", ahead, ", ".join(meaning.labels))
    return job.options.settings(meaning.task)


def _calibration_data(job: ImportJob, network: Network, end: int) -> CalibrationData:
    """Each step of a model in window mode costs a window's, so fewer of them validate."""
    start = max(end * 3 // 4, end - affordable_steps(network.trace().graph) // 4, 2)
    data = CalibrationData.until(
        job.series, start, end, len(network.output.output_labels(job.series.log.names))
    )
    return replace(data, lead_in=network.window) if job.window and not job.options.distill else data


def _assembled(
    job: ImportJob, network: Network, data: CalibrationData, settings: Settings
) -> Model:
    record = TrainingRecord(
        time=job.options.read.time,
        count_unit=job.series.log.guessed_unit,
        sequence=job.options.sequence,
        cadence=asdict(job.series.cadence),
    )
    model = assemble(network, data, settings, record)
    _log.info("quantized with %(method)s", model.training.quantization)
    if warning := over_budget(model):
        _log.warning("%s", warning)
    return model
