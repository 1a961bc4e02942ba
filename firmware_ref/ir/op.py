"""The closed set of ops.

Each back end matches on every member and ends in `assert_never`, so mypy names the places that a
new op must reach, and an op that is not handled raises.
"""

from __future__ import annotations

from enum import StrEnum, auto


class Op(StrEnum):
    """A member's value is its name in model files."""

    READINGS = auto()
    STATE = auto()
    CONSTANT = auto()
    SLICE = auto()
    OLDEST = auto()
    CONCAT = auto()
    TAKE = auto()
    RETIRE = auto()
    RESHAPE = auto()
    CYCLE = auto()
    SPREAD = auto()
    ADD = auto()
    SUB = auto()
    MUL = auto()
    DIV = auto()
    MAXIMUM = auto()
    MINIMUM = auto()
    STEP = auto()
    SIGMOID = auto()
    TANH = auto()
    BELOW = auto()
    EQUAL = auto()
    SELECT = auto()
    DENSE = auto()
    QUANTIZE = auto()
    DEQUANTIZE = auto()

    @property
    def is_source(self) -> bool:
        """The caller supplies it."""
        return self in (Op.READINGS, Op.STATE)

    @property
    def is_view(self) -> bool:
        """It is a stretch of its input, so it needs no memory of its own."""
        return self in (Op.SLICE, Op.OLDEST)

    @property
    def is_copy(self) -> bool:
        """It rearranges values, and computes none."""
        return self in (Op.CONCAT, Op.TAKE, Op.RETIRE, Op.RESHAPE, Op.CYCLE)

    @property
    def reads_whole_input(self) -> bool:
        """An element of the result may depend on any element of the input."""
        return self.is_copy or self in (Op.DENSE, Op.SPREAD, Op.OLDEST)
