"""A detector's printed line."""

from __future__ import annotations

from typing import Any

from edge_lstm.tasks.streaming import Slot, Streaming
from firmware_ref import Model
from firmware_ref.heads.detector import Detector


class AnomalyStreaming(Streaming):
    def line(self, model: Model) -> dict[str, Any]:
        head = model.network.output
        assert isinstance(head, Detector)
        channels = [model.inputs[k] for k in head.targets]
        return {"score": Slot(0), "alarm": Slot(1, is_flag=True), "channel": Slot(2, channels)}


STREAMING = AnomalyStreaming()
