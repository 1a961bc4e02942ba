"""What a model's output means: its task, its names, and its units."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace

import numpy as np

from edge_lstm.build.importing.options import ImportOptions
from edge_lstm.build.importing.readers.common import floats
from edge_lstm.build.importing.scalers import Scaler
from edge_lstm.data import names
from edge_lstm.data.series import Series
from edge_lstm.tasks.job import as_names
from edge_lstm.tasks.task import TargetKind
from firmware_ref import EdgeLstmError
from firmware_ref.heads.readout import Readout
from firmware_ref.ir.graph import Array

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class OutputForm:
    """What the model itself shows of its output."""

    shape: tuple[int, ...]  # with no axis of size 1
    is_chances: bool  # a softmax over all of it
    is_log: bool  # of that
    could_be_readings: bool  # its last layer is neither a cell nor a sigmoid

    @property
    def count(self) -> int:
        return int(np.prod(self.shape))


@dataclass(frozen=True)
class Meaning:
    task: str
    labels: tuple[str, ...]  # none for plain numbers
    targets: tuple[int, ...] = ()  # the inputs that it predicts
    horizon: int = 1
    rebuilds: bool = False  # it is an autoencoder of them

    @property
    def order(self) -> Array | None:
        """Ours runs over targets and then steps, and a foreign model's the other way about."""
        if min(len(self.targets), self.horizon) <= 1:
            return None
        return np.arange(self.horizon * len(self.targets)).reshape(self.horizon, -1).T.reshape(-1)


def meaning_of(
    form: OutputForm, series: Series, options: ImportOptions, estimated: tuple[str, ...]
) -> Meaning:
    inputs, named, count = series.log.names, as_names(options.target), form.count
    if form.is_chances or options.target_kind is TargetKind.LABEL:
        labelled = form.is_log or bool(options.classes)
        task = options.task or ("classify" if labelled else "regress")
        fits = len(estimated) == count and task == "regress"
        return Meaning(task, estimated if fits else ())
    if estimated:
        if count != len(estimated):
            raise EdgeLstmError(f"the model gives {count} value(s), but {len(estimated)} are named")
        return Meaning(
            options.task or "regress", series.targets.names if series.targets else estimated
        )
    targets = tuple(names.position_of(name, inputs) for name in named)
    for_each_input = len(inputs) in (1, count, *form.shape[1:][-1:], count / (options.horizon or 1))
    if (
        not named
        and options.target_kind is TargetKind.INPUT
        and form.could_be_readings
        and for_each_input
    ):
        targets = tuple(range(len(inputs)))
    if not targets:
        return Meaning(options.task or "regress", ())
    horizon, rest = divmod(count, len(targets))
    by_step = len(targets) in (1, count, *form.shape[1:][-1:]) or options.horizon
    if rest or not by_step or (len(form.shape) > 1 and form.shape[-1] != len(targets)):
        raise EdgeLstmError(
            f"the model gives {' x '.join(map(str, form.shape))} value(s), but {len(targets)} are "
            "named; if it gives them for several steps, one step after another, say --horizon"
        )
    if options.horizon not in (None, horizon):
        raise EdgeLstmError(f"the model forecasts {horizon} step(s), not {options.horizon}")
    return Meaning(options.task or "forecast", tuple(inputs[k] for k in targets), targets, horizon)


def target_scaler(meaning: Meaning, count: int, scaler: Scaler, options: ImportOptions) -> Scaler:
    """With a mean and a scale for each value of our result."""
    targets, given = list(meaning.targets), options.target_scaler
    if given is None and targets:
        given = scaler.mean[targets], scaler.scale[targets]
    back = Scaler.of(given, count // meaning.horizon)
    return Scaler(back.mean.repeat(meaning.horizon), back.scale.repeat(meaning.horizon))


def named_readout(
    own: Readout, meaning: Meaning, scaler: Scaler, options: ImportOptions
) -> Readout:
    """`own` gives the original's output, in our order."""
    named = replace(
        own, labels=meaning.labels or own.labels, targets=meaning.targets, horizon=meaning.horizon
    )
    if own.softmax or own.softmaxes or options.target_kind is TargetKind.LABEL:
        if options.target_scaler is not None:
            raise EdgeLstmError("--target-mean and --target-scale do not apply to probabilities")
        return named
    if options.target_scaler is None and not scaler.is_identity and not meaning.targets:
        _log.warning(
            "the output stays in the model's own units; give the target's scaler to convert it"
        )
    back = target_scaler(meaning, len(own.gain), scaler, options)
    gain, offset = own.gain * back.scale, own.offset * back.scale + back.mean
    return replace(named, gain=floats(gain), offset=floats(offset))
