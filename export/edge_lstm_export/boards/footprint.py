"""Upper bounds on what a model costs on a core, for when there is no compiler to measure with."""

from __future__ import annotations

from dataclasses import dataclass
from math import ceil

from edge_lstm_export.boards.catalog import Core
from edge_lstm_export.c import costs
from edge_lstm_export.c.source import Source
from firmware_ref.ir.graph import Graph
from firmware_ref.ir.op import Op

# Bytes of memcpy, memmove and memset, or of the dynamic linker's entries for them.
_MEMORY_ROUTINES = {"newlib": 512, "picolibc": 256, "glibc": 1024}
_FLOAT_ROUTINES = 4096  # bytes of libgcc, for a core with no FPU
_SOFT_FLOAT = 100  # instructions that an operation takes in those routines
_SOFT_DIVISION = 500
_ON_BITS = (Op.SELECT, Op.BELOW, Op.EQUAL)  # these call no routine


@dataclass(frozen=True)
class Cost:
    flash: int  # bytes
    ram: int  # bytes, with the stack
    instructions: int  # per step


def upper_bound(source: Source, core: Core) -> Cost:
    """For the source's first variant, built with GCC -O2."""
    variant = source.variants[0]
    work = costs.step_work(variant)
    written, executed = (ceil(core.expansion * count) for count in (work.written, work.executed))
    code = written * core.instruction_bytes + _MEMORY_ROUTINES[core.c_library]
    code += 0 if core.has_fpu else _FLOAT_ROUTINES
    return Cost(
        flash=source.table_bytes[variant.isa.name] + costs.lookup_table_bytes(variant) + code,
        ram=source.state_bytes + costs.stack_bytes(variant, optimised=True),
        instructions=executed + (0 if core.has_fpu else _soft_float(source.graph)),
    )


def _soft_float(graph: Graph) -> int:
    total = 0
    for value in graph.values:
        if graph.is_integer(value) and value.op != Op.QUANTIZE:
            continue
        if value.op == Op.DENSE:
            each = 2 * _SOFT_FLOAT * value.inputs[0].size
        elif value.op in (Op.SIGMOID, Op.TANH):
            each = 24 * _SOFT_FLOAT + _SOFT_DIVISION  # a ratio of two polynomials
        elif value.op in (Op.QUANTIZE, Op.DEQUANTIZE):
            each = 3 * _SOFT_FLOAT  # a product, and a conversion or a clamp
        elif value.op == Op.DIV:
            each = _SOFT_DIVISION
        else:
            computes = value.inputs and not (value.op.is_view or value.op.reads_whole_input)
            each = _SOFT_FLOAT if computes and value.op not in _ON_BITS else 0
        total += each * value.rows * value.size
    return total
