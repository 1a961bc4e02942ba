"""The part of a task that `stream` needs, kept apart from `Task` so that it starts quickly."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from edge_lstm.data import names
from firmware_ref import Model


@dataclass(frozen=True)
class Slot:
    """The place of one of a step's outputs in a printed line."""

    output: int
    choices: Sequence[str] = ()  # if given, the output is a position among these
    is_flag: bool = False


class Streaming(ABC):
    @abstractmethod
    def line(self, model: Model) -> dict[str, Any]:
        """The JSON object that is printed for a step, with a `Slot` for each value."""

    def steps_ahead(self, model: Model) -> int:
        """How many later steps a result is about."""
        return 0

    def sequence_column(self, model: Model) -> re.Pattern[str] | None:
        """The column, if the data has it, in which a new value resets the state."""
        return names.exactly(model.training.sequence) if model.training.sequence else None
