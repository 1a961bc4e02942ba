"""A regressor's printed line."""

from __future__ import annotations

import itertools
from typing import Any

from edge_lstm.tasks.streaming import Slot, Streaming
from firmware_ref import Model
from firmware_ref.heads.estimator import Estimator
from firmware_ref.heads.readout import Readout


class RegressStreaming(Streaming):
    def line(self, model: Model) -> dict[str, Any]:
        head = model.network.output
        assert isinstance(head, Estimator | Readout)
        slots = map(Slot, itertools.count())
        return {part: {name: next(slots) for name in head.labels} for part in head.parts}


STREAMING = RegressStreaming()
