"""A log as the model sees it: evenly spaced steps, and what is true at each."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from edge_lstm.data import names
from edge_lstm.data.columns import Records, Request
from edge_lstm.data.log import Log, read_log
from edge_lstm.data.markers import find_markers, pooled_markers, without_markers
from edge_lstm.data.options import ReadOptions
from edge_lstm.data.spacing import cadence_of_log, describe
from firmware_ref import Model
from firmware_ref.cadence import Cadence
from firmware_ref.ir.graph import Array
from firmware_ref.readings import coming_horizon
from firmware_ref.steps import Steps, looking_ahead
from firmware_ref.timeline import Laid, Timeline
from firmware_ref.wall_clock import zone_named


def cadence_for(model: Model, options: ReadOptions) -> Cadence:
    if options.timezone:
        zone_named(options.timezone)
    return replace(model.cadence, zone=options.timezone or model.cadence.zone)


def options_for(model: Model, options: ReadOptions) -> ReadOptions:
    """A model remembers which clock it was trained by, if the user had to say, and in what unit."""
    return replace(
        options, time=options.time or model.training.time, count_unit=model.training.count_unit
    )


@dataclass(frozen=True)
class Series:
    log: Log
    cadence: Cadence
    markers: Array
    by_sequence: bool = False
    targets: Log | None = None  # columns that are to be predicted but are no inputs, row by row
    target_markers: Array | None = None
    known: tuple[int, ...] = ()  # the inputs that are read ahead
    horizon: int = 1  # and by how many steps

    @classmethod
    def for_training(cls, log: Log, options: ReadOptions, every: float | None = None) -> Series:
        markers = find_markers(log.records.values)
        if options.missing is not None:
            markers = np.full_like(markers[:, :1], options.missing)
        return cls(log, cadence_of_log(log.records, every, options.timezone), markers)

    @classmethod
    def of_log(cls, model: Model, log: Log, options: ReadOptions) -> Series:
        series = cls(log, cadence_for(model, options), model.network.scaling.markers)
        known = model.network.output.known_inputs
        return (
            replace(series, known=known, horizon=coming_horizon(model.graph())) if known else series
        )

    @classmethod
    def for_model(
        cls,
        model: Model,
        data: Any,
        options: ReadOptions,
        texts: tuple[Any, ...] = (),
        targets: tuple[str, ...] = (),
    ) -> Series:
        columns, known = (*model.inputs, *targets), model.graph().signature.known
        log = read_log(data, Request(columns, texts, options_for(model, options), optional=known))
        series = cls.of_log(model, log, options)
        if not targets:
            return series
        own = np.arange(len(log.names)) >= len(model.inputs)
        markers = model.training.target_markers
        markers = find_markers(log.records.values)[own] if markers is None else markers
        return replace(
            series, log=_columns(log, ~own), targets=_columns(log, own), target_markers=markers
        )

    def with_targets_apart(self, targets: tuple[str, ...]) -> Series:
        own = [names.position_of(name, self.log.names) for name in targets]
        rest = np.delete(np.arange(len(self.log.names)), own)
        return replace(
            self,
            log=_columns(self.log, rest),
            markers=self.markers[rest],
            targets=_columns(self.log, np.array(own)),
            target_markers=self.markers[own],
        )

    def as_sequences(self) -> Series:
        """If the log's last text column has ids, each id's rows together as a run of their own."""
        if self.log.text_names[-1] is None:
            return self
        _, first, which = np.unique(
            self.log.records.texts[-1], return_index=True, return_inverse=True
        )
        return replace(
            self.only(np.argsort(first[which], kind="stable")), cadence=Cadence(), by_sequence=True
        )

    def as_one_run(self) -> Series:
        ids = np.full(self.rows, "0", object)
        log = replace(
            self.log, records=Records(self.log.records.values, texts=(ids,)), text_names=("",)
        )
        return replace(self, log=log).as_sequences()

    def only(self, rows: Array | slice) -> Series:
        return replace(
            self, log=self.log.only(rows), targets=self.targets and self.targets.only(rows)
        )

    @staticmethod
    def joined(parts: Sequence[Series]) -> Series:
        """Their rows, one part after another, with the markers of all."""

        def join(logs: Sequence[Log]) -> Log:
            return replace(logs[0], records=Records.joined([log.records for log in logs]))

        log, markers = join([p.log for p in parts]), pooled_markers([p.markers for p in parts])
        series = replace(parts[0], log=log, markers=markers)
        if targets := [p.targets for p in parts if p.targets]:
            markers = pooled_markers(
                [p.target_markers for p in parts if p.target_markers is not None]
            )
            series = replace(series, targets=join(targets), target_markers=markers)
        return series

    @property
    def rows(self) -> int:
        return len(self.log.records)

    @cached_property
    def _laid(self) -> Laid:
        records = self.log.records
        return Timeline(self.cadence, self.markers).lay(
            records.values, records.seconds, records.offsets
        )

    @cached_property
    def steps(self) -> Steps:
        if self.by_sequence:
            return steps_of_sequences(self.log.records)
        steps, known = self._laid.steps, list(self.known)
        if not known:
            return steps
        columns = without_markers(steps.readings[:, known], self.markers[known]).astype(np.float32)
        # What follows a reset is from another time.
        parts = [looking_ahead(columns[part], self.horizon) for part in steps.segments()]
        return replace(steps, coming=np.concatenate(parts) if parts[1:] else parts[0])

    @cached_property
    def truth(self) -> Array:
        """(steps, inputs), NaN wherever nothing was measured."""
        truth = without_markers(self.steps.readings, self.markers)
        truth[self._laid.guessed] = np.nan
        return truth

    @cached_property
    def target_truth(self) -> Array:
        """(steps, targets), NaN wherever a target is not known."""
        assert self.targets is not None and self.target_markers is not None
        truth = np.full((len(self.steps), len(self.targets.names)), np.nan, np.float32)
        truth[self.steps.of_row] = without_markers(self.targets.records.values, self.target_markers)
        return truth

    @cached_property
    def segment_of_step(self) -> Array:
        return np.searchsorted(self.steps.resets, np.arange(len(self.steps)), side="right")

    def resets_among(self, steps: Array) -> Array:
        """The positions in `steps` where another segment starts."""
        return np.flatnonzero(np.diff(self.segment_of_step[steps], prepend=0))

    def step_of(self, row: int) -> int:
        return int(self.steps.of_row[row]) if row < self.rows else len(self.steps)

    def future(self, steps: Array, targets: Sequence[int] | Array, horizon: int, end: int) -> Array:
        """What followed each of `steps`: (..., targets * horizon), NaN past `end` or a reset.

        `targets` may have a row for each position on the last axis of `steps`.
        """
        ahead = steps[..., None, None] + np.arange(1, horizon + 1)
        ends = np.append(self.steps.resets, end)[self.segment_of_step[steps]]
        truth = self.truth[np.minimum(ahead, end - 1), np.asarray(targets)[..., None]]
        truth = np.where(ahead < np.minimum(ends, end)[..., None, None], truth, np.nan)
        return truth.reshape(*steps.shape, -1)

    def fingerprint(self, rows: int) -> str:
        """Recognises the same readings again, however the file was saved."""
        values = without_markers(self.log.records.values[:rows], self.markers).astype(np.float32)
        return hashlib.sha256(np.nan_to_num(values + 0, nan=np.inf).tobytes()).hexdigest()[:32]

    def summary(self) -> list[str]:
        lines = [f"{self.rows:,} rows of {', '.join(self.log.names)}", *self.log.notes]
        runs = f"{len(self.steps.resets):,} sequences"
        lines.append(
            runs if self.by_sequence else describe(self.cadence, self.steps, self._laid.guessed)
        )
        values = self.log.records.values
        absent = np.isnan(without_markers(values, self.markers)).sum(axis=0)
        for name, count, markers in zip(self.log.names, absent, self.markers, strict=True):
            if count:
                listed = " and ".join(f"{marker:g}" for marker in markers[~np.isnan(markers)])
                cause = f", counting {listed} as missing" if listed else ""
                lines.append(f"{count:,} missing in {name}{cause}")
        if self.targets:
            known = (~np.isnan(self.target_truth)).sum(axis=0)
            lines += [
                f"{n:,} known values of {name}"
                for name, n in zip(self.targets.names, known, strict=True)
            ]
        return lines


def steps_of_sequences(records: Records, current: str | None = None) -> Steps:
    """The records' last text is an id, and each new one starts afresh."""
    ids = np.concatenate([np.array([current]), records.texts[-1]])
    return replace(Steps.of(records.values), resets=np.flatnonzero(ids[1:] != ids[:-1]))


def _columns(log: Log, which: Array) -> Log:
    records = replace(log.records, values=log.records.values[:, which])
    return replace(log, names=tuple(np.array(log.names, object)[which]), records=records)
