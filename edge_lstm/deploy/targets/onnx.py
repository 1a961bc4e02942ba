"""An .onnx file."""

from __future__ import annotations

from edge_lstm.deploy.target import Export, ExportRequest
from edge_lstm.engines.onnx import OnnxStream, onnx_bytes
from edge_lstm_export.names import origin_note
from firmware_ref import EdgeLstmError


def onnx_files(request: ExportRequest, done: Export) -> dict[str, bytes]:
    graph, board, reference = request.graph, request.board, request.reference
    if board and not board.linux:
        raise EdgeLstmError(f"ONNX does not run on {board.name}; use --format c or tflite")
    content = onnx_bytes(graph, origin_note(request.model.name))
    done.check("ONNX Runtime", reference, lambda: reference.in_stream(OnnxStream(graph, content)))
    return {f"{request.name}.onnx": content}
