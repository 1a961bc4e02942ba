"""NAME.h and NAME.c."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from edge_lstm_export.c import costs
from edge_lstm_export.c.blocks import blocks_for
from edge_lstm_export.c.isa import WORKSTATION, InstructionSet
from edge_lstm_export.c.labels import Labels, comment_text, index_names
from edge_lstm_export.c.memory import Buffer, Tables, round_up
from edge_lstm_export.c.primitives import primitives_for, templates
from edge_lstm_export.c.statements import lines_of, wrapped
from edge_lstm_export.c.tasks import TaskWriter
from edge_lstm_export.c.variant import Variant
from edge_lstm_export.names import check_name
from edge_lstm_export.plan import Phase, viewed
from firmware_ref.heads.anomaly.statistics import REASONS
from firmware_ref.ir import arithmetic
from firmware_ref.ir.graph import Array, CellSpan, Graph, Value
from firmware_ref.ir.op import Op
from firmware_ref.learning import LASTING, MOST_STEPS
from firmware_ref.stream import NumpyStream

_CALLER_FRAME = 64  # bytes of stack that `_self_test` and `_skip` take beside their arrays


@dataclass(frozen=True)
class Sampling:
    """How the model expects to be fed."""

    period: float  # seconds; 0 if unknown
    warm_up: int  # steps
    timed_warm_up: int  # if the clock is set
    fills_gaps: bool  # whether a missed period is a step with no readings
    reset_after: int  # missed periods


@dataclass(frozen=True)
class Stack:
    """Upper bounds in bytes, for a microcontroller, at any optimisation level."""

    step: int  # and every other function but the self-test
    self_test: int


@dataclass(frozen=True, kw_only=True)
class Source:
    name: str
    graph: Graph
    header: str
    code: str
    state: dict[str, Buffer]
    variants: Sequence[Variant]
    table_bytes: dict[str, int]  # the weights and other constants, by instruction set
    stack: Stack
    sampling: Sampling | None
    in_blocks: bool  # whether `_run` has code of its own in any variant

    @property
    def files(self) -> dict[str, str]:
        return {f"{self.name}.h": self.header, f"{self.name}.c": self.code}

    @property
    def state_bytes(self) -> int:
        return _state_bytes(self.state)


def generate(
    graph: Graph,
    name: str,
    instruction_sets: Sequence[InstructionSet] = WORKSTATION,
    test_readings: Array | None = None,
    *,
    sampling: Sampling | None = None,
    cells: Sequence[CellSpan] = (),
    many_streams: bool = False,
) -> Source:
    """The compiler's flags choose among `instruction_sets`; the last is the fallback.

    `test_readings` add `_self_test`, and `sampling` adds `_skip`. `cells` only serve comments.
    With `many_streams`, code that includes the file can call `advance_block` if BLOCK is defined.
    """
    check_name(name)
    labels = Labels(graph, cells)
    padded = any(isa.floats.lanes > 1 or isa.integers.lanes > 8 for isa in instruction_sets)
    variants = [Variant(graph, isa, labels=labels, padded=padded) for isa in instruction_sets]
    # Before the blocks add theirs, these are the tables that one step reads.
    table_bytes = {variant.isa.name: variant.table_bytes for variant in variants}
    blocks = {
        v.isa.name: made for v in variants if (made := blocks_for(v, many_streams=many_streams))
    }
    state = _shared_state(graph, [*variants, *blocks.values()])
    stack = _stack(variants, _state_bytes(state))

    def primitives(variant: Variant) -> str:
        in_blocks = blocks[variant.isa.name].code if variant.isa.name in blocks else []
        lines = lines_of([*chain(*variant.code.values()), *in_blocks, "clear"])
        return primitives_for(variant.isa, lines, exact=graph.integer)

    context = {
        "name": name,
        "NAME": name.upper(),
        "graph": graph,
        "state": state,
        "befores": {s.name: s.before for s in graph.states},
        "saved_bytes": sum(b.rows * b.size * b.itemsize for b in state.values()),
        "model_id": [int(graph.digest[at : at + 8], 16) for at in (0, 8)],
        "variants": variants,
        "blocks": blocks,
        "labels": labels,
        "sampling": sampling,
        "stack": stack,
        "reasons": REASONS,
        "lasting": LASTING,
        "most_learnt": MOST_STEPS,
        "Phase": Phase,
        "comment_text": comment_text,
        "index_names": index_names,
        "checksum": _checksum,
        "primitives": primitives,
        "integer_entry": _integer_entry(graph),
        "test": _known_answers(graph, test_readings),
    }
    header, code = (templates().get_template(f"model.{e}.jinja").render(context) for e in "hc")
    return Source(
        name=name,
        graph=graph,
        header=wrapped(header),
        code=wrapped(code),
        state=state,
        variants=variants,
        table_bytes=table_bytes,
        stack=stack,
        sampling=sampling,
        in_blocks=bool(blocks),
    )


def _state_bytes(state: dict[str, Buffer]) -> int:
    return round_up(sum(buffer.nbytes for buffer in state.values()), 4)


def _stack(variants: list[Variant], state_bytes: int) -> Stack:
    graph = variants[0].graph
    # Vector variants are for processors with an operating system, or for optimised builds.
    scalar = [variant for variant in variants if variant.isa.integers.lanes == 1]
    step = max(
        costs.stack_bytes(variant, optimised=variant not in scalar)
        for variant in variants
        if not (scalar and variant.isa.small_cache)
    )
    step += 4 * (graph.readings.size + graph.result.size) + _CALLER_FRAME
    return Stack(round_up(step, 8), round_up(step + state_bytes, 8))


def integer_ends(graph: Graph) -> tuple[Value, ...]:
    """The features that `_step_int` takes and the outputs that it gives; none if there is none."""
    inward, outward = (
        [v for v in graph.values if v.op == op] for op in (Op.QUANTIZE, Op.DEQUANTIZE)
    )
    has_entry = graph.integer and len(inward) == len(outward) == 1
    return (inward[0], outward[0].inputs[0]) if has_entry else ()


def _shared_state(graph: Graph, variants: list[TaskWriter]) -> dict[str, Buffer]:
    """One layout for all variants, widest members first so that it has no holes."""
    roomiest = {
        state.name: max((v.state[state.name] for v in variants), key=lambda b: b.capacity)
        for state in graph.states
    }
    return dict(sorted(roomiest.items(), key=lambda item: -item[1].itemsize))


def _integer_entry(graph: Graph) -> dict[str, object] | None:
    if not integer_ends(graph):
        return None
    features, outputs = integer_ends(graph)
    converted = next(value for value in graph.values if value.op == Op.DEQUANTIZE)
    return {
        "feature_gain": arithmetic.conversion_factor(graph, features),
        "output_gain": arithmetic.conversion_factor(graph, converted),
        "output_offset": viewed(outputs).offset,
    }


def _known_answers(graph: Graph, readings: Array | None) -> dict[str, Array] | None:
    if readings is None:
        return None
    readings = np.nan_to_num(readings, nan=3e38)  # C has no literal for NaN; this is missing too
    results = NumpyStream(graph).run(readings)
    tolerance = np.float32(1e-3) * np.abs(results).max()
    return {"readings": readings, "results": results, "tolerance": tolerance}


def _checksum(tables: Tables) -> int:
    """As the self-test computes it. The bytes of a word weigh the same, for any byte order."""
    total = 0
    for table in tables.entries:
        content = table.numbers.view(np.uint8).astype(np.uint64)
        total += int((content * (np.arange(len(content), dtype=np.uint64) // 4 * 2 + 1)).sum())
    return total % 2**32
