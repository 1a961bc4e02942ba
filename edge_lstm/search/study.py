"""The search: Optuna proposes, workers train, and the smallest of the equally good ones wins."""

from __future__ import annotations

import hashlib
import logging
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from edge_lstm.build.fitting import fit_model, tested, untrained
from edge_lstm.build.workers import INLINE, Workers
from edge_lstm.model import Model
from edge_lstm.optional import optional_module
from edge_lstm.search.limits import Cost, Limits
from edge_lstm.tasks import task_named
from edge_lstm.tasks.job import Job
from edge_lstm.tasks.plotting import drawing
from edge_lstm.training.settings import Settings
from firmware_ref import EdgeLstmError
from firmware_ref.cells import CELLS

HIDDEN_SIZES = (*range(2, 32, 2), *range(32, 48, 4), 48, 56, 64, 80, 96, 112, 128)
_EXPLORING = 0.8  # of the time; the rest measures the noise between seeds
_OTHER_SEEDS = 2
# Cells and learning rates to begin with, at the default size or the largest below it that fits.
_FIRST_TRIES = (("lstm", 0.01), ("lstm", 0.02), ("gru", 0.01))
_LONGER = 2  # times the usual updates; early stopping cuts them short where they do not help
_JUDGED_FROM, _WEAK = 320, 1.08  # updates; times the median loss of finished trials at that update
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Candidate:
    number: int
    settings: Settings
    validation: float
    cost: Cost


@dataclass(frozen=True)
class Outcome:
    model: Model
    winner: Candidate
    candidates: list[Candidate]
    noise: float | None
    measured: Cost | None

    @property
    def front(self) -> list[Candidate]:
        """Those that no other beats in error, flash and instructions at once."""
        points = np.array(
            [(c.validation, c.cost.flash, c.cost.instructions) for c in self.candidates]
        )
        beaten = [((points <= p).all(axis=1) & (points < p).any(axis=1)).any() for p in points]
        kept = (c for c, lost in zip(self.candidates, beaten, strict=True) if not lost)
        return sorted(kept, key=lambda candidate: candidate.cost.flash)


class _GiveUpError(Exception):
    pass


def _attempt(
    job: Job, settings: Settings, bar: list[float], seconds: float
) -> tuple[Model | None, list[float]]:
    """Runs on a worker. No model comes back if it fell behind `bar`, or ran out of time."""
    curve, deadline = list[float](), time.monotonic() + seconds

    def watch(update: int, loss: float) -> None:
        curve.append(loss)
        weak = bar and update >= _JUDGED_FROM and loss > _WEAK * bar[min(len(curve), len(bar)) - 1]
        if weak or time.monotonic() > deadline:
            raise _GiveUpError

    try:
        return fit_model(job, settings, watch), curve
    except _GiveUpError:
        return None, curve


class Search:
    """All progress is kept in `folder`, so a second run with the same data and limits resumes."""

    def __init__(self, job: Job, settings: Settings, limits: Limits, folder: Path) -> None:
        self._optuna = optuna = optional_module("optuna", "search")
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._job, self._limits = job, limits
        self._task = task_named(settings.task)
        found = self._task.facts(untrained(job, settings)).get("season", 0)
        self._seasons = [None, 0] if settings.season is None and found else [settings.season or 0]
        self._sharing = [own.share_channels for own, _ in self._task.variants(job, settings)]
        self._settings, self._fitting = settings, cache(self._sizes_that_fit)
        recipe = f"{job.fingerprint}{settings}{limits}"
        self._folder = folder / hashlib.sha256(recipe.encode()).hexdigest()[:16]
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise EdgeLstmError(f"cannot write {folder}: {error.strerror}") from error
        journal = optuna.storages.journal.JournalFileBackend(
            str(self._folder / "journal"), _NoLock()
        )
        self._study = optuna.create_study(
            study_name="search",
            storage=optuna.storages.JournalStorage(journal),
            load_if_exists=True,
        )
        self._study.sampler = optuna.samplers.TPESampler(
            seed=settings.seed + len(self._study.trials), n_startup_trials=8
        )
        self._started = time.monotonic() - self._study.user_attrs.get("seconds", 0)
        if done := len(self._candidates()):
            _log.info("resuming after %d finished trial(s)", done)

    def _sizes_that_fit(
        self, cell: str, layers: int, season: int | None, shared: bool | None
    ) -> tuple[int, ...]:
        settings = replace(
            self._settings, cell=cell, layers=layers, season=season, share_channels=shared
        )
        return HIDDEN_SIZES[: self._limits.widest(self._job, settings, HIDDEN_SIZES)]

    def _propose(self, trial: Any) -> Settings | None:
        """Size is a share of the most that fits, so what cannot fit is never trained."""
        cell, layers = (
            trial.suggest_categorical("cell", list(CELLS)),
            1 + (trial.suggest_float("depth", 0, 1) > 0.8),
        )
        season = trial.suggest_categorical("season", self._seasons)
        shared = trial.suggest_categorical("share_channels", self._sharing)
        sizes, share = (
            self._fitting(cell, layers, season, shared),
            trial.suggest_float("size", 0.3, 1),
        )
        rate = trial.suggest_float("learning_rate", 6e-3, 3e-2, log=True)
        decay = trial.suggest_float("weight_decay", 0.03, 0.6, log=True)
        if not sizes:
            return None
        hidden = sizes[round(share * (len(sizes) - 1))]
        if trial.number < len(_FIRST_TRIES):
            hidden = min(hidden, Settings.hidden)
        updates = self._settings.updates or _LONGER * self._task.usual_updates
        chosen = {
            "cell": cell,
            "layers": layers,
            "season": season,
            "share_channels": shared,
            "hidden": hidden,
            "updates": updates,
        }
        return replace(self._settings, **chosen, learning_rate=rate, weight_decay=decay)

    def _finished(self) -> list[Any]:
        return list(self._study.get_trials(False, [self._optuna.trial.TrialState.COMPLETE]))

    def _candidates(self) -> list[Candidate]:
        return [
            Candidate(
                t.number,
                replace(self._settings, **t.user_attrs["settings"]),
                t.value,
                Cost(**t.user_attrs["cost"]),
            )
            for t in self._finished()
        ]

    def _bar(self) -> list[float]:
        curves = [trial.user_attrs["curve"] for trial in self._finished()]
        longest = max(map(len, curves), default=0)
        padded = [curve + curve[-1:] * (longest - len(curve)) for curve in curves if curve]
        return np.median(padded, axis=0).tolist() if len(padded) >= 3 else []

    def _elapsed(self) -> float:
        return float(time.monotonic() - self._started)

    def _work(self, seconds: float) -> Iterator[tuple[Any, Callable[[], Any]]]:
        for cell, rate in _FIRST_TRIES if not self._study.trials else ():
            usual = {"learning_rate": rate, "weight_decay": Settings.weight_decay}
            self._study.enqueue_trial(
                {"cell": cell, "depth": 0.0, "size": 1.0, "season": self._seasons[0], **usual}
            )
        begun = len(self._finished())
        while self._elapsed() < seconds * _EXPLORING or not begun:
            trial = self._study.ask()
            if (settings := self._propose(trial)) is None:
                self._study.tell(trial, state=self._optuna.trial.TrialState.PRUNED)
                continue
            left = seconds * (1 + _EXPLORING) / 2 - self._elapsed() if begun else np.inf
            begun += 1
            yield (trial, settings), partial(_attempt, self._job, settings, self._bar(), left)

    def run(self, seconds: float, workers: Workers) -> Outcome:
        if not any(
            self._fitting(cell, 1, self._seasons[-1], s) for cell in CELLS for s in self._sharing
        ):
            least = replace(
                self._settings, cell="rnn", hidden=HIDDEN_SIZES[0], season=self._seasons[-1]
            )
            cost = self._limits.before_training(self._job, least)
            raise EdgeLstmError(
                f"nothing fits: the smallest model needs about {cost.flash:,} bytes of flash, "
                f"{cost.ram:,} of RAM and {cost.instructions:,} instructions per step"
            )
        for (trial, settings), future in workers.run(self._work(seconds)):
            self._record(trial, settings, *future.result())
        candidates = self._candidates()
        if not candidates:
            raise EdgeLstmError("no model that fits was finished in time; give more --seconds")
        best = min(candidates, key=lambda candidate: candidate.validation)
        noise = self._noise(best, seconds, workers)
        level = best.validation + (noise or 0)
        for winner in sorted(candidates, key=lambda c: (max(c.validation, level), c.cost.flash)):
            model = Model.load(self._folder / f"{winner.number}.elstm")
            measured = self._limits.measured(model)
            if measured is None or self._limits.allow(measured):
                return Outcome(tested(model, self._job), winner, candidates, noise, measured)
        raise EdgeLstmError("once compiled, none of the models fits")

    def _record(
        self, trial: Any, settings: Settings, model: Model | None, curve: list[float]
    ) -> None:
        # Recovery may have widened the hidden state, so the cost is taken again.
        cost = self._limits.cost(model) if model else None
        if (
            model
            and cost
            and self._limits.allow(cost)
            and np.isfinite(validation := model.training["validation"])
        ):
            model.save(self._folder / f"{trial.number}.elstm")
            changed = {k: v for k, v in asdict(settings).items() if v != getattr(self._settings, k)}
            for name, value in {"settings": changed, "cost": asdict(cost), "curve": curve}.items():
                trial.set_user_attr(name, value)
            self._study.tell(trial, validation)
            _log.info(
                "%5.0f s  %-22s validation %.4f, %s bytes",
                self._elapsed(),
                title(settings),
                validation,
                f"{cost.flash:,}",
            )
        else:
            self._study.tell(trial, state=self._optuna.trial.TrialState.PRUNED)
        self._study.set_user_attr("seconds", self._elapsed())

    def _noise(self, best: Candidate, seconds: float, workers: Workers) -> float | None:
        """The standard deviation of the best settings' validation result over seeds."""
        key = f"noise of {best.number}"
        if key not in self._study.user_attrs:
            reseeded = (
                replace(best.settings, seed=best.settings.seed + 1 + k) for k in range(_OTHER_SEEDS)
            )
            work = (
                (s, partial(_attempt, self._job, s, [], seconds - self._elapsed()))
                for s in reseeded
            )
            models = [future.result()[0] for _, future in workers.run(work)]
            results = [
                best.validation,
                *(model.training["validation"] for model in models if model),
            ]
            self._study.set_user_attr(key, float(np.std(results)) if len(results) > 1 else None)
            self._study.set_user_attr("seconds", self._elapsed())
        noise: float | None = self._study.user_attrs[key]
        return noise


def searched(settings: Settings, limits: Limits, seconds: float, job: Job) -> Model:
    """The winner of a search in this process, which keeps no progress."""
    with tempfile.TemporaryDirectory() as folder:
        return Search(job, settings, limits, Path(folder)).run(seconds, INLINE).model


class _NoLock:
    """One process writes the journal, and a lock left by a killed one would stall the next."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


def title(settings: Settings) -> str:
    depth = f" x{settings.layers}" if settings.layers > 1 else ""
    season = {None: ", seasons", 0: ""}.get(settings.season, f", season {settings.season}")
    return f"{settings.cell}({settings.hidden}){depth}{season}" + ", shared" * bool(
        settings.share_channels
    )


def plot_front(outcome: Outcome) -> str:
    drawn: list[str] = []
    with drawing(drawn, 2, 3.4) as panels:
        for axes, (field, label) in zip(
            panels,
            {"flash": "flash, bytes", "instructions": "instructions per step"}.items(),
            strict=True,
        ):
            for group, name, style in (
                (outcome.candidates, "tried", {"color": "#bdc1c6"}),
                (outcome.front, "front", {"color": "#1a73e8"}),
                ([outcome.winner], "chosen", {"color": "#e8710a", "marker": "*", "s": 160}),
            ):
                axes.scatter(
                    [getattr(c.cost, field) for c in group],
                    [c.validation for c in group],
                    label=name,
                    **style,
                )
            axes.set(xlabel=label, ylabel="validation error")
        axes.legend()
    return drawn[0]
