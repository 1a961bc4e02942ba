"""The interface of a head."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Self

from firmware_ref.ir.graph import Array, Value
from firmware_ref.parts import Observed, Part
from firmware_ref.tracing import Feature, HeadInput, Sensed, Tracing


class Head(Part, ABC):
    """All of a step that is particular to a task, made of ops so that every export has it."""

    @property
    @abstractmethod
    def task(self) -> str: ...

    @abstractmethod
    def output_labels(self, inputs: tuple[str, ...]) -> tuple[str, ...]:
        """A label for each value of the result."""

    @abstractmethod
    def trace(self, tracing: Tracing, given: HeadInput) -> Value:
        """The result. It calls `given.stack` once, and sets `tracing.learnt_from` and `head`."""

    @property
    def known_inputs(self) -> tuple[int, ...]:
        """The inputs whose coming values a caller can give."""
        return ()

    @property
    def episode_outputs(self) -> tuple[int, int] | None:
        """The positions of an alarm that lasts, and of the flag for its first step."""
        return None

    def features(self, tracing: Tracing, sensed: Sensed) -> list[Feature]:
        """Floats to convert along with the usual features; they return as `own_features`."""
        return []

    def parameters(self) -> dict[str, Array]:
        """The arrays that training may change."""
        return {}

    def with_formats(self, observed: Callable[[Part], Observed]) -> Self:
        """Calibrates the head. One that wraps another part calibrates that too."""
        return self.calibrated(observed(self))
