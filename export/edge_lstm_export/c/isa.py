"""What the generator needs to know of each instruction set. The code is in `primitives/`."""

from __future__ import annotations

from dataclasses import dataclass

from firmware_ref.errors import EdgeLstmError


@dataclass(frozen=True)
class Product:
    """How a `dot` primitive wants its weights."""

    primitive: str  # the end of its name: the bits of an input, or nothing for floats
    columns: int  # that one call consumes; 0 for the whole row, padded to whole chunks
    chunk: int = 0  # columns of a row that lie together; 0 for all of them
    ctype: str = "int8_t"
    premultiplied: bool = False  # the row's multiplier is already in the weights
    input_offset: int = 0  # what the primitive adds to each input
    weight_offset: int = 0  # added to each weight; `prepare` returns the sum that undoes it
    paired: bool = False  # each 16-bit weight packs the bytes of two rows
    two_sums: bool = False  # there is also `dots`, which advances two sums in one call
    unroll: int = 1  # calls for each sum in one iteration of the loop over columns
    needs_small_pairs: bool = False  # see `bounds.pairs_fit`
    prepared: str = ""  # the type that `prepare_<primitive>` copies the input to, if it must


@dataclass(frozen=True)
class Simd:
    """The primitives whose names start with `prefix`. Each works on `lanes` values at once."""

    prefix: str
    lanes: int
    wide: Product  # for any input
    narrow: Product | None = None  # a faster one, for 8-bit inputs
    sums_per_vector: int = 1  # registers of 32-bit sums that pack into one of 16-bit results
    interleave: int = 1  # packing takes this many lanes from each of those registers in turn
    accumulators: int = 4  # sums that registers can hold
    saturates: bool = False  # add, sub and pack saturate to 16 bits by themselves
    small_type: str = "uint8_t"  # of multipliers and shifts
    separate_products: bool = False  # see `Plan`
    shift_sign: int = 1  # Arm's vectors shift right by a negative count


@dataclass(frozen=True)
class InstructionSet:
    name: str
    guard: str  # the preprocessor condition under which it compiles
    headers: tuple[str, ...]
    integers: Simd
    floats: Simd
    flags: tuple[str, ...] = ()  # for gcc and clang
    cpu_features: tuple[str, ...] | None = None  # as NumPy names them; None if no host has it
    small_cache: bool = False  # large weights overflow L1, and gain from alternating direction
    blocks: bool = False  # many steps go quicker together; see `Blocks`


SCALAR = Simd("s", 1, wide=Product("16", 0), narrow=Product("8", 0))
SCALAR_FLOAT = Simd("sf", 1, wide=Product("", 1, ctype="float"))
_X86_FLOAT = Simd("vf", 8, wide=Product("", 1, ctype="float"), accumulators=12)
_X86_WIDE = Product("16", 2, ctype="int16_t", premultiplied=True)


def _x86_simd(lanes: int, accumulators: int, *, needs_small_pairs: bool) -> Simd:
    return Simd(
        "v",
        lanes,
        wide=_X86_WIDE,
        narrow=Product("8", 4, input_offset=128, needs_small_pairs=needs_small_pairs),
        sums_per_vector=2,
        interleave=4,
        accumulators=accumulators,
        saturates=True,
        small_type="int32_t",
        separate_products=lanes < 32,
    )


def _neon(name: str, guard: str, flags: tuple[str, ...], feature: str, sums: int) -> InstructionSet:
    narrow = Product("8", 4, chunk=0 if name == "neon-dot" else 2, two_sums=True, unroll=4)
    wide = Product("16", 2, chunk=1, ctype="int16_t", premultiplied=True, two_sums=True, unroll=2)
    integers = Simd(
        "v",
        8,
        wide=wide,
        narrow=narrow,
        sums_per_vector=2,
        interleave=4,
        accumulators=sums,
        saturates=True,
        small_type="int32_t",
        shift_sign=-1,
    )
    floats = Simd(
        "vf", 4, Product("", 1, ctype="float", two_sums=True, unroll=4), accumulators=sums
    )
    features = "arm" if name == "neon32" else "aarch64", feature
    headers = ("neon.h", "neon_dot.h") if name == "neon-dot" else ("neon.h",)
    if name == "neon32":  # its vector floats flush subnormals and cannot divide
        floats = SCALAR_FLOAT
    return InstructionSet(
        name,
        guard,
        headers,
        integers,
        floats,
        flags=("-O2", *flags),
        cpu_features=features,
        small_cache=True,
    )


def _scalar_simd(wide: Product, narrow: Product, accumulators: int = 4) -> Simd:
    return Simd("s", 1, wide, narrow, accumulators=accumulators)


def _unsigned(bits: int) -> Product:
    offsets = {"input_offset": 1 << (bits - 1), "weight_offset": 128}
    return Product(str(bits), 1, ctype="uint8_t", unroll=8, prepared=f"uint{bits}_t", **offsets)  # type: ignore[arg-type]


_ARM32 = "defined(__arm__) && !defined(__ARM_BIG_ENDIAN)"
_ARM64 = "defined(__aarch64__) && !defined(__ARM_BIG_ENDIAN)"
_DOT = f"{_ARM64} && defined(__ARM_FEATURE_DOTPROD)"
_DSP = _scalar_simd(
    Product("16", 2, ctype="int16_t", paired=True, unroll=4),
    Product("8", 4, ctype="int16_t", paired=True, unroll=4, prepared="int16_t"),
    accumulators=6,
)
_HELIUM = Simd(
    "v",
    8,
    wide=Product("16", 0, chunk=8),
    narrow=Product("8", 0, chunk=16),
    sums_per_vector=2,
    accumulators=2,
    saturates=True,
    small_type="int8_t",
    separate_products=True,
    shift_sign=-1,
)
PORTABLE = InstructionSet(
    "portable", "1", (), SCALAR, SCALAR_FLOAT, flags=("-O3",), cpu_features=()
)

# Fastest first.
INSTRUCTION_SETS = (
    InstructionSet(
        "avx512vnni",
        "defined(__AVX512VNNI__) && defined(__AVX512BW__) && defined(__FMA__)",
        ("x86_float.h", "avx512vnni.h"),
        _x86_simd(32, 16, needs_small_pairs=False),
        _X86_FLOAT,
        flags=("-O2", "-mavx512f", "-mavx512bw", "-mavx512vnni", "-mfma"),
        cpu_features=("AVX512F", "AVX512BW", "AVX512VNNI", "FMA3"),
        small_cache=True,
        blocks=True,
    ),
    InstructionSet(
        "avx2",
        "defined(__AVX2__) && defined(__FMA__)",
        ("x86_float.h", "avx2.h"),
        _x86_simd(16, 8, needs_small_pairs=True),
        _X86_FLOAT,
        flags=("-O2", "-mavx2", "-mfma"),
        cpu_features=("AVX2", "FMA3"),
        small_cache=True,
        blocks=True,
    ),
    _neon("neon-dot", _DOT, ("-march=armv8.2-a+dotprod",), "ASIMDDP", 16),
    _neon("neon", _ARM64, (), "ASIMD", 16),
    _neon(
        "neon32", f"{_ARM32} && defined(__ARM_NEON)", ("-march=armv7-a", "-mfpu=neon"), "NEON", 8
    ),
    InstructionSet(
        "helium",
        # Unoptimised, its intrinsics take three times the stack of the portable variant.
        f"{_ARM32} && defined(__ARM_FEATURE_MVE) && defined(__OPTIMIZE__)",
        ("helium.h",),
        _HELIUM,
        SCALAR_FLOAT,
    ),
    InstructionSet(
        "dsp",
        f"{_ARM32} && defined(__ARM_FEATURE_SIMD32)",
        ("dsp.h",),
        _DSP,
        SCALAR_FLOAT,
        flags=("-O2", "-marm"),
        cpu_features=("arm",),
    ),
    PORTABLE,
    InstructionSet(
        "small",
        "1",
        ("small.h",),
        _scalar_simd(_unsigned(16), _unsigned(8)),
        SCALAR_FLOAT,
        flags=("-O2",),
        cpu_features=(),
    ),
)


def instruction_set(name: str) -> InstructionSet:
    for candidate in INSTRUCTION_SETS:
        if candidate.name == name:
            return candidate
    names = ", ".join(candidate.name for candidate in INSTRUCTION_SETS)
    raise EdgeLstmError(f"no instruction set is called {name!r}; choose from {names}")


# What an export holds when no board is named.
WORKSTATION = tuple(map(instruction_set, ("avx512vnni", "avx2", "neon-dot", "neon", "portable")))
