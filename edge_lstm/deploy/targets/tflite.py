"""A .tflite file, with the files for TFLite Micro on a microcontroller."""

from __future__ import annotations

from edge_lstm.deploy.target import Export, ExportRequest, encoded
from edge_lstm.engines.tflite import TfliteStream
from edge_lstm_export.names import origin_note
from edge_lstm_export.tflite.arena import arena_bytes
from edge_lstm_export.tflite.flatbuffer import serialize
from edge_lstm_export.tflite.graph import program_of
from edge_lstm_export.tflite.micro import micro_files


def tflite_files(request: ExportRequest, done: Export) -> dict[str, bytes]:
    graph, name, board, reference = request.graph, request.name, request.board, request.reference
    program = program_of(graph)
    content = serialize(program, origin_note(request.model.name))
    done.check("LiteRT", reference, lambda: reference.in_stream(TfliteStream(graph, content)))
    done.notes.append(f"operators: {', '.join(program.codes)}")
    if board is None or board.linux:
        return {f"{name}.tflite": content}
    arena, state = arena_bytes(program), sum(tensor.nbytes for tensor in program.inputs[1:])
    request.refuse_if_too_big(len(content), arena + state)
    done.notes.append(
        f"TFLite Micro needs its own code, the model in flash, an arena of {arena:,} bytes "
        f"and {state:,} bytes of state"
    )
    return {f"{name}.tflite": content} | encoded(micro_files(program, name, content))
