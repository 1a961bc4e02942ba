"""The readings on which a float network is quantized, and the result is judged."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edge_lstm.data.series import Series
from edge_lstm.data.split import TRAINING, VALIDATION, Split
from edge_lstm.data.statistics import most_rows
from edge_lstm.engines import quickest_for
from firmware_ref.ir.graph import Array, Graph
from firmware_ref.steps import Steps

_MOST_VALIDATED = 50_000


@dataclass(frozen=True)
class CalibrationData:
    """The training and validation parts of a series. It never holds the test part."""

    series: Series
    steps: Steps
    validation: Array  # positions in `steps`
    in_series: Array  # the same, as positions in the series
    lead_in: int = 500  # steps replayed before the first that counts

    @classmethod
    def until(cls, series: Series, validation: int, end: int, outputs: int = 1) -> CalibrationData:
        """The steps before `end`. Those whose next step is `validation` or later validate."""
        chosen = np.arange(max(validation - 1, end - most_rows(outputs, _MOST_VALIDATED), 0), end)
        return cls(series, series.steps.between(0, end), chosen, chosen)

    @classmethod
    def of_split(cls, series: Series, split: Split, validation: Array) -> CalibrationData:
        kept = split.steps(TRAINING, VALIDATION)
        steps = Steps(series.steps.readings[kept], series.resets_among(kept), np.arange(len(kept)))
        return cls(series, steps, np.searchsorted(kept, validation), validation)

    def results(self, graph: Graph) -> Array:
        """At each validation step."""
        start = max(int(self.validation[0]) - self.lead_in, 0)
        steps = self.steps.between(start, len(self.steps))
        return np.asarray(steps.replay(quickest_for(graph, len(steps)))[self.validation - start])
