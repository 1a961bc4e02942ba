"""The boards that users name, and the cores behind them."""

from __future__ import annotations

from dataclasses import dataclass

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
_RISCV = Tool("riscv64-linux-gnu-gcc", "gcc-riscv64-linux-gnu libc6-dev-riscv64-cross")
SYSTEM_EMULATOR = Tool("qemu-system-arm", "qemu-system-arm")


@dataclass(frozen=True)
class Core:
    name: str
    isa: str
    compiler: Tool | None = None
    flags: tuple[str, ...] = ()
    emulator: Tool | None = None
    emulated_as: tuple[str, ...] = ()

    @property
    def instruction_sets(self) -> tuple[InstructionSet, ...]:
        """With a fallback, so that the same file also builds for tests on a PC."""
        own = instruction_set(self.isa)
        return (own,) if own.guard == "1" else (own, PORTABLE)

    @property
    def bare_metal(self) -> bool:
        return self.compiler is _BARE_ARM


def _cortex_m(name: str, isa: str, flags: str, machine: str) -> Core:
    options = (f"-mcpu={name}", "-mthumb", *flags.split())
    return Core(name, isa, _BARE_ARM, options, SYSTEM_EMULATOR, ("-M", *machine.split()))


def _user_mode(name: str, isa: str, compiler: Tool, flags: str, qemu: str) -> Core:
    emulator, *cpu = qemu.split()
    return Core(name, isa, compiler, tuple(flags.split()), Tool(emulator, "qemu-user"), tuple(cpu))


def _cortex_a(number: int, isa: str) -> Core:
    name = f"cortex-a{number}"
    return _user_mode(name, isa, _ARM64, f"-mcpu={name}", f"qemu-aarch64 -cpu {name}")


_ROOMY = "-global nrf51-soc.flash-size=4194304 -global nrf51-soc.sram-size=1048576"
M0 = _cortex_m("cortex-m0plus", "small", "", f"microbit {_ROOMY}")
M3 = _cortex_m("cortex-m3", "small", "", "mps2-an385")
M4 = _cortex_m("cortex-m4", "dsp", "-mfloat-abi=hard", "mps2-an386")
M7 = _cortex_m("cortex-m7", "dsp", "-mfloat-abi=hard", "mps2-an500")
M33 = _cortex_m("cortex-m33", "dsp", "-mfloat-abi=hard", "mps3-an547")
M55 = _cortex_m("cortex-m55", "helium", "-mfloat-abi=hard", "mps3-an547")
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
RISCV = _user_mode("risc-v", "small", _RISCV, "", "qemu-riscv64")


@dataclass(frozen=True)
class Board:
    name: str
    core: Core
    flash: int | None = None  # bytes; None where the name does not say which part it is
    ram: int | None = None
    linux: bool = False
    caveat: str = ""

    @property
    def tested(self) -> str:
        return self.caveat or "identical results on the emulated core"


_AS_RV64 = "the same C gives identical results on emulated 64-bit RISC-V"
_XTENSA = Core("xtensa", "small")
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
    Board("pico", M0, 2 * MB, 264 * KB),
    Board(
        "pico2", M33, 4 * MB, 520 * KB, caveat="identical results, run on an emulated Cortex-M55"
    ),
    Board("arduino-zero", M0, 256 * KB, 32 * KB),
    Board("uno-r4", M4, 256 * KB, 32 * KB),
    Board("nano33ble", M4, 1 * MB, 256 * KB),
    Board("bluepill", M3, 64 * KB, 20 * KB),
    Board("blackpill", M4, 512 * KB, 128 * KB),
    Board("teensy4", M7, 1984 * KB, 1 * MB),
    Board("esp32", _XTENSA, 4 * MB, 320 * KB, caveat=_NOT_RUN),
    Board("esp32-s3", _XTENSA, 4 * MB, 512 * KB, caveat=_NOT_RUN),
    Board("esp32-c3", RISCV, 4 * MB, 400 * KB, caveat=_AS_RV64),
    Board("cortex-m0", M0),
    Board("cortex-m3", M3),
    Board("cortex-m4", M4),
    Board("cortex-m7", M7),
    Board("cortex-m33", M33, caveat="identical results, run on an emulated Cortex-M55"),
    Board("cortex-m55", M55),
    Board("risc-v", RISCV, caveat=_AS_RV64),
)


def board_named(name: str) -> Board:
    for board in BOARDS:
        if board.name == name.lower():
            return board
    raise EdgeLstmError(
        f"no board is called {name!r}; choose from {', '.join(b.name for b in BOARDS)}"
    )
