"""A graph as plain records, and back. Reading one repeats every check of building it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from typing import Any, assert_never

import numpy as np

from firmware_ref.ir import bounds, ops
from firmware_ref.ir.graph import FLOAT, MASK, CellSpan, Format, Graph, State, Value
from firmware_ref.ir.op import Op

_DENSE_TYPES = {"weights": np.int8, "bias": np.int32, "multiplier": np.uint8, "shift": np.uint8}
_FLOAT_DENSE_TYPES = {"weights": np.float32, "bias": np.float32}


def to_record(graph: Graph) -> dict[str, Any]:
    number = {value: index for index, value in enumerate(graph.values)}
    values = [
        {
            "op": value.op,
            "name": value.name,
            "size": value.size,
            "rows": value.rows,
            "format": asdict(value.format),
            "inputs": [number[source] for source in value.inputs],
            "start": value.start,
            "arrays": dict(value.arrays),
        }
        for value in graph.values
    ]

    def numbered(states: Iterable[State]) -> list[list[int]]:
        return [[number[state.before], number[state.after]] for state in states]

    cells = [
        {
            "cell": cell.cell,
            "weights": dict(cell.weights),
            "input": number[cell.input],
            "states": numbered(cell.states),
            "output": number[cell.output],
        }
        for cell in graph.cells
    ]
    ends = {"states": numbered(graph.states), "result": number[graph.result]}
    return {"values": values, **ends, "cells": cells}


def from_record(record: Mapping[str, Any], *, integer: bool) -> Graph:
    values: list[Value] = []
    for entry in record["values"]:
        name = entry["name"]
        ops.require(not name or (name.isascii() and name.isidentifier()), "a bad label")
        value = _rebuilt(entry, [values[index] for index in entry["inputs"]], integer)
        ops.require(value.size == entry["size"], "a value has the wrong size")
        values.append(replace(value, name=name))

    def linked(pairs: Iterable[tuple[int, int]]) -> tuple[State, ...]:
        return tuple(State(values[before], values[after]) for before, after in pairs)

    states = linked(record["states"])
    cells = tuple(
        CellSpan(
            values[c["input"]], linked(c["states"]), values[c["output"]], c["cell"], c["weights"]
        )
        for c in (() if integer else record["cells"])
    )
    graph = Graph(values[0], values[record["result"]], states, integer, cells)

    sources = [value for value in graph.values if value.op.is_source]
    ops.require(sources == [values[0], *(state.before for state in states)], "a stray input")
    ops.require(values[0].op == Op.READINGS and graph.result.format == FLOAT, "no float interface")
    ops.require(len({state.name for state in states}) == len(states), "two states share a name")
    for state in states:
        before, after = state.before, state.after
        same = (before.op, before.shape, before.format) == (Op.STATE, after.shape, after.format)
        ops.require(same, f"the state {state.name} changes its size or format")
    bounds.prove(graph)
    return graph


def _rebuilt(entry: Mapping[str, Any], inputs: list[Value], integer: bool) -> Value:
    stated, arrays = entry["format"], entry["arrays"]
    format = Format(str(stated["name"]), float(stated["scale"]), int(stated["bits"]))
    known = format in (FLOAT, MASK) or (format.fixed and 0 < format.scale < math.inf)
    ops.require(known, "an unknown number format")
    ops.require(entry["op"] in list(Op), f"unknown op {entry['op']!r}; upgrade edge-lstm")
    match op := Op(entry["op"]):
        case Op.READINGS:
            return ops.readings(int(entry["size"]))
        case Op.STATE:
            return ops.state(entry["name"], int(entry["size"]), format, int(entry["rows"]))
        case Op.CONSTANT:
            wanted = np.int16 if integer and format.bits == 16 else np.float32
            ops.require(format.bits >= 16 and arrays["values"].dtype == wanted, "a bad constant")
            return ops.constant(arrays["values"], format)
        case Op.SLICE:
            return ops.slice_of(inputs[0], int(entry["start"]), int(entry["size"]))
        case Op.SPREAD:
            return ops.spread(inputs[0], int(entry["size"]))
        case Op.RESHAPE:
            return ops.reshaped(inputs[0], int(entry["rows"]))
        case Op.CYCLE:
            return ops.cycle(inputs[0], inputs[1], int(entry["size"]))
        case Op.TAKE:
            return ops.take(inputs[0], arrays["indices"])
        case Op.MUL:
            return ops.mul(inputs[0], inputs[1], format)
        case Op.STEP:
            return ops.step(inputs[0], format)
        case Op.DENSE:
            types = {name: array.dtype for name, array in arrays.items()}
            wanted_types = _DENSE_TYPES if integer else _FLOAT_DENSE_TYPES
            ops.require(types == wanted_types, "a layer's arrays have the wrong types")
            return ops.dense(inputs[0], format=format, **arrays)
        case Op.QUANTIZE:
            return ops.quantize(inputs[0], arrays["gain"], format, arrays.get("float_limit"))
        case Op.DEQUANTIZE:
            return ops.dequantize(inputs[0], arrays["gain"])
        case (
            Op.CONCAT | Op.OLDEST | Op.RETIRE | Op.ADD | Op.SUB | Op.DIV | Op.MAXIMUM | Op.MINIMUM
            | Op.SIGMOID | Op.TANH | Op.BELOW | Op.EQUAL | Op.SELECT
        ):  # fmt: skip
            from_inputs_alone: Value = getattr(ops, op)(*inputs)
            return from_inputs_alone
    assert_never(op)
