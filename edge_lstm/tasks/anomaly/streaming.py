"""A detector's printed line."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from edge_lstm.tasks.streaming import Slot, Streaming
from firmware_ref import Model
from firmware_ref.heads.anomaly import Monitor
from firmware_ref.heads.anomaly.head import OUTPUTS
from firmware_ref.heads.anomaly.statistics import REASONS
from firmware_ref.heads.detector import Detector
from firmware_ref.ir.graph import Array


class AnomalyStreaming(Streaming):
    def line(self, model: Model) -> dict[str, Any]:
        head = model.network.output
        assert isinstance(head, Monitor | Detector)
        choices = {"channel": [model.inputs[k] for k in head.targets], "reason": list(REASONS)}
        return {
            name: Slot(position, choices.get(name, ()), is_flag=name in ("alarm", "event"))
            for position, name in enumerate(model.outputs)
        }

    def by_row(self, model: Model, results: Array, before: Sequence[float]) -> Array:
        """The first row of an alarm is its event, whichever step it began at."""
        if (alarm := self.alarm_output(model)) is not None:
            alarms = np.append(before[alarm] if before else 0, results[:, alarm])
            results[:, OUTPUTS.index("event")] = np.diff(alarms) > 0
        return results

    def alarm_output(self, model: Model) -> int | None:
        return OUTPUTS.index("alarm") if isinstance(model.network.output, Monitor) else None


STREAMING = AnomalyStreaming()
