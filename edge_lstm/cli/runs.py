"""What `train` and `search` print, and where they put their models."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from edge_lstm.build import fleet
from edge_lstm.build.fitting import trained
from edge_lstm.build.train import Training
from edge_lstm.cli.options import model_path
from edge_lstm.cli.output import print_comparison, print_table, progress
from edge_lstm.evaluate.summaries import headline, number, warnings_about
from edge_lstm.model import Model
from edge_lstm.search.limits import Limits
from edge_lstm.search.study import Outcome, Search, plot_front, searched, title
from edge_lstm.tasks import task_named
from edge_lstm.tasks.job import Job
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


def train(training: Training, output: Path | None, repeats: int) -> None:
    def with_progress(job: Job) -> Model:
        with progress(task_named(training.settings.task).budget(training.settings)) as observer:
            return training.model(job, observer)

    if training.has_devices:
        if repeats > 1:
            raise EdgeLstmError("--repeats works on one log, not a fleet")
        _run_fleet(training, output, partial(trained, training.settings), with_progress)
        return
    path, job = _path(training, output), training.job()
    _deliver(with_progress(job) if repeats == 1 else _best(training.from_seeds(job, repeats)), path)


def search(training: Training, output: Path | None, limits: Limits, seconds: float) -> None:
    settings = training.settings
    _log.info("ranking by %s", task_named(settings.task).ranked_by)

    def run(job: Job) -> Model:
        path = _path(training, output)
        check_replaceable(plot := path.with_suffix(".front.svg"), "plot")
        folder = path.with_name(f".{path.name}.search")
        with training.cluster.open() as workers:
            outcome = Search(job, settings, limits, folder).run(seconds, workers)
        _print_front(outcome, limits)
        write_atomically({plot: f"{plot_front(outcome)}<!-- {MARK} -->\n".encode()})
        print(f"wrote {plot}")
        return outcome.model

    if training.has_devices:
        _run_fleet(training, output, partial(searched, settings, limits, seconds), run)
    else:
        _deliver(run(training.job()), _path(training, output))


def _path(training: Training, output: Path | None) -> Path:
    path = model_path(output, training.data.absolute().name.partition(".")[0])
    _check_writable(path)
    return path


def _best(models: list[Model]) -> Model:
    names, figures = zip(*(headline(model.training["results"]) for model in models), strict=True)
    spread = f"mean {np.mean(figures):.4f}, standard deviation {np.std(figures, ddof=1):.4f}"
    print(
        f"int8 {names[0]} over {len(models)} seeds: {spread}, "
        f"from {min(figures):.4f} to {max(figures):.4f}"
    )
    print(f"keeping seed {models[0].training['settings']['seed']}, the best on validation")
    return models[0]


def _run_fleet(
    training: Training, output: Path | None, make: partial[Model], make_here: Callable[[Job], Model]
) -> None:
    devices = training.devices()
    if training.shared:
        members = list(
            fleet.one_for_all(devices, make, training.settings, _path(training, output), make_here)
        )
    else:
        _check_writable((folder := output or Path("models")) / "model")
        members = []
        with training.cluster.open() as workers:
            for member in fleet.one_each(devices, make, folder, workers):
                members.append(member)
                _log.info(
                    "%d of %d: %s, %s", len(members), len(devices), member.name, member.status
                )
    shared = [member for member in members if training.shared and member.report]
    if task_named(training.settings.task).holds_out_logs(len(shared)):  # they have one report
        print_comparison(shared[0].report or {})
        print(f"wrote {shared[0].path}, from {len(shared)} recordings")
        if others := [member for member in members if not member.report]:
            _print_fleet(others)
    else:
        _print_fleet(sorted(members, key=lambda member: member.name))
    if failed := [member.name for member in members if not member.report]:
        raise EdgeLstmError(
            f"{len(failed)} of {len(members)} device(s) failed: {', '.join(failed[:20])}"
        )


def _deliver(model: Model, path: Path) -> None:
    model.save(path)
    print_comparison(model.training["results"])
    season = task_named(model.task).facts(model.network).get("season")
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
        f"trials, with {'costs' if outcome.measured else 'upper bounds on costs'} on {limits.board}"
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


def _print_fleet(members: list[fleet.Member]) -> None:
    figure = next((headline(member.report)[0] for member in members if member.report), "")
    rows = [
        [m.name, m.status, m.path, number(headline(m.report)[1]), f"{m.report['loss']:+.2%}"]
        if m.report
        else [m.name, f"failed: {m.status}", "", "", ""]
        for m in members
    ]
    print_table([["device", "status", "model", figure, "int8 loss"], *rows], text_columns=3)
