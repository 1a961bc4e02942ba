"""A plan's tasks as C statements for one instruction set, with the buffers that they need."""

from __future__ import annotations

from edge_lstm_export.c.dense import product_for
from edge_lstm_export.c.isa import INSTRUCTION_SETS, InstructionSet
from edge_lstm_export.c.labels import Labels
from edge_lstm_export.c.loops import LoopWriter, products_in, spans_of
from edge_lstm_export.c.memory import Buffer, Tables, element_type, round_up
from edge_lstm_export.c.statements import Block, Comment, Copy, Statement, counted_loop
from edge_lstm_export.plan import Plan, Task, is_table, viewed
from firmware_ref.ir import bounds
from firmware_ref.ir.graph import State, Value
from firmware_ref.ir.op import Op

_WIDEST = max(isa.integers.lanes for isa in INSTRUCTION_SETS)


class TaskWriter:
    """`padded` says whether any variant that shares this one's state struct uses vectors."""

    # How the C reaches one step's arrays.
    STATE, LOCAL, IN, OUT = "state->{}", "{}", "in", "out"

    def __init__(
        self, plan: Plan, isa: InstructionSet, tables: Tables, *, labels: Labels, padded: bool
    ) -> None:
        self.plan, self.graph, self.isa, self.tables = plan, plan.graph, isa, tables
        self.labels, self._unannounced = labels, list(labels.layers)
        self._padded, self._ranges = padded, bounds.prove(self.graph)
        states = self.graph.states
        self.state = {s.name: self._buffer(self.STATE.format(s.name), s.before) for s in states}
        self._buffers = {state.before: self.state[state.name] for state in states}
        self._buffers[self.graph.readings] = self._buffer(self.IN, self.graph.readings)
        self._locals: dict[Value, Buffer] = {}
        in_place = {s.after: self.state[s.name] for s in states if self._in_place(s)}
        for value in (target for task in plan.tasks for target in task.targets):
            if value in in_place:
                self._buffers[value] = in_place[value]
            elif value is self.graph.result and not value.format.fixed:
                self._buffers[value] = self._buffer(self.OUT, value)
            else:
                self._buffers[value] = self._local(value)

    def _buffer(self, name: str, value: Value) -> Buffer:
        stride = round_up(value.size, _WIDEST if self._padded else 8) if value.rows > 1 else 0
        return Buffer(name, element_type(self.graph, value), value.size, value.rows, stride)

    def _local(self, value: Value) -> Buffer:
        name = self.tables.names.fresh(self.labels.name(value))
        self._locals[value] = self._buffer(self.LOCAL.format(name), value)
        return self._locals[value]

    def _in_place(self, state: State) -> bool:
        """Whether the state's new value can be written straight over the old one."""
        task = next((task for task in self.plan.tasks if state.after in task.targets), None)
        feeds_output = any(
            v.op == Op.DEQUANTIZE and state.after in v.inputs for v in self.graph.values
        )
        if task is None or state.after.op == Op.QUANTIZE or feeds_output:
            return False
        spans = spans_of(self.plan, task, self.isa)
        products = [product_for(use.value, spans[0].simd) for use in products_in(self.plan, task)]
        reads_first = sum(span.iterations for span in spans) == 1 or all(
            p.prepared for p in products
        )
        return self.plan.can_overwrite(state.before, state.after, reads_first=reads_first)

    def _write(self, task: Task, each_step: str = "", backwards: str = "") -> list[Statement]:
        """`each_step` is the head of a loop to repeat the task in."""
        lines = self._comments(task)
        if task.is_copy:
            return lines + ([Block(each_step, self._copy(task))] if each_step else self._copy(task))
        for span in spans_of(self.plan, task, self.isa):
            writer = LoopWriter(
                plan=self.plan,
                task=task,
                span=span,
                buffers=self._buffers,
                tables=self.tables,
                labels=self.labels,
                ranges=self._ranges,
            )
            lines += writer.write(each_step, backwards, small_cache=self.isa.small_cache)
        return lines

    def _comments(self, task: Task) -> list[Statement]:
        """A description of each layer that starts here, and then of what the task makes."""
        inner = {use.value for target in task.targets for use in self.plan.uses(target)}
        made = {*task.targets, *(inner - self.plan.stored)}
        starting = [layer for layer in self._unannounced if layer.values & made]
        self._unannounced = [layer for layer in self._unannounced if layer not in starting]
        targets = (f"{self.labels.name(v)}: {self.labels.shape(v)}" for v in task.targets)
        return [*(Comment(layer.description) for layer in starting), Comment("\n".join(targets))]

    def _copy(self, task: Task) -> list[Statement]:
        (value,) = task.targets
        target = self._buffers[value]
        if value.op == Op.TAKE:
            source, name = viewed(value.inputs[0]), f"{self.labels.name(value)}_positions"
            indices = self.tables.add(name, "int32_t", value.arrays["indices"] + source.offset)
            to, whole = target.at(0, value.size, write=True), self._buffers[source.value].name
            picked = f"sf_store({to} + n, sf_load({whole} + {indices}[n]));"
            return [counted_loop("n", value.size, [picked])]
        if value.op == Op.RETIRE:
            last = f"{target.name} + {value.rows - 1} * {target.stride}"
            clear = f"clear({last}, {value.size} * sizeof({target.ctype}));"
            moves = self._move(target, 0, value.inputs[0], skip=1)
            return [*moves, Copy(clear, value.size * target.itemsize)]
        if value.op == Op.RESHAPE:
            return self._reshape(value)
        if value.op == Op.CYCLE:
            return self._cycle(value)
        lines, offset = [], 0
        for piece in value.inputs:
            lines += self._move(target, offset, piece)
            offset += piece.size
        return lines

    def _reshape(self, value: Value) -> list[Statement]:
        (x,), target = value.inputs, self._buffers[value]
        view, (rows, size) = viewed(x), max((v.rows, v.size) for v in (x, value))
        source = self._buffers[view.value]

        def row(of: Value, buffer: Buffer) -> str:
            return buffer.row("row") if of.rows > 1 else f"row * {size}"

        to = target.at(0, value.size, row(value, target), write=True)
        call = f"memcpy({to}, {source.at(view.offset, x.size, row(x, source))}, "
        copy = Copy(f"{call}{size} * sizeof({target.ctype}));", size * target.itemsize)
        return [counted_loop("row", rows, [copy])]

    def _cycle(self, value: Value) -> list[Statement]:
        """Two copies: up to the row's end, and from its beginning."""
        (x, start), target = value.inputs, self._buffers[value]
        view, position = viewed(x), viewed(start)
        if is_table(value, x):
            table = self.tables.add(self.labels.name(x), target.ctype, x.arrays["values"])
            source = Buffer(table, target.ctype, x.size, x.rows, stride=x.size)
        else:
            source = self._buffers[view.value]
        given = f"*({self._buffers[position.value].at(position.offset, 1)})"
        given += "" if self.graph.integer else f" * {1 / start.format.scale}f"
        to = target.at(0, value.size, target.row("row"), write=True)
        whole = source.at(view.offset, x.size, source.row("row") if x.rows > 1 else "")
        each = f"sizeof({target.ctype})"
        copies: list[Statement] = [
            Copy(f"memcpy({to}, {whole} + i0, i1 * {each});", value.size * target.itemsize),
            Copy(f"memcpy({to} + i1, {whole}, ({value.size} - i1) * {each});", 0),
        ]
        ends = [
            f"const size_t i0 = {given} > 0 && {given} < {x.size} ? (size_t)({given}) : 0;",
            f"const size_t i1 = {x.size} - i0 < {value.size} ? {x.size} - i0 : {value.size};",
        ]
        rows = [counted_loop("row", x.rows, copies)] if x.rows > 1 else copies
        return [Block("", [*ends, *rows])]

    def _move(self, target: Buffer, offset: int, piece: Value, skip: int = 0) -> list[Statement]:
        """Copies `piece` to `offset` in each row of `target`, leaving out its first `skip` rows."""
        view = viewed(piece)
        source, rows = self._buffers[view.value], piece.rows > 1
        to = target.at(offset, piece.size, target.row("row"), write=True)
        row = source.row(f"(row + {skip})" if skip else "row") if rows else ""
        move = "move" if source is target else "memcpy"
        call = f"{move}({to}, {source.at(view.offset, piece.size, row)}, "
        copy = Copy(f"{call}{piece.size} * sizeof({target.ctype}));", piece.size * target.itemsize)
        return [counted_loop("row", piece.rows - skip, [copy]) if rows else copy]

    def _deliver(self) -> list[Statement]:
        """Copies the result out, unless it was made there."""
        result = self.graph.result
        if result in self._buffers and self._buffers[result].name == self.OUT:
            return []
        return self._move(self._buffer(self.OUT, result), 0, result)

    def _commit(self, state: State) -> list[Statement]:
        """Copies the state's new value in, unless it was made there."""
        if self._buffers.get(state.after) is self.state[state.name]:
            return []
        return self._move(self.state[state.name], 0, state.after)
