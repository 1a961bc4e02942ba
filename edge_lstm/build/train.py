"""Training as users ask for it: on one log or many, from one seed or several, here or remotely."""

from __future__ import annotations

import logging
import os
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edge_lstm.build import fleet
from edge_lstm.build.fitting import read_job, trained
from edge_lstm.build.workers import Workers, open_workers
from edge_lstm.data.options import ReadOptions
from edge_lstm.data.spans import seconds_in
from edge_lstm.evaluate.summaries import warnings_about
from edge_lstm.model import Model
from edge_lstm.tasks.job import Columns, Job, Names, as_names
from edge_lstm.training.settings import Settings
from firmware_ref import EdgeLstmError

if TYPE_CHECKING:
    from edge_lstm.training.fit import Observer

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cluster:
    """Where models are trained."""

    workers: int | None = None
    scheduler: str | None = None

    def open(self) -> AbstractContextManager[Workers]:
        return open_workers(self.workers, self.scheduler)


@dataclass(frozen=True)
class Training:
    data: Any
    columns: Columns
    settings: Settings
    group_by: str | None = None
    shared: bool = False
    cluster: Cluster = field(default_factory=Cluster)

    def __post_init__(self) -> None:
        if self.shared and not self.has_devices:
            raise EdgeLstmError("--shared needs a folder of logs, or --group-by")

    @property
    def has_devices(self) -> bool:
        is_folder = isinstance(self.data, str | os.PathLike) and Path(self.data).is_dir()
        return bool(self.group_by) or is_folder

    def devices(self) -> fleet.Devices:
        return fleet.devices(self.data, self.group_by, self.columns, self.settings)

    def job(self) -> Job:
        """Also logs what was understood of the data."""
        job = read_job(self.data, self.columns, self.settings)
        for line in job.series.summary():
            _log.info(line)
        return job

    def model(self, job: Job, observer: Observer | None = None) -> Model:
        if not self.cluster.scheduler:
            return trained(self.settings, job, observer)
        return self.from_seeds(job, 1)[0]

    def from_seeds(self, job: Job, count: int) -> list[Model]:
        """A model from each of `count` seeds, the best on validation first."""
        seeds = range(self.settings.seed, self.settings.seed + count)
        work = ((s, partial(trained, replace(self.settings, seed=s), job)) for s in seeds)
        with self.cluster.open() as workers:
            models = {seed: done.result() for seed, done in workers.run(work)}
        return sorted(
            map(models.__getitem__, seeds), key=lambda model: model.training["validation"]
        )


def train(
    data: Any,
    target: Names = None,
    inputs: Names = None,
    *,
    sequence: str | None = None,
    known: Names = None,
    every: str | float | timedelta | None = None,
    read: ReadOptions | None = None,
    shared: bool = False,
    group_by: str | None = None,
    repeats: int = 1,
    **settings: Any,
) -> Model:
    """Train, quantize and score a model. `settings` are the fields of `Settings`.

    `data` is a path, a DataFrame or a (time, features) array; for a classifier, also a pair of
    sequences and labels. The held-out scores end up in `model.training.results`.
    """
    columns = Columns(
        as_names(target),
        as_names(inputs),
        sequence,
        read or ReadOptions(),
        as_names(known),
        None if every is None else seconds_in(every),
    )
    training = Training(data, columns, Settings(**settings), group_by, shared)
    if training.has_devices and not shared:
        raise EdgeLstmError(
            "this gives one model: for many devices, pass shared=True or train on each"
        )
    job = (
        fleet.joined([read() for read in training.devices().values()], training.settings)
        if shared
        else training.job()
    )
    model = training.model(job) if repeats == 1 else training.from_seeds(job, repeats)[0]
    for warning in warnings_about(model):
        _log.warning(warning)
    return model
