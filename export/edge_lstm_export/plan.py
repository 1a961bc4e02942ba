"""Fusion: which values reach memory, and in which loop each is made.

A value is stored only if something needs it whole: a product, a copy, the state, the result. All
else is computed on demand in the loop that stores its consumer, and so stays in registers. A
slice only shifts an index, so a cell's four gates become four accumulators of one loop.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

from firmware_ref.ir.graph import MASK, Graph, State, Value
from firmware_ref.ir.op import Op

_MOST_COPIES = 4  # of a value in one loop: a cell's gates


class Phase(IntEnum):
    INPUT = 0  # raw readings to features
    CORE = 1  # fixed point: all that the integer-only entry runs
    OUTPUT = 2  # back to the user's units


@dataclass(frozen=True)
class Use:
    """Element `j` of a loop needs element `j + offset` of the value, or for `whole`, all of it."""

    value: Value
    offset: int
    whole: bool = False


@dataclass(frozen=True)
class Task:
    """One loop, or one copy."""

    phase: int
    targets: tuple[Value, ...]

    @property
    def is_copy(self) -> bool:
        return self.targets[0].op.is_copy


def is_table(user: Value, source: Value) -> bool:
    """Whether `user` reads a constant where it lies, with no copy of it in RAM."""
    return user.op == Op.CYCLE and source.op == Op.CONSTANT and source is user.inputs[0]


def viewed(value: Value) -> Use:
    """The value that a chain of views looks at."""
    offset = 0
    while value.op.is_view:
        offset, value = offset + value.start, value.inputs[0]
    return Use(value, offset)


class Plan:
    """With `separate_products`, matrix products get loops of their own, to spare registers."""

    def __init__(self, graph: Graph, *, separate_products: bool = False) -> None:
        self.graph = graph
        self.stored = self._needed_whole() | (self._products() if separate_products else set())
        self.tasks = self._schedule()
        while repeated := self._computed_too_often():
            self.stored.add(repeated)
            self.tasks = self._schedule()

    def uses(self, target: Value) -> Iterator[Use]:
        """Every value, stored or not, that making `target` touches."""
        pending, seen = [Use(target, 0)], set[Use]()
        while pending:
            use = pending.pop()
            if use in seen:
                continue
            seen.add(use)
            value = use.value
            if value is not target:
                yield use
            if value is target or value not in self.stored:
                whole = use.whole or value.op.reads_whole_input
                pending += [Use(source, use.offset + value.start, whole) for source in value.inputs]

    def _needed_whole(self) -> set[Value]:
        """The values that must be in memory, since something reads more than one element."""
        graph = self.graph
        whole = [graph.result, *(state.after for state in graph.states)]
        for value in graph.values:
            if value.op == Op.QUANTIZE or value.op.is_source or value.op.is_copy:
                whole.append(value)
            if value.op == Op.DEQUANTIZE or value.op.reads_whole_input:
                whole += [v for v in value.inputs if not is_table(value, v)]
            # What all the windows share is computed once.
            whole += [v for v in value.inputs if v.rows < value.rows and v.op != Op.CONSTANT]
        return {viewed(value).value for value in whole}

    def _products(self) -> set[Value]:
        values = self.graph.values
        sums = {v for v in values if v.op == Op.ADD and {x.op for x in v.inputs} == {Op.DENSE}}
        return sums | (
            {v for v in values if v.op == Op.DENSE} - {x for v in sums for x in v.inputs}
        )

    def phases(self) -> dict[Value, int]:
        """No loop spans two phases, and they run in order."""
        graph = self.graph
        phases: dict[Value, int] = {}
        for value in graph.values:
            late = value is graph.result or any(phases[v] > Phase.INPUT for v in value.inputs)
            if value.format.fixed and value.op != Op.QUANTIZE:
                phases[value] = Phase.CORE
            else:
                phases[value] = Phase.OUTPUT if late or value.op == Op.DEQUANTIZE else Phase.INPUT
        return phases

    def _schedule(self) -> list[Task]:
        graph, phases = self.graph, self.phases()
        consumed = {source for value in graph.values for source in value.inputs} | {graph.result}

        stage: dict[Value, int] = {}
        groups: dict[tuple[int, ...], list[Value]] = {}
        for number, value in enumerate(graph.values):
            if value not in self.stored or value.op.is_source:
                continue
            phase = phases[value]
            earlier = [u for u in self.uses(value) if u.value in stage and phases[u.value] == phase]
            stage[value] = max(
                (stage[use.value] + (not _same_loop(value, use)) for use in earlier), default=0
            )
            if value.op.is_copy:
                # A copy that only feeds the state goes last, where it can work in place.
                when = stage[value] if value in consumed else len(graph.values)
                groups[phase, when, 0, number] = [value]
            else:
                groups.setdefault((phase, stage[value], 1, *_extent(value)), []).append(value)
        return [Task(key[0], tuple(groups[key])) for key in sorted(groups)]

    def _computed_too_often(self) -> Value | None:
        counts = Counter(
            use
            for task in self.tasks
            for use in {use for target in task.targets for use in self.uses(target)}
        )
        repeated = {use.value for use, count in counts.items() if count > 1} - self.stored
        # A reduction tree would otherwise unfold into one copy of its operand for each leaf.
        copies = Counter(use.value for use in counts)
        repeated |= {value for value, count in copies.items() if count > _MOST_COPIES} - self.stored
        for value in reversed(self.graph.values):
            free = value.op in (Op.CONSTANT, Op.DEQUANTIZE) or value.op.is_view
            if value in repeated and not free and value.format != MASK:
                return value
        return None

    @property
    def states_to_commit(self) -> list[State]:
        """A state that takes another's old value comes before that one."""
        after_of = {state.before: viewed(state.after).value for state in self.graph.states}

        def sources(state: State) -> int:
            chain = [state.before]
            while after_of[chain[-1]] in after_of and after_of[chain[-1]] not in chain:
                chain.append(after_of[chain[-1]])
            return len(chain)

        return sorted(self.graph.states, key=sources, reverse=True)

    def can_overwrite(self, before: Value, after: Value, *, reads_first: bool) -> bool:
        """Whether `after` can be written straight over the state that it replaces.

        `reads_first` says that the loop's products read all their input before it writes.
        """
        others = [self.graph.result, *(state.after for state in self.graph.states)]
        others.remove(after)
        if after not in self.stored or after.op.is_source:
            return False
        if any(viewed(other).value in (before, after) for other in others):
            return False
        position = next(n for n, task in enumerate(self.tasks) if after in task.targets)
        for task in self.tasks[position:]:
            for target in task.targets:
                for use in (use for use in self.uses(target) if use.value is before):
                    if task is not self.tasks[position]:
                        return False
                    if task.is_copy:  # safe as a memmove, if only the first piece reads the state
                        pieces = [viewed(piece).value for piece in after.inputs[1:]]
                        if after.op not in (Op.CONCAT, Op.RETIRE) or before in pieces:
                            return False
                    elif (use.whole and not reads_first) or (use.offset and not use.whole):
                        return False
        return True


def _extent(value: Value) -> tuple[int, int]:
    return value.rows, value.size


def _same_loop(target: Value, use: Use) -> bool:
    aligned = not use.whole and not use.offset and _extent(target) == _extent(use.value)
    return aligned and not use.value.op.is_copy and use.value.op != Op.CONSTANT
