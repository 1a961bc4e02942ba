"""Writing an export: generate it, run it against the reference, and only then put it in place."""

from __future__ import annotations

from pathlib import Path

from edge_lstm.deploy.target import Export, ExportRequest
from edge_lstm.deploy.targets import TARGETS
from edge_lstm.deploy.verification import Reference, check_readings
from edge_lstm.evaluate.summaries import over_budget
from edge_lstm_export.boards.catalog import board_named
from edge_lstm_export.names import check_name, identifier_from, name_in, origin_note
from firmware_ref import EdgeLstmError, Model
from firmware_ref.files import PathLike, write_atomically

_CHECK_STEPS = 1000


def export(
    model: Model,
    format: str,
    folder: PathLike,
    *,
    precision: str = "int8",
    board: str | None = None,
    name: str | None = None,
    portable: bool = False,
) -> Export:
    """Writes `name`.c and .h, .onnx or .tflite into `folder`, with a board's package around it."""
    if format not in TARGETS:
        raise EdgeLstmError(f"no format is called {format!r}; choose from {', '.join(TARGETS)}")
    if portable and format != "c":
        raise EdgeLstmError("only a C export has a portable variant")
    target, graph, done = board_named(board) if board else None, model.graph(precision), Export()
    if not name:
        name, usual = name_in(Path(folder), model.name), identifier_from(model.name)
        if name != usual:
            done.notes.append(f"named {name}, since another model's export here is named {usual}")
    check_name(name)
    reference = Reference.of(graph, check_readings(model, _CHECK_STEPS))
    if graph.integer and (warning := over_budget(model)):
        done.notes.append(warning)

    contents = TARGETS[format](ExportRequest(model, name, target, reference, portable), done)
    if (header := f"{name}.h") in contents:
        contents[header] += f"/* {origin_note(model.name)} */\n".encode()
    paths = {Path(folder) / file: content for file, content in contents.items()}
    write_atomically(paths)
    done.files = {path: len(content) for path, content in paths.items()}
    return done
