"""A whole step for one instruction set: its buffers, tables and statements."""

from __future__ import annotations

from edge_lstm_export.c.dense import product_for
from edge_lstm_export.c.isa import INSTRUCTION_SETS, InstructionSet
from edge_lstm_export.c.loops import LoopWriter, products_in, spans_of
from edge_lstm_export.c.memory import Buffer, Names, Tables, block, element_type, round_up
from edge_lstm_export.c.plan import Phase, Plan, Task, viewed
from firmware_ref import bounds
from firmware_ref.graph import Graph, State, Value

_L1_BYTES = 32 << 10
_WIDEST = max(isa.integers.count for isa in INSTRUCTION_SETS)


class Variant:
    """`padded` says whether any variant that shares this one's state struct uses vectors."""

    def __init__(self, graph: Graph, isa: InstructionSet, *, padded: bool) -> None:
        plan = Plan(graph, products_apart=isa.integers.products_apart)
        self.plan, self.graph, self.isa, self._padded = plan, plan.graph, isa, padded
        self.tables = Tables(Names())
        self._ranges = bounds.prove(self.graph)
        self.state = {s.name: self._buffer(f"state->{s.name}", s.before) for s in self.graph.states}
        self._buffers = {state.before: self.state[state.name] for state in self.graph.states}
        self._buffers[self.graph.readings] = self._buffer("in", self.graph.readings)
        self._locals: dict[Value, Buffer] = {}
        self._allocate()

        self.code: dict[Phase, list[str]] = {phase: [] for phase in Phase}
        for task in plan.tasks:
            self.code[task.phase] += self._copy(task) if task.is_copy else self._loops(task)
        self._commit()

    def declarations(self, *, core: bool) -> list[str]:
        """The core gets its input and output from the caller, and keeps the rest to itself."""
        shared = self.features, self.outputs
        return [
            buffer.declaration
            for value, buffer in self._locals.items()
            if core == (value.format.fixed and all(buffer is not other for other in shared))
        ]

    @property
    def scratch_bytes(self) -> int:
        """Buffers on the stack, counting a 16-bit copy of each product's input."""
        copies = sum(
            2 * value.inputs[0].size + 8 for value in self.graph.values if value.op == "dense"
        )
        return copies + sum(round_up(buffer.nbytes, 8) for buffer in self._locals.values())

    @property
    def features(self) -> Buffer | None:
        return next((b for v, b in self._locals.items() if v.op == "quantize"), None)

    @property
    def outputs(self) -> Buffer | None:
        for value in self.graph.values:
            if value.op == "dequantize":
                return self._locals.get(viewed(value.inputs[0]).value)
        return None

    def _buffer(self, name: str, value: Value) -> Buffer:
        stride = round_up(value.size, _WIDEST if self._padded else 8) if value.rows > 1 else 0
        return Buffer(name, element_type(self.graph, value), value.size, value.rows, stride)

    def _allocate(self) -> None:
        in_place = {s.after: self.state[s.name] for s in self.graph.states if self._in_place(s)}
        for task in self.plan.tasks:
            for value in task.targets:
                if value in in_place:
                    self._buffers[value] = in_place[value]
                elif value is self.graph.result and not value.format.fixed:
                    self._buffers[value] = self._buffer("out", value)
                else:
                    name = self.tables.names.fresh(value.name or value.op)
                    self._buffers[value] = self._locals[value] = self._buffer(name, value)

    def _in_place(self, state: State) -> bool:
        task = next((task for task in self.plan.tasks if state.after in task.targets), None)
        feeds_output = any(
            v.op == "dequantize" and state.after in v.inputs for v in self.graph.values
        )
        if task is None or state.after.op == "quantize" or feeds_output:
            return False
        spans = spans_of(self.plan, task, self.isa)
        products = [product_for(use.value, spans[0].lanes) for use in products_in(self.plan, task)]
        one_block = sum(span.turns for span in spans) == 1 or all(p.prepared for p in products)
        return self.plan.can_overwrite(state.before, state.after, one_block=one_block)

    def _loops(self, task: Task) -> list[str]:
        weights = {use.value: use.value.arrays["weights"] for use in products_in(self.plan, task)}
        # Going back and forth, each step starts on the weights that the last one left in L1.
        reversible = (
            self.isa.small_cache and sum(w.nbytes for w in weights.values()) > _L1_BYTES / 2
        )
        return [
            line
            for span in spans_of(self.plan, task, self.isa)
            for line in LoopWriter(
                self.plan, task, span, self._buffers, self.tables, self._ranges, reversible
            ).write()
        ]

    def _copy(self, task: Task) -> list[str]:
        (value,) = task.targets
        target = self._buffers[value]
        if value.op == "take":
            source = viewed(value.inputs[0])
            indices = self.tables.add("source", "int32_t", value.arrays["indices"] + source.offset)
            to, name = target.at(0, value.size, write=True), self._buffers[source.value].name
            return [f"for (int k = 0; k < {value.size}; k++) {to}[k] = {name}[{indices}[k]];"]
        if value.op == "retire":
            last = f"{value.rows - 1} * {target.stride}"
            return [
                *self._move(target, 0, value.inputs[0], skip=1),
                f"clear({target.name} + {last}, {value.size} * sizeof({target.ctype}));",
            ]
        lines, offset = [], 0
        for piece in value.inputs:
            lines += self._move(target, offset, piece)
            offset += piece.size
        return lines

    def _move(self, target: Buffer, offset: int, piece: Value, skip: int = 0) -> list[str]:
        view = viewed(piece)
        source, rows = self._buffers[view.value], piece.rows > 1
        to = target.at(offset, piece.size, target.row("row"), write=True)
        row = source.row(f"(row + {skip})" if skip else "row") if rows else ""
        move = "move" if source is target else "memcpy"
        call = f"{move}({to}, {source.at(view.offset, piece.size, row)}, "
        line = f"{call}{piece.size} * sizeof({target.ctype}));"
        if not rows:
            return [line]
        return block(f"for (size_t row = 0; row < {piece.rows - skip}; row++)", [line])

    def _commit(self) -> None:
        result = self.graph.result
        if result not in self._buffers or self._buffers[result].name != "out":
            self.code[Phase.OUTPUT] += self._move(self._buffer("out", result), 0, result)
        for state in self.graph.states:
            if self._buffers.get(state.after) is not self.state[state.name]:
                phase = Phase.CORE if state.after.format.fixed else Phase.OUTPUT
                self.code[phase] += self._move(self.state[state.name], 0, state.after)
