"""The arrays of one variant of the C: buffers that a step writes, and tables that it reads."""

from __future__ import annotations

import re
import textwrap
from dataclasses import dataclass, field

import numpy as np

from edge_lstm_export.c.statements import comment
from firmware_ref.ir.graph import Array, Graph, Value

NUMPY_TYPES: dict[str, type[np.generic]] = {
    "int8_t": np.int8,
    "uint8_t": np.uint8,
    "int16_t": np.int16,
    "uint16_t": np.uint16,
    "int32_t": np.int32,
    "uint32_t": np.uint32,
    "float": np.float32,
}
# C's keywords, macros that compilers predefine, and what the templates and primitives declare.
_RESERVED = re.compile(
    r"auto|break|case|char|const|continue|default|do|double|else|enum|extern|float|for|goto|if"
    r"|inline|int|long|register|restrict|return|short|signed|sizeof|static|struct|switch|typedef"
    r"|union|unsigned|void|volatile|while|asm|bool|true|false|typeof|linux|unix|errno"
    r"|in|out|states?|row|first|group|backwards|core|move|clear|mem.*|advance.*|(.*_)?stride"
    r"|.|[xi]\d+|[sv]f?_.*|test_.*|saved_.*|.*[A-Z].*"
    r"|.*_(t|state|reset|step|run|skip|save|restore|set_time|set_coming|int|test|start|checksum)"
)


def element_type(graph: Graph, value: Value) -> str:
    return f"int{value.format.bits}_t" if graph.is_integer(value) else "float"


def literal(number: np.generic) -> str:
    """NumPy prints the shortest decimal that reads back as the same float32."""
    return f"{number!s}f" if isinstance(number, np.floating) else str(number)


def initializer(numbers: Array) -> str:
    items = [literal(number) for number in numbers.reshape(-1)]
    if sum(map(len, items)) + 2 * len(items) < 50:
        return f"{{{', '.join(items)}}}"
    # Tables indent their numbers by up to 12 columns.
    count = 16 if max(map(len, items)) <= 3 else 8 if max(map(len, items)) <= 9 else 4
    lines = (", ".join(items[at : at + count]) for at in range(0, len(items), count))
    return _braced(",\n".join(lines))


def _braced(text: str) -> str:
    return "{\n" + textwrap.indent(text, "    ") + "\n}"


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


@dataclass
class Buffer:
    name: str  # a C expression
    ctype: str
    size: int
    rows: int = 1
    stride: int = 0
    # How far the code writes, and reads. Vectors may go past `size`, so the array is padded.
    written: int = 0
    reached: int = 0

    def at(self, offset: int, extent: int, *indices: str, write: bool = False) -> str:
        """A pointer to `offset`, from which the code will touch `extent` elements of each row."""
        self.reached = max(self.reached, offset + extent)
        if write:
            self.written = max(self.written, offset + extent)
        return plus(self.name, *indices, offset)

    def row(self, index: str) -> str:
        return f"{index} * {self.stride}" if self.rows > 1 else ""

    @property
    def capacity(self) -> int:
        return (self.rows - 1) * self.stride + max(self.reached, self.size, self.stride)

    @property
    def itemsize(self) -> int:
        return np.dtype(NUMPY_TYPES[self.ctype]).itemsize

    @property
    def nbytes(self) -> int:
        return self.capacity * self.itemsize

    def declaration(self, zeros: str = "{0}") -> str:
        unwritten = max(self.reached, self.stride) > self.written
        return f"{self.ctype} {self.name}[{self.capacity}]{f' = {zeros}' if unwritten else ''};"


@dataclass(frozen=True)
class Table:
    """An array of numbers or, if `numbers` has fields, of structs."""

    name: str
    numbers: Array
    meaning: str = ""

    def definition(self, attribute: str) -> str:
        head, fields = f"{self.name}[{len(self.numbers)}] {attribute}", self.numbers.dtype.names
        if not fields:
            return f"static const {_ctype(self.numbers)} {head} = {initializer(self.numbers)};"
        members = (f"{_ctype(self.numbers[f])} {f}[{self.numbers[f].shape[1]}];" for f in fields)
        records = (
            _braced(",\n".join(f".{f} = {initializer(record[f])}" for f in fields))
            for record in self.numbers
        )
        struct, content = _braced("\n".join(members)), _braced(", ".join(records))
        definition = f"static const struct {self.name} {struct} {head} = {content};"
        return f"{comment(self.meaning)}\n{definition}"


def _ctype(numbers: Array) -> str:
    return next(ctype for ctype, dtype in NUMPY_TYPES.items() if numbers.dtype == dtype)


@dataclass
class Names:
    taken: set[str] = field(default_factory=set)

    def fresh(self, wish: str) -> str:
        """`wish`, with a number after it if it is taken."""
        name, number = wish, 1
        while name in self.taken or (name == wish and _RESERVED.fullmatch(wish)):
            number += 1
            name = f"{wish}_{number}"
        self.taken.add(name)
        return name


@dataclass
class Tables:
    names: Names
    entries: list[Table] = field(default_factory=list)

    def add(self, wish: str, ctype: str, numbers: Array) -> str:
        return self._once(wish, numbers.astype(NUMPY_TYPES[ctype]).reshape(-1))

    def _once(self, wish: str, numbers: Array, meaning: str = "") -> str:
        for table in self.entries:
            if table.numbers.dtype == numbers.dtype and np.array_equal(table.numbers, numbers):
                return table.name
        self.entries.append(Table(self.names.fresh(wish), numbers, meaning))
        return self.entries[-1].name

    def add_records(self, name: str, fields: dict[str, tuple[str, Array]], meaning: str) -> str:
        """A struct for each index of the arrays' first axis, so one pointer reaches them all."""
        members = [
            (field, NUMPY_TYPES[ctype], (a[0].size,)) for field, (ctype, a) in fields.items()
        ]
        # The last member takes up any padding, so that the size is the same for every compiler.
        last, dtype, (count,) = members.pop()
        spare = -(np.dtype(members).itemsize + count * dtype().itemsize) % 4 // dtype().itemsize
        records = np.zeros(len(fields[last][1]), [*members, (last, dtype, (count + spare,))])
        for field_name, (_, array) in fields.items():
            records[field_name][:, : array[0].size] = array.reshape(len(records), -1)
        return self._once(f"{name}_table", records, meaning)


def plus(pointer: str, *offsets: str | int) -> str:
    return " + ".join([pointer, *(str(offset) for offset in offsets if offset)])
