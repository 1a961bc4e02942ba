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
from edge_lstm_export.c.statements import comment, lines_of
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
    environment.filters |= {"lines": lines_of, "comment": comment}
    return environment


@cache
def _paragraphs(isa: InstructionSet, exact: bool) -> list[str]:
    context = {"table": TABLE, "slope": SLOPE, "exact": exact}
    texts = (templates().get_template(name).render(context) for name in ("scalar.h", *isa.headers))
    return [paragraph.strip() for text in texts for paragraph in text.split("\n\n")]


def definitions_for(isa: InstructionSet, *, exact: bool) -> dict[str, str]:
    """By name. A later header's definition replaces an earlier one's.

    `exact` asks for float arithmetic that no compiler flag can change.
    """
    found = ((_DEFINED.search(paragraph), paragraph) for paragraph in _paragraphs(isa, exact))
    return {name[name.lastindex or 0]: paragraph for name, paragraph in found if name}


def primitives_for(isa: InstructionSet, statements: Iterable[str], *, exact: bool) -> str:
    """The definitions that the statements need, each after those that it needs itself."""
    includes = [text for text in _paragraphs(isa, exact) if text.startswith("#include")]
    definitions = definitions_for(isa, exact=exact)
    needed: dict[str, None] = {}

    def visit(code: str, within: tuple[str, ...]) -> None:
        for word in _WORD.findall(re.sub(r"/\*.*?\*/", "", code, flags=re.S)):
            if word in definitions and word not in needed and word not in within:
                visit(definitions[word], (*within, word))
                needed[word] = None

    visit("\n".join(statements), ())
    return "\n\n".join([*dict.fromkeys(includes), *(definitions[name] for name in needed)])
