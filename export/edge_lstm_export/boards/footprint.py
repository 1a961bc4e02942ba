"""Flash and RAM without a compiler. The constants are exact; the code is estimated from above."""

from __future__ import annotations

import re
from collections import Counter

from edge_lstm_export.boards.catalog import Core
from edge_lstm_export.c.source import Source
from firmware_ref.graph import Graph

_CALL = re.compile(r"\b([sv]f?)_([a-z]+\d*)\(|\b(for) \(|\b(memcpy|move)\(")
_KINDS = {"sigmoid": "activation", "tanh": "activation", "mul": "mul", "gate": "mul", "rescale": "row", "scaled": "row"}
_KINDS |= {name: name for name in ("dot8", "dot16", "dot")} | {"prepare8": "loop", "prepare16": "loop"}
_LINKED_ONCE = ("_div", "move", "_equal")  # routines from the C library
_CODE_BYTES = {}


def calls(source: Source, isa: str) -> Counter[str]:
    statements = source.statements[isa]
    counts = Counter({"base": 1, **{name: int(f"{name}(" in statements) for name in _LINKED_ONCE}})
    for family, name, loop, copy in _CALL.findall(statements):
        if family.endswith("f") and source.graph.integer:
            counts["float"] += 1
        else:
            counts["loop" if loop else "copy" if copy else _KINDS.get(name, "other")] += 1
    return counts


def predicted_footprint(source: Source, core: Core) -> tuple[int, int]:
    """Bytes of flash, and of RAM with the stack."""
    prices = _CODE_BYTES.get(core.isa, _CODE_BYTES["vector"])
    code = sum(prices[kind] * count for kind, count in calls(source, core.isa).items())
    spills = 320 if core.isa in ("dsp", "small") else 1400
    return source.table_bytes[core.isa] + round(code), source.state_bytes + source.scratch_bytes[core.isa] + spills


def work(graph: Graph) -> Counter[str]:
    counts = Counter({"base": 1})
    for value in (value for value in graph.values if value.inputs and value.op not in ("slice", "oldest")):
        elements = value.rows * value.size
        if value.op == "dense":
            counts[f"{value.inputs[0].format.bits}-bit product"] += elements * value.inputs[0].size
            counts["row"] += elements
        elif not value.format.fixed or value.op == "quantize":
            counts["float"] += elements
        else:
            counts[_KINDS.get(value.op, "other")] += elements
    return counts


def predicted_instructions(graph: Graph, core: Core) -> int:
    prices = _INSTRUCTIONS[core.isa]
    return round(sum(prices[kind] * count for kind, count in work(graph).items()))
