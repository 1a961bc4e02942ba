"""From a log to a job, and from a job to a model."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from edge_lstm.build.assembly import assemble
from edge_lstm.data import names, sequences
from edge_lstm.data.log import Log, read_log
from edge_lstm.data.split import TEST, VALIDATION, Split
from edge_lstm.evaluate.comparison import evaluate
from edge_lstm.model import Model
from edge_lstm.optional import needing
from edge_lstm.tasks import task_named
from edge_lstm.tasks.calibration_data import CalibrationData
from edge_lstm.tasks.evaluation import Scoring
from edge_lstm.tasks.job import Columns, Job
from edge_lstm.training.settings import MAX_INPUTS, Settings
from firmware_ref import EdgeLstmError
from firmware_ref.network import Network
from firmware_ref.training_record import SeenRows

with needing("torch", "training"):
    from edge_lstm.training.fit import Observer, fit, repeatable


def read_job(data: Any, columns: Columns, settings: Settings) -> Job:
    if sequences.is_ts_file(data) and not settings.split:  # its test set is a file of its own
        settings = replace(settings, split=(90, 10, 0))
    return job_of(read_log(data, task_named(settings.task).request(columns)), columns, settings)


def job_of(log: Log, columns: Columns, settings: Settings) -> Job:
    task = task_named(settings.task)
    for option in ("horizon", "interval", "budget"):
        if option not in task.options and getattr(settings, option) != getattr(Settings, option):
            raise EdgeLstmError(f"--{option} does not apply to the {settings.task} task")
    if columns.known and "horizon" not in task.options:
        raise EdgeLstmError(f"--known does not apply to the {settings.task} task")
    if len(log.names) > MAX_INPUTS:
        raise EdgeLstmError(f"{len(log.names)} inputs are past the limit of {MAX_INPUTS}")
    if len(set(log.names)) < len(log.names):
        raise EdgeLstmError(f"a column appears twice among {names.listed(log.names)}")
    job = task.job(log, columns, settings)
    cadence = asdict(job.series.cadence)
    return replace(
        job,
        record=replace(
            job.record, time=columns.read.time, count_unit=log.guessed_unit, cadence=cadence
        ),
    )


def untrained(job: Job, settings: Settings) -> Network:
    """A network of the shape that training would give, for what does not depend on its weights."""
    task = task_named(settings.task)
    rng = np.random.default_rng(0)
    network = task.untrained(job, task.split(job), settings, rng)
    for array in network.parameters().values():  # an export would store equal arrays only once
        array += rng.normal(0, 0.1, array.shape)
    sample = CalibrationData.until(job.series, 1, min(200, len(job.series.steps)))
    return task.completed(network, sample)


def fit_model(job: Job, settings: Settings, observer: Observer | None = None) -> Model:
    """Never reads the test part. A lower `training.validation` marks the better model."""
    variants = task_named(settings.task).variants(job, settings)
    models = ((_fit_variant(job, own, observer), 1 + handicap) for own, handicap in variants)
    return min(models, key=lambda pair: pair[0].training["validation"] * pair[1])[0]


def _fit_variant(job: Job, settings: Settings, observer: Observer | None) -> Model:
    task = task_named(settings.task)
    split = task.split(job)
    with repeatable(settings) as rng:
        network = task.untrained(job, split, settings, rng)
        objective = task.objective(network, job, split, settings, rng)
        updates = fit(objective, settings, task.budget(settings), observer)
    record = replace(
        job.record, settings=asdict(settings), updates=updates, seen=seen_rows(job, split)
    )
    data = task.calibration_data(network, job, split)
    model = assemble(network, data, settings, record)
    return model.noting(validation=task.validation_error(model, data))


def seen_rows(job: Job, split: Split) -> SeenRows:
    series = job.series
    if series.by_sequence:
        held_out = split.steps(TEST)
        return SeenRows(
            rows=series.rows, fingerprint=series.fingerprint(series.rows), held_out_rows=held_out
        )
    rows = int(np.searchsorted(series.steps.of_row, split.end_of(VALIDATION)))
    return SeenRows(rows=rows, fingerprint=series.fingerprint(rows))


def tested(model: Model, job: Job) -> Model:
    evaluation, report = evaluate(model, scoring := Scoring(job.series))
    corrected = task_named(model.task).corrected(model, evaluation)
    if corrected.integer_graph is not model.integer_graph:
        report = evaluate(corrected, scoring)[1]
    return corrected.noting(results=report)


def trained(settings: Settings, job: Job, observer: Observer | None = None) -> Model:
    return tested(fit_model(job, settings, observer), job)
