"""What the generator needs to know of each instruction set. The code is in `primitives/`."""

from __future__ import annotations

from dataclasses import dataclass

from firmware_ref.errors import EdgeLstmError


@dataclass(frozen=True)
class Product:
    """How a `dot` primitive wants its weights."""

    primitive: str
    columns: int  # that one call consumes; 0 for the whole row
    chunk: int = 0  # columns of a row that lie together; 0 for all of them
    ctype: str = "int8_t"
    premultiplied: bool = False  # the row's multiplier is already in the weights
    input_offset: int = 0  # what the primitive adds to each input
    needs_small_pairs: bool = False  # see `bounds.pairs_fit`
    prepared: str = ""  # the type that `prepare_<primitive>` copies the input to, if it must


@dataclass(frozen=True)
class Lanes:
    """A family of primitives that works on `count` values at once."""

    prefix: str
    count: int
    wide: Product
    narrow: Product | None = None
    parts: int = 1  # accumulators for one vector of results
    run: int = 1  # neighbouring results that come from the same accumulator
    accumulators: int = 4  # that registers can hold
    saturates: bool = False  # add, sub and pack saturate to 16 bits by themselves
    small_type: str = "uint8_t"  # of multipliers and shifts


@dataclass(frozen=True)
class InstructionSet:
    name: str
    guard: str  # the preprocessor condition under which it compiles
    headers: tuple[str, ...]
    integers: Lanes
    floats: Lanes
    flags: tuple[str, ...] = ()  # for gcc and clang
    cpu_features: tuple[str, ...] = ()  # as NumPy names them
    small_cache: bool = False  # large weights overflow L1, and gain from alternating direction


SCALAR = Lanes("s", 1, wide=Product("16", 0), narrow=Product("8", 0))
SCALAR_FLOAT = Lanes("sf", 1, wide=Product("", 1, ctype="float"))
_X86_FLOAT = Lanes("vf", 8, wide=Product("", 1, ctype="float"), accumulators=12)
_X86_WIDE = Product("16", 2, ctype="int16_t", premultiplied=True)


def _x86_lanes(count: int, accumulators: int, *, needs_small_pairs: bool) -> Lanes:
    narrow = Product("8", 4, input_offset=128, needs_small_pairs=needs_small_pairs)
    return Lanes("v", count, _X86_WIDE, narrow, 2, 4, accumulators, True, "int32_t")


PORTABLE = InstructionSet("portable", "1", (), SCALAR, SCALAR_FLOAT, ("-O3",))

# Fastest first.
INSTRUCTION_SETS = (
    InstructionSet(
        "avx512vnni",
        "defined(__AVX512VNNI__) && defined(__AVX512BW__) && defined(__FMA__)",
        ("x86_float.h", "avx512vnni.h"),
        _x86_lanes(32, 16, needs_small_pairs=False),
        _X86_FLOAT,
        ("-O2", "-mavx512f", "-mavx512bw", "-mavx512vnni", "-mfma"),
        ("AVX512F", "AVX512BW", "AVX512VNNI", "FMA3"),
        small_cache=True,
    ),
    InstructionSet(
        "avx2",
        "defined(__AVX2__) && defined(__FMA__)",
        ("x86_float.h", "avx2.h"),
        _x86_lanes(16, 8, needs_small_pairs=True),
        _X86_FLOAT,
        ("-O2", "-mavx2", "-mfma"),
        ("AVX2", "FMA3"),
        small_cache=True,
    ),
    PORTABLE,
)


def instruction_set(name: str) -> InstructionSet:
    for candidate in INSTRUCTION_SETS:
        if candidate.name == name:
            return candidate
    names = ", ".join(candidate.name for candidate in INSTRUCTION_SETS)
    raise EdgeLstmError(f"no instruction set is called {name!r}; choose from {names}")
