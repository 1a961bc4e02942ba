"""Many devices: a model for each, or one that they share."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from edge_lstm.build.fitting import job_of, read_job, seen_rows
from edge_lstm.build.workers import Workers
from edge_lstm.data.log import Log, newest_first, read_log
from edge_lstm.data.series import Series
from edge_lstm.evaluate.comparison import evaluate
from edge_lstm.model import Model
from edge_lstm.tasks import task_named
from edge_lstm.tasks.evaluation import Scoring
from edge_lstm.tasks.job import Columns, Job
from edge_lstm.training.settings import Settings
from firmware_ref import EdgeLstmError
from firmware_ref.cadence import Cadence
from firmware_ref.file_kinds import check_replaceable
from firmware_ref.told import WEEK
from firmware_ref.wall_clock import ELAPSED, NAIVE, local_offsets

_LOGS = (".csv", ".tsv", ".txt", ".dat", ".log", ".gz", ".jsonl", ".parquet", ".xlsx", ".ts")
Devices = dict[str, Callable[[], Job]]  # each is read only when its turn comes


@dataclass(frozen=True)
class Member:
    name: str
    status: str  # "trained", "unchanged", "shared", or what went wrong
    report: Mapping[str, Any] | None = None
    path: Path | None = None


def devices(data: Any, group_by: str | None, columns: Columns, settings: Settings) -> Devices:
    if group_by:
        request = task_named(settings.task).request(columns)
        log = read_log(data, replace(request, texts=(*request.texts, group_by)))
        keys = log.records.texts[-1]
        log = replace(
            log,
            records=replace(log.records, texts=log.records.texts[:-1]),
            text_names=log.text_names[:-1],
        )
        return {
            key: partial(_group_job, log, keys, key, columns, settings)
            for key in sorted(set(keys) - {""})
        }
    files = sorted(
        p
        for p in Path(data).iterdir()
        if p.suffix.lower() in _LOGS and not p.name.startswith((".", "~"))
    )
    if not files:
        raise EdgeLstmError(f"{data} holds no logs ({', '.join(_LOGS)})")
    stems = [path.stem for path in files]
    return {
        p.stem if stems.count(p.stem) == 1 else p.name: partial(read_job, p, columns, settings)
        for p in files
    }


def _group_job(log: Log, keys: Any, key: str, columns: Columns, settings: Settings) -> Job:
    own = log.only(keys == key)
    return job_of(
        own.only(slice(None, None, -1)) if newest_first(own.records) else own, columns, settings
    )


def _file_name(device: str) -> str:
    """Safe on any system, and different for different devices."""
    safe = re.sub(r"[^A-Za-z0-9_-]+", "_", device)[:80]
    return safe if safe == device else f"{safe}-{hashlib.sha256(device.encode()).hexdigest()[:8]}"


def _up_to_date(path: Path, recipe: str) -> Model | None:
    with suppress(EdgeLstmError):
        model = Model.load(path)
        return model if model.training.recipe == recipe else None
    return None


def _recipe(job: Job, make: partial[Model]) -> str:
    return hashlib.sha256(f"{job.fingerprint}{make.func.__name__}{make.args}".encode()).hexdigest()[
        :32
    ]


def _saved(model: Model, recipe: str, path: Path) -> Model:
    model = model.noting(recipe=recipe)
    model.save(path)
    return model


def one_each(
    fleet: Devices, make: partial[Model], folder: Path, workers: Workers
) -> Iterator[Member]:
    """Yields each device as it is settled. A device that fails does not stop the others."""
    settled: list[Member] = []
    folded = [name.lower() for name in fleet]

    def work() -> Iterator[tuple[tuple[str, str, Path], Callable[[], Model]]]:
        for name, read in fleet.items():
            twinned = folded.count(name.lower()) > 1  # some file systems ignore case
            path = folder / f"{_file_name(name + ' ' * twinned)}.elstm"
            try:
                check_replaceable(path, "model")
                job = read()
            except EdgeLstmError as error:
                settled.append(Member(name, str(error)))
                continue
            if model := _up_to_date(path, recipe := _recipe(job, make)):
                settled.append(Member(name, "unchanged", model.training["results"], path))
            else:
                yield (name, recipe, path), partial(make, job)

    for (name, recipe, path), future in workers.run(work()):
        if error := future.exception():
            settled.append(Member(name, str(error).partition("\n")[0] or type(error).__name__))
        else:
            settled.append(
                Member(
                    name, "trained", _saved(future.result(), recipe, path).training["results"], path
                )
            )
        yield from settled
        settled.clear()
    yield from settled


def one_for_all(
    fleet: Devices,
    make: partial[Model],
    settings: Settings,
    path: Path,
    run: Callable[[Job], Model],
) -> Iterator[Member]:
    """`make` says what is being made, and `run` makes it."""
    jobs: dict[str, Job] = {}
    for name, read in fleet.items():
        try:
            job = read()
            _require_same_columns(job, next(iter(jobs.values()), job))
            jobs[name] = job
        except EdgeLstmError as error:
            yield Member(name, str(error))
    if not jobs:
        return
    joint = joined(list(jobs.values()), settings)
    model = _up_to_date(path, recipe := _recipe(joint, make)) or _saved(run(joint), recipe, path)
    for name, job in jobs.items():
        report = model.training.results
        if not (joint.series.by_sequence or task_named(settings.task).holds_out_logs(len(jobs))):
            series = replace(
                job.series, cadence=model.cadence, markers=model.network.scaling.markers
            )
            job = replace(job, series=series)
            own = model.noting(seen=seen_rows(job, job.split_by_time()))
            report = evaluate(own, Scoring(series))[1]
        yield Member(name, "shared", report, path)


def _require_same_columns(job: Job, first: Job) -> None:
    if job.series.log.names != (wanted := first.series.log.names):
        raise EdgeLstmError(f"its columns are not those of the others: {', '.join(wanted)}")


def joined(jobs: list[Job], settings: Settings) -> Job:
    """Whole runs in a row; or all training parts, all validation parts and all test parts."""
    first = jobs[0]
    for job in jobs:
        _require_same_columns(job, first)
    if first.series.by_sequence or task_named(settings.task).joins_as_runs(len(jobs)):
        series = Series.joined([_numbered_runs(job.series, k) for k, job in enumerate(jobs)])
        return replace(
            first,
            series=series,
            record=replace(first.record, cadence=asdict(series.cadence)),
        )

    cadence = sorted((job.series.cadence for job in jobs), key=lambda c: c.period)[len(jobs) // 2]
    first = replace(first, record=replace(first.record, cadence=asdict(cadence)))
    # The joint log's clock jumps between pieces, so that the state is reset.
    pieces, sizes, clock = [], [0, 0, 0], 0.0
    cadence = cadence if cadence.period else Cadence(1.0)
    for part in range(3):
        for piece in _pieces(jobs, part, settings):
            if piece.rows:
                piece, clock = _moved_beyond(piece, clock, cadence)
                pieces.append(piece)
            sizes[part] += piece.rows
    return replace(
        first, series=replace(Series.joined(pieces), cadence=cadence), split=tuple(sizes)
    )


def _moved_beyond(piece: Series, clock: float, cadence: Cadence) -> tuple[Series, float]:
    """By whole weeks, so that its time of day stays. Also gives the time at which it now ends."""
    records, offset = piece.log.records, NAIVE
    if piece.cadence.period and records.seconds is not None and records.offsets is not None:
        to_local = local_offsets(records.seconds, records.offsets, piece.cadence.zone)
        seconds = records.seconds + np.nan_to_num(to_local)
        offset = ELAPSED if np.isnan(to_local).all() else NAIVE
    else:
        seconds, offset = np.arange(piece.rows) * cadence.period, ELAPSED
    earliest = clock + 2 * cadence.longest_gap * cadence.period
    seconds = seconds + np.ceil((earliest - np.nanmin(seconds)) / WEEK) * WEEK
    moved = _with_records(piece, seconds=seconds, offsets=np.full(piece.rows, offset))
    return moved, float(np.nanmax(seconds))


def _pieces(jobs: list[Job], part: int, settings: Settings) -> list[Series]:
    """The logs that make up one part, or each log's share of it."""

    def share(count: int) -> slice:
        edges = 0, *jobs[0].boundaries(count), count
        return slice(edges[part], edges[part + 1])

    if task_named(settings.task).holds_out_logs(len(jobs)):
        return [job.series for job in jobs[share(len(jobs))]]
    return [job.series.only(share(job.series.rows)) for job in jobs]


def _numbered_runs(series: Series, number: int) -> Series:
    """With ids that no other log has."""
    series = series if series.by_sequence else series.as_one_run()
    *others, ids = series.log.records.texts
    return _with_records(series, texts=(*others, f"{number}/" + ids))


def _with_records(series: Series, **changes: Any) -> Series:
    return replace(series, log=replace(series.log, records=replace(series.log.records, **changes)))
