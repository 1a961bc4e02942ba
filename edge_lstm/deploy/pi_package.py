"""A folder that streams on a Raspberry Pi with only Python and NumPy."""

from __future__ import annotations

from pathlib import Path

import edge_lstm_export
import firmware_ref
from edge_lstm.engines.native import kernel_files
from edge_lstm_export.c.isa import instruction_set
from edge_lstm_export.c.source import Source
from firmware_ref.file_kinds import MARK

RUNTIME = "runtime"  # the subfolder with all that run.py needs
# One folder serves any Pi, under a 32-bit or a 64-bit system.
_PI_INSTRUCTION_SETS = tuple(
    map(instruction_set, ("neon-dot", "neon", "neon32", "dsp", "portable"))
)


def pi_files(model: firmware_ref.Model, source: Source) -> dict[str, bytes]:
    """It carries this toolkit's own modules, so it reads and prints as `stream` does."""
    here, own = Path(__file__).parent, f"{RUNTIME}/models/{source.name}"
    script = (here / "templates" / "run.py.txt").read_text(encoding="utf-8")
    files = {
        "run.py": script.replace("LATEST_MODEL", repr(source.name)).encode(),
        f"{own}/model.elstm": model.to_bytes(),
        f"{own}/settings.toml": f'# {MARK}.\nprecision = "{source.graph.precision}"\n'.encode(),
    }
    for name, text in kernel_files(source.graph, _PI_INSTRUCTION_SETS).items():
        files[f"{own}/kernel/{name}"] = f"/* {MARK}. */\n{text}".encode()
    for package in (
        here.parent,
        *(Path(module.__file__ or "").parent for module in (edge_lstm_export, firmware_ref)),
    ):
        for path in sorted(package.rglob("*.py")):
            module = path.relative_to(package.parent).as_posix()
            files[f"{RUNTIME}/{module}"] = f"# {MARK}.\n".encode() + path.read_bytes()
    return files
