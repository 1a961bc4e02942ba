"""What ONNX, TFLite and Keras models share: inputs of stated shapes, and perhaps a passed state."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from edge_lstm.build.importing.errors import first_line
from edge_lstm.build.importing.original import USUAL_WINDOW, Original
from edge_lstm.build.importing.readers.layouts import heads_among, likeliest
from edge_lstm.build.importing.traced import Traced, rearranged
from firmware_ref import EdgeLstmError
from firmware_ref.ir.graph import Array

Shape: TypeAlias = tuple[int | None, ...]
# What the axes of the first input may be: batch, time and features; or time and features as one.
_ORDERS = {1: ("t",), 2: ("tf", "b*"), 3: ("btf", "tbf", "bft"), 4: ("b*f",)}


class Program(ABC):
    """A file's graph."""

    inputs: list[Shape]
    outputs: Sequence[Shape] = ()  # needed only if some may be the next state
    runtime: str = ""

    @abstractmethod
    def interpret(self, feeds: Sequence[Any]) -> list[Any]:
        """Its outputs, for inputs that are traced or constant."""

    def run(self, feeds: Sequence[Array]) -> list[Array]:
        """The same in its own `runtime`, if it names one."""
        raise NotImplementedError

    def states(self) -> dict[int, int]:
        """For each input that is a state, the output that is its next value."""

        def alike(a: Shape, b: Shape) -> bool:
            sizes = [[size for size in shape if size not in (None, 1)] for shape in (a, b)]
            return len(a) == len(b) and (sizes[0] == sizes[1] or not any(b))

        pairs: dict[int, int] = {}
        for given, shape in list(enumerate(self.inputs))[1:]:
            free = [k for k in range(len(self.outputs)) if k not in pairs.values()]
            fitting = [k for k in (*free[1:], *free[:1]) if alike(shape, self.outputs[k])]
            if fitting and len(free) > 1:
                pairs[given] = fitting[0]
        return pairs


@dataclass(frozen=True)
class Port:
    """An input that takes readings."""

    shape: Shape
    order: str
    features: int  # what the data offers it

    def size(self, axis: str) -> int | None:
        return self.shape[self.order.index(axis) if axis != "f" or "*" not in self.order else -1]

    @property
    def width(self) -> int:
        return (
            (self.size("f") or self.features)
            if "f" in self.order
            else 1
            if "t" in self.order
            else self.features
        )

    @property
    def batch(self) -> int:
        return (self.size("b") or 1) if "b" in self.order else 1

    @property
    def length(self) -> int | None:
        if "*" in self.order:
            return math.prod(size or 0 for size in self.shape[1:]) // self.width or None
        return self.size("t") if "t" in self.order else 1

    def arranged(self, window: Array) -> Array:
        x = window[None, -(self.length or len(window)) :].repeat(self.batch, axis=0)
        if "*" in self.order:
            return x.reshape(self.batch, *(size or -1 for size in self.shape[1:]))
        order = self.order + "".join(axis for axis in "btf" if axis not in self.order)
        x = x.transpose(["btf".index(axis) for axis in order])
        return x.reshape(x.shape[: len(self.order)])


class Fed(Original):
    """A program, and one way of feeding it."""

    def __init__(self, program: Program, order: str, features: int) -> None:
        self._program, self._states, self.runtime = program, program.states(), program.runtime
        first = Port(program.inputs[0], order, features)
        self._ports = {0: first} | {
            k: Port(shape, order if len(shape) == len(order) > 2 else "bf"[: len(shape)], 1)
            for k, shape in enumerate(program.inputs)
            if k and k not in self._states
        }
        self.inputs = sum(port.width for port in self._ports.values())
        if self._states:  # where any length would do, a few calls show that the state is carried
            self.window, self.steps_per_call = (
                0,
                first.length or (1 if order == "tf" else USUAL_WINDOW // 2),
            )
        elif first.length:
            self.window = self.length = max(port.length or 0 for port in self._ports.values())
        self._heads: list[int] = []

    def _drive(self, call: Callable[[list[Any]], list[Any]], readings: Any) -> list[Any]:
        shapes, length = (
            self._program.inputs,
            self.steps_per_call if self._states else readings.shape[0],
        )
        feeds: list[Any] = [np.zeros([size or 1 for size in shape], np.float32) for shape in shapes]
        results = []
        for start in range(0, readings.shape[0], length):
            column = 0
            for k, port in self._ports.items():
                own = readings[start : start + length, column : (column := column + port.width)]
                feeds[k] = rearranged(port.arranged, [own])
            outputs = call(feeds)
            for given, returned in self._states.items():
                feeds[given] = outputs[returned]
            outputs = [y for k, y in enumerate(outputs) if k not in self._states.values()]
            self._heads = self._heads or heads_among(outputs)
            results.append([self._first_of_batch(outputs[k]) for k in self._heads])
        by_head = zip(*(results if length == 1 else results[-1:]), strict=True)
        return [rearranged(lambda *calls: np.stack(calls), head) for head in by_head]

    def _first_of_batch(self, output: Any) -> Any:
        port = self._ports[0]
        axes = [k for k, size in enumerate(output.shape) if size == port.batch > 1]
        if not axes:
            return output
        return rearranged(
            partial(
                np.take,
                indices=0,
                axis=axes[-1]
                if port.order[0] == "t" and output.shape[0] == port.length
                else axes[0],
            ),
            [output],
        )

    def outputs(self, readings: Traced) -> Sequence[Traced]:
        return [
            readings.lifted(output) for output in self._drive(self._program.interpret, readings)
        ]

    def run(self, windows: Array) -> Array:
        if not self.runtime:
            return super().run(windows)
        try:
            outputs = [self._drive(self._program.run, window) for window in windows]
        except Exception as error:  # each runtime has exception classes of its own
            raise EdgeLstmError(
                f"{self.runtime} cannot run the model: {first_line(error)}"
            ) from error
        return np.array([np.concatenate(own, axis=None) for own in outputs])


def fed(program: Program, features: int, window: int | None, *, batch_first: bool = False) -> Fed:
    orders = _ORDERS.get(len(program.inputs[0]), ()) if program.inputs else ()
    if batch_first:
        orders = tuple(order for order in orders if order[0] == "b")
    if not orders:
        raise EdgeLstmError(f"cannot import a model with inputs of the shapes {program.inputs}")
    return likeliest((Fed(program, order, features) for order in orders), features, window)
