"""Cross-compiling a model, running it under QEMU, and counting what it costs."""

from __future__ import annotations

import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from edge_lstm_export.boards.catalog import RISCV, Board, Core, Tool
from edge_lstm_export.boards.footprint import Cost
from edge_lstm_export.c.harness import COUNTED, WARM_UP, Harness
from edge_lstm_export.c.source import Source, integer_ends
from edge_lstm_export.c.toolchain import MissingToolError, compile_c
from firmware_ref.ir.graph import Array
from firmware_ref.stream import NumpyStream

OPTIMISE = ("-std=c99", "-O2", "-ffunction-sections", "-fdata-sections")
_RISCV_MEMORY = {"flash": 0x80000000, "ram": 0x82000000, "flash_size": 1 << 25, "ram_size": 1 << 25}
_PICOLIBC_LAYOUT = [f"-Wl,--defsym=__{name}={value:#x}" for name, value in _RISCV_MEMORY.items()]
_LINK_TO_RUN = {
    "newlib": ["--specs=rdimon.specs"],
    "picolibc": ["--oslib=semihost", "--crt0=semihost", *_PICOLIBC_LAYOUT],
    "glibc": ["-static"],
}
_LINK_TO_SIZE = {
    "newlib": ["--specs=nano.specs"],
    "picolibc": _PICOLIBC_LAYOUT,
    "glibc": ["-no-pie"],
}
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
        stack = "mv %0, sp" if core is RISCV else "mov %0, sp"
        flags = [*core.flags, *OPTIMISE, *more_flags, f'-DMEASURE_STACK="{stack}"']
        link = ["-Wl,--gc-sections", *_LINK_TO_RUN[core.c_library]]
        if core.is_cortex_m:
            ddr = "mps3-an547" in core.emulated_as  # its memory at address 0 is small
            code, data = ("0x60000000", "0x61000000") if ddr else ("0x400", "0x20000000")
            (folder / "_layout.ld").write_text(_LINKER_SCRIPT.format(code=code, data=data))
            link.append("-T_layout.ld")
        harness = Harness(source, folder, [*runner, *core.emulated_as])
        harness.build([compiler], flags, link)
        return cls(core, harness, compiler)

    def flash_bytes(self) -> int:
        """Code and constants of `reset` and `step`, with the library routines that they call."""
        name, folder = self.harness.source.name, self.harness.folder
        link = [
            f"-Wl,-e,{name}_step,-u,{name}_reset,--gc-sections,--build-id=none",
            "-nostartfiles",
        ]
        link += _LINK_TO_SIZE[self.core.c_library]
        compile_c([self.compiler], [*self.core.flags, *link, f"{name}.o", "-o", "_alone"], folder)
        size = [self.compiler.removesuffix("gcc") + "size", "_alone"]
        table = subprocess.run(size, cwd=folder, capture_output=True, text=True, check=True).stdout
        return sum(map(int, table.splitlines()[1].split()[:2]))

    def cost(self, readings: Array) -> Cost:
        ram = self.harness.source.state_bytes + self.harness.run(readings).stack_bytes
        return Cost(self.flash_bytes(), ram, round(self.instructions(readings)[0]))

    def instructions(self, readings: Array) -> list[float]:
        """Per step: through the float entry, and then through the integer entry if there is one."""
        graph, readings = self.harness.source.graph, readings[: WARM_UP + COUNTED]
        features = NumpyStream(graph).watch(readings, integer_ends(graph)[:1])
        request = b"c" + b"".join(array.tobytes() for array in (readings, *features))
        self.harness.execute(request, *TRACE_OPTIONS)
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
            elif line.startswith("OP:"):  # a block that was too long is listed again, shorter
                listed = 0
            elif mark in line:
                counts.append(listed := 0)
            elif found := _EXECUTED.match(line):
                address = found[1]
                if listed:
                    lengths[address], listed = listed, 0
                counts[-1] += lengths[address]
    return counts
