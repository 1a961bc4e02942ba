"""Tensors that record on a tape what is done with them. Readers write NumPy-like code over them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from edge_lstm.build.importing.tape import (
    Activation,
    Cell,
    Constant,
    Foreign,
    Linear,
    Operation,
    Reduction,
    Scaled,
    Softmax,
    Tape,
)
from firmware_ref.cells import CELLS
from firmware_ref.elementwise import Rectifier
from firmware_ref.ir.graph import Array
from firmware_ref.layers import Recurrent

ATTENTION = "attention (a product of two computed tensors)"


@dataclass(frozen=True, eq=False)
class Traced:
    tape: Tape
    ids: Array

    __array_ufunc__ = None  # so that `array + traced` comes here

    @property
    def shape(self) -> tuple[int, ...]:
        return self.ids.shape

    @property
    def ndim(self) -> int:
        return self.ids.ndim

    def moved(self, move: Callable[[Array], Any]) -> Traced:
        """`move` may rearrange, drop or repeat elements, but not compute."""
        return Traced(self.tape, np.asarray(move(self.ids)))

    def __getitem__(self, index: Any) -> Traced:
        return self.moved(lambda ids: ids[index])

    def reshape(self, *shape: int) -> Traced:
        return self.moved(lambda ids: ids.reshape(shape))

    def moveaxis(self, source: int, destination: int) -> Traced:
        return self.moved(lambda ids: np.moveaxis(ids, source, destination))

    def lifted(self, other: Tensor) -> Traced:
        """A constant gets ids too, so that it can be joined with this."""
        if isinstance(other, Traced):
            return other
        values = np.asarray(other, np.float32)
        return Traced(self.tape, self.tape.add(Constant(values), values.shape))

    def _then(self, operation: Operation, shape: Sequence[int] | None = None) -> Traced:
        ids = self.tape.add(operation, self.shape if shape is None else tuple(shape), self.ids)
        return Traced(self.tape, ids)

    def scaled(self, gain: Array | float, offset: Array | float) -> Traced:
        ids, gains, offsets = np.broadcast_arrays(
            self.ids, np.asarray(gain, float), np.asarray(offset, float)
        )
        return Traced(self.tape, ids)._then(Scaled(gains, offsets))

    def paired(self, how: str, other: Tensor) -> Traced:
        pairs = np.stack(np.broadcast_arrays(self.ids, self.lifted(other).ids), axis=-1)
        return Traced(self.tape, pairs).reduced(how, [-1])

    def __add__(self, other: Tensor) -> Traced:
        return self.paired("sum", other) if isinstance(other, Traced) else self.scaled(1, other)

    def __mul__(self, other: Tensor) -> Traced:
        return self.paired("product", other) if isinstance(other, Traced) else self.scaled(other, 0)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Traced:
        return self.scaled(-1, 0)

    def __sub__(self, other: Tensor) -> Traced:
        return self + -other

    def __rsub__(self, other: Array | float) -> Traced:
        return self.scaled(-1, other)

    def __truediv__(self, other: Tensor) -> Traced:
        return self * (1 / other)

    def __rtruediv__(self, other: Array | float) -> Traced:
        return self.foreign("a division by a computed tensor", np.reciprocal) * other

    def __matmul__(self, other: Traced | Array) -> Traced:
        if not isinstance(other, Traced) and other.ndim <= 2:
            weights = np.asarray(other.reshape(len(other), -1).T, np.float32)
            if self.shape[-1] != weights.shape[1]:
                raise ValueError(f"{self.shape[-1]} values meet weights for {weights.shape[1]}")
            product = self._then(Linear(weights), (*self.shape[:-1], len(weights)))
            return product if other.ndim == 2 else product[..., 0]
        other = self.lifted(other)
        shape = np.matmul(np.zeros(self.shape), np.zeros(other.shape)).shape
        ids = self.tape.add(Foreign(ATTENTION, np.matmul), shape, self.ids, other.ids)
        return Traced(self.tape, ids)

    def __rmatmul__(self, other: Array) -> Traced:
        if other.ndim > 2:
            return self.lifted(other) @ self
        return (
            self @ other.T if self.ndim == 1 else (self.moveaxis(-1, -2) @ other.T).moveaxis(-1, -2)
        )

    def extreme(self, how: str, other: Tensor) -> Traced:
        """The elementwise maximum or minimum."""
        if isinstance(other, Traced) or np.size(other) > 1:
            return self.paired(how, other)
        bound = float(np.asarray(other).item())
        return self.clipped(bound, None) if how == "maximum" else self.clipped(None, bound)

    def squashed(self, function: str) -> Traced:
        return self._then(Activation(function))

    def clipped(self, low: float | None, high: float | None) -> Traced:
        low, high = (None if x is None or abs(x) > 1e30 else float(x) for x in (low, high))
        return self._then(Activation(Rectifier(None, low, high)))

    def leaky(self, slopes: Array | float) -> Traced:
        each = np.broadcast_to(np.asarray(slopes, np.float32), self.shape)
        return self._then(Activation(Rectifier(each)))

    def softmax(self, axis: int = -1, *, log: bool = False) -> Traced:
        return self.moveaxis(axis, -1)._then(Softmax(log)).moveaxis(-1, axis)

    def reduced(self, how: str, axes: Sequence[int], *, keep: bool = False) -> Traced:
        """`how` is "mean" or one of `REDUCTIONS`. No axes means all."""
        chosen = [axis % self.ndim for axis in axes] or list(range(self.ndim))
        count = math.prod(self.shape[axis] for axis in chosen)
        rest = [size for axis, size in enumerate(self.shape) if axis not in chosen]
        x = self.moved(lambda ids: np.moveaxis(ids, chosen, range(-len(chosen), 0)))
        x = x.reshape(*rest, count)
        y = x._then(Reduction("sum" if how == "mean" else how), rest) if count > 1 else x[..., 0]
        y = y / count if how == "mean" else y
        return y.moved(lambda ids: np.expand_dims(ids, chosen)) if keep else y

    def foreign(
        self,
        name: str,
        function: Callable[[Array], Array] | None = None,
        shape: Sequence[int] | None = None,
    ) -> Traced:
        return self._then(Foreign(name, function), shape)

    def through(self, layer: Recurrent, start: Sequence[Tensor | None] = ()) -> list[Traced]:
        """(batch, time, inputs) to each of the cell's states, as (batch, time, units)."""
        batch, steps, width = self.shape
        if width != layer.input_weights.shape[1]:
            raise ValueError(f"{width} values meet a cell for {layer.input_weights.shape[1]}")
        given = [0.0 if state is None else state for state in start]
        starts = [
            np.broadcast_to(self.lifted(state).ids, (batch, layer.hidden))
            for state in given
            if any(isinstance(other, Traced) or np.any(other) for other in given)
        ]
        shape, results = (1 + CELLS[layer.cell].has_cell_state, steps, layer.hidden), {}
        for member, x in enumerate(self.ids):
            if x.tobytes() not in results:  # a file with a fixed batch gets one window many times
                own = [np.stack([state[member] for state in starts])] if starts else []
                results[x.tobytes()] = self.tape.add(Cell(layer), shape, x, *own)
        self.tape.batched |= len(results) > 1
        states = np.stack([results[x.tobytes()] for x in self.ids], axis=1)
        return [Traced(self.tape, ids) for ids in states]


Tensor: TypeAlias = Traced | Array | float


def rearranged(move: Callable[..., Any], tensors: Sequence[Tensor]) -> Any:
    """`move(*tensors)`, for a function that only moves elements. It may give several tensors."""
    some = next((tensor for tensor in tensors if isinstance(tensor, Traced)), None)
    if some is None:
        return move(*tensors)
    moved = move(*(some.lifted(tensor).ids for tensor in tensors))
    if isinstance(moved, list | tuple):
        return [Traced(some.tape, np.asarray(ids)) for ids in moved]
    return Traced(some.tape, np.asarray(moved))


def joined(tensors: Sequence[Tensor], axis: int) -> Any:
    return rearranged(lambda *parts: np.concatenate(parts, axis), tensors)
