"""What a model costs on a core, estimated without a compiler or an emulator.

The constants' size is exact. `prices.json` prices each call in the generated C.
`benchmarks.prices` fits it to GCC 12 at -O2 on random models of every cell and task: code bytes by
a linear program that allows no estimate under the compiled size, and instructions by least squares.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from pathlib import Path

from edge_lstm_export.boards.catalog import Core
from edge_lstm_export.c.source import Source
from firmware_ref.ir.graph import Graph
from firmware_ref.ir.op import Op

_CALL = re.compile(r"\b([sv]f?_[a-z]+\d*|for|memcpy|move) ?\(")
# The first call of each also brings in a routine or a table.
_LINKED_ONCE = ("sf_div", "sf_equal", "move", "s_sigmoid", "s_tanh", "v_sigmoid", "long memcpy")
_COPY = re.compile(r"memcpy\(.* (\d+) \* sizeof\((?:int(\d+)_t|float)\)")
_MOST_INLINED = 64 * 8  # bits that GCC copies without calling the library
_KINDS = {"sigmoid": "activation", "tanh": "activation", "mul": "mul"}
PRICES_FILE = Path(__file__).with_name("prices.json")
_PRICES = json.loads(PRICES_FILE.read_text())


def calls(source: Source, isa: str) -> Counter[str]:
    statements = source.statements[isa]
    counts = Counter(["base", *_CALL.findall(statements)])
    copied = (int(count) * int(bits or 32) for count, bits in _COPY.findall(statements))
    counts.update("long memcpy" for bits in copied if bits > _MOST_INLINED)
    return counts + Counter(f"first {name}" for name in _LINKED_ONCE if name in counts)


def _priced(counts: Counter[str], core: Core, what: str) -> int:
    return round(sum(price * counts[kind] for kind, price in _PRICES[core.isa][what].items()))


def predicted_footprint(source: Source, core: Core) -> tuple[int, int]:
    """Bytes of flash, and of RAM with the stack."""
    code = _priced(calls(source, core.isa), core, "code_bytes")
    spills = {"dsp": 140, "small": 240, "helium": 500}.get(core.isa, 1100)
    ram = source.state_bytes + source.scratch_bytes[core.isa] + spills
    return source.table_bytes[core.isa] + code, ram


def work(graph: Graph) -> Counter[str]:
    counts = Counter({"base": 1})
    for value in (value for value in graph.values if value.inputs and not value.op.is_view):
        elements = value.rows * value.size
        if value.op == Op.DENSE:
            counts[f"{value.inputs[0].format.bits}-bit product"] += elements * value.inputs[0].size
            counts["row"] += elements
        elif not value.format.fixed or value.op == Op.QUANTIZE:
            counts["float"] += elements
        else:
            counts[_KINDS.get(value.op, "other")] += elements
    return counts


def predicted_instructions(graph: Graph, core: Core) -> int:
    return _priced(work(graph), core, "instructions")
