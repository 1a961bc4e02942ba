"""Cross-compiling a model, running it under QEMU, and counting what it costs."""

from __future__ import annotations

import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from edge_lstm_export.boards.catalog import SYSTEM_EMULATOR, Board, Core, Tool
from edge_lstm_export.c.harness import COUNTED, WARM_UP, Harness
from edge_lstm_export.c.source import Source
from edge_lstm_export.c.toolchain import MissingToolError, compile_c
from firmware_ref import EdgeLstmError
from firmware_ref.ir.graph import Array
from firmware_ref.ir.op import Op
from firmware_ref.stream import NumpyStream

OPTIMISE = ("-std=c99", "-O2", "-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections")
_LINKER_SCRIPT = """SECTIONS {{
  .vectors 0 : {{ KEEP(*(.vectors)) }}
  .text {code} : {{ *(.text*) KEEP(*(.init)) KEEP(*(.fini)) *(.rodata*) }}
  .ARM.exidx : {{ *(.ARM.exidx*) }}
  .data {data} : {{ *(.data*) }}
  .bss : {{ __bss_start__ = .; *(.bss*) *(COMMON) . = ALIGN(8); __bss_end__ = .; }}
  end = .; __end__ = .;
}}"""
TRACE_OPTIONS = ("-d", "op,exec,nochain", "-D", "trace.log")
_EXECUTED = re.compile(r"Trace \d+: (\w+) ")


def _command(tool: Tool | None, board: Board) -> str:
    if tool is None:
        raise MissingToolError(f"{board.name} has no emulator here; cortex-m0 runs the same C")
    if not shutil.which(tool.command):
        raise MissingToolError(f"{tool.command} is missing: sudo apt install {tool.packages}")
    return tool.command


@dataclass(frozen=True)
class Emulated:
    core: Core
    harness: Harness
    compiler: str

    @classmethod
    def build(cls, source: Source, board: Board, folder: Path, *more_flags: str) -> Emulated:
        core = board.core
        compiler, runner = _command(core.compiler, board), [_command(core.emulator, board)]
        runner += core.emulated_as
        stack = "mv %0, sp" if "riscv" in compiler else "mov %0, sp"
        flags = [*core.flags, *OPTIMISE, *more_flags, f'-DMEASURE_STACK="{stack}"']
        flags.append("--specs=rdimon.specs" if core.bare_metal else "-static")
        if core.emulator is SYSTEM_EMULATOR:
            ddr = "mps3-an547" in core.emulated_as  # its memory at address 0 is small
            code, data = ("0x60000000", "0x61000000") if ddr else ("0x400", "0x20000000")
            (folder / "_layout.ld").write_text(_LINKER_SCRIPT.format(code=code, data=data))
            flags += ["-T_layout.ld"]
            runner += ["-display", "none", "-semihosting", "-kernel"]
        harness = Harness(source, folder, runner)
        harness.build([compiler], flags)
        return cls(core, harness, compiler)

    def flash_bytes(self) -> int:
        """Code and constants of `reset` and `step`, with the library routines that they call."""
        name, folder = self.harness.source.name, self.harness.folder
        roots = (
            f"-Wl,-e,{name}_step",
            f"-Wl,-u,{name}_reset",
            "-nostartfiles",
            "-Wl,--build-id=none",
        )
        library = "--specs=nano.specs" if self.core.bare_metal else "-no-pie"
        flags = [*self.core.flags, *OPTIMISE, *roots, library, f"{name}.c", "-o", "_alone"]
        compile_c([self.compiler], flags, folder)
        size = [self.compiler.removesuffix("gcc") + "size", "_alone"]
        table = subprocess.run(size, cwd=folder, capture_output=True, text=True, check=True).stdout
        return sum(map(int, table.splitlines()[1].split()[:2]))

    def instructions(self, readings: Array) -> list[float]:
        """Per step: through the float entry, and then through the integer entry if there is one."""
        graph, readings = self.harness.source.graph, readings[: WARM_UP + COUNTED]
        ends = [
            v if v.op == Op.QUANTIZE else v.inputs[0]
            for v in graph.values
            if v.op in (Op.QUANTIZE, Op.DEQUANTIZE)
        ]
        fixed = (
            [a.tobytes() for a in NumpyStream(graph).watch(readings, ends)] if graph.integer else []
        )
        request = b"c" + readings.tobytes() + b"".join(fixed[:1])
        outputs = self.harness.execute(request, *TRACE_OPTIONS)
        if outputs != b"".join(fixed[1:]):
            raise EdgeLstmError("the integer entry differs from the reference")
        counts = between_marks(self.harness.folder / "trace.log", " trace_mark\n")
        return [count / COUNTED for count in counts[1::2]]


def between_marks(log: Path, mark: str) -> list[int]:
    """The instructions run between the lines that hold `mark`.

    QEMU lists each instruction as it translates a block, and logs every run of the block.
    Its disassembly would miscount, since it does not know Helium.
    """
    lengths: dict[str, int] = {}
    counts, listed = [0], 0
    with log.open(errors="replace") as lines:
        for line in lines:
            if line.startswith(" ---- "):
                listed += 1
            elif mark in line:
                counts.append(listed := 0)
            elif found := _EXECUTED.match(line):
                address = found[1]
                if listed:
                    lengths[address], listed = listed, 0
                counts[-1] += lengths[address]
    return counts
