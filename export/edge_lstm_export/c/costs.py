"""Upper bounds on a variant's code, instructions and stack, with no compiler.

They count the C itself, primitives included, so they follow any change to a kernel. Each operator,
intrinsic or line of assembly is one instruction, and each variable has its own place on the stack.
A compiler only merges and shares these; the allowances below cover what it adds.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from edge_lstm_export.c.memory import round_up
from edge_lstm_export.c.primitives import definitions_for, primitives_for
from edge_lstm_export.c.statements import Block, Call, Comment, Copy, Statement, lines_of
from edge_lstm_export.c.variant import Variant

# Instructions:
_PER_STATEMENT = 1  # an address, a constant or a spill
_PER_LOOP = 4  # two increments, a comparison and a branch
_PER_CALL = 6  # arguments, the branch, and saving registers
_PER_COPIED_BYTE = 5  # a loop over bytes
_ENTRIES = 60  # the frames of `step` and the core, and `reset`
_MOST_INLINED_COPY = 64  # bytes that GCC copies with no call
_FRAMES = 224  # bytes of stack for the registers and arguments along the deepest chain of calls

_IGNORED = re.compile(r"/\*.*?\*/|^#else.*?^#endif|^#(?:if|endif)[^\n]*", re.S | re.M)
_ASSEMBLY = re.compile(r"__asm__[^;]*;")
_MNEMONIC = re.compile(r'(?:"|\\t)[a-z][\w.]* ')
_SIGNATURE = re.compile(r"\s*(?:#define \w+(?:\([^)]*\))?|static [^{]*)")
_OPERATOR = re.compile(
    r" (?:[-+*/&|^?:]|<<|>>|[-+<>=!]=|[<>]|&&|\|\|) "
    r"|\w\[|[( ][-*][\w(]"  # an index, a negation or a load
    r"|\(int(?:8|16)_t\)|\b\d{4}"  # a sign extension, or a constant too large for an instruction
)
_CALLED = re.compile(r"\b(?!if|for|while|sizeof|__extension__)([a-z_]\w+)\(")
_LOOKUP_TABLE = re.compile(r"static const u?int(\d+)_t \w+\[(\d+)\]")
_VARIABLE = re.compile(r"(?:const )?(?:struct )?(\w+) (?:\*const |\*)?\w+ = ")


@dataclass(frozen=True)
class Work:
    """Instructions in the program, and instructions executed."""

    written: int = 0
    executed: int = 0

    def __add__(self, other: Work) -> Work:
        return Work(self.written + other.written, self.executed + other.executed)


class _Counter:
    def __init__(self, variant: Variant) -> None:
        self._definitions = definitions_for(variant.isa, exact=variant.graph.integer)
        self._known: dict[str, Work] = {}
        self.out_of_line = 0  # instructions of the primitives that are called, not inlined

    def statements(self, statements: Sequence[Statement]) -> Work:
        return sum(map(self._statement, statements), Work())

    def _statement(self, statement: Statement) -> Work:
        match statement:
            case Comment():
                return Work()
            case Block(head, body, iterations):
                once = self.statements(body) + _straight(_PER_LOOP * bool(head))
                return Work(once.written + bool(head) * _PER_LOOP, once.executed * iterations)
            case Copy(_, nbytes):
                written = _PER_CALL + nbytes // 2 * (nbytes <= _MOST_INLINED_COPY)
                return Work(written, 3 * _PER_CALL + _PER_COPIED_BYTE * nbytes)
            case Call(text, iterations, unrolled):
                once = self._statement(text) + _straight(0 if unrolled else _PER_LOOP)
                written = once.written * (iterations if unrolled else 1)
                return Work(written, once.executed * iterations)
            case str(text):
                return self._calls(text) + _straight(_PER_STATEMENT)

    def _calls(self, code: str) -> Work:
        return sum(map(self._primitive, _CALLED.findall(code)), Work())

    def _primitive(self, name: str) -> Work:
        if name not in self._definitions:
            return _straight(1)
        if name not in self._known:
            text = _IGNORED.sub("", self._definitions[name])
            body = _SIGNATURE.sub("", text, count=1)
            # An asm statement may also need an operand moved.
            own = sum(1 + len(_MNEMONIC.findall(asm)) for asm in _ASSEMBLY.findall(body))
            body = _ASSEMBLY.sub("", body)
            own += len(_OPERATOR.findall(body))
            is_alias = body.strip().isidentifier()
            work = self._primitive(body.strip()) if is_alias else self._calls(body) + _straight(own)
            if "NOINLINE" in text:
                self.out_of_line += work.written + _PER_CALL
                work = Work(_PER_CALL, work.executed + _PER_CALL)
            self._known[name] = work
        return self._known[name]


def _straight(count: int) -> Work:
    return Work(count, count)


def step_work(variant: Variant) -> Work:
    """Without the library's routines for floats, which a core with no FPU calls."""
    counter = _Counter(variant)
    work = counter.statements([*chain(*variant.code.values())])
    return work + _straight(_ENTRIES) + Work(counter.out_of_line)


def lookup_table_bytes(variant: Variant) -> int:
    """Of the tables among the primitives."""
    lines = lines_of([*chain(*variant.code.values())])
    primitives = primitives_for(variant.isa, lines, exact=variant.graph.integer)
    return sum(int(bits) // 8 * int(count) for bits, count in _LOOKUP_TABLE.findall(primitives))


def stack_bytes(variant: Variant, *, optimised: bool) -> int:
    """Of a step. Only an optimising compiler lets one loop reuse the variables of another."""
    vector = 2 * variant.isa.integers.lanes

    def variables(statement: Statement) -> int:
        if isinstance(statement, Block):
            return sum(map(variables, statement.body)) + 4
        text = statement if isinstance(statement, str) else statement.text
        spilled = 0 if optimised else 4 * len(_CALLED.findall(text)[1:])  # inner calls' results
        if not (found := _VARIABLE.match(text)):
            return spilled
        return spilled + (vector if found[1][0] == "v" else 8 if "operand" in found[1] else 4)

    by_loop = [variables(statement) for statement in chain(*variant.code.values())]
    return round_up(variant.array_bytes + (max if optimised else sum)(by_loop) + _FRAMES, 8)
