"""How large an arena TFLite Micro needs, following what its allocator and kernels ask for."""

from __future__ import annotations

from edge_lstm_export.c.memory import round_up
from edge_lstm_export.tflite.flatbuffer import Operator, Program, Tensor

_ALIGNMENT = 16
# The bytes here and below are those of a 32-bit build, in the kernel set that takes the most.
# These are an operator's parsed options and its kernel's data, with padding.
_KERNEL_BYTES = {
    "ADD": 72, "SUB": 72, "MUL": 52, "DIV": 68, "CONCATENATION": 40, "CONV_2D": 120,
    "FULLY_CONNECTED": 96, "MAX_POOL_2D": 88, "LOGISTIC": 16, "TANH": 16, "QUANTIZE": 32,
    "DEQUANTIZE": 32, "LESS": 32, "EQUAL": 32, "ABS": 32, "SELECT_V2": 16, "RESHAPE": 36,
    "GATHER": 8, "SPLIT": 4, "SLICE": 0, "ROUND": 0, "MAXIMUM": 0, "MINIMUM": 0, "CAST": 0,
}  # fmt: skip
_ALLOCATOR, _NODE, _TENSOR, _PORT = 192, 32, 12, 56
_PLAN_PER_TENSOR, _PLAN_PER_BUFFER = 24, 40
_SCRATCH_REQUEST, _SPARE_REQUESTS = 12, 12
_OPEN_TENSORS = 512  # those that one kernel looks at while it prepares or runs
_SLACK = 96  # for aligning the arena and its sections


def arena_bytes(program: Program, pointer_bytes: int = 4) -> int:
    """The records that stay, and the most that one phase takes beside them.

    Planning often takes the most, which `arena_used_bytes()` leaves out.
    """
    operators, tensors, lifetimes = program.operators, len(program.tensors), _lifetimes(program)
    per_row = [round_up(4 * op.outputs[0].size, _ALIGNMENT) for op in operators if _is_conv(op)]
    convolutions, scale = len(per_row), pointer_bytes // 4
    records = _ALLOCATOR + _TENSOR * tensors + sum(_NODE + _KERNEL_BYTES[o.code] for o in operators)
    staying = records * scale + 2 * sum(per_row)  # a multiplier and a shift for each row

    requests = _SCRATCH_REQUEST * (_SPARE_REQUESTS + convolutions)
    preparing = (requests + _OPEN_TENSORS) * scale + 3 * max(per_row, default=0)  # zero points
    plan = _PLAN_PER_TENSOR * (tensors + convolutions) + _PLAN_PER_BUFFER * len(lifetimes)
    planning = (requests + plan) * scale
    ports = _PORT * (len(program.inputs) + len(program.outputs))
    running = (ports + _OPEN_TENSORS) * scale + _planned_bytes(lifetimes)
    return round_up(staying + max(preparing, planning, running) + _SLACK, _ALIGNMENT)


def _is_conv(operator: Operator) -> bool:
    return operator.code == "CONV_2D"


def _scratch_bytes(operator: Operator) -> int:
    """CMSIS-NN for Helium copies four rows of the input, padded to whole vectors."""
    return 4 * round_up(2 * operator.inputs[0].size, 16) if _is_conv(operator) else 0


def _lifetimes(program: Program) -> list[tuple[int, int, int]]:
    """The bytes of each buffer, and the first and last operator that need it."""
    first: dict[Tensor, int] = dict.fromkeys(program.inputs, 0)
    last = first.copy()
    scratch = []
    for time, operator in enumerate(program.operators, 1):
        first |= dict.fromkeys(operator.outputs, time)
        last |= dict.fromkeys([*operator.inputs, *operator.outputs], time)
        if size := _scratch_bytes(operator):
            scratch.append((size, time, time))
    last |= dict.fromkeys(program.outputs, len(program.operators))
    return [(round_up(t.nbytes, _ALIGNMENT), first[t], last[t]) for t in first] + scratch


def _planned_bytes(lifetimes: list[tuple[int, int, int]]) -> int:
    """As the greedy planner does it: the largest buffer first, each at the lowest free offset."""
    placed: list[tuple[int, int, int, int]] = []
    by_size = sorted(lifetimes, key=lambda buffer: buffer[0])
    for size, first, last in reversed(by_size):  # among equals, the later one first
        offset = 0
        for start, end, since, until in sorted(placed):
            if since <= last and first <= until and start < offset + size:
                offset = max(offset, end)
        placed.append((offset, offset + size, first, last))
    return max(end for _, end, _, _ in placed)
