"""Instructions per step on emulated ARM cores. They are repeatable, and they are not cycles."""

from __future__ import annotations

import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import edge_lstm
from benchmarks import models
from benchmarks.arm_python import onnx_runtime_instructions
from benchmarks.common import geometric_mean, in_parallel, record
from benchmarks.peers import Shape, sequence_onnx
from edge_lstm.deploy.verification import Reference, c_source, on_board
from edge_lstm_export.boards.catalog import board_named
from edge_lstm_export.c.harness import COUNTED, WARM_UP
from edge_lstm_export.c.toolchain import compile_c

SHAPES = Shape(1, 16), Shape(1, 32), Shape(8, 32), Shape(8, 64), Shape(16, 128)
# Published counts for one LSTM layer with no head: CMSIS-NN 7.0's arm_lstm_unidirectional_s8 at
# its best, and a plain fused float C step on the M4's FPU. They were not measured by this script.
CMSIS_NN = {
    "cortex-m0": (26_034, 60_854, 65_751, 172_595, 541_539),
    "cortex-m4": (10_444, 23_672, 25_336, 65_744, 202_079),
    "cortex-m55": (5_144, 9_280, 9_280, 18_512, 40_815),
}
PLAIN_FLOAT_M4 = (4_530, 15_874, 17_833, 57_641, 216_882)
APPLICATION_CORES = ("cortex-a72", "cortex-a76")


def counted(model: edge_lstm.Model, name: str, precision: str = "int8") -> dict[str, Any]:
    board, readings = board_named(name), models.readings(WARM_UP + COUNTED, len(model.inputs))
    found = on_board(
        c_source(model, "model", precision, board),
        board,
        Reference.of(model.graph(precision), readings),
        readings,
    )
    if found["differences"]:
        raise SystemExit(f"{name} differs from the reference")
    return found


def microcontroller_rows(core: str) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    for shape, peer, plain in zip(SHAPES, CMSIS_NN[core], PLAIN_FLOAT_M4, strict=True):
        same, own = counted(models.imported(shape), core), counted(models.trained(shape), core)
        rows.append(
            {
                "core": core,
                "model": str(shape),
                "CMSIS-NN": peer,
                "plain float C": plain if core == "cortex-m4" else "",
                "integer entry": same["integer_instructions_per_step"],
                "float entry": same["instructions_per_step"],
                "ratio": peer / same["integer_instructions_per_step"],
                "trained: integer entry": own["integer_instructions_per_step"],
                "trained: float entry": own["instructions_per_step"],
                "trained: ratio": peer / own["integer_instructions_per_step"],
                "trained: flash": own["flash_bytes"],
                "trained: RAM": own["ram_bytes"],
            }
        )
    means = {
        name: geometric_mean(row[name] for row in rows) for name in ("ratio", "trained: ratio")
    }
    return [*rows, {"core": core, "model": "geometric mean", **means}]


def application_rows(core: str) -> list[dict[str, Any]]:
    rows = []
    for shape in (SHAPES[1], *SHAPES[3:]):
        exact, same = (
            counted(models.imported(shape), core, p)["instructions_per_step"]
            for p in ("float32", "int8")
        )
        own = counted(models.trained(shape), core)["instructions_per_step"]
        peer = onnx_runtime_instructions(sequence_onnx(shape), core)
        rows.append(
            {
                "core": core,
                "model": str(shape),
                "ONNX Runtime float": peer,
                "float32": exact,
                "int8": same,
                "ratio": peer / same,
                "trained: int8": own,
            }
        )
    return rows


def _innermost_loop(assembly: str, instruction: str) -> list[str]:
    loops = (
        m[2].splitlines()
        for m in re.finditer(r"^(\.L\d+):\n((?:\t.*\n)+?)\tb\w*\t.*\1$", assembly, re.M)
    )
    return max(loops, key=lambda lines: sum(instruction in line for line in lines))


def hot_loop_row(core: str, precision: str) -> dict[str, Any]:
    board = board_named(core)
    instruction, products = (
        ("fmla", 4)
        if precision == "float32"
        else ("sdot" if core == "cortex-a76" else "sadalp", 16)
    )
    with tempfile.TemporaryDirectory() as name:
        for file, text in c_source(
            models.imported(SHAPES[-1]), "m", precision, board
        ).files.items():
            (Path(name) / file).write_text(text)
        compile_c(["aarch64-linux-gnu-gcc"], [*board.core.flags, "-O2", "-S", "m.c"], Path(name))
        loop = _innermost_loop((Path(name) / "m.s").read_text(), instruction)
    command = ["llvm-mca", "-mtriple=aarch64", f"-mcpu={core}", "-iterations=100"]
    report = subprocess.run(
        command, input="\n".join(loop), capture_output=True, text=True, check=True
    ).stdout
    cycles, work = (
        int(re.findall(r"Total Cycles:\s+(\d+)", report)[0]) / 100,
        products * sum(instruction in line for line in loop),
    )
    return {
        "core": core,
        "loop": precision,
        "multiply-adds per instruction": work / len(loop),
        "per modelled cycle": work / cycles,
    }


def main() -> None:
    record(
        "cortex_m",
        [
            row
            for rows in in_parallel(microcontroller_rows, [(core,) for core in CMSIS_NN])
            for row in rows
        ],
    )
    record(
        "cortex_a",
        [
            row
            for rows in in_parallel(application_rows, [(c,) for c in APPLICATION_CORES])
            for row in rows
        ],
    )
    record(
        "hot_loops",
        [
            hot_loop_row(core, precision)
            for core in APPLICATION_CORES
            for precision in ("float32", "int8")
        ],
    )


if __name__ == "__main__":
    main()
