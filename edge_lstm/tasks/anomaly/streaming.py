"""A detector's printed line."""

from __future__ import annotations

from typing import Any

from edge_lstm.tasks.streaming import Slot, Streaming
from firmware_ref import Model
from firmware_ref.heads.anomaly import Monitor
from firmware_ref.heads.anomaly.statistics import REASONS
from firmware_ref.heads.detector import Detector


class AnomalyStreaming(Streaming):
    def line(self, model: Model) -> dict[str, Any]:
        head = model.network.output
        assert isinstance(head, Monitor | Detector)
        choices = {"channel": [model.inputs[k] for k in head.targets], "reason": list(REASONS)}
        return {
            name: Slot(position, choices.get(name, ()), is_flag=name in ("alarm", "event"))
            for position, name in enumerate(model.outputs)
        }


STREAMING = AnomalyStreaming()
