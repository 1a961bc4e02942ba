"""A detector around an imported autoencoder."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from firmware_ref.heads.anomaly import Monitor
from firmware_ref.heads.anomaly import floats as f
from firmware_ref.heads.anomaly.head import LARGEST_SIGNAL
from firmware_ref.heads.readout import Readout
from firmware_ref.ir import ops
from firmware_ref.ir.graph import FLOAT, Value
from firmware_ref.tracing import HeadInput, Tracing

_ERROR = "rebuilding_error"


@dataclass(frozen=True, eq=False)
class Rebuilder(Monitor, kind="rebuilder"):
    """Where a forecaster's detector has the error of a prediction, this has that of the rebuilt
    window. Its predictor gives two rows for each target: the latest reading as it was rebuilt, and
    the mean absolute error over the window."""

    window: int = 1

    @property
    def ahead(self) -> tuple[int, ...]:
        return (1,)

    @property
    def delay_steps(self) -> int:
        return max(super().delay_steps, self.window // 2)

    def _products(self, tracing: Tracing, given: HeadInput) -> dict[str, Value]:
        assert isinstance(self.predictor, Readout)
        products, rows = super()._products(tracing, given), 1 + 2 * np.arange(len(self.targets))
        error = f.add(ops.take(products["rows"], rows), self.predictor.offset[rows])
        error = f.clipped(f.mul(error, self.gain), 0, LARGEST_SIGNAL)
        tracing.keep(ops.state(_ERROR, error.size, FLOAT), error)
        return products

    def _measures(
        self, tracing: Tracing, signal: Value, present: Value, settled: Value, errors: Value
    ) -> dict[str, tuple[Value, Value]]:
        error = next(state.after for state in tracing.states if state.name == _ERROR)
        filled = ops.state("window_filled", signal.size, FLOAT)
        count = tracing.keep(filled, f.minimum(f.add(filled, 1), self.window)).after
        counts = f.if_equal(count, self.window, f.when(present, settled, 0), 0)
        errors = ops.named("errors", f.when(counts, error, -1))
        return super()._measures(tracing, signal, present, settled, errors)
