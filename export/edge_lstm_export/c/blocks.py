"""Batched C: up to 16 steps in one call, either consecutive ones or one each of many streams.

A loop that is not part of a recurrence, such as the product with the input weights, runs for all
steps of the block before the next loop starts. Its weights are then fetched once per block, and its
steps overlap in the CPU. Only the loops of a recurrence have to run step by step.
"""

from __future__ import annotations

from collections.abc import Mapping

from edge_lstm_export.c.isa import Simd
from edge_lstm_export.c.loops import products_in, weight_bytes_of
from edge_lstm_export.c.statements import Block, Statement
from edge_lstm_export.c.tasks import TaskWriter
from edge_lstm_export.c.variant import Variant
from edge_lstm_export.plan import Plan, viewed
from firmware_ref.ir.graph import Graph, State, Value, ancestors
from firmware_ref.ir.op import Op

_MOST_STEPS = 16
_STACK_BYTES = 48 << 10
_FEW_WEIGHTS = 4 << 10  # bytes
_EACH = "for (size_t k = 0; k < BLOCK; k++)"
# A recurrence takes the block in groups of independent steps: 1 for one stream, BLOCK for many.
_EACH_GROUP = "for (size_t first = 0; first < BLOCK; first += group)"
_EACH_IN_GROUP = "for (size_t k = first; k < first + group; k++)"


def _closure(needs: Mapping[Value, set[Value]]) -> dict[Value, set[Value]]:
    """The transitive closure: each value, with all that it depends on."""
    reached = {value: {value, *direct} for value, direct in needs.items()}
    for middle, beyond in reached.items():
        for known in reached.values():
            if middle in known:
                known |= beyond
    return reached


class BlockPlan(Plan):
    """Its phases are the strongly connected parts of the graph, each after those that it needs."""

    def __init__(self, graph: Graph, simd: Simd) -> None:
        super().__init__(graph, separate_products=simd.separate_products)
        self.phase_of = self.phases()
        cycles = {self.phase_of[state.before] for state in graph.states}
        tasks = (task for task in self.tasks if task.phase not in cycles)
        products = [use for task in tasks for use in products_in(self, task)]
        # A single stream gains only on the weights outside its recurrences.
        self.helps_one_stream = weight_bytes_of(products, simd) > _FEW_WEIGHTS

    def _needed_whole(self) -> set[Value]:
        products = {value for value in self.graph.values if value.op == Op.DENSE}
        for state in self.graph.states:
            feeding = products.intersection(ancestors([state.after]))
            products -= {value for value in feeding if state.before in ancestors([value])}
        return super()._needed_whole() | products

    def phases(self) -> dict[Value, int]:
        stored = [value for value in self.graph.values if value in self.stored]
        needs = {value: {use.value for use in self.uses(value)} & self.stored for value in stored}
        for state in self.graph.states:
            # Each step overwrites the state, so its readers must share a phase with its writer.
            after = viewed(state.after).value
            needs[state.before] |= {after, *(v for v in stored if state.before in needs[v])}
            needs[after] |= {state.before} if after.op == Op.STATE else set()
        parts = {value: frozenset(reached) for value, reached in _closure(needs).items()}
        order = sorted(dict.fromkeys(parts.values()), key=len)
        return {value: order.index(part) for value, part in parts.items()}


class Blocks(TaskWriter):
    """The statements for a block. Step `k` uses the state `k * state_stride`."""

    STATE, LOCAL = "states[k * state_stride].{}", "{}[k]"
    IN, OUT = "(in + k * in_stride)", "(out + k * out_stride)"

    plan: BlockPlan

    def __init__(self, plan: BlockPlan, single: Variant) -> None:
        super().__init__(plan, single.isa, single.tables, labels=single.labels, padded=True)
        self.code = [
            line for n in sorted(set(self.plan.phase_of.values())) for line in self._phase(n)
        ]
        step_bytes = sum(buffer.nbytes for buffer in self._locals.values())
        self.steps = min(_MOST_STEPS, max(_STACK_BYTES // max(step_bytes, 1), 1))

    @property
    def declarations(self) -> list[str]:
        return [b.declaration("{{0}}").replace("[k]", "[BLOCK]") for b in self._locals.values()]

    def _in_place(self, state: State) -> bool:
        on_cycle = self.plan.phase_of.get(state.after) == self.plan.phase_of[state.before]
        return on_cycle and super()._in_place(state)

    def _phase(self, phase: int) -> list[Statement]:
        states = [s for s in self.plan.states_to_commit if self.plan.phase_of[s.before] == phase]
        each_step, backwards = (_EACH_IN_GROUP, "first & 1") if states else (_EACH, "")
        tasks = [task for task in self.plan.tasks if task.phase == phase]
        lines = [line for task in tasks for line in self._write(task, each_step, backwards)]
        last = (
            self._deliver() if self.plan.phase_of[viewed(self.graph.result).value] == phase else []
        )
        for state in states:
            last += self._commit(state) or self._copy_for_later(state)
        lines += [Block(each_step, last)] if last else []
        return [Block(_EACH_GROUP, lines)] if states else lines

    def _copy_for_later(self, state: State) -> list[Statement]:
        """The next step overwrites the state, so later phases read a copy."""
        later = [task for task in self.plan.tasks if task.phase > self.plan.phase_of[state.before]]
        read = {use.value for task in later for v in task.targets for use in self.plan.uses(v)}
        if state.after not in read:
            return []
        lines = self._move(self._local(state.after), 0, state.after)
        self._buffers[state.after] = self._locals[state.after]
        return lines


def blocks_for(single: Variant, *, many_streams: bool) -> Blocks | None:
    """None where blocks would be no faster, or would change a result.

    Windows already make each step a block of rows. Floats would round differently in other loops,
    and a result must not depend on how readings are grouped.
    """
    graph = single.graph
    if not single.isa.blocks or not graph.integer or any(v.rows > 1 for v in graph.values):
        return None
    plan = BlockPlan(graph, single.isa.integers)
    return Blocks(plan, single) if many_streams or plan.helps_one_stream else None
