"""A graph with each op in the shapes and formats that today's tasks happen not to use."""

from dataclasses import replace

import numpy as np

from edge_lstm.quantize.rounding import round_constant, round_dense
from firmware_ref.cells import NARROW
from firmware_ref.ir import ops
from firmware_ref.ir.graph import FLOAT, GATE, UNIT, Format, Graph, State
from firmware_ref.ir.op import Op
from tests.random_models import f32

WIDTH = 6


def rounded(value, inputs):
    arrays = round_dense(value) if value.op == Op.DENSE else value.arrays
    if value.op == Op.CONSTANT and value.format.fixed:
        arrays = {"values": round_constant(arrays["values"], value.format)}
    return replace(value, inputs=inputs, arrays=arrays)


def rare_ops(precision, steps=400):
    """The graph, and readings that take it to the ends of int16."""
    rng = np.random.default_rng(0)

    def dense(x, rows):
        weights = f32(rng.normal(0, x.size**-0.5, (rows, x.size)))
        return ops.dense(x, weights, f32(rng.normal(0, 1, rows)), GATE)

    readings = ops.readings(2 * WIDTH)
    x, y = ops.split(ops.quantize(readings, np.full(2 * WIDTH, UNIT.scale), UNIT), 2)
    windows = ops.state("windows", WIDTH, UNIT, rows=3)
    gate, half = ops.cast(x, GATE), ops.filled(0.5, x)
    position = ops.quantize(ops.slice_of(readings, 0, 1), [2.0**-27], UNIT)  # from -8 to 8
    shown = [
        *(
            op(a, b)
            for op in (ops.maximum, ops.minimum, ops.add, ops.sub)
            for a, b in [
                (x, y),
                (windows, y),
                (y, windows),
                (windows, half),
                (ops.negated(half), x),
            ]
        ),
        ops.minimum(x, ops.filled(-0.5, x)),
        ops.maximum(ops.filled(0, windows), windows),
        ops.step(windows, UNIT),
        ops.step(gate, Format("coarse", 2.0**-9)),
        ops.step(y, Format("whole", 1.0)),
        ops.scaled(gate, f32(rng.uniform(0.3, 2, WIDTH)), UNIT),
        ops.mul(windows, y, NARROW),
        ops.mul(x, y, Format("beyond 8 bits", 2.0**-9, bits=8)),
        ops.sigmoid(dense(gate, 5)),
        ops.tanh(dense(windows, 7)),
        dense(ops.concat(*[x, y] * 50), 5),  # CMSIS-NN takes another path above 512 columns
        dense(ops.concat(*[windows] * 87), 3),
        ops.spread(ops.slice_of(x, 1, 1), 4),
        ops.oldest(windows),
        ops.reshaped(windows, 1),
        ops.reshaped(x, 3),
        ops.cycle(windows, position, WIDTH),
        ops.cycle(x, position, 1),
        ops.cycle(ops.constant(f32(rng.uniform(-1, 1, (3, 5))), UNIT), position, 4),
        half,
        windows,
    ]
    a, b = ops.split(readings, 2)
    big = ops.filled(1e5, a)
    floats = ops.select(
        ops.below(a, ops.maximum(b, ops.filled(1, b))),
        ops.div(a, big),
        ops.select(ops.equal(a, b), big, b),
    )
    result = ops.concat(
        ops.take(floats, [3, 0, 0]),
        ops.spread(ops.slice_of(a, 0, 1), 2),
        ops.dequantize(ops.oldest(ops.maximum(windows, x)), np.ones(WIDTH)),
    )
    states = (
        State(windows, ops.retire(ops.add(windows, x))),
        State(ops.state("floats", WIDTH, FLOAT), floats),
        *(State(ops.state(f"s{k}", v.size, v.format, v.rows), v) for k, v in enumerate(shown)),
    )
    graph = Graph(readings, result, states, integer=False)
    values = rng.integers(-32768, 32768, (steps, 2 * WIDTH))
    corners = rng.choice([-32768, -32767, -1, 0, 1, 32767], values.shape)
    mixed = f32(np.where(rng.random(values.shape) < 0.5, values, corners))
    return graph.rewritten(rounded, integer=True) if precision == "int8" else graph, mixed
