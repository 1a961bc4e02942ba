"""What the ONNX and TFLite files have in common."""

from __future__ import annotations

from firmware_ref.ir.graph import Graph, Value
from firmware_ref.ir.op import Op


def interface(graph: Graph) -> tuple[dict[str, Value], dict[str, Value]]:
    """Named inputs and outputs: the readings or the result first, then the state in one order."""
    inputs = {"readings": graph.readings} | {state.name: state.before for state in graph.states}
    outputs = {"result": graph.result} | {f"next_{s.name}": s.after for s in graph.states}
    return inputs, outputs


def equal_split(graph: Graph, part: Value) -> list[Value]:
    """The slices, `part` among them, that cut its source into equal pieces; none if they do not."""
    (source,) = part.inputs
    peers = [
        v for v in graph.values if (v.op, v.inputs, v.size) == (Op.SLICE, (source,), part.size)
    ]
    peers.sort(key=lambda peer: peer.start)
    tiles = [peer.start for peer in peers] == list(range(0, source.size, part.size))
    return peers if tiles else []
