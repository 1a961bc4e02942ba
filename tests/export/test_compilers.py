"""No compiler, and no flag, changes an int8 result."""

from dataclasses import replace
from functools import cache

import pytest

import edge_lstm
from edge_lstm.deploy.verification import Reference, c_source
from edge_lstm.quantize.rounding import integer_graph
from edge_lstm_export.boards.catalog import board_named
from edge_lstm_export.c.harness import Harness
from edge_lstm_export.c.isa import PORTABLE, instruction_set
from edge_lstm_export.c.source import generate
from edge_lstm_export.c.toolchain import runnable_instruction_sets
from firmware_ref.heads.reductions import total
from firmware_ref.ir import ops
from tests.export.emulated import differences
from tests.random_models import TASKS, edge_cases, f32, hostile_readings, random_model
from tests.tools import missing, need, run

FLAGS = [
    "-O0",
    "-Os -funsigned-char -fshort-enums -fpack-struct",
    "-O3 -mfma -ffp-contract=fast",
    "-O2 -ffinite-math-only",
    "-O2 -freciprocal-math",
    "-O2 -fassociative-math -fno-signed-zeros -fno-trapping-math",
    "-O2 -funsafe-math-optimizations",
    "-Ofast -fno-finite-math-only",
    "-Ofast -mfma -mrecip",
]
GCC_FLAGS = [
    "-O2 -mfpmath=387 -fexcess-precision=fast",
    "-O2 -std=c99 -mfpmath=387 -fsingle-precision-constant",
    "-Ofast -flto -masm=intel",
]


@cache
def every_float_op(width=9):
    """Forecasts and their shares, a vector and one value wide, with 0 among the markers."""
    network = random_model(width, 2, cell="rnn", targets=range(width), quirks=True).network
    scaling = replace(network.scaling, missing_marker=f32([0, -200, 0] * 3))
    graph = integer_graph(replace(network, scaling=scaling))
    shares = ops.div(graph.result, ops.spread(total(graph.result), width))
    graph = replace(graph, result=ops.concat(graph.result, shares))
    return Reference.of(graph, hostile_readings(600, width))


@pytest.mark.parametrize("isa", ["portable", "avx2"])
@pytest.mark.parametrize(
    ("compiler", "flags"),
    [*(("gcc", flags) for flags in FLAGS + GCC_FLAGS), *(("clang", flags) for flags in FLAGS)],
)
def test_no_flag_changes_a_result(compiler, flags, isa, tmp_path):
    """The flags reach the caller and the linker too, where some make the FPU flush subnormals."""
    if instruction_set("avx2") not in runnable_instruction_sets():
        missing("a CPU with AVX2")
    reference, chosen = every_float_op(), instruction_set(isa)
    harness = Harness(generate(reference.graph, "m", [chosen], reference.readings[:3]), tmp_path)
    harness.build([need(compiler)], [*chosen.flags, *flags.split()])
    assert reference.in_harness(harness) == 0


@pytest.mark.parametrize(
    ("board", "flags"),
    [
        ("cortex-m0", "-Ofast"),
        ("cortex-m4", "-Ofast -ffp-contract=fast"),
        ("cortex-m55", "-Ofast -ffp-contract=fast"),
        ("cortex-a7", "-Ofast -ffp-contract=fast"),
        ("cortex-a76", "-Ofast -ffp-contract=fast -mlow-precision-div"),
    ],
)
def test_fast_math_changes_no_result_on_a_board(board, flags, tmp_path):
    reference = every_float_op()
    assert differences(board, reference.graph, reference.readings, tmp_path, *flags.split()) == 0


def test_a_fast_math_caller_that_inlines_the_model_gets_the_same_bytes(tmp_path):
    reference = every_float_op()
    harness = Harness(generate(reference.graph, "m", [PORTABLE], reference.readings[:3]), tmp_path)
    harness.build([need("gcc")], ["-O2", "-flto"], ["-Ofast", "-finline-limit=100000"])
    assert reference.in_harness(harness) == 0


def test_the_state_stays_aligned_where_structs_are_packed(tmp_path):
    edge_lstm.export(random_model(1, 3), "c", tmp_path, name="a", portable=True)
    check = '#include "a.h"\n_Static_assert(_Alignof(a_state) == 4, "");'
    run(need("gcc"), "-fpack-struct", "-fsyntax-only", "-xc", "-", input=check, cwd=tmp_path)


def test_the_dsp_variant_needs_no_intrinsic_that_gcc_7_lacks(tmp_path):
    (tmp_path / "arm_acle.h").write_text("")
    gcc_7 = ["-I.", "-U__GNUC__", "-D__GNUC__=7"]
    gcc_7 += [f"-D__builtin_arm_{name}=absent" for name in ("ssat", "usat", "smlad", "smlawb")]
    assert differences("uno-r4", *edge_cases(), tmp_path, *gcc_7) == 0
    graph = TASKS["forecast"]("lstm").graph()
    assert differences("uno-r4", graph, hostile_readings(120, 3), tmp_path, *gcc_7, "-Os") == 0


@pytest.mark.parametrize("compiler", ["tcc", "pcc"])
@pytest.mark.parametrize("board", [None, "cortex-m0", "cortex-m4"])
def test_a_compiler_without_gnu_extensions_gets_plain_c(compiler, board, tmp_path):
    """The flags would choose the vector and the DSP variant, were they GCC's."""
    model = TASKS["classify" if board else "forecast"]("lstm")
    source = c_source(model, "m", "int8", board and board_named(board))
    for file, text in source.files.items():
        (tmp_path / file).write_text(text.replace("#include <", "// <"))
    chosen = ["-D__AVX2__", "-D__FMA__", "-D__arm__", "-D__ARM_FEATURE_SIMD32"]
    plain = run(need("gcc"), "-E", "-U__GNUC__", *chosen, "m.c", cwd=tmp_path)
    assert not any(word in plain for word in ("__asm", "__attribute", "__builtin", "__extension"))

    harness = Harness(source, tmp_path)
    harness.build([need(compiler)], [])
    readings = hostile_readings(200, len(model.inputs))
    assert Reference.of(model.graph(), readings).in_harness(harness) == 0


COUNTER = """
#include <stdio.h>
#include "m.h"

int main(void)
{
    m_state state;
    float in[M_INPUTS] = {0}, out[M_OUTPUTS];
    m_reset(&state);
    for (int64_t count = 5000000000; count < 5000090000; count += 997) {
        m_set_count(&state, in, 0, count);
        m_step(&state, in, out);
        for (size_t k = 0; k < M_OUTPUTS; k++) {
            const volatile float above = m_above_count(&state, out, k, count);
            const volatile double whole = m_get_double(&state, out, k);
            printf("%a %a\\n", above, whole);
        }
    }
}
"""


def test_no_flag_changes_the_digits_of_a_counter(tmp_path):
    edge_lstm.export(TASKS["meter"]("rnn"), "c", tmp_path, name="m", portable=True)
    (tmp_path / "main.c").write_text(COUNTER)
    printed = set()
    for command in ("gcc -O0", "gcc -Ofast", "clang -Ofast", "gcc -O2 -flto -mfpmath=387"):
        compiler, *flags = command.split()
        run(need(compiler), *flags, "main.c", "m.c", "-o", "main", cwd=tmp_path)
        printed.add(run(tmp_path / "main"))
    assert len(printed) == 1
