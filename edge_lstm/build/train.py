"""From a job to a model."""

from __future__ import annotations

import logging
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from edge_lstm.build.assembly import Known, finish, over_budget
from edge_lstm.build.job import Columns, Job, Names, as_names
from edge_lstm.data.options import ReadOptions
from edge_lstm.data.timeline import Steps
from edge_lstm.evaluate.comparison import evaluate
from edge_lstm.evaluate.summaries import shortcomings
from edge_lstm.model import Model
from edge_lstm.optional import needing
from edge_lstm.tasks.classify.labels import Examples, split_examples
from edge_lstm.training.settings import Settings
from firmware_ref.network import Network

with needing("torch", "training"):
    from edge_lstm.tasks.classify.objective import fit_classifier, new_classifier
    from edge_lstm.tasks.forecast.objective import Parts, fit_forecaster, new_forecaster
    from edge_lstm.training.fit import Observer, repeatable

_log = logging.getLogger(__name__)


def train(
    data: Any,
    target: Names = None,
    inputs: Names = None,
    *,
    sequence: str | None = None,
    read: ReadOptions | None = None,
    **settings: Any,
) -> Model:
    """Train, quantize and score a model. `settings` are the fields of `Settings`.

    `data` is a path, a DataFrame or a (time, features) array; for a classifier, also a pair of
    sequences and labels. The held-out scores end up in `model.training["results"]`.
    """
    chosen = Settings(**settings)
    columns = Columns(as_names(target), as_names(inputs), sequence, read or ReadOptions())
    job = Job.read(data, columns, chosen)
    for line in job.series.summary():
        _log.info(line)
    model = tested(fit_model(job, chosen), job)
    for warning in warnings_about(model):
        _log.warning(warning)
    return model


def untrained(
    job: Job, settings: Settings, rng: np.random.Generator
) -> tuple[Network, Parts | Examples]:
    settings, series = replace(settings, split=job.split), job.series
    if job.classes:
        examples = split_examples(series, job.classes, settings)
        return new_classifier(series, examples, job.classes, settings, rng), examples
    parts = Parts(*map(series.step_of, settings.boundaries(series.rows)))
    return new_forecaster(series, parts, job.targets, settings, rng), parts


def fit_model(job: Job, settings: Settings, observer: Observer | None = None) -> Model:
    """Never reads the test part. A lower `training["validation"]` marks the better model."""
    series = job.series
    with repeatable(settings) as rng:
        network, parts = untrained(job, settings, rng)
        if isinstance(parts, Parts):
            done = fit_forecaster(network, series, parts, settings, rng, observer)
            known = Known.first(series, parts.validation, parts.test)
        else:
            done = fit_classifier(network, series, parts, settings, rng, observer)
            known, labels = _known_examples(job, parts)
    seen: dict[str, Any] = {"rows": replace(settings, split=job.split).boundaries(series.rows)[1]}
    if series.by_sequence and isinstance(parts, Examples):
        seen = {"rows": series.rows, "held_out_rows": parts.scored(2, by_sequence=True)}
    seen["fingerprint"] = series.fingerprint(seen["rows"])
    notes = job.notes | {"settings": asdict(settings), "updates": done.updates, "seen": seen}
    model = finish(network, known, settings, notes)

    if isinstance(parts, Examples):
        chances = known.results(model.graph())[np.arange(len(labels)), labels]
        validation = -np.log(np.maximum(chances, 1e-4)).mean()
    else:
        validation = _relative_error(model, known, job.targets)
    return replace(model, training={**model.training, "validation": float(validation)})


def _relative_error(model: Model, known: Known, targets: tuple[int, ...]) -> float:
    """The int8 model's prediction error on the validation part, in the targets' usual steps."""
    errors, output = known.errors(model.graph(), model.network), model.network.output
    rmse = np.sqrt(np.nanmean(np.square(errors.swapaxes(0, 1).reshape(len(targets), -1)), axis=1))
    unit = getattr(output, "error_gain", 1 / model.network.scaling.change_gain[list(targets)])
    return float(np.nanmean(rmse / unit))


def _known_examples(job: Job, examples: Examples) -> tuple[Known, Any]:
    series, kept = job.series, examples.steps(0, 1)
    resets = np.flatnonzero(np.diff(series.segment_of_step[kept], prepend=0))
    steps = Steps(series.steps.readings[kept], resets, np.arange(len(kept)))
    checked = examples.scored(1, by_sequence=series.by_sequence)
    checked = checked if len(checked) else examples.scored(0, by_sequence=series.by_sequence)
    return Known(series, steps, np.searchsorted(kept, checked)), examples.labels[checked]


def tested(model: Model, job: Job) -> Model:
    return replace(
        model, training={**model.training, "results": evaluate(model, job.series).report}
    )


def warnings_about(model: Model) -> list[str]:
    return list(filter(None, [over_budget(model), *shortcomings(model.training["results"])]))
