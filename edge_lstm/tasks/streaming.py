"""The part of a task that `stream` needs, kept apart from `Task` so that it starts quickly."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from edge_lstm.data import names
from firmware_ref import Model
from firmware_ref.ir.graph import Array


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

    def by_row(self, model: Model, results: Array, before: Sequence[float]) -> Array:
        """Results as they are printed, where a row may be several steps or none.

        `before` is the result of the row before these, if there was one.
        """
        return results

    def alarm_output(self, model: Model) -> int | None:
        """The output that is worth printing even while no reading comes."""
        return None

    def sequence_column(self, model: Model) -> re.Pattern[str] | None:
        """The column, if the data has it, in which a new value resets the state."""
        return names.exactly(model.training.sequence) if model.training.sequence else None
