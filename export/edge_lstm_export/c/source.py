"""NAME.h and NAME.c."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from edge_lstm_export.c.blocks import blocks_for
from edge_lstm_export.c.isa import WORKSTATION, InstructionSet
from edge_lstm_export.c.memory import NUMPY_TYPES, Buffer, Tables, round_up
from edge_lstm_export.c.primitives import primitives_for, templates
from edge_lstm_export.c.tasks import TaskWriter
from edge_lstm_export.c.variant import Variant
from edge_lstm_export.names import check_name
from edge_lstm_export.plan import Phase, viewed
from firmware_ref.ir import arithmetic
from firmware_ref.ir.graph import Array, Graph
from firmware_ref.ir.op import Op
from firmware_ref.stream import NumpyStream


@dataclass(frozen=True)
class Source:
    name: str
    graph: Graph
    header: str
    code: str
    state: dict[str, Buffer]
    # By instruction set:
    table_bytes: dict[str, int]  # weights and other constants
    scratch_bytes: dict[str, int]
    statements: dict[str, str]
    in_blocks: bool  # whether `_run` has code of its own in any of them

    @property
    def files(self) -> dict[str, str]:
        return {f"{self.name}.h": self.header, f"{self.name}.c": self.code}

    @property
    def state_bytes(self) -> int:
        return round_up(sum(buffer.nbytes for buffer in self.state.values()), 4)


def generate(
    graph: Graph,
    name: str,
    instruction_sets: Sequence[InstructionSet] = WORKSTATION,
    test_readings: Array | None = None,
    *,
    many_streams: bool = False,
) -> Source:
    """The compiler's flags choose among `instruction_sets`; the last is the fallback.

    With `many_streams`, code that includes the file can call `advance_block` if BLOCK is defined.
    """
    check_name(name)
    padded = any(isa.floats.lanes > 1 or isa.integers.lanes > 8 for isa in instruction_sets)
    variants = [Variant(graph, isa, padded=padded) for isa in instruction_sets]
    # Before the blocks add theirs, these are the tables that one step reads.
    tables = {v.isa.name: sum(t.numbers.nbytes for t in v.tables.entries) for v in variants}
    blocks = {
        v.isa.name: made for v in variants if (made := blocks_for(v, many_streams=many_streams))
    }
    state = _shared_state(graph, [*variants, *blocks.values()])

    def primitives(variant: Variant) -> str:
        in_blocks = blocks[variant.isa.name].code if variant.isa.name in blocks else []
        return primitives_for(variant.isa, chain(*variant.code.values(), in_blocks, ["clear"]))

    context = {
        "name": name,
        "NAME": name.upper(),
        "graph": graph,
        "state": state,
        "variants": variants,
        "blocks": blocks,
        "Phase": Phase,
        "comment": _comment_text,
        "checksum": _checksum,
        "primitives": primitives,
        "integer_entry": _integer_entry(graph),
        "test": _known_answers(graph, test_readings),
    }
    header, code = (templates().get_template(f"model.{e}.jinja").render(context) for e in "hc")
    scratch = {v.isa.name: v.scratch_bytes for v in variants}
    statements = {v.isa.name: "\n".join(chain(*v.code.values())) for v in variants}
    return Source(name, graph, header, code, state, tables, scratch, statements, bool(blocks))


def _shared_state(graph: Graph, variants: list[TaskWriter]) -> dict[str, Buffer]:
    """One layout for all variants, widest members first so that it has no holes."""
    roomiest = {
        state.name: max((v.state[state.name] for v in variants), key=lambda b: b.capacity)
        for state in graph.states
    }
    return dict(sorted(roomiest.items(), key=lambda item: -NUMPY_TYPES[item[1].ctype]().itemsize))


def _integer_entry(graph: Graph) -> dict[str, object] | None:
    inward, outward = (
        [v for v in graph.values if v.op == op] for op in (Op.QUANTIZE, Op.DEQUANTIZE)
    )
    if not graph.integer or len(inward) != 1 or len(outward) != 1:
        return None
    return {
        "feature_gain": arithmetic.conversion_factor(graph, inward[0]),
        "output_gain": arithmetic.conversion_factor(graph, outward[0]),
        "output_offset": viewed(outward[0].inputs[0]).offset,
    }


def _known_answers(graph: Graph, readings: Array | None) -> dict[str, Array] | None:
    if readings is None:
        return None
    readings = np.nan_to_num(readings, nan=3e38)  # C has no literal for NaN; this is missing too
    results = NumpyStream(graph).run(readings)
    tolerance = np.float32(0 if graph.integer else 1e-3) * np.abs(results).max()
    return {"readings": readings, "results": results, "tolerance": tolerance}


def _checksum(tables: Tables) -> int:
    """As the self-test computes it. The bytes of a word weigh the same, so their order is free."""
    total = 0
    for table in tables.entries:
        content = table.numbers.view(np.uint8).astype(np.uint64)
        total += int((content * (np.arange(len(content), dtype=np.uint64) // 4 * 2 + 1)).sum())
    return total % 2**32


def _comment_text(text: str) -> str:
    """Users' text with nothing left that could end a comment, continue a line or be a trigraph."""
    return re.sub(r"[^A-Za-z0-9 _.,:;()\[\]%+=<>-]", "_", text)
