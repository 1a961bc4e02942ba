"""C statements as a tree, and their layout as text."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

WIDTH = 100


@dataclass(frozen=True)
class Block:
    head: str  # of a loop, or empty for a scope alone
    body: Sequence[Statement]
    iterations: int = 1


@dataclass(frozen=True)
class Call:
    """A statement whose primitive holds a loop of its own."""

    text: str
    iterations: int
    unrolled: bool = False


@dataclass(frozen=True)
class Copy:
    """A statement that copies or clears memory."""

    text: str
    nbytes: int


@dataclass(frozen=True)
class Comment:
    text: str


Statement: TypeAlias = str | Block | Call | Copy | Comment


def counted_loop(index: str, count: int, body: Sequence[Statement]) -> Block:
    return Block(f"for (size_t {index} = 0; {index} < {count}; {index}++)", body, count)


def lines_of(statements: Sequence[Statement]) -> Iterator[str]:
    for statement in statements:
        match statement:
            case Block(head, body):
                yield f"{head} {{".lstrip()
                yield from (f"    {line}" for line in lines_of(body))
                yield "}"
            case Comment(text):
                yield from comment(text).splitlines()
            case Call(text) | Copy(text) | str(text):
                yield text


def comment(text: str) -> str:
    return "/* " + text.replace("\n", "\n * ") + " */"


def wrapped(code: str) -> str:
    """With no line wider than WIDTH."""
    lines = [""]
    for line in code.split("\n"):
        in_macro = line.startswith("#") or lines[-1].endswith("\\")
        lines += [line] if len(line) <= WIDTH else _pieces(line, " \\" * in_macro)
    return "\n".join(lines[1:])


def _pieces(line: str, ending: str) -> list[str]:
    text = line.lstrip()
    indent = line.removesuffix(text)
    if text.startswith(("/* ", "* ")):
        margin = indent + (" * " if text[0] == "/" else "*   ")
        # The end of the comment must stay in one piece.
        pieces = textwrap.wrap(line.removesuffix(" */"), WIDTH - 3, subsequent_indent=margin)
        return [*pieces[:-1], pieces[-1] + " */" * line.endswith(" */")]
    pieces = []
    while len(line) > WIDTH and (cut := _best_break(line, len(indent) + 4)):
        pieces.append(line[:cut] + ending)
        line = f"{indent}    {line[cut:].lstrip()}"
    return [*pieces, line]


def _best_break(line: str, margin: int) -> int:
    """At a space or after `(`, outside strings. It prefers a comma or `=`, then less nesting."""
    places, depth, quoted = [], 0, False
    for at, character in enumerate(line[: WIDTH - 1]):
        quoted ^= character == '"'
        depth += (character == "(") - (character == ")")
        if (character == " " or line[at - 1] == "(") and at > margin and not quoted:
            places.append((line[at - 1] in ",=&", -depth, at))
    return max(places)[-1] if places else 0
