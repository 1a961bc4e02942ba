"""An original with its data and the user's options: what translating and distilling start from."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edge_lstm.build.importing.naming import Meaning, target_scaler
from edge_lstm.build.importing.options import ImportOptions
from edge_lstm.build.importing.original import Original
from edge_lstm.build.importing.scale_check import check_scale
from edge_lstm.build.importing.scalers import Scaler, feature_scaling
from edge_lstm.build.importing.trial import Trial
from edge_lstm.data.series import Series
from edge_lstm.data.statistics import filled
from firmware_ref import EdgeLstmError
from firmware_ref.ir.graph import Array
from firmware_ref.scaling import Scaling


@dataclass(frozen=True)
class ImportJob:
    original: Original
    series: Series
    options: ImportOptions
    estimated: tuple[str, ...]  # the targets, if they are no inputs
    window: int | None  # 0 to stream; None if nothing says

    @property
    def length(self) -> int:
        """Of the windows that the original is run on."""
        return self.original.length_for(self.window)

    @cached_property
    def scaler(self) -> Scaler:
        return Scaler.of(self.options.scaler, self.original.inputs)

    @cached_property
    def scaling(self) -> Scaling:
        return feature_scaling(self.scaler, self.series.truth, self.series.markers)

    @cached_property
    def trial(self) -> Trial:
        return Trial.of(self.original, filled(self.series.truth), self.scaler, self.length)

    def error_against(self, answers: Array, meaning: Meaning, offsets: Array) -> float:
        """Of answers in the original's order, against the readings so many steps from each
        window's end, in standard deviations of the targets."""
        readings, targets = self.trial.readings, list(meaning.targets)
        back = target_scaler(
            Meaning("", (), meaning.targets), len(targets), self.scaler, self.options
        )
        said = answers.reshape(len(answers), -1, len(targets)) * back.scale + back.mean
        rows = (self.trial.ends.reshape(-1, 1) + offsets).clip(0, len(readings) - 1)
        usual = np.maximum(readings[:, targets].std(axis=0), 1e-30)
        return float(np.sqrt(np.mean(np.square((said - readings[rows][..., targets]) / usual))))

    def check_readings(self, answers: Array, meaning: Meaning) -> None:
        """`answers` are those of the trial that `meaning` is about."""
        original, fed = self.original, self.scaler.applied(self.trial.readings)
        if original.padding is not None and (fed == original.padding).all(axis=1).any():
            raise EdgeLstmError(
                f"the model skips rows in which every input is {original.padding:g}, as ours would "
                "not, and the data has such rows; leave them out, here and on the device"
            )
        if self.options.scaler is not None and self.scaler.is_identity:
            return  # the user says that it was trained on raw readings
        error = None
        if meaning.targets:
            error = self.error_against(answers, meaning, np.arange(1, meaning.horizon + 1))
        tape = original.recorded(self.length)
        check_scale(tape, self.trial, self.scaler, self.series.log.names, error)
