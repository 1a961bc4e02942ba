"""A list of TFLite operators, and the reshaping and constants that go between them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tflite

from edge_lstm_export.tflite.flatbuffer import Operator, Tensor

# Values are matrices with a row for each window. CONV_2D and MAX_POOL_2D need them as images, of
# shape (1, 1, rows, size). A value stays an image for as long as it can, which saves RESHAPEs.
MATRIX, IMAGE = 2, 4

_UNIT_STRIDE = {"Padding": tflite.Padding.VALID, "StrideW": 1, "StrideH": 1}
_OPTIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "ADD": ("AddOptions", {"PotScaleInt16": False}),
    "SUB": ("SubOptions", {"PotScaleInt16": False}),
    "DIV": ("DivOptions", {}),
    "MUL": ("MulOptions", {}),
    "CONCATENATION": ("ConcatenationOptions", {}),
    "GATHER": ("GatherOptions", {}),
    "SPLIT": ("SplitOptions", {}),
    "FULLY_CONNECTED": ("FullyConnectedOptions", {}),
    "CONV_2D": ("Conv2DOptions", _UNIT_STRIDE),
    "MAX_POOL_2D": ("Pool2DOptions", _UNIT_STRIDE),
}


class Builder:
    def __init__(self) -> None:
        self.operators: list[Operator] = []
        self._constants: dict[tuple[Any, ...], Tensor] = {}
        self._in_other_rank: dict[Tensor, Tensor] = {}

    def constant(self, numbers: Any, dtype: Any = np.int32, scales: Any = ()) -> Tensor:
        """Equal constants are one tensor, since each costs RAM in TFLite Micro."""
        data = np.asarray(numbers, dtype)
        tensor = Tensor(data.shape, data.dtype, tuple(np.array(scales, "f4").tolist()), data)
        key = data.shape, data.dtype, tensor.scales, data.tobytes()
        return self._constants.setdefault(key, tensor)

    def filled(self, numbers: Any, like: Tensor) -> Tensor:
        """A constant with one row."""
        return self.constant(np.broadcast_to(numbers, (1, like.size)), like.dtype, like.scales)

    def add(
        self, code: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor], **options: Any
    ) -> Tensor:
        """Adds an operator, and returns its first output."""
        table, usual = _OPTIONS.get(code, ("", {}))
        self.operators.append(Operator(code, inputs, outputs, table, usual | options))
        return outputs[0]

    def elementwise(
        self, code: str, *inputs: Tensor, like: Tensor | None = None, **options: Any
    ) -> Tensor:
        """The result has the type and scale of `like`, or else of the first input."""
        inputs = self.in_one_rank(inputs)
        shape = np.broadcast_shapes(*(x.shape for x in inputs))
        return self.add(code, inputs, [(like or inputs[0]).blank(shape)], **options)

    def concatenated(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        """`axis` counts from the end."""
        parts = self.in_one_rank(parts)
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return self.add("CONCATENATION", parts, [parts[0].blank(shape)], Axis=len(shape) + axis)

    def sliced(self, x: Tensor, rows: range, columns: range) -> Tensor:
        extra = len(x.shape) - MATRIX
        start = self.constant([0] * extra + [rows.start, columns.start])
        shape = [1] * extra + [len(rows), len(columns)]
        return self.add("SLICE", [x, start, self.constant(shape)], [x.blank(shape)])

    def split(self, x: Tensor, count: int) -> list[Tensor]:
        parts = [x.blank((*x.shape[:-1], x.size // count)) for _ in range(count)]
        self.add("SPLIT", [self.constant([len(x.shape) - 1]), x], parts, NumSplits=count)
        return parts

    def in_one_rank(self, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """The rank that takes the fewest RESHAPEs now, and images if that is a tie."""

        def reshapes(rank: int) -> int:
            unready = (x for x in tensors if x.data is None and x not in self._in_other_rank)
            return sum(len(x.shape) != rank for x in unready)

        ranks = {len(x.shape) for x in tensors if x.data is None} or {len(tensors[0].shape)}
        rank = min(sorted(ranks, reverse=True), key=reshapes)
        return tuple(self.in_rank(x, rank) for x in tensors)

    def in_rank(self, x: Tensor, rank: int) -> Tensor:
        if len(x.shape) == rank:
            return x
        if x not in self._in_other_rank:
            other = self.reshaped(x, (1,) * (rank - MATRIX) + x.shape[-MATRIX:])
            self._in_other_rank |= {x: other, other: x}
        return self._in_other_rank[x]

    def reshaped(self, x: Tensor, shape: tuple[int, ...]) -> Tensor:
        if x.data is not None:
            return self.constant(x.data.reshape(shape), x.dtype, x.scales)
        return self.copied(x, x.blank(shape))

    def relabelled(self, x: Tensor, scale: float) -> Tensor:
        """The same integers under another scale."""
        if x.scales == (scale,):
            return x
        if x.data is not None:
            return self.constant(x.data, x.dtype, [scale])
        return self.copied(x, replace(x.blank(x.shape), scales=(scale,)))

    def copied(self, x: Tensor, to: Tensor) -> Tensor:
        return self.add("RESHAPE", [x, self.constant(to.shape)], [to])
