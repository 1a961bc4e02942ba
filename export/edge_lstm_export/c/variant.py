"""A whole step for one instruction set: its buffers, tables and statements."""

from __future__ import annotations

from edge_lstm_export.c.isa import InstructionSet
from edge_lstm_export.c.labels import Labels
from edge_lstm_export.c.memory import Buffer, Names, Tables, round_up
from edge_lstm_export.c.statements import Statement
from edge_lstm_export.c.tasks import TaskWriter
from edge_lstm_export.plan import Phase, Plan, viewed
from firmware_ref.ir.graph import Graph
from firmware_ref.ir.op import Op


class Variant(TaskWriter):
    def __init__(self, graph: Graph, isa: InstructionSet, *, labels: Labels, padded: bool) -> None:
        plan = Plan(graph, separate_products=isa.integers.separate_products)
        super().__init__(plan, isa, Tables(Names()), labels=labels, padded=padded)
        self.code: dict[int, list[Statement]] = {phase: [] for phase in Phase}
        for task in plan.tasks:
            self.code[task.phase] += self._write(task, backwards="backwards")
        self.code[Phase.OUTPUT] += self._deliver()
        for state in plan.states_to_commit:
            phase = Phase.CORE if state.after.format.fixed else Phase.OUTPUT
            self.code[phase] += self._commit(state)

    def declarations(self, *, core: bool) -> list[str]:
        """The core gets its input and output from the caller, and keeps the rest to itself."""
        shared = self.core_arguments
        return [
            buffer.declaration()
            for value, buffer in self._locals.items()
            if core == (value.format.fixed and all(buffer is not other for other in shared))
        ]

    @property
    def array_bytes(self) -> int:
        """Of the arrays on the stack, counting a 16-bit copy of each product's input."""
        copies = sum(
            2 * value.inputs[0].size + 8 for value in self.graph.values if value.op == Op.DENSE
        )
        return copies + sum(round_up(buffer.nbytes, 8) for buffer in self._locals.values())

    @property
    def table_bytes(self) -> int:
        return sum(round_up(table.numbers.nbytes, 4) for table in self.tables.entries)

    @property
    def core_arguments(self) -> list[Buffer]:
        """The arrays that the input conversions fill, and then those that the output ones read."""
        values = self.graph.values
        ends = [value for value in values if value.op == Op.QUANTIZE]
        ends += [viewed(value.inputs[0]).value for value in values if value.op == Op.DEQUANTIZE]
        return [self._locals[value] for value in dict.fromkeys(ends) if value in self._locals]
