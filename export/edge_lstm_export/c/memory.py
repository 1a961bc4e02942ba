"""The arrays of one variant of the C: buffers that a step writes, and tables that it reads."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass, field

import numpy as np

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


def element_type(graph: Graph, value: Value) -> str:
    return f"int{value.format.bits}_t" if graph.is_integer(value) else "float"


def literal(number: np.generic) -> str:
    """NumPy prints the shortest decimal that reads back as the same float32."""
    return f"{number!s}f" if isinstance(number, np.floating) else str(number)


def initializer(numbers: Array) -> str:
    text = ", ".join(map(literal, numbers.reshape(-1)))
    if len(text) < 50:
        return f"{{{text}}}"
    per_line = 16 if numbers.itemsize == 1 else 8
    items = text.split(" ")
    lines = (" ".join(items[at : at + per_line]) for at in range(0, len(items), per_line))
    return "{\n" + textwrap.indent("\n".join(lines), "    ") + "\n}"


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


@dataclass
class Buffer:
    name: str  # a C expression
    ctype: str
    size: int
    rows: int = 1
    stride: int = 0
    written: int = 0
    reached: int = 0  # vectors may read and write past `size`; the buffer is padded to match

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
    def nbytes(self) -> int:
        return self.capacity * np.dtype(NUMPY_TYPES[self.ctype]).itemsize

    def declaration(self, zeros: str = "{0}") -> str:
        unwritten = max(self.reached, self.stride) > self.written
        return f"{self.ctype} {self.name}[{self.capacity}]{f' = {zeros}' if unwritten else ''};"


@dataclass(frozen=True)
class Table:
    """An array of numbers or, if `numbers` has fields, of structs."""

    name: str
    numbers: Array

    def definition(self, attribute: str) -> str:
        head, fields = f"{self.name}[{len(self.numbers)}] {attribute}", self.numbers.dtype.names
        if not fields:
            return f"static const {_ctype(self.numbers)} {head} = {initializer(self.numbers)};"
        members = [f"{_ctype(self.numbers[f])} {f}[{self.numbers[f].shape[1]}];" for f in fields]
        records = ("{" + ", ".join(initializer(r[f]) for f in fields) + "}" for r in self.numbers)
        struct = "\n".join(block(f"static const struct {self.name}", members))
        return f"{struct} {head} = {{{', '.join(records)}}};"


def _ctype(numbers: Array) -> str:
    return next(ctype for ctype, dtype in NUMPY_TYPES.items() if numbers.dtype == dtype)


@dataclass
class Names:
    taken: set[str] = field(default_factory=set)

    def fresh(self, wish: str) -> str:
        """Always with a number, so that no label can collide with a keyword or a primitive."""
        number = 1
        while (name := f"{wish}_{number}") in self.taken:
            number += 1
        self.taken.add(name)
        return name


@dataclass
class Tables:
    names: Names
    entries: list[Table] = field(default_factory=list)

    def add(self, wish: str, ctype: str, numbers: Array) -> str:
        return self._once(wish, numbers.astype(NUMPY_TYPES[ctype]).reshape(-1))

    def _once(self, wish: str, numbers: Array) -> str:
        for table in self.entries:
            if table.numbers.dtype == numbers.dtype and np.array_equal(table.numbers, numbers):
                return table.name
        self.entries.append(Table(self.names.fresh(wish), numbers))
        return self.entries[-1].name

    def add_records(self, name: str, fields: dict[str, tuple[str, Array]]) -> str:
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
        return self._once(f"{name}_table", records)


def plus(pointer: str, *offsets: str | int) -> str:
    return " + ".join([pointer, *(str(offset) for offset in offsets if offset)])


def block(head: str, lines: list[str]) -> list[str]:
    return [f"{head} {{".lstrip(), *(f"    {line}" for line in lines), "}"]
