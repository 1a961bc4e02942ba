"""The boards that users name, and the cores behind them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from edge_lstm_export.c.isa import PORTABLE, InstructionSet, instruction_set
from firmware_ref import EdgeLstmError

KB, MB = 1 << 10, 1 << 20


@dataclass(frozen=True)
class Tool:
    command: str
    packages: str  # Debian's


_BARE_ARM = Tool("arm-none-eabi-gcc", "gcc-arm-none-eabi libnewlib-arm-none-eabi")
_ARM64 = Tool("aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu libc6-dev-arm64-cross")
_ARMHF = Tool("arm-linux-gnueabihf-gcc", "gcc-arm-linux-gnueabihf libc6-dev-armhf-cross")
_RISCV = Tool("riscv64-unknown-elf-gcc", "gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf")
_ARM_BOARD_EMULATOR = Tool("qemu-system-arm", "qemu-system-arm")
_SEMIHOSTED = ("-display", "none", "-semihosting", "-kernel")


@dataclass(frozen=True)
class Core:
    name: str
    isa: str
    compiler: Tool | None = None
    flags: tuple[str, ...] = ()
    emulator: Tool | None = None
    emulated_as: tuple[str, ...] = ()
    has_fpu: bool = True
    instruction_bytes: int = 4  # the most that its usual instructions take
    # Instructions for each operator in C: more than 1 where a choice or a clamp needs branches.
    expansion: float = 1.0

    @property
    def instruction_sets(self) -> tuple[InstructionSet, ...]:
        """With a fallback, so that the same file also builds for tests on a PC."""
        own = instruction_set(self.isa)
        return (own,) if own.guard == "1" else (own, PORTABLE)

    @property
    def c_library(self) -> Literal["newlib", "picolibc", "glibc"]:
        if self.compiler is _BARE_ARM:
            return "newlib"
        return "picolibc" if self.compiler is _RISCV else "glibc"

    @property
    def is_cortex_m(self) -> bool:
        return self.emulator is _ARM_BOARD_EMULATOR


def _cortex_m(name: str, isa: str, machine: str, *, has_fpu: bool = True) -> Core:
    return Core(
        name,
        isa,
        compiler=_BARE_ARM,
        flags=(f"-mcpu={name}", "-mthumb", *["-mfloat-abi=hard"] * has_fpu),
        emulator=_ARM_BOARD_EMULATOR,
        emulated_as=("-M", *machine.split(), *_SEMIHOSTED),
        has_fpu=has_fpu,
    )


def _user_mode(name: str, isa: str, compiler: Tool, flags: str, qemu: str) -> Core:
    emulator, *cpu = qemu.split()
    return Core(
        name,
        isa,
        compiler=compiler,
        flags=tuple(flags.split()),
        emulator=Tool(emulator, "qemu-user"),
        emulated_as=tuple(cpu),
    )


def _cortex_a(number: int, isa: str) -> Core:
    name = f"cortex-a{number}"
    return _user_mode(name, isa, _ARM64, f"-mcpu={name}", f"qemu-aarch64 -cpu {name}")


_MORE_MEMORY = "-global nrf51-soc.flash-size=4194304 -global nrf51-soc.sram-size=1048576"
M0 = replace(
    _cortex_m("cortex-m0plus", "small", f"microbit {_MORE_MEMORY}", has_fpu=False),
    instruction_bytes=3,
    expansion=1.2,
)
M3 = _cortex_m("cortex-m3", "small", "mps2-an385", has_fpu=False)
M4 = _cortex_m("cortex-m4", "dsp", "mps2-an386")
M7 = _cortex_m("cortex-m7", "dsp", "mps2-an500")
M33 = _cortex_m("cortex-m33", "dsp", "mps3-an547")
M55 = _cortex_m("cortex-m55", "helium", "mps3-an547")
ARM11 = _user_mode(
    "arm1176jzf-s",
    "dsp",
    _BARE_ARM,
    "-mcpu=arm1176jzf-s -marm -mfloat-abi=hard",
    "qemu-arm -cpu arm1176",
)
A7 = _user_mode(
    "cortex-a7", "neon32", _ARMHF, "-mcpu=cortex-a7 -mfpu=neon-vfpv4", "qemu-arm -cpu cortex-a7"
)
A53, A72, A76 = _cortex_a(53, "neon"), _cortex_a(72, "neon"), _cortex_a(76, "neon-dot")
RISCV = Core(
    "rv32imc",
    "small",
    compiler=_RISCV,
    flags=("-march=rv32imc", "-mabi=ilp32", "--specs=picolibc.specs"),
    emulator=Tool("qemu-system-riscv32", "qemu-system-misc"),
    emulated_as=("-M", "virt", "-bios", "none", *_SEMIHOSTED),
    has_fpu=False,
    expansion=1.2,
)


@dataclass(frozen=True)
class Board:
    name: str
    core: Core
    # Bytes that the SDK's default linker script and partitions give a program, which is less than
    # the chip has. None where the name does not say which part it is.
    flash: int | None = None
    ram: int | None = None
    runs_from_ram: bool = False  # code and constants are copied there at start-up
    linux: bool = False
    caveat: str = ""

    @property
    def tested(self) -> str:
        return self.caveat or "identical results on the emulated core"

    def overflow(self, flash: int, ram: int) -> str | None:
        """Why a model of this size does not fit, if it does not."""
        ram += flash * self.runs_from_ram
        for what, needed, limit in (("flash", flash, self.flash), ("RAM", ram, self.ram)):
            if limit and needed > limit:
                return f"the model needs {needed:,} bytes of {what}, but {self.name} has {limit:,}"
        return None


_XTENSA = Core("xtensa", "small", has_fpu=False, instruction_bytes=3, expansion=1.5)
_NOT_RUN = "compiled for Xtensa but not run; the same C as cortex-m0"
BOARDS = (
    Board("pi5", A76, linux=True),
    Board("pi4", A72, linux=True),
    Board("pi3", A53, linux=True),
    Board("pi-zero2", A53, linux=True),
    Board("pi2", A7, linux=True),
    Board(
        "pi-zero",
        ARM11,
        linux=True,
        caveat="identical C results on the emulated core; Python not run",
    ),
    *(Board(core.name, core, linux=True) for core in (A7, A53, A72, A76)),
    Board("pico", M0, 2 * MB, 256 * KB),
    Board(
        "pico2", M33, 4 * MB, 512 * KB, caveat="identical results, run on an emulated Cortex-M55"
    ),
    Board("arduino-zero", M0, 248 * KB, 32 * KB),  # less the bootloader
    Board("uno-r4", M4, 240 * KB, 24 * KB),  # less the bootloader, and a fixed heap
    Board("nano33ble", M4, 960 * KB, 256 * KB),
    Board("bluepill", M3, 64 * KB, 20 * KB),
    Board("blackpill", M4, 512 * KB, 128 * KB),  # the STM32F411CE
    Board("teensy4", M7, 1984 * KB, 512 * KB, runs_from_ram=True),
    # The default app partition, and the segment that holds static data.
    Board("esp32", _XTENSA, 1 * MB, 160 * KB, caveat=_NOT_RUN),
    Board("esp32-s3", _XTENSA, 1 * MB, 333 * KB, caveat=_NOT_RUN),
    Board("esp32-c3", RISCV, 1 * MB, 313 * KB),
    Board("cortex-m0", M0),
    Board("cortex-m3", M3),
    Board("cortex-m4", M4),
    Board("cortex-m7", M7),
    Board("cortex-m33", M33, caveat="identical results, run on an emulated Cortex-M55"),
    Board("cortex-m55", M55),
    Board("risc-v", RISCV),
)


def board_named(name: str) -> Board:
    for board in BOARDS:
        if board.name == name.lower():
            return board
    raise EdgeLstmError(
        f"no board is called {name!r}; choose from {', '.join(b.name for b in BOARDS)}"
    )
