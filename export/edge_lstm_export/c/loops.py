"""One fused loop as C statements."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import assert_never

import numpy as np

from edge_lstm_export.c.dense import DensePass, product_for, weight_bytes
from edge_lstm_export.c.isa import SCALAR, SCALAR_FLOAT, InstructionSet, Simd
from edge_lstm_export.c.labels import Labels
from edge_lstm_export.c.memory import Buffer, Tables, element_type, literal, plus, round_up
from edge_lstm_export.c.statements import Block, Call, Statement, counted_loop
from edge_lstm_export.plan import Plan, Task, Use, viewed
from firmware_ref.ir import arithmetic, ops
from firmware_ref.ir.bounds import Interval
from firmware_ref.ir.graph import MASK, Array, Value
from firmware_ref.ir.op import Op

_FEWEST_FOR_VECTORS = 4
_L1_SHARE = 16 << 10  # bytes of weights that stay in a small L1 beside all else
_FEWEST_SUMS = 8  # that keep the multiplier busy


@dataclass(frozen=True)
class Span:
    """Elements `first` to `end` of a task, `unroll` vectors to an iteration."""

    simd: Simd
    first: int
    end: int
    unroll: int = 1

    @property
    def step(self) -> int:
        return self.simd.lanes * self.unroll

    @property
    def iterations(self) -> int:
        return round_up(self.end - self.first, self.step) // self.step


def products_in(plan: Plan, task: Task) -> list[Use]:
    uses = [use for target in task.targets for use in (Use(target, 0), *plan.uses(target))]
    made = [use for use in uses if use.value not in plan.stored or use.value in task.targets]
    return list(dict.fromkeys(use for use in made if use.value.op == Op.DENSE and not use.whole))


def weight_bytes_of(products: list[Use], simd: Simd) -> int:
    return sum(weight_bytes(dense, simd) for dense in {use.value for use in products})


def spans_of(plan: Plan, task: Task, isa: InstructionSet) -> list[Span]:
    target, products = task.targets[0], products_in(plan, task)
    size, integer = target.size, plan.graph.is_integer(target) and target.op != Op.QUANTIZE
    simd, scalar = (isa.integers, SCALAR) if integer else (isa.floats, SCALAR_FLOAT)
    if products:
        # As many independent sums as registers hold, to hide the multiplier's latency.
        sums = simd.sums_per_vector * max(
            sum(p.value is q.value for q in products) for p in products
        )
        vectors = round_up(size, simd.lanes) // simd.lanes
        most = max(simd.accumulators // sums, 1)
        if isa.small_cache:
            per_vector = weight_bytes_of(products, simd) // vectors
            most = min(most, max(_L1_SHARE // per_vector, _FEWEST_SUMS // sums, 1))
        return [Span(simd, 0, size, max(n for n in range(1, most + 1) if vectors % n == 0))]
    if size < _FEWEST_FOR_VECTORS:
        return [Span(scalar, 0, size)]
    if integer:
        return [Span(simd, 0, size)]
    whole = size - size % simd.lanes  # the caller's arrays are not padded
    return [s for s in (Span(simd, 0, whole), Span(scalar, whole, size)) if s.first < s.end]


@dataclass(kw_only=True)
class LoopWriter:
    plan: Plan
    task: Task
    span: Span
    buffers: Mapping[Value, Buffer]
    tables: Tables
    labels: Labels
    ranges: Mapping[Value, Interval]
    before: list[Statement] = field(default_factory=list)  # runs once, ahead of the loop
    body: list[Statement] = field(default_factory=list)
    known: dict[tuple[Value, int], str] = field(default_factory=dict)
    goal: str = ""  # the labelled value that is being made

    def write(self, each_step: str, backwards: str, *, small_cache: bool) -> list[Statement]:
        """`each_step` heads a loop to repeat this one in. `backwards` alternates between steps."""
        span, rows = self.span, self.task.targets[0].rows
        offsets = [span.first + vector * span.simd.lanes for vector in range(span.unroll)]
        self._write_products(offsets)
        stores = [self._store(target, at) for at in offsets for target in self.task.targets]
        lines = [*self.body, *stores]

        def repeated(body: list[Statement]) -> list[Statement]:
            body = [counted_loop("row", rows, body)] if rows > 1 else body
            return [Block(each_step, body)] if each_step else body

        large = weight_bytes_of(products_in(self.plan, self.task), span.simd) > _L1_SHARE
        if span.iterations > 1 and small_cache and large:
            # Every row and step uses an iteration's weights while they are in L1. Steps alternate
            # direction, so that each starts on the weights that the last one left there.
            index = f"{backwards} ? {span.iterations - 1} - n : n" if backwards else "n"
            lines = [f"const size_t i = {index};", *repeated([*self.before, *lines])]
            return [counted_loop("n", span.iterations, lines)]
        if span.iterations > 1:
            lines = [counted_loop("i", span.iterations, lines)]
        lines = repeated([*self.before, *lines])
        return lines if len(lines) == 1 and isinstance(lines[0], Block) else [Block("", lines)]

    @property
    def _index(self) -> str:
        if self.span.iterations == 1:
            return ""
        return "i" if self.span.step == 1 else f"i * {self.span.step}"

    def _element(self, value: Value, offset: int, *, write: bool = False) -> str:
        buffer, span = self.buffers[value], self.span
        extent = (span.iterations - 1) * span.step + span.simd.lanes
        return buffer.at(offset, extent, self._row(value), self._index, write=write)

    def _row(self, value: Value) -> str:
        return self.buffers[value].row("row") if self.task.targets[0].rows > 1 else ""

    def _bits(self, value: Value) -> str:
        return str(value.format.bits) if self.plan.graph.is_integer(value) else ""

    def _store(self, target: Value, offset: int) -> str:
        made, to = self._made(target, offset), self._element(target, offset, write=True)
        return f"{self.span.simd.prefix}_store{self._bits(target)}({to}, {made});"

    def _write_products(self, offsets: list[int]) -> None:
        products, simd = products_in(self.plan, self.task), self.span.simd
        for dense in dict.fromkeys(use.value for use in products):
            starts = sorted({p.offset + at for p in products if p.value is dense for at in offsets})
            one = DensePass(
                dense,
                simd,
                offsets=tuple(starts),
                size=self.span.end,
                step=self.span.step,
                name=self.tables.names.fresh(f"{self.labels.name(dense)}_rows"),
                table=self.labels.table_name(dense),
                meaning=self.labels.product(dense),
            )
            index = "i" if self.span.iterations > 1 else ""
            lines, results = one.write(self.tables, *self._operand(dense, one.columns), index)
            self.body += lines
            for start, result in zip(starts, results, strict=True):
                self._define(dense, start, self._saturated(dense, result))

    def _operand(self, dense: Value, columns: int) -> tuple[str, str]:
        """Where the product's input is, and what its sums start from if not 0."""
        source, simd = viewed(dense.inputs[0]), self.span.simd
        pointer = self.buffers[source.value].at(source.offset, columns, self._row(source.value))
        product = product_for(dense, simd)
        if not product.prepared:
            return pointer, ""
        copy = self.tables.names.fresh(f"{self.labels.name(dense)}_operand")
        prepare = (
            f"{simd.prefix}_prepare{dense.inputs[0].format.bits}({copy}, {pointer}, {columns});"
        )
        start = f"{copy}_start" if product.weight_offset else ""
        self.before.append(f"ALIGNED {product.prepared} {copy}[{columns}];")
        text = f"const {simd.prefix}_sum {start} = {prepare}" if start else prepare
        self.before.append(Call(text, columns))
        return copy, start

    def _define(self, value: Value, offset: int, expression: str) -> str:
        name = self.tables.names.fresh(self.labels.name(value, self.goal))
        kind = "mask" if value.format == MASK else "value"
        self.body.append(f"const {self.span.simd.prefix}_{kind} {name} = {expression};")
        self.known[value, offset] = name
        return name

    def _get(self, value: Value, offset: int) -> str:
        if (value, offset) in self.known:
            return self.known[value, offset]
        if value in self.plan.stored and value not in self.task.targets:
            load = f"{self.span.simd.prefix}_load{self._bits(value)}"
            return self._define(value, offset, f"{load}({self._element(value, offset)})")
        return self._made(value, offset)

    def _made(self, value: Value, offset: int) -> str:
        if (value, offset) in self.known:
            return self.known[value, offset]
        outer, self.goal = self.goal, self.labels.given.get(value, self.goal)
        name = self._computed(value, offset)
        self.goal = outer
        return name

    def _computed(self, value: Value, offset: int) -> str:
        graph = self.plan.graph
        match value.op:
            case (
                Op.READINGS | Op.STATE | Op.CONCAT | Op.TAKE | Op.RETIRE | Op.RESHAPE | Op.CYCLE
                | Op.DENSE
            ):  # fmt: skip
                raise ValueError(f"{value.op} must be made before the loop's other values")
            case Op.SLICE | Op.OLDEST:
                return self._get(value.inputs[0], offset + value.start)
            case Op.CONSTANT:
                return self._constant(
                    self.labels.name(value), value.arrays["values"], offset, value
                )
            case Op.SPREAD:
                source = viewed(value.inputs[0])
                one = f"*({self.buffers[source.value].at(source.offset, 1)})"
                made = self._call("splat", one)
            case Op.QUANTIZE:
                ends = (literal(np.float32(end)) for end in arithmetic.clamp_range(graph, value))
                made = self._call("clamp", self._converted(value, offset), *ends)
            case Op.DEQUANTIZE:
                made = self._converted(value, offset)
            case Op.STEP:
                height = str(ops.step_height(value)) if graph.integer else "1.0f"
                made = self._call("if_positive", *self._inputs(value, offset), height)
            case Op.TANH if graph.integer:
                stretch = str(ops.tanh_stretch(value.inputs[0].format))
                made = self._call("tanh", *self._inputs(value, offset), stretch)
            case Op.MUL if graph.is_integer(value):
                made = self._saturated(value, self._integer_mul(value, offset))
            case (
                Op.ADD | Op.SUB | Op.MUL | Op.DIV | Op.MAXIMUM | Op.MINIMUM | Op.SIGMOID | Op.TANH
                | Op.BELOW | Op.EQUAL | Op.SELECT
            ):  # fmt: skip
                made = self._saturated(value, self._call(value.op, *self._inputs(value, offset)))
            case _:
                assert_never(value.op)
        return self._define(value, offset, made)

    def _call(self, primitive: str, *arguments: str) -> str:
        return f"{self.span.simd.prefix}_{primitive}({', '.join(arguments)})"

    def _inputs(self, value: Value, offset: int) -> list[str]:
        return [self._get(source, offset) for source in value.inputs]

    def _converted(self, value: Value, offset: int) -> str:
        (x,) = self._inputs(value, offset)
        factor = arithmetic.conversion_factor(self.plan.graph, value)
        return self._call(
            "mul", x, self._constant(f"{self.labels.name(value)}_gain", factor, offset)
        )

    def _integer_mul(self, value: Value, offset: int) -> str:
        """`gate` is a quicker product, for a second factor that is never negative."""
        factors, shift = self._inputs(value, offset), ops.mul_shift(value)
        never_negative = [self.ranges[source].low >= 0 for source in value.inputs]
        if any(never_negative) and (shift == 15 or shift > 16):
            return self._call(
                "gate", *(factors if never_negative[1] else factors[::-1]), str(shift)
            )
        return self._call("mul", *factors, str(shift))

    def _saturated(self, value: Value, expression: str) -> str:
        simd, format = self.span.simd, value.format
        if value not in self.ranges or self.ranges[value] == self.ranges[value].within(format):
            return expression
        if format.bits == 16 and (simd.saturates or self._feeds_only_activations(value)):
            return expression
        return f"{simd.prefix}_saturate{format.bits}({expression})"

    def _feeds_only_activations(self, value: Value) -> bool:
        """Scalar activations clamp their input anyway."""
        users = [user for user in self.plan.graph.values if value in user.inputs]
        activations = (
            u.op in (Op.SIGMOID, Op.TANH) or (u.op == Op.SLICE and self._feeds_only_activations(u))
            for u in users
        )
        return value.op in (Op.ADD, Op.SLICE) and value not in self.plan.stored and all(activations)

    def _constant(self, name: str, numbers: Array, offset: int, like: Value | None = None) -> str:
        p, span = self.span.simd.prefix, self.span
        used = numbers[offset : offset + span.end - span.first]
        if len(used) and (used == used[0]).all():
            return f"{p}_splat({literal(used[0])})"
        ctype = element_type(self.plan.graph, like) if like else "float"
        padding = max(offset + span.iterations * span.step - len(numbers), 0)
        table = self.tables.add(name, ctype, np.pad(numbers, (0, padding)))
        pointer = plus(table, self._index, offset)
        return f"{p}_load{self._bits(like) if like else ''}({pointer})"
