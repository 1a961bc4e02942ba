"""The way in for a model that we can run but not translate: a streaming model of ours learns to
answer as it does. The last part of the data is kept back, to say how close that came."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from edge_lstm.build.importing.job import ImportJob
from edge_lstm.build.importing.naming import (
    Meaning,
    OutputForm,
    meaning_of,
    named_readout,
    target_scaler,
)
from edge_lstm.build.importing.readers.common import floats
from edge_lstm.build.importing.tape import Activation, Cell
from edge_lstm.build.importing.translation.blueprint import logits_of, unnamed_readout
from edge_lstm.build.importing.trial import windows_of
from edge_lstm.data.statistics import most_rows
from edge_lstm.engines import quickest_for
from edge_lstm.optional import needing
from edge_lstm.tasks.task import TargetKind
from edge_lstm.training.initial import new_layers
from edge_lstm.training.settings import Settings
from firmware_ref import EdgeLstmError, Model
from firmware_ref.heads.classifier import Classifier
from firmware_ref.heads.readout import Readout
from firmware_ref.ir.graph import Array
from firmware_ref.layers import Dense
from firmware_ref.network import Network
from firmware_ref.steps import Steps

USUAL_HIDDEN, USUAL_UPDATES = 64, 2400
_VARIETY, _STRETCH = 0.7, 512  # how far variations stray, and the steps over which one holds
_OUTLIERS_FROM = 0.5  # standard deviations: a rare jump of the original must not set the course
_KEPT_BACK = 1 / 5
_FEWEST_WINDOWS, _MOST_WINDOWS = 200, 40_000
_LEAST_CHANCE = 1e-4  # rarer classes are all alike to the student
_POOR = 0.9  # share of the original's variance
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Lessons:
    """The original's answers, in our order, for the windows that end at `steps`."""

    steps: Array
    answers: Array
    form: OutputForm
    meaning: Meaning
    answers_for: Callable[[Array, Array], Array]  # other readings, and the windows' ends

    @property
    def kept_from(self) -> int:
        """The first step that neither training nor calibration sees."""
        return int(self.steps[int(len(self.steps) * (1 - _KEPT_BACK))])


def _form(job: ImportJob) -> tuple[OutputForm, Array]:
    """And which values of the output count: of one with a row for each step, the last row."""
    tape = job.original.recorded(job.length)
    outputs, kept, start = list[Array](), [], 0
    for ids in map(np.squeeze, tape.outputs):
        places = start + np.arange(ids.size).reshape(ids.shape)
        each_step = job.length > 1 and ids.shape[:1] == (job.length,) and not job.options.horizon
        outputs.append(ids[-1] if each_step else ids)
        kept.append(places[-1] if each_step else places)
        start += ids.size
    first, alone = np.atleast_1d(outputs[0]), len(outputs) == 1
    ending = logits_of(tape, first)[1] if alone and first.ndim == 1 else None
    last = tape.makers(first)[-1].operation
    bounded = isinstance(last, Cell) or (
        isinstance(last, Activation) and last.function == "sigmoid"
    )
    chosen = np.concatenate(kept, axis=None)
    shape = first.shape if alone else chosen.shape
    return OutputForm(shape, bool(ending), bool(ending and ending.log), not bounded), chosen


def lessons_from(job: ImportJob) -> Lessons:
    series, length, (form, chosen) = job.series, job.length, _form(job)
    meaning = meaning_of(form, series, job.options, job.estimated)
    job.check_readings(job.trial.answers[:, chosen], meaning)
    if job.window is None:
        raise EdgeLstmError("--distill needs the length of the original's windows; give --window")
    run = series.segment_of_step
    steps = length - 1 + np.flatnonzero(run[length - 1 :] == run[: len(run) + 1 - length])
    if len(steps) < _FEWEST_WINDOWS:
        raise EdgeLstmError(
            f"too few rows: they make {len(steps)} windows, and --distill needs {_FEWEST_WINDOWS}"
        )
    steps = steps[:: len(steps) // most_rows(form.count, _MOST_WINDOWS) + 1]
    chosen = chosen if meaning.order is None else chosen[meaning.order]

    def answers_for(readings: Array, ends: Array) -> Array:
        fed, parts = job.scaler.applied(readings), np.array_split(ends, len(ends) // 1024 + 1)
        found = np.concatenate([job.original.run(windows_of(fed, part, length)) for part in parts])
        return np.asarray(np.exp(found[:, chosen]) if form.is_log else found[:, chosen])

    _log.info("running the original on %s windows", f"{len(steps):,}")
    return Lessons(steps, answers_for(job.trial.readings, steps), form, meaning, answers_for)


def _varied(readings: Array, rng: np.random.Generator) -> Array:
    """Made-up readings of the same kind: a blend with another time, which differs by input."""
    mean, width = readings.mean(axis=0), readings.shape[1]
    rows = np.arange(len(readings))[:, None] + rng.integers(0, len(readings), width)
    other = np.take_along_axis(readings, rows % len(readings), axis=0)
    angles = rng.normal(0, _VARIETY, (len(readings) // _STRETCH + 1, 1)).repeat(_STRETCH, 0)[
        : len(rows)
    ]
    blend = mean + np.cos(angles) * (readings - mean) + np.sin(angles) * (other - mean)
    return np.asarray(blend.clip(readings.min(axis=0), readings.max(axis=0)))


def _examples(job: ImportJob, lessons: Lessons, rng: np.random.Generator) -> tuple[Steps, Array]:
    """Readings to learn from, and the original's answer at each step or NaN. It can answer for any
    readings, so a short log is repeated with variations, which cannot be learnt by heart."""
    real, learnt = job.series.steps.between(0, lessons.kept_from), lessons.steps < lessons.kept_from
    ends, readings = lessons.steps[learnt], job.trial.readings[: len(real)]
    copies = max(most_rows(lessons.form.count, _MOST_WINDOWS) // len(real), 1)
    parts = [*(_varied(readings, rng) for _ in range(copies - 1)), readings]
    answers = np.full((copies, len(real), lessons.form.count), np.nan, np.float32)
    answers[:, ends] = [
        *(lessons.answers_for(part, ends) for part in parts[:-1]),
        lessons.answers[learnt],
    ]
    steps = Steps.joined([replace(real, readings=part) for part in parts])
    return steps, answers.reshape(len(steps), -1)


def _targets(answers: Array, form: OutputForm, job: ImportJob) -> Array:
    """What the student's last layer should give."""
    chances = answers.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
    if form.is_chances:
        return np.asarray(np.log(chances) - np.log(chances).mean(axis=1, keepdims=True))
    if job.options.target_kind is TargetKind.LABEL and not form.could_be_readings:
        return np.asarray(np.log(chances / (1 - chances)))
    return answers


def student_of(job: ImportJob, lessons: Lessons, settings: Settings) -> Network:
    with needing("torch", "--distill"):
        from edge_lstm.training.distillation import Schedule, teach
    settings = replace(settings, hidden=job.options.hidden or USUAL_HIDDEN)
    count, rng = lessons.form.count, np.random.default_rng(settings.seed)
    steps, answers = _examples(job, lessons, rng)
    targets = _targets(answers, lessons.form, job)
    mean, deviation = np.nanmean(targets, axis=0), np.nanstd(targets, axis=0)
    deviation = np.maximum(deviation, deviation.max() / 16 + 1e-20)
    head = {
        "weights": floats(rng.normal(0, 0.05, (count, settings.hidden))),
        "bias": floats(0 * mean),
    }
    layers = (*new_layers(settings, job.scaling.width, rng), Dense(head))
    student = Network(job.scaling, layers, unnamed_readout(count), imported=True)

    updates = USUAL_UPDATES if settings.updates is None else settings.updates
    schedule = Schedule(
        updates, settings.learning_rate, rounding=False, outliers_from=_OUTLIERS_FROM
    )
    _log.info("teaching %s to answer as it does", layers[0])
    teach(
        student,
        (targets - mean) / deviation,
        steps,
        settings,
        schedule,
        observer=_progress(updates),
    )

    own = replace(unnamed_readout(count), softmax=lessons.form.is_chances)
    if own.softmax or job.options.target_kind is TargetKind.LABEL:
        head["weights"] *= deviation[:, None]
        head["bias"][:] = head["bias"] * deviation + mean
    else:
        own = replace(own, gain=floats(deviation), offset=floats(mean))
    return replace(student, output=named_readout(own, lessons.meaning, job.scaler, job.options))


def _progress(updates: int) -> Callable[[int, float], None]:
    def tell(update: int, loss: float) -> None:
        if update % 400 == 0:
            _log.info("  %d of %d updates, validation loss %.4f", update, updates, loss)

    return tell


def closeness(model: Model, student: Network, job: ImportJob, lessons: Lessons) -> dict[str, float]:
    """Of the int8 model to the original, on what was kept back. It also says so."""
    kept = lessons.steps >= lessons.kept_from
    steps, theirs, output = job.series.steps, lessons.answers[kept], model.network.output
    start = max(lessons.kept_from - 8 * job.length, 0)
    # A detector's result is no copy of the original's, but the forecast inside it is.
    graph = model.graph() if isinstance(output, Classifier | Readout) else student.trace().graph
    ours = steps.between(start, len(steps)).replay(quickest_for(graph, len(steps) - start))
    ours, found = ours[lessons.steps[kept] - start], {"windows": float(kept.sum())}
    if isinstance(output, Classifier) or lessons.form.is_chances:
        logits = _targets(theirs, lessons.form, job)
        labels = logits.argmax(axis=1) if logits.shape[1] > 1 else logits[:, 0] > 0
        found["agreement"] = share = float(
            np.mean(ours[:, : max(logits.shape[1], 2)].argmax(axis=1) == labels)
        )
        words = f"it picks the original's class in {share:.1%}"
    else:
        back = target_scaler(lessons.meaning, lessons.form.count, job.scaler, job.options)
        missed, span = back.applied(ours) - theirs, np.ptp(theirs) or 1
        share = 1 - float(np.mean(missed**2) / (theirs.var(axis=0).mean() or 1))
        found |= {
            "rms_error": float(np.sqrt(np.mean(missed**2)) / span),
            "worst_error": float(np.abs(missed).max() / span),
            "explained": share,
        }
        words = (
            "it differs from the original by {rms_error:.2%} of the output's range (RMS), and at "
            "worst by {worst_error:.1%}; it explains {explained:.1%} of its variance"
        ).format(**found)
    _log.info(
        "distilled, not exact: on %s windows that it did not learn from, %s",
        f"{kept.sum():,}",
        words,
    )
    if share < _POOR:
        _log.warning("that is a poor copy; more data, or more --hidden and --updates, may help")
    return found
