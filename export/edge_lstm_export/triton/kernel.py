"""An integer graph as one Triton kernel that replays many streams.

It follows the C generator's plan. A program owns a block of streams; what the plan stores lives
in that block's rows of a scratch array, and the rest stays in registers.
"""

from __future__ import annotations

from typing import assert_never

import numpy as np

from edge_lstm_export.c.memory import round_up
from edge_lstm_export.plan import Plan, Task, is_table, viewed
from firmware_ref.ir import arithmetic, ops
from firmware_ref.ir.graph import Array, Graph, Value
from firmware_ref.ir.op import Op
from firmware_ref.ir.table import SLOPE, TABLE

STREAMS_PER_PROGRAM = 32
_MOST_LANES, _DEPTH = 64, 32  # an int8 product needs 16 lanes and 32 columns at least
_PRELUDE = """\
import triton
import triton.language as tl


@triton.jit
def interpolated(table, u, bits: tl.constexpr):
    both = tl.load(table + (u >> bits))
    return ((both & 65535) << bits) + (u & ((1 << bits) - 1)) * (both >> 16)


@triton.jit
def sigmoid(table, x):
    y = (interpolated(table, tl.minimum(tl.abs(x), 32639), 7) + 128) >> 8
    return tl.where(x < 0, 32768 - y, y)


@triton.jit
def tanh(table, x):
    y = ((interpolated(table, tl.minimum(tl.abs(x), 16320), 6) + 32) >> 6) - 32768
    return tl.where(x < 0, -y, y)


@triton.jit
def replay(readings, results, float32, int16, t_float32, t_int32, t_int8, streams, steps):
"""


class TritonSource:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._plan = graph, Plan(graph)
        self.widths = {"float32": 0, "int16": 0}
        self.tables: dict[str, list[Array]] = {
            "float32": [np.zeros(16, np.float32)],
            "int32": [(TABLE + (SLOPE << 16)).astype(np.int32)],
            "int8": [],
        }
        self.places = {v: self._place(v) for v in graph.values if v in self._plan.stored}
        self._lines: list[str] = []
        self._indent, self._lanes, self._lane, self._row = 2, 0, "", ""
        self._known: dict[tuple[Value, int], str] = {}

        inputs, outputs = graph.readings.size, graph.result.size
        self._open(inputs)
        source = f"readings + (stream * steps + time) * {inputs} + {self._lane}"
        self._store(
            graph.readings, 0, f"tl.load({source}, live & ({self._lane} < {inputs}), 0.0)", inputs
        )
        for task in self._plan.tasks:
            self._copy(task.targets[0]) if task.is_copy else self._loop(task)
        self._open(outputs)
        result = self._load(graph.result, 0, outputs)
        self._line(
            f"tl.store(results + (stream * steps + time) * {outputs} + "
            f"{self._lane}, {result}, live & ({self._lane} < {outputs}))"
        )
        for state in self._plan.states_to_commit:
            self._move(state.before, 0, state.after)
        head = [
            f"stream = (tl.program_id(0) * {STREAMS_PER_PROGRAM} + "
            f"tl.arange(0, {STREAMS_PER_PROGRAM})).to(tl.int64)[:, None]",
            "live = stream < streams",
            *(f"{kind} += stream * {width}" for kind, width in self.widths.items()),
            "for time in range(steps):",
        ]
        self.text = (
            _PRELUDE + "".join(f"    {line}\n" for line in head) + "\n".join(self._lines) + "\n"
        )

    def _place(self, value: Value) -> tuple[str, int, int]:
        """The array, the start and the row stride."""
        kind, stride = "int16" if value.format.fixed else "float32", round_up(value.size, 16)
        self.widths[kind] += value.rows * stride
        return kind, self.widths[kind] - value.rows * stride, stride

    def _line(self, text: str) -> None:
        self._lines.append("    " * self._indent + text)

    def _define(self, expression: str) -> str:
        self._line(f"v{len(self._lines)} = {expression}")
        return f"v{len(self._lines) - 1}"

    def _open(self, size: int, rows: int = 1, most: int = 1 << 20) -> None:
        """Begins a task, once the one before it has finished in every thread."""
        self._indent, self._known = 2, {}
        self._lanes = min(max(1 << (size - 1).bit_length(), 16), most)
        self._line("tl.debug_barrier()")
        self._lane = self._define(f"tl.arange(0, {self._lanes})[None, :]")
        self._row = f"row{len(self._lines)}" if rows > 1 else ""
        if self._row:
            self._line(f"for {self._row} in range({rows}):")
            self._indent = 3

    def _pointer(self, value: Value, offset: int, lane: str = "") -> str:
        kind, start, stride = self.places[value]
        row = f" + {self._row} * {stride}" if self._row and value.rows > 1 else ""
        return f"{kind} + {start + offset}{row} + {lane or self._lane}"

    def _load(self, value: Value, offset: int, size: int, lane: str = "") -> str:
        view = viewed(value)
        pointer = self._pointer(view.value, view.offset + offset, lane)
        loaded = f"tl.load({pointer}, {lane or self._lane} < {size}, 0)"
        return self._define(f"{loaded}.to(tl.int32)" if value.format.fixed else loaded)

    def _store(self, value: Value, offset: int, expression: str, size: int) -> None:
        self._line(f"tl.store({self._pointer(value, offset)}, {expression}, {self._lane} < {size})")

    def _table(self, kind: str, numbers: Array) -> str:
        start = sum(map(len, self.tables[kind]))
        self.tables[kind].append(numbers.astype(kind).reshape(-1))
        return f"t_{kind} + {start}"

    def _constant(self, numbers: Array, offset: int) -> str:
        part = np.pad(numbers, (0, self._lanes))[offset : offset + self._lanes]
        kind = "float32" if numbers.dtype.kind == "f" else "int32"
        return self._define(f"tl.load({self._table(kind, part)} + {self._lane})")

    def _move(self, target: Value, offset: int, piece: Value, skip: int = 0) -> None:
        self._open(piece.size, piece.rows - skip)
        stride = self.places[viewed(piece).value][2]
        self._store(target, offset, self._load(piece, skip * stride, piece.size), piece.size)

    def _copy(self, value: Value) -> None:
        if value.op == Op.TAKE:
            self._open(value.size)
            source = viewed(value.inputs[0])
            where = self._pointer(
                source.value, source.offset, self._constant(value.arrays["indices"], 0)
            )
            self._store(value, 0, f"tl.load({where})", value.size)
        elif value.op == Op.RETIRE:  # its last row is never written, and so stays zero
            self._move(value, 0, value.inputs[0], skip=1)
        elif value.op == Op.RESHAPE:
            self._reshape(value)
        elif value.op == Op.CYCLE:
            self._cycle(value)
        else:
            starts = np.cumsum([0, *(piece.size for piece in value.inputs)]).tolist()
            for start, piece in zip(starts, value.inputs, strict=False):
                self._move(value, start, piece)

    def _reshape(self, value: Value) -> None:
        (x,) = value.inputs
        rows, size = max((v.rows, v.size) for v in (x, value))
        self._open(size, rows)
        view, flat = viewed(x), f"{self._row} * {size} + {self._lane}"
        source = self._pointer(view.value, view.offset, flat if x.rows == 1 else "")
        target, inside = (
            self._pointer(value, 0, flat if value.rows == 1 else ""),
            f"{self._lane} < {size}",
        )
        self._line(f"tl.store({target}, tl.load({source}, {inside}, 0), {inside})")

    def _cycle(self, value: Value) -> None:
        x, start = value.inputs
        self._open(value.size, value.rows)
        given = self._load(start, 0, 1, f"{self._lane} * 0")
        positions = f"(tl.minimum(tl.maximum({given}, 0), {x.size}) + {self._lane}) % {x.size}"
        if is_table(value, x):
            row = f" + {self._row} * {x.size}" if self._row else ""
            where = f"{self._table('int32', x.arrays['values'])}{row} + {positions}"
        else:
            where = self._pointer(viewed(x).value, viewed(x).offset, positions)
        self._store(value, 0, f"tl.load({where})", value.size)

    def _loop(self, task: Task) -> None:
        self._task, size = task, task.targets[0].size
        self._open(size, task.targets[0].rows, _MOST_LANES)
        for offset in range(0, size, self._lanes):
            self._count = size - offset
            for target in task.targets:
                self._store(target, offset, self._get(target, offset), self._count)

    def _get(self, value: Value, offset: int) -> str:
        if (value, offset) not in self._known:
            if value.op == Op.OLDEST or (
                value in self._plan.stored and value not in self._task.targets
            ):
                self._known[value, offset] = self._load(value, offset, self._count)
            else:
                self._known[value, offset] = self._made(value, offset)
        return self._known[value, offset]

    def _made(self, value: Value, offset: int) -> str:
        def operands() -> list[str]:
            return [self._get(source, offset) for source in value.inputs]

        def formula(template: str) -> str:
            return self._define(template.format(*operands()))

        def saturated(exact: str) -> str:
            low, high = value.format.lowest, value.format.highest
            clamp = f"tl.minimum(tl.maximum({exact}, {low}), {high})"
            return self._define(clamp if value.format.fixed else exact)

        match value.op:
            case (
                Op.READINGS | Op.STATE | Op.OLDEST | Op.CONCAT | Op.TAKE | Op.RETIRE | Op.RESHAPE
                | Op.CYCLE
            ):  # fmt: skip
                raise ValueError(f"{value.op} is loaded from memory, not computed in a loop")
            case Op.SLICE:
                return self._get(value.inputs[0], offset + value.start)
            case Op.CONSTANT:
                return self._constant(value.arrays["values"], offset)
            case Op.SPREAD:
                return self._load(value.inputs[0], 0, 1, f"{self._lane} * 0")
            case Op.DENSE:
                return saturated(self._dense(value, offset))
            case Op.ADD:
                return saturated(" + ".join(operands()))
            case Op.SUB:
                return saturated(" - ".join(operands()))
            case Op.MUL:
                product = formula("{} * {}")
                if not value.format.fixed:
                    return product
                shift = ops.mul_shift(value)
                nudge = f"(({product} >> 31) | 1) + {1 << (shift - 1)}"
                return saturated(f"({product} + {nudge}) >> {shift}")
            case Op.DIV:
                return formula("tl.div_rn({}, {})")
            case Op.MAXIMUM:
                return formula("tl.maximum({}, {})")
            case Op.MINIMUM:
                return formula("tl.minimum({}, {})")
            case Op.STEP:
                return formula(f"({{}} > 0).to(tl.int32) * {ops.step_height(value)}")
            case Op.SIGMOID:
                return formula("sigmoid(t_int32, {})")
            case Op.TANH:
                return formula(f"tanh(t_int32, {{}} * {ops.tanh_stretch(value.inputs[0].format)})")
            case Op.BELOW:
                return formula("tl.abs({}) < {}")
            case Op.EQUAL:
                return formula("{} == {}")
            case Op.SELECT:
                return formula("tl.where({}, {}, {})")
            case Op.QUANTIZE:
                factor = self._constant(arithmetic.conversion_factor(self._graph, value), offset)
                clamped = f"tl.minimum(tl.maximum({{}} * {factor}, -32768.0), 32767.0)"
                return formula(f"({clamped} + 12582912.0).to(tl.int32, bitcast=True) - 0x4B400000")
            case Op.DEQUANTIZE:
                factor = self._constant(arithmetic.conversion_factor(self._graph, value), offset)
                return formula(f"{{}}.to(tl.float32) * {factor}")
        assert_never(value.op)

    def _dense(self, value: Value, offset: int) -> str:
        """16-bit inputs go through the int8 product as a high and a low byte."""
        source, arrays = value.inputs[0], {k: a.astype(np.int64) for k, a in value.arrays.items()}
        wide, weights = source.format.bits == 16, arrays["weights"]
        padded = np.pad(weights, ((0, self._lanes), (0, -source.size % _DEPTH)))[offset:][
            : self._lanes
        ]
        terms = []
        for start in range(0, source.size, _DEPTH):
            if (source, -1 - start) not in self._known:
                columns = f"tl.arange(0, {_DEPTH})[None, :]"
                self._known[source, -1 - start] = self._load(
                    source, start, source.size - start, columns
                )
            x, block = (
                self._known[source, -1 - start],
                self._table("int8", padded[:, start : start + _DEPTH]),
            )
            w = self._define(
                f"tl.load({block} + tl.arange(0, {_DEPTH})[:, None] + {self._lane} * {_DEPTH})"
            )
            if wide:
                terms.append(f"(tl.dot(({x} >> 8).to(tl.int8), {w}, out_dtype=tl.int32) << 8)")
            low = f"(({x} & 255) - 128)" if wide else x
            terms.append(f"tl.dot({low}.to(tl.int8), {w}, out_dtype=tl.int32)")
        bias = arrays["bias"] + 128 * wide * weights.sum(axis=1)
        added = bias * arrays["multiplier"] + (1 << (arrays["shift"] - 1))
        multiplier, rest, shift = (
            self._constant(a, offset) for a in (arrays["multiplier"], added, arrays["shift"])
        )
        return f"(({' + '.join(terms)}) * {multiplier} + {rest}) >> {shift}"
