"""A forecaster's printed line."""

from __future__ import annotations

import itertools
from typing import Any

from edge_lstm.tasks.streaming import Slot, Streaming
from firmware_ref import Model
from firmware_ref.heads.forecast import Forecast
from firmware_ref.heads.forecaster import Forecaster
from firmware_ref.heads.readout import Readout

ForecastingHead = Forecaster | Forecast | Readout


class ForecastStreaming(Streaming):
    def line(self, model: Model) -> dict[str, Any]:
        head = model.network.output
        assert isinstance(head, ForecastingHead)
        slots, steps = map(Slot, itertools.count()), range(head.horizon)
        return {
            part: {name: [next(slots) for _ in steps] for name in head.names(model.inputs)}
            for part in head.parts
        }

    def steps_ahead(self, model: Model) -> int:
        head = model.network.output  # a version 1 forecaster keeps its line as it was
        return head.horizon if isinstance(head, Forecaster | Readout) else 0


STREAMING = ForecastStreaming()
