"""The demo model's cycles per step on rp2040js, an RP2040 emulator. It needs Node.js and npm.

The emulator has no flash cache, so these are the cycles of code that is in RAM or in the cache.
Floats go through GCC's routines; the Pico SDK would use those in the chip's ROM.
"""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import edge_lstm
from benchmarks.common import record
from edge_lstm.evaluate.synthetic import plausible_readings
from edge_lstm_export.boards.catalog import board_named
from edge_lstm_export.boards.emulation import OPTIMISE
from edge_lstm_export.c.harness import WARM_UP
from edge_lstm_export.c.toolchain import compile_c

EMULATOR = "rp2040js@1.4.3"
STEPS = 200
_FLASH = 0x10000000


def counted(model: edge_lstm.Model, precision: str, folder: Path) -> dict[str, Any]:
    edge_lstm.export(model, "c", folder, precision=precision, board="pico", name="model")
    link = ["-nostartfiles", "-Wl,-e,model_step", f"-Wl,-Ttext={_FLASH:#x}", "--specs=nano.specs"]
    flags = [*board_named("pico").core.flags, *OPTIMISE, *link, "model.c", "-o", "model.elf"]
    compile_c(["arm-none-eabi-gcc"], flags, folder)
    subprocess.run(
        ["arm-none-eabi-objcopy", "-O", "binary", "model.elf", "model.bin"], cwd=folder, check=True
    )
    readings = plausible_readings(model, WARM_UP + STEPS)
    job = {
        "image": str(folder / "model.bin"),
        "entry": int(np.fromfile(folder / "model.elf", "<u4", count=7)[6]),  # ELF's e_entry
        "readings": readings.tolist(),
        "outputs": len(model.outputs),
    }
    printed = subprocess.check_output(
        ["node", Path(__file__).with_suffix(".cjs")],
        input=json.dumps(job).encode(),
        env=os.environ | {"NODE_PATH": str(folder / "node_modules")},
    )
    steps = json.loads(printed)
    found = np.array([step["result"] for step in steps], np.float32)
    wanted = model.stream("numpy", precision=precision).run(readings)
    if not np.allclose(found, wanted, rtol=0, atol=0 if precision == "int8" else 1e-2):
        raise SystemExit("the RP2040 differs from the reference")
    return {"model": f"demo, {precision}"} | {
        count: round(np.mean([step[count] for step in steps[WARM_UP:]]))
        for count in ("instructions", "cycles")
    }


def main() -> None:
    log = Path(edge_lstm.__file__).parent / "demo_data" / "seattle.csv"
    model = edge_lstm.train(log, "temp_min", "temp_max")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["npm", "install", "--silent", "--prefix", folder, EMULATOR], check=True)
        record("rp2040", [counted(model, p, Path(folder)) for p in ("int8", "float32")])


if __name__ == "__main__":
    main()
