"""A classifier's printed line."""

from __future__ import annotations

import re
from typing import Any

from edge_lstm.data import names
from edge_lstm.tasks.streaming import Slot, Streaming
from firmware_ref import Model
from firmware_ref.heads.classifier import Classifier


class ClassifyStreaming(Streaming):
    def line(self, model: Model) -> dict[str, Any]:
        head = model.network.output
        assert isinstance(head, Classifier)
        chances = {name: Slot(position) for position, name in enumerate(head.classes)}
        return {"label": Slot(len(head.classes), head.classes), "probabilities": chances}

    def sequence_column(self, model: Model) -> re.Pattern[str]:
        return super().sequence_column(model) or names.SEQUENCE


STREAMING = ClassifyStreaming()
