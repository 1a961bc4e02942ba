"""One step of a model as a small typed graph, which every back end translates."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from firmware_ref.cadence import Cadence
from firmware_ref.ir.op import Op

Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True)
class Format:
    """How a value is held. A fixed-point value means `integer * scale` and saturates at `bits`."""

    name: str = field(compare=False)
    scale: float
    bits: int = 16

    @property
    def fixed(self) -> bool:
        return self.bits in (8, 16)

    @property
    def lowest(self) -> int:
        return -(1 << (self.bits - 1))

    @property
    def highest(self) -> int:
        return (1 << (self.bits - 1)) - 1


FLOAT = Format("float", 1.0, 32)
MASK = Format("mask", 1.0, 1)
GATE = Format("gate", 1 / 3072)  # the activation table's own grid
UNIT = Format("unit", 2.0**-15)  # what sigmoid and tanh return


@dataclass(frozen=True, eq=False)
class Value:
    """A vector, and the op that makes it. Build values with `firmware_ref.ir.ops`."""

    op: Op
    size: int
    format: Format
    inputs: tuple[Value, ...] = field(default=(), repr=False)
    arrays: Mapping[str, Array] = field(default_factory=dict, repr=False)
    start: int = 0  # where a slice begins
    name: str = ""  # of a state, or a label for people who read an export
    rows: int = 1  # more than 1 where the same weights serve several windows or channels

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,) if self.rows == 1 else (self.rows, self.size)


@dataclass(frozen=True)
class State:
    """A vector kept between steps. It is all zeros after a reset."""

    before: Value
    after: Value

    @property
    def name(self) -> str:
        return self.before.name


@dataclass(frozen=True)
class Span:
    """Where a layer that keeps state lies in a graph."""

    input: Value
    states: tuple[State, ...]
    output: Value


@dataclass(frozen=True)
class CellSpan(Span):
    """A recurrent layer of a float graph, for runtimes with a fused operator."""

    cell: str
    weights: Mapping[str, Array]


@dataclass(frozen=True, eq=False)
class Signature:
    """What users call a graph's inputs and outputs, which model it is of, and how it is fed."""

    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    model_id: str = ""
    known: tuple[str, ...] = ()  # the inputs whose coming values a caller can give
    cadence: Cadence = field(default_factory=Cadence)
    markers: Array | None = None  # for each input, the numbers that mean "no reading"
    warm_up: int = 0  # steps
    untimed_warm_up: int = 0  # for a stream that has not been told the time
    episode: tuple[int, int] | None = None  # the outputs that are an alarm, and its first step


@dataclass(frozen=True, eq=False)
class Graph:
    """readings, state -> result, state.

    In an integer graph, fixed-point values are integers. Its float twin has the same ops and
    formats, but holds real numbers and does not round.
    """

    readings: Value
    result: Value
    states: tuple[State, ...]
    integer: bool
    cells: tuple[CellSpan, ...] = ()
    signature: Signature = field(default_factory=Signature)

    @cached_property
    def values(self) -> tuple[Value, ...]:
        """Every value, each after its inputs."""
        sources = [self.readings, *(state.before for state in self.states)]
        return ancestors([*sources, self.result, *(state.after for state in self.states)])

    @cached_property
    def digest(self) -> str:
        """Differs between any two graphs that compute differently."""
        number = {value: index for index, value in enumerate(self.values)}
        ends = [number[self.result], *(number[state.after] for state in self.states)]
        digest = hashlib.sha256(f"{self.integer}{ends}".encode())
        for value in self.values:
            facts = value.op.value, value.shape, value.format.scale, value.format.bits, value.start
            digest.update(f"{facts}{[number[source] for source in value.inputs]}".encode())
            for _, array in sorted(value.arrays.items()):
                digest.update(array.tobytes())
        return digest.hexdigest()[:32]

    @property
    def precision(self) -> str:
        return "int8" if self.integer else "float32"

    @property
    def multiply_adds(self) -> int:
        return sum(v.rows * v.arrays["weights"].size for v in self.values if v.op == Op.DENSE)

    def is_integer(self, value: Value) -> bool:
        return self.integer and value.format.fixed

    def dtype(self, value: Value) -> np.dtype[Any]:
        """The type in which the value is stored, and in which state is passed in and out."""
        if value.format == MASK:
            return np.dtype(np.bool_)
        return np.dtype(np.int16 if self.is_integer(value) else np.float32)

    def returning(self, result: Value) -> Graph:
        """The same step with another result, keeping only the state that it depends on."""
        roots, states = [result], list[State]()
        while True:
            needed = set(ancestors(roots))
            reached = [state for state in self.states if state.before in needed]
            if len(reached) == len(states):
                return Graph(self.readings, result, tuple(states), self.integer)
            states = reached
            roots = [result, *(state.after for state in states)]

    def rewritten(
        self, change: Callable[[Value, tuple[Value, ...]], Value], *, integer: bool
    ) -> Graph:
        """`change` takes each value and its new inputs, and gives the value that replaces it."""
        new: dict[Value, Value] = {}
        for value in self.values:
            new[value] = change(value, tuple(new[source] for source in value.inputs))

        def relinked(states: Iterable[State]) -> tuple[State, ...]:
            return tuple(State(new[state.before], new[state.after]) for state in states)

        cells = tuple(
            replace(
                cell, input=new[cell.input], states=relinked(cell.states), output=new[cell.output]
            )
            for cell in (() if integer else self.cells)
        )
        return Graph(new[self.readings], new[self.result], relinked(self.states), integer, cells)


def ancestors(roots: Iterable[Value], stop: Iterable[Value] = ()) -> tuple[Value, ...]:
    """The roots and all that they are made from, in dependency order, not looking past `stop`."""
    ordered: dict[Value, None] = {}
    boundary = set(stop)
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        value, expanded = pending.pop()
        if value in ordered:
            continue
        if expanded or value in boundary:
            ordered[value] = None
        else:
            pending.append((value, True))
            pending.extend((source, False) for source in reversed(value.inputs))
    return tuple(ordered)
