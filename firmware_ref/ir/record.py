"""An integer graph as plain records, and back. Reading one repeats every check of building it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from firmware_ref.ir import bounds, ops
from firmware_ref.ir.graph import FLOAT, MASK, Format, Graph, State, Value

_DENSE_TYPES = {"weights": np.int8, "bias": np.int32, "multiplier": np.uint8, "shift": np.uint8}
_FROM_INPUTS: dict[str, Callable[..., Value]] = {
    op.__name__: op
    for op in (
        *(ops.concat, ops.add, ops.sub, ops.div, ops.maximum, ops.minimum, ops.sigmoid, ops.tanh),
        *(ops.below, ops.equal, ops.select, ops.oldest, ops.retire),
    )
}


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
    states = [[number[state.before], number[state.after]] for state in graph.states]
    return {"values": values, "states": states, "result": number[graph.result]}


def from_record(record: Mapping[str, Any]) -> Graph:
    values: list[Value] = []
    for entry in record["values"]:
        name = entry["name"]
        ops.require(not name or (name.isascii() and name.isidentifier()), "a bad label")
        value = _rebuilt(entry, [values[index] for index in entry["inputs"]])
        ops.require(value.size == entry["size"], "a value has the wrong size")
        values.append(replace(value, name=name))
    states = tuple(State(values[before], values[after]) for before, after in record["states"])
    graph = Graph(values[0], values[record["result"]], states, integer=True)

    sources = [value for value in graph.values if value.op in ("readings", "state")]
    ops.require(sources == [values[0], *(state.before for state in states)], "a stray input")
    ops.require(values[0].op == "readings" and graph.result.format == FLOAT, "no float interface")
    ops.require(len({state.name for state in states}) == len(states), "two states share a name")
    for state in states:
        before, after = state.before, state.after
        same = (before.op, before.shape, before.format) == ("state", after.shape, after.format)
        ops.require(same, f"the state {state.name} changes its size or format")
    bounds.prove(graph)
    return graph


def _rebuilt(entry: Mapping[str, Any], inputs: list[Value]) -> Value:
    stated, arrays = entry["format"], entry["arrays"]
    format = Format(str(stated["name"]), float(stated["scale"]), int(stated["bits"]))
    known = format in (FLOAT, MASK) or (format.fixed and 0 < format.scale < math.inf)
    ops.require(known, "an unknown number format")
    match entry["op"]:
        case "readings":
            return ops.readings(int(entry["size"]))
        case "state":
            return ops.state(entry["name"], int(entry["size"]), format, int(entry["rows"]))
        case "constant":
            wanted = np.int16 if format.bits == 16 else np.float32
            ops.require(format.bits >= 16 and arrays["values"].dtype == wanted, "a bad constant")
            return ops.constant(arrays["values"], format)
        case "slice":
            return ops.slice_of(inputs[0], int(entry["start"]), int(entry["size"]))
        case "spread":
            return ops.spread(inputs[0], int(entry["size"]))
        case "take":
            return ops.take(inputs[0], arrays["indices"])
        case "mul":
            return ops.mul(inputs[0], inputs[1], format)
        case "step":
            return ops.step(inputs[0], format)
        case "dense":
            types = {name: array.dtype for name, array in arrays.items()}
            ops.require(types == _DENSE_TYPES, "a layer's arrays have the wrong types")
            return ops.dense(inputs[0], format=format, **arrays)
        case "quantize":
            return ops.quantize(inputs[0], arrays["gain"], format)
        case "dequantize":
            return ops.dequantize(inputs[0], arrays["gain"])
    ops.require(entry["op"] in _FROM_INPUTS, f"unknown op {entry['op']!r}; upgrade edge-lstm")
    return _FROM_INPUTS[entry["op"]](*inputs)
