"""Each op in torch, for the torch engine and for training."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeAlias, assert_never

import numpy as np
import torch
from torch import Tensor

from firmware_ref.ir import arithmetic, ops
from firmware_ref.ir.graph import Graph, Value
from firmware_ref.ir.op import Op

TorchKernel: TypeAlias = Callable[..., Tensor]


def torch_kernel(graph: Graph, value: Value, arrays: Mapping[str, Tensor]) -> TorchKernel:
    """The function from the value's inputs to the value. `arrays` are its own, as tensors."""
    integer = graph.is_integer(value)

    def saturating(exact: TorchKernel) -> TorchKernel:
        low, high = value.format.lowest, value.format.highest
        return (lambda *inputs: exact(*inputs).clamp(low, high)) if integer else exact

    match value.op:
        case Op.READINGS | Op.STATE | Op.CONSTANT:
            raise ValueError(f"{value.op} has no inputs to compute from")
        case Op.SLICE:
            return lambda x: x[..., value.start : value.start + value.size]
        case Op.CONCAT:
            return lambda *parts: torch.cat(parts, -1)
        case Op.TAKE:
            return lambda x: x[..., arrays["indices"]]
        case Op.SPREAD:
            return lambda x: x.expand(*x.shape[:-1], value.size)
        case Op.OLDEST:
            return lambda x: x[:, :1]
        case Op.RETIRE:
            return lambda x: torch.cat([x[:, 1:], torch.zeros_like(x[:, :1])], 1)
        case Op.RESHAPE:
            return lambda x: x.reshape(len(x), value.rows, value.size)
        case Op.CYCLE:
            return _cycle(value.size, arithmetic.position_unit(graph, value))
        case Op.ADD:
            return saturating(torch.add)
        case Op.SUB:
            return saturating(torch.sub)
        case Op.MUL:
            return saturating(_integer_mul(ops.mul_shift(value)) if integer else torch.mul)
        case Op.DIV:
            return torch.div
        case Op.MAXIMUM:
            return torch.maximum
        case Op.MINIMUM:
            return torch.minimum
        case Op.STEP:
            return lambda x: (x > 0).to(x.dtype) * (ops.step_height(value) if integer else 1)
        case Op.SIGMOID:
            return _look_up(graph, value) if integer else torch.sigmoid
        case Op.TANH:
            return _look_up(graph, value) if integer else torch.tanh
        case Op.BELOW:
            return lambda x, limit: x.abs() < limit
        case Op.EQUAL:
            return torch.eq
        case Op.SELECT:
            return torch.where
        case Op.DENSE:
            if integer:
                return saturating(_integer_dense(arrays))
            return lambda x: torch.nn.functional.linear(x, arrays["weights"], arrays["bias"])
        case Op.QUANTIZE:
            factor = arrays["gain"].new_tensor(arithmetic.conversion_factor(graph, value))
            ends = arithmetic.clamp_range(graph, value)
            if integer:
                return lambda x: (x * factor).clamp(*ends).round().int()
            return lambda x: (x * factor).clamp(*ends)
        case Op.DEQUANTIZE:
            factor = arrays["gain"].new_tensor(arithmetic.conversion_factor(graph, value))
            return lambda x: x.float() * factor
    assert_never(value.op)


def _look_up(graph: Graph, activation: Value) -> TorchKernel:
    table = torch.tensor(arithmetic.kernel(graph, activation)(np.arange(1 << 16)))

    def look_up(x: Tensor) -> Tensor:
        nonlocal table
        table = table.to(x.device)
        return table[x]

    return look_up


def _cycle(size: int, unit: float) -> TorchKernel:
    def cycle(x: Tensor, start: Tensor) -> Tensor:
        first = (start / unit).clamp(0, x.shape[-1]).long()
        positions = (first + torch.arange(size, device=x.device)) % x.shape[-1]
        return x.gather(-1, positions.expand(*x.shape[:-1], size))

    return cycle


def _integer_mul(shift: int) -> TorchKernel:
    return lambda a, b: (a * b + (a * b).sign() + (1 << (shift - 1))) >> shift


def _integer_dense(arrays: Mapping[str, Tensor]) -> TorchKernel:
    """CUDA has no int32 product, but doubles hold these sums exactly."""
    weights, shifts = arrays["weights"].double().T, arrays["shift"].int()

    def dense(x: Tensor) -> Tensor:
        total = (x.double() @ weights).int() + arrays["bias"]
        return (total * arrays["multiplier"] + (1 << (shifts - 1))) >> shifts

    return dense
