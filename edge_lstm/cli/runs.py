"""What `train` and `search` do once their options are in."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from edge_lstm.build import fleet
from edge_lstm.build.job import Columns, Job, as_names
from edge_lstm.build.train import fit_model, tested, warnings_about
from edge_lstm.build.workers import open_workers
from edge_lstm.cli.options import model_path
from edge_lstm.cli.output import print_comparison, print_table, progress
from edge_lstm.data.options import ReadOptions
from edge_lstm.evaluate.summaries import headline, number
from edge_lstm.model import Model
from edge_lstm.search.limits import Limits
from edge_lstm.search.study import RANKED_BY, Outcome, Search, plot_front, title
from edge_lstm.training.settings import Settings
from firmware_ref import EdgeLstmError
from firmware_ref.file_kinds import MARK, check_replaceable
from firmware_ref.files import write_atomically

_log = logging.getLogger(__name__)


def _check_writable(path: Path) -> None:
    """Before minutes of training, not after."""
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise EdgeLstmError(f"cannot write {path}: {error.strerror}") from error


@dataclass(frozen=True)
class Run:
    data: Path
    output: Path | None
    settings: Settings
    targets: list[str] | None
    inputs: list[str] | None
    sequence: str | None
    read: ReadOptions
    group_by: str | None
    shared: bool
    workers: int | None
    scheduler: str | None

    @property
    def _columns(self) -> Columns:
        return Columns(as_names(self.targets), as_names(self.inputs), self.sequence, self.read)

    @property
    def _is_fleet(self) -> bool:
        if self.shared and not (self.group_by or self.data.is_dir()):
            raise EdgeLstmError("--shared needs a folder of logs, or --group-by")
        return bool(self.group_by) or self.data.is_dir()

    def _path(self) -> Path:
        path = model_path(self.output, self.data.absolute().name.partition(".")[0])
        _check_writable(path)
        return path

    def _job(self) -> Job:
        job = Job.read(self.data, self._columns, self.settings)
        for line in job.series.summary():
            _log.info(line)
        return job

    def _fitted(self, job: Job) -> Model:
        if self.scheduler:
            with open_workers(1, self.scheduler) as workers:
                model: Model = workers.executor.submit(fleet.trained, self.settings, job).result()
                return model
        with progress(self.settings.budget) as observer:
            return tested(fit_model(job, self.settings, observer), job)

    def train(self, repeats: int) -> None:
        if self._is_fleet:
            if repeats > 1:
                raise EdgeLstmError("--repeats works on one log, not a fleet")
            self._fleet(partial(fleet.trained, self.settings), self._fitted)
            return
        path, job = self._path(), self._job()
        _deliver(self._fitted(job) if repeats == 1 else self._best_of(repeats, job), path)

    def _best_of(self, repeats: int, job: Job) -> Model:
        seeds = range(self.settings.seed, self.settings.seed + repeats)
        with open_workers(self.workers, self.scheduler) as workers:
            work = (
                (seed, partial(fleet.trained, replace(self.settings, seed=seed), job))
                for seed in seeds
            )
            models: dict[int, Model] = dict(
                sorted((seed, done.result()) for seed, done in workers.run(work))
            )
        names, figures = zip(
            *(headline(model.training["results"]) for model in models.values()), strict=True
        )
        best = min(models, key=lambda seed: models[seed].training["validation"])
        spread = f"mean {np.mean(figures):.4f}, standard deviation {np.std(figures, ddof=1):.4f}"
        print(
            f"int8 {names[0]} over {repeats} seeds: {spread}, "
            f"from {min(figures):.4f} to {max(figures):.4f}"
        )
        print(f"keeping seed {best}, the best on validation")
        return models[best]

    def search(self, limits: Limits, seconds: float) -> None:
        _log.info("ranking by %s", RANKED_BY[self.settings.task])

        def run(job: Job) -> Model:
            path = self._path()
            check_replaceable(plot := path.with_suffix(".front.svg"), "plot")
            folder = path.with_name(f".{path.name}.search")
            with open_workers(self.workers, self.scheduler) as workers:
                outcome = Search(job, self.settings, limits, folder).run(seconds, workers)
            _print_front(outcome, limits)
            write_atomically({plot: f"{plot_front(outcome)}<!-- {MARK} -->\n".encode()})
            print(f"wrote {plot}")
            return outcome.model

        if self._is_fleet:
            self._fleet(partial(fleet.searched, self.settings, limits, seconds), run)
        else:
            _deliver(run(self._job()), self._path())

    def _fleet(self, make: partial[Model], run_here: Callable[[Job], Model]) -> None:
        devices = fleet.devices(self.data, self.group_by, self._columns, self.settings)
        if self.shared:
            members = list(fleet.one_for_all(devices, make, self.settings, self._path(), run_here))
        else:
            _check_writable((folder := self.output or Path("models")) / "model")
            members = []
            with open_workers(self.workers, self.scheduler) as workers:
                for member in fleet.one_each(devices, make, folder, workers):
                    members.append(member)
                    _log.info(
                        "%d of %d: %s, %s", len(members), len(devices), member.name, member.status
                    )
        _print_fleet(sorted(members, key=lambda member: member.name))
        if failed := [member.name for member in members if not member.report]:
            raise EdgeLstmError(
                f"{len(failed)} of {len(members)} device(s) failed: {', '.join(failed[:20])}"
            )


def _deliver(model: Model, path: Path) -> None:
    model.save(path)
    print_comparison(model.training["results"])
    season = getattr(model.network.predictor, "season", 0)
    layers = ", ".join(map(str, model.network.layers)) + f", season of {season} steps" * bool(
        season
    )
    print(f"wrote {path}: {layers}, quantized with {model.training['quantization']['method']}")
    for warning in warnings_about(model):
        _log.warning(warning)


def _print_front(outcome: Outcome, limits: Limits) -> None:
    shown = sorted({*outcome.front, outcome.winner}, key=lambda candidate: candidate.cost.flash)
    rows = [
        [
            title(c.settings),
            f"{c.settings.learning_rate:.2g}",
            f"{c.validation:.4f}",
            *(f"{n:,}" for n in vars(c.cost).values()),
            "chosen" * (c is outcome.winner),
        ]
        for c in shown
    ]
    print(
        f"the best of {len(outcome.candidates)} finished "
        f"trials, with costs predicted for {limits.board}"
    )
    print_table(
        [["model", "learning rate", "validation", "flash", "RAM", "instructions", ""], *rows]
    )
    noise = (
        "not measured, for lack of time"
        if outcome.noise is None
        else f"{outcome.noise:.4f}; within it, the smallest wins"
    )
    print(f"noise between seeds: {noise}")
    if cost := outcome.measured:
        print(
            f"as compiled: {cost.flash:,} bytes of flash, {cost.ram:,} "
            f"of RAM, {cost.instructions:,} instructions per step"
        )


def _print_fleet(members: list[fleet.Member]) -> None:
    figure = next((headline(member.report)[0] for member in members if member.report), "")
    rows = [
        [m.name, m.status, m.path, number(headline(m.report)[1]), f"{m.report['loss']:+.2%}"]
        if m.report
        else [m.name, f"failed: {m.status}", "", "", ""]
        for m in members
    ]
    print_table([["device", "status", "model", figure, "int8 loss"], *rows], text_columns=3)
