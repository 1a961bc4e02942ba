"""Picks out of the hand-written headers just the primitives that a variant calls."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import jinja2
import numpy as np

from edge_lstm_export.c.isa import InstructionSet
from edge_lstm_export.c.memory import initializer
from firmware_ref.ir.table import SLOPE, TABLE

_HERE = Path(__file__).parent
# A header is paragraphs of C, each defining one name.
_DEFINED = re.compile(r"^(?:typedef .*?(\w+);$|#define (\w+)|static [^(\[=]*?(\w+)[(\[])", re.M)
_WORD = re.compile(r"[A-Za-z_]\w*")


@cache
def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([_HERE / "templates", _HERE / "primitives"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["initializer"] = lambda numbers: initializer(np.asarray(numbers))
    return environment


def primitives_for(isa: InstructionSet, statements: Iterable[str]) -> str:
    """A later header's definition of a name replaces an earlier one's."""
    includes, definitions = [], dict[str, str]()
    for header in ("scalar.h", *isa.headers):
        text = templates().get_template(header).render(table=TABLE, slope=SLOPE)
        for paragraph in text.strip().split("\n\n"):
            if found := _DEFINED.search(paragraph):
                definitions[found[found.lastindex or 0]] = paragraph
            elif "#include" in paragraph:
                includes.append(paragraph)

    needed: dict[str, None] = {}

    def visit(code: str, within: tuple[str, ...]) -> None:
        for word in _WORD.findall(re.sub(r"/\*.*?\*/", "", code, flags=re.S)):
            if word in definitions and word not in needed and word not in within:
                visit(definitions[word], (*within, word))
                needed[word] = None

    visit("\n".join(statements), ())
    return "\n\n".join([*dict.fromkeys(includes), *(definitions[name] for name in needed)])
