"""Names and comments that let a person follow the generated C.

A graph labels only a few of its values. Each other one is named after the labelled value that it
goes into, so the sum before the forget gate is `forget_gate_sum`.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from firmware_ref.ir.graph import CellSpan, Graph, Value, ancestors
from firmware_ref.ir.op import Op

_RESULT_OF = {Op.ADD: "sum", Op.SUB: "difference", Op.MUL: "product", Op.DIV: "ratio"}
_RESULT_OF |= {Op.CONCAT: "joined", Op.TAKE: "picked", Op.SELECT: "choice"}
_CONSTANT_IN = {Op.ADD: "offset", Op.SUB: "offset", Op.MUL: "factor", Op.DIV: "divisor"}
_CONSTANT_IN |= {Op.BELOW: "limit", Op.MAXIMUM: "floor", Op.MINIMUM: "ceiling", Op.EQUAL: "marker"}
_LONGEST_INDEX_NAME = 28


@dataclass(frozen=True)
class Layer:
    values: frozenset[Value]
    description: str


class Labels:
    """`cells` are the float twin's, since an integer graph does not say where its layers are."""

    def __init__(self, graph: Graph, cells: Sequence[CellSpan] = ()) -> None:
        self._graph, self.given = graph, _given_labels(graph)
        self._users: dict[Value, list[Value]] = {value: [] for value in graph.values}
        for value in graph.values:
            for source in value.inputs:
                self._users[source].append(value)
        self._goals: dict[Value, str] = {}
        for value in reversed(graph.values):
            users = self._users[value]
            goal = self._goals[users[0]] if users else "unused"
            self._goals[value] = self.given.get(value, goal)
        self._recurrent = [self._recurrent_layer(n, cell) for n, cell in enumerate(cells, 1)]
        self.layers = list(dict.fromkeys(filter(None, map(self._layer_of, graph.values))))

    def name(self, value: Value, goal: str = "") -> str:
        """`goal` is the labelled value that it goes into, where the caller knows which."""
        if value in self.given:
            return self.given[value]
        if value.op == Op.CONSTANT and self._users[value]:
            user = self._users[value][0]
            other = next((self.given[v] for v in user.inputs if v in self.given), None)
            subject = self.given.get(user) or other or self._goals[user]
            return f"{subject}_{_CONSTANT_IN.get(user.op, 'constant')}"
        return f"{goal or self._goals[value]}_{_RESULT_OF.get(value.op, value.op)}"

    def table_name(self, value: Value) -> str:
        """For the constants of a product. Cells label theirs alike, so it has the layer too."""
        numbers = (n for n, layer in enumerate(self._recurrent, 1) if value in layer.values)
        return "".join(f"layer{number}_" for number in numbers) + self.name(value)

    def shape(self, value: Value) -> str:
        """Such as `int8[32] scale 2^-7`."""
        extents = "".join(f"[{extent}]" for extent in value.shape)
        if not self._graph.is_integer(value):
            return f"float{extents}"
        fraction, exponent = math.frexp(value.format.scale)
        unit = f"2^{exponent - 1}" if fraction == 0.5 else f"1/{1 / value.format.scale:.6g}"
        return f"int{value.format.bits}{extents} scale {unit}"

    def product(self, dense: Value) -> str:
        weights = f"{dense.size} x {dense.inputs[0].size} {self._graph.precision} weights"
        return f"{weights}, from {self.shape(dense.inputs[0])} to {self.shape(dense)}"

    def _recurrent_layer(self, number: int, cell: CellSpan) -> Layer:
        names = [state.name for state in cell.states]
        states = [state for state in self._graph.states if state.name in names]
        products = [value for value in self._graph.values if value.op == Op.DENSE]
        values = ancestors((state.after for state in states), stop=products)
        lines = [
            f"Layer {number}: {cell.cell}, {cell.input.size} inputs, {cell.output.size} units.",
            *(f"  {self.name(v)}: {self.product(v)}" for v in values if v in products),
            *(f"  state {state.name}: {self.shape(state.before)}" for state in states),
        ]
        return Layer(frozenset(v for v in values if v.inputs), "\n".join(lines))

    def _layer_of(self, value: Value) -> Layer | None:
        if layer := next((layer for layer in self._recurrent if value in layer.values), None):
            return layer
        if value.op == Op.DENSE:
            return Layer(frozenset([value]), f"Dense {self.name(value)}: {self.product(value)}.")
        if value.op in (Op.QUANTIZE, Op.DEQUANTIZE):
            side = "Input" if value.op == Op.QUANTIZE else "Output"
            change = f"{self.shape(value.inputs[0])} to {self.shape(value)}"
            return Layer(frozenset([value]), f"{side} conversion: {change}.")
        return None


def _given_labels(graph: Graph) -> dict[Value, str]:
    """The graph's own, and those that follow from a value's place in it."""
    labels = {graph.result: "result"}
    for value in graph.values:
        if value.op == Op.DEQUANTIZE:
            labels |= {value.inputs[0]: "outputs", value: labels.get(value, "converted")}
    for state in graph.states:
        aged = state.after.op == Op.RETIRE
        labels[state.after] = f"{'aged' if aged else 'next'}_{state.name}"
        if aged:
            labels[state.after.inputs[0]] = f"next_{state.name}"
    return labels | {value: value.name for value in graph.values if value.name}


def index_names(columns: Iterable[str]) -> list[str]:
    """A distinct piece of a macro's name for each column: its ASCII words, or else its position."""
    words = ["_".join(re.findall(r"[A-Za-z0-9]+", column)).upper() for column in columns]
    # The end is what tells a column's forecasts apart, so a long name loses its middle.
    half = _LONGEST_INDEX_NAME // 2
    words = [
        word if len(word) <= 2 * half else f"{word[:half].rstrip('_')}_{word[-half:].lstrip('_')}"
        for word in words
    ]
    names: dict[str, None] = {}
    plain = set(words)
    for position, word in enumerate(words):
        name = word
        while not name or name in names or (name != word and name in plain):
            name = f"{name}_{position}".lstrip("_")
        names[name] = None
    return list(names)


def comment_text(text: str) -> str:
    """Users' text with nothing left that could end a comment, continue a line or be a trigraph."""
    return re.sub(r"[^A-Za-z0-9 _.,:;()\[\]%+=<>-]", "_", text)
