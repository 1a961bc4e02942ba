"""What the pieces of a network have in common: a stored name, and formats that are calibrated."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import ClassVar, Self, TypeAlias

import numpy as np

from firmware_ref.ir.graph import Array

# The values that a part asked `Tracing.observe` for, as (samples, size), over real readings.
Observed: TypeAlias = Mapping[str, Array]
PARTS: dict[str, type[Part]] = {}


class Part:
    """A frozen dataclass that model files can hold. `kind` is its name there, and never changes."""

    kind: ClassVar[str]

    def __init_subclass__(cls, kind: str = "") -> None:
        if kind:
            cls.kind, PARTS[kind] = kind, cls

    def calibrated(self, observed: Observed) -> Self:
        """The same weights, with formats that hold what was observed, and some more."""
        return self


def reach_for(numbers: Array, headroom: float = 4) -> float:
    """A power of two that the numbers stay well within."""
    return 2.0 ** math.ceil(math.log2(max(float(np.abs(numbers).max()) * headroom, 2.0**-6)))
