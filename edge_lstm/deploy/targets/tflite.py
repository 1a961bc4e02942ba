"""A .tflite file, with the files for TFLite Micro on a microcontroller."""

from __future__ import annotations

from edge_lstm.deploy.target import Export, Order, encoded
from edge_lstm.engines.tflite import TfliteStream
from edge_lstm_export.names import origin_note
from edge_lstm_export.tflite import micro
from edge_lstm_export.tflite.graph import operator_names, write_tflite


def tflite_files(order: Order, done: Export) -> dict[str, bytes]:
    graph, name, board, reference = order.graph, order.name, order.board, order.reference
    content = write_tflite(graph, origin_note(order.model.name))
    done.check("LiteRT", reference, lambda: reference.in_stream(TfliteStream(graph, content)))
    done.notes.append(f"operators: {', '.join(operator_names(graph))}")
    if board is None or board.linux:
        return {f"{name}.tflite": content}
    arena = micro.arena_bytes(graph)
    order.refuse_if_too_big(len(content), arena)
    done.notes.append(
        f"TFLite Micro needs its own code, the model in flash, and an arena of {arena:,} bytes"
    )
    return {f"{name}.tflite": content} | encoded(micro.micro_files(graph, name, content))
