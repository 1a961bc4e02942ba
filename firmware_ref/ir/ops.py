"""A constructor for each op. Each call checks sizes and formats and adds one value to a graph.

What the ops compute is defined in `arithmetic.py`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from firmware_ref.errors import EdgeLstmError
from firmware_ref.ir.graph import FLOAT, GATE, MASK, UNIT, Array, Format, Value
from firmware_ref.ir.op import Op

MAX_SIZE = 1 << 20
MAX_MUL_SHIFT = 30
TANH_STRETCHES = (1, 3, 6, 12, 24)  # the input scales, in table steps, on which runtimes agree


def require(condition: object, problem: str) -> None:
    if not condition:
        raise EdgeLstmError(f"invalid model: {problem}")


def _value(op: Op, size: int, format: Format, *inputs: Value, **details: Any) -> Value:
    rows = details.setdefault("rows", max((source.rows for source in inputs), default=1))
    limit = f"a vector has {rows * size:,} values; the limit is {MAX_SIZE:,}"
    require(rows > 0 and 0 < rows * size <= MAX_SIZE, limit)
    require(len({source.rows for source in inputs} - {1}) <= 1, f"{op} of different windows")
    require(rows == 1 or format.fixed, "only fixed-point values come in windows")
    tables = [source for source in inputs if source.op == Op.CONSTANT and source.rows > 1]
    require(not tables or op == Op.CYCLE, "only cycle reads a constant with rows")
    return Value(op, size, format, inputs, **details)


def readings(size: int) -> Value:
    return _value(Op.READINGS, size, FLOAT, name="readings")


def state(name: str, size: int, format: Format, rows: int = 1) -> Value:
    require(name.isascii() and name.isidentifier(), f"{name!r} cannot name a state")
    require(format != MASK, "a state cannot be a mask")
    return _value(Op.STATE, size, format, name=name, rows=rows)


def constant(values: Array, format: Format = FLOAT) -> Value:
    """A vector, or for `cycle`, a table of several rows."""
    rows = len(values) if values.ndim == 2 else 1
    require(values.ndim == 1 or rows > 1, "a constant must be a vector or a table")
    require(np.isfinite(values).all(), "a constant must be finite")
    return _value(Op.CONSTANT, values.shape[-1], format, arrays={"values": values}, rows=rows)


def filled(number: float, like: Value) -> Value:
    return constant(np.full(like.size, number, np.float32), like.format)


def named(name: str, x: Value) -> Value:
    """Labels a new value for people who read the exports. It stays the same node of the graph."""
    object.__setattr__(x, "name", name)
    return x


def slice_of(x: Value, start: int, size: int) -> Value:
    require(0 <= start < start + size <= x.size, "a slice lies outside its vector")
    return x if size == x.size else _value(Op.SLICE, size, x.format, x, start=start)


def split(x: Value, parts: int) -> list[Value]:
    size, rest = divmod(x.size, parts)
    require(rest == 0, f"{x.size} values do not split into {parts} parts")
    return [slice_of(x, part * size, size) for part in range(parts)]


def concat(*parts: Value) -> Value:
    require(len({(part.format, part.rows) for part in parts}) == 1, "concat needs one format")
    size = sum(part.size for part in parts)
    return parts[0] if len(parts) == 1 else _value(Op.CONCAT, size, parts[0].format, *parts)


def take(x: Value, positions: Sequence[int] | Array) -> Value:
    """The elements at `positions`, in that order."""
    indices = np.asarray(positions, np.int32)
    require(indices.ndim == 1 and len(indices), "take needs a list of positions")
    require(indices.min() >= 0 and indices.max() < x.size, "take reads outside its vector")
    runs = np.split(indices, np.flatnonzero(np.diff(indices) != 1) + 1)
    if len(runs) == 1 or x.format != FLOAT:  # TFLite Micro gathers only floats
        return concat(*(slice_of(x, int(run[0]), len(run)) for run in runs))
    return _value(Op.TAKE, len(indices), FLOAT, x, arrays={"indices": indices})


def spread(x: Value, size: int) -> Value:
    """One value, `size` times."""
    require(x.size == x.rows == 1 and x.format.bits >= 16, "spread takes one number")
    return x if size == 1 else _value(Op.SPREAD, size, x.format, x)


def oldest(x: Value) -> Value:
    """Row 0: the window that has seen the most readings."""
    return x if x.rows == 1 else _value(Op.OLDEST, x.size, x.format, x, rows=1)


def retire(x: Value) -> Value:
    """Drop row 0, and start a new last row of zeros."""
    require(x.rows > 1, "retire needs windows")
    return _value(Op.RETIRE, x.size, x.format, x)


def reshaped(x: Value, rows: int) -> Value:
    """A vector cut into `rows`, or rows joined into a vector."""
    if rows == x.rows:
        return x
    size, rest = divmod(x.rows * x.size, max(rows, 1))
    require(min(rows, x.rows) == 1 and not rest, f"{x.shape} values do not make {rows} row(s)")
    require(x.format.fixed, "reshape works on fixed-point values")
    return _value(Op.RESHAPE, size, x.format, x, rows=rows)


def cycle(x: Value, start: Value, size: int) -> Value:
    """`size` elements of each row from position `start` on, going round at the row's end.

    `start` counts in units of its scale. It is taken as 0 below 0, and past the row's end.
    """
    require(x.format.bits == 16 and _is_power_of_two(x.format.scale), "cycle needs a binary scale")
    one_number = start.shape == (1,) and start.format.bits == 16
    require(one_number and _is_power_of_two(start.format.scale), "cycle needs one position")
    require(size <= x.size <= UNIT.highest, "cycle goes round more than once, or too far")
    return _value(Op.CYCLE, size, x.format, x, start)


def _pairwise(op: Op, a: Value, b: Value, format: Format | None = None) -> Value:
    require(a.size == b.size, f"{op} of {a.size} and {b.size} values")
    require(a.format == b.format and a.format.bits >= 16, f"{op} needs one format of 16 bits")
    return _value(op, a.size, format or a.format, a, b)


def add(a: Value, b: Value) -> Value:
    return _pairwise(Op.ADD, a, b)


def sub(a: Value, b: Value) -> Value:
    return _pairwise(Op.SUB, a, b)


def maximum(a: Value, b: Value) -> Value:
    return _pairwise(Op.MAXIMUM, a, b)


def minimum(a: Value, b: Value) -> Value:
    return _pairwise(Op.MINIMUM, a, b)


def div(a: Value, b: Value) -> Value:
    require(a.format == FLOAT, "div works on floats")
    return _pairwise(Op.DIV, a, b)


def negated(x: Value) -> Value:
    return sub(filled(0.0, x), x)


def clipped(x: Value, low: float | None, high: float | None) -> Value:
    x = x if high is None else minimum(x, filled(high, x))
    return x if low is None else maximum(x, filled(low, x))


def clamped(x: Value) -> Value:
    """Saturation spelt out, for where the float twin must saturate too."""
    reach = x.format.highest * x.format.scale
    return clipped(x, -reach, reach)


def step(x: Value, format: Format) -> Value:
    """1 where `x > 0`, and 0 elsewhere."""
    require(x.format.bits == format.bits == 16 and _is_power_of_two(format.scale), "a bad step")
    require(2.0**-15 <= format.scale <= 1, "step's format cannot hold 1")
    return _value(Op.STEP, x.size, format, x)


def step_height(value: Value) -> int:
    return min(round(1 / value.format.scale), value.format.highest)


def mul(a: Value, b: Value, format: Format = FLOAT) -> Value:
    if FLOAT in (a.format, b.format, format):
        require(format == a.format, "mul mixes float and fixed point")
        return _pairwise(Op.MUL, a, b)
    require(a.size == b.size, f"mul of {a.size} and {b.size} values")
    require(a.format.fixed and b.format.fixed and format.fixed, "mul of a mask")
    product = _value(Op.MUL, a.size, format, a, b)
    shift = mul_shift(product)
    exact = math.isclose(a.format.scale * b.format.scale * 2.0**shift, format.scale)
    require(exact and 2 <= shift <= MAX_MUL_SHIFT, "mul's scales are not a right shift apart")
    return product


def mul_shift(product: Value) -> int:
    a, b = product.inputs
    return round(math.log2(product.format.scale / (a.format.scale * b.format.scale)))


def scaled(x: Value, factors: Array, format: Format) -> Value:
    """`x * factors`, with the factors held as finely as 16 bits allow."""
    require(np.isfinite(factors).all(), "a factor is not finite")
    per_shift = format.scale / x.format.scale
    largest = max(float(np.abs(factors).max()), 2.0**-MAX_MUL_SHIFT)
    shift = min(math.floor(math.log2(UNIT.highest * per_shift / largest)), MAX_MUL_SHIFT)
    if shift < 2:  # more gain than one product can give
        return scaled(scaled(x, factors / 256, format), np.full(x.size, 256, np.float32), format)
    return mul(x, constant(factors, Format("factor", per_shift * 2.0**-shift)), format)


def cast(x: Value, format: Format) -> Value:
    return x if x.format == format else scaled(x, np.ones(x.size, np.float32), format)


def complement(gate: Value) -> Value:
    """`1 - gate`. In integers, 1 is the format's highest value."""
    return sub(filled(1.0, gate), gate)


def dense(x: Value, weights: Array, bias: Array, format: Format, **requantizer: Array) -> Value:
    """`weights @ x + bias`. In an integer graph each row also has a `multiplier` and a `shift`."""
    require(x.format.fixed and format.bits == 16, "dense works on fixed-point values")
    require(weights.ndim == 2 and weights.shape[1] == x.size, f"weights do not fit {x.size} values")
    rows = len(weights)
    per_row = {"bias": bias, **requantizer}
    require(all(a.shape == (rows,) for a in per_row.values()), "a bias does not fit its weights")
    require(np.isfinite(weights).all() and np.isfinite(bias).all(), "a weight is not finite")
    return _value(Op.DENSE, rows, format, x, arrays={"weights": weights, **per_row})


def sigmoid(x: Value) -> Value:
    require(x.format == GATE, "sigmoid needs the gate format")
    return _value(Op.SIGMOID, x.size, UNIT, x)


def tanh(x: Value) -> Value:
    require(tanh_reads(x.format), f"tanh cannot read the scale {x.format.scale}")
    return _value(Op.TANH, x.size, UNIT, x)


def tanh_reads(format: Format) -> bool:
    stretch = tanh_stretch(format)
    on_grid = math.isclose(stretch * GATE.scale, format.scale) and stretch in TANH_STRETCHES
    return format.bits == 16 and on_grid


def tanh_stretch(format: Format) -> int:
    return round(format.scale / GATE.scale)


def below(x: Value, limit: Value) -> Value:
    """Where `|x| < limit`, for a limit that is not negative. False for NaN."""
    require(x.format == FLOAT, "below compares floats")
    return _pairwise(Op.BELOW, x, limit, MASK)


def equal(a: Value, b: Value) -> Value:
    require(a.format == FLOAT, "equal compares floats")
    return _pairwise(Op.EQUAL, a, b, MASK)


def select(mask: Value, if_true: Value, if_false: Value) -> Value:
    require(mask.format == MASK and mask.size == if_true.size, "select needs a mask that fits")
    require(if_true.format == FLOAT, "select chooses between floats")
    return replace(_pairwise(Op.SELECT, if_true, if_false), inputs=(mask, if_true, if_false))


def _conversion(op: Op, x: Value, gain: ArrayLike, fixed: Format, format: Format) -> Value:
    gains = np.asarray(gain, np.float32)
    require(gains.shape == (x.size,), f"{op} needs one gain for each value")
    require(np.isfinite(gains).all() and (gains > 0).all(), f"{op} needs positive gains")
    require(fixed.bits == 16 and _is_power_of_two(fixed.scale), f"{op} needs a binary scale")
    return _value(op, x.size, format, x, arrays={"gain": gains})


def quantize(x: Value, gain: ArrayLike, format: Format, float_limit: Array | None = None) -> Value:
    """The input conversion: `x * gain`, clamped to what `format` holds.

    With a `float_limit`, a float graph clamps there instead.
    """
    require(x.format == FLOAT, "quantize reads floats")
    converted = _conversion(Op.QUANTIZE, x, gain, format, format)
    if float_limit is None:
        return converted
    require(float_limit.shape == (1,) and 0 < float_limit[0] < 2.0**127, "a bad float limit")
    return replace(converted, arrays={**converted.arrays, "float_limit": float_limit})


def dequantize(x: Value, gain: ArrayLike) -> Value:
    """The output conversion: `x * gain`. It is exact, so a fused multiply-add changes nothing."""
    require(_is_power_of_two(gain), "dequantize needs gains that are powers of two")
    return _conversion(Op.DEQUANTIZE, x, gain, x.format, FLOAT)


def _is_power_of_two(numbers: ArrayLike) -> bool:
    return bool((np.frexp(numbers)[0] == 0.5).all())
