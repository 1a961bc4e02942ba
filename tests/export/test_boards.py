import json
import re
import shutil
import subprocess
from dataclasses import astuple
from pathlib import Path

import pytest

import edge_lstm
from edge_lstm.deploy.verification import c_source
from edge_lstm_export.boards.catalog import board_named
from edge_lstm_export.boards.emulation import Emulated
from edge_lstm_export.boards.footprint import upper_bound
from edge_lstm_export.boards.packages import stack_advice
from edge_lstm_export.c.source import generate
from firmware_ref.cells import CELLS
from tests.export.any_model import any_model
from tests.export.emulated import differences, ready
from tests.random_models import TASKS, calm_readings, edge_cases, hostile_readings, random_model
from tests.tools import STRICT, missing, need, run

CORES = ["cortex-m0", "cortex-m4", "cortex-m55", "cortex-a7", "cortex-a53", "cortex-a76"]
OTHERS = ["cortex-m3", "cortex-m7", "cortex-m33", "pi-zero", "pi4", "esp32-c3"]


@pytest.mark.parametrize("board", CORES)
@pytest.mark.parametrize(("cell", "task"), [(c, t) for c in CELLS for t in TASKS])
def test_every_cell_and_task(board, cell, task, tmp_path):
    assert differences(board, TASKS[task](cell).graph(), hostile_readings(120, 3), tmp_path) == 0


@pytest.mark.parametrize("board", CORES + OTHERS)
def test_every_op_at_every_input_and_at_the_extremes(board, tmp_path):
    assert differences(board, *edge_cases(), tmp_path) == 0


@pytest.mark.parametrize("board", CORES)
@pytest.mark.parametrize("level", ["-O0", "-Os"])
def test_no_optimisation_level_changes_a_result(board, level, tmp_path):
    assert (
        differences(board, random_model(5, 37, 2).graph(), hostile_readings(60, 5), tmp_path, level)
        == 0
    )


@pytest.mark.parametrize("board", ["cortex-m4", "pi4", "pi2"])
def test_float32_runs_too(board, tmp_path):
    assert (
        differences(board, random_model(5, 20).graph("float32"), hostile_readings(60, 5), tmp_path)
        == 0
    )


def test_verify_and_export_state_the_same_sizes(cli, tmp_path):
    ready("cortex-m4")
    random_model().save(tmp_path / "model.elstm")
    report = json.loads(cli("verify", "model.elstm", "--board", "cortex-m4", "--json")[1])
    printed = cli("export", "model.elstm", "--board", "cortex-m4")[1]
    assert report["identical"]
    assert f"flash {report['flash_bytes']:,} bytes, RAM {report['ram_bytes']:,} bytes" in printed
    assert report["flash_bytes"] <= 8192
    assert report["ram_bytes"] <= 600
    assert (
        4096 / 2
        < report["integer_instructions_per_step"]
        < report["instructions_per_step"]
        < 23_672 / 2.2
    )


@pytest.mark.parametrize(
    ("board", "seed"),
    [
        *((name, seed) for name in ("cortex-m0", "cortex-m4") for seed in range(100, 106)),
        *((name, seed) for name in ("cortex-m55", "esp32-c3") for seed in range(106, 109)),
        *((name, 109) for name in ("cortex-m3", "cortex-a7", "cortex-a53", "cortex-a76")),
    ],
)
def test_the_bounds_on_cost_are_never_under_nor_far_over(board, seed, tmp_path):
    board, model = ready(board), any_model(seed)
    source, readings = c_source(model, "m", "int8", board), calm_readings(80, len(model.inputs))
    compiled = Emulated.build(source, board, tmp_path).cost(readings)
    bound = upper_bound(source, board.core)
    assert all(real <= most for real, most in zip(astuple(compiled), astuple(bound), strict=True))
    assert bound.flash < 2 * compiled.flash
    assert bound.instructions < 4 * compiled.instructions


@pytest.mark.parametrize("board", ["cortex-m0", "cortex-m4", "cortex-m55", "esp32-c3"])
@pytest.mark.parametrize("task", TASKS)
def test_the_stated_stack_holds_in_a_debug_build(board, task, tmp_path):
    board, model = ready(board), TASKS[task]("lstm")
    source = c_source(model, "m", "int8", board)
    emulated = Emulated.build(source, board, tmp_path, "-O0")
    found = emulated.harness.run(calm_readings(3, len(model.inputs)))
    assert source.stack.step / 2 < found.stack_bytes <= source.stack.step
    assert found.stack_bytes < found.self_test_stack_bytes <= source.stack.self_test


def test_the_export_says_which_sdks_need_more_stack():
    def advice(model):
        return stack_advice(c_source(model, "m", "int8", board_named("pico")).stack)

    assert " set " not in advice(random_model(1, 4, cell="rnn"))
    assert re.search(r"Zephyr.*Pico.*ESP-IDF.* to \d+", advice(random_model(1, 4, season=2000)))


def test_a_teensy_must_hold_the_constants_in_ram():
    assert "bytes of RAM" in board_named("teensy4").overflow(flash=600_000, ram=1000)


def test_the_platformio_manifest_allows_any_framework(tmp_path):
    edge_lstm.export(random_model(1, 2), "c", tmp_path, board="bluepill")
    manifest = json.loads((tmp_path / "library.json").read_text())
    assert manifest["frameworks"] == manifest["platforms"] == "*"


def test_a_model_too_big_for_the_board_is_refused(cli, tmp_path):
    random_model(1, 140).save(tmp_path / "big.elstm")
    status, _, said = cli("export", "big.elstm", "--board", "bluepill")
    assert status
    assert "bluepill has 65,536" in said
    assert not (tmp_path / "out").exists()


def test_a_missing_tool_gives_the_line_that_installs_it(cli, model_file, monkeypatch):
    monkeypatch.setenv("PATH", "")
    status, _, said = cli("verify", model_file, "--board", "pico")
    assert status
    assert "sudo apt install gcc-arm-none-eabi" in said


def test_two_models_link_through_cmake_though_it_reserves_the_name_of_one(tmp_path):
    for name, cell in (("oil", "lstm"), ("all", "gru")):
        edge_lstm.export(
            random_model(1, 4, cell=cell), "c", tmp_path / "models", board="cortex-m4", name=name
        )
    (tmp_path / "main.cpp").write_text(
        '#include "oil.h"\n#include "all.h"\nint main() '
        "{ return oil_self_test() + all_self_test(); }"
    )
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.13)\nproject(app C CXX)\nadd_subdirectory(models)\n"
        "add_executable(app main.cpp)\ntarget_link_libraries(app oil edge_lstm::all)\n"
    )
    cross = [
        "-DCMAKE_SYSTEM_NAME=Generic",
        f"-DCMAKE_C_COMPILER={need('arm-none-eabi-gcc')}",
        "-DCMAKE_C_FLAGS=-mcpu=cortex-m4",
    ]
    cross.append("-DCMAKE_TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY")
    for source, build, options in ((".", "host", []), ("models", "board", cross)):
        run(need("cmake"), "-S", source, "-B", build, *options, cwd=tmp_path)
        run("cmake", "--build", build, cwd=tmp_path)
    run(tmp_path / "host" / "app")


def test_the_arduino_example_builds_and_passes_where_int_has_16_bits(tmp_path):
    need("arduino-builder", "avr-gcc", "simavr")
    library, hardware = tmp_path / "libraries" / "oil", Path("/usr/share/arduino/hardware")
    if not (hardware / "arduino" / "avr").exists():
        missing("arduino-core-avr")
    edge_lstm.export(TASKS["classify"]("lstm"), "c", library, board="arduino-zero", name="oil")
    (build := tmp_path / "build").mkdir()
    run(
        "arduino-builder",
        "-hardware",
        hardware,
        "-hardware",
        "/usr/share/arduino-builder",
        "-tools",
        "/usr/bin",
        "-libraries",
        library.parent,
        "-fqbn",
        "arduino:avr:mega:cpu=atmega2560",
        "-build-path",
        build,
        "-prefs",
        "compiler.cpp.extra_flags=-DDECIMAL_DIG=9",  # Debian's core lacks it
        library / "examples" / "oil_example" / "oil_example.ino",
    )
    command = ["simavr", "-m", "atmega2560", "-f", "16000000", build / "oil_example.ino.elf"]
    with subprocess.Popen(
        ["timeout", "60", *command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as board:
        said = next((line for line in board.stdout if b"self-test" in line), b"")
        board.terminate()
    assert b"self-test passed" in said


def test_the_esp32_export_compiles_for_xtensa(tmp_path):
    done = edge_lstm.export(TASKS["anomaly"]("gru"), "c", tmp_path, board="esp32")
    assert re.search(r"flash [\d,]+ bytes.*predicted", " ".join(done.notes))
    run(
        need("xtensa-lx106-elf-gcc"),
        "-I/usr/lib/xtensa-lx106-elf/include",
        *STRICT,
        "-O2",
        "-c",
        "model.c",
        cwd=tmp_path,
    )


def test_clang_builds_every_arm_variant(tmp_path):
    targets = {
        "cortex-m55": "thumbv8.1m.main-none-eabihf",
        "cortex-m4": "thumbv7em-none-eabihf",
        "cortex-m0": "thumbv6m-none-eabi",
        "cortex-a76": "aarch64-none-elf",
        "cortex-a7": "armv7a-none-eabihf",
    }
    need("clang", "arm-none-eabi-gcc")
    for name, target in targets.items():
        for file, text in generate(
            TASKS["forecast"]("lstm").graph(), "m", board_named(name).core.instruction_sets
        ).files.items():
            (tmp_path / file).write_text(text)
        include = ["-isystem", "/usr/include/newlib"]
        run(
            shutil.which("clang"),
            f"--target={target}",
            f"-mcpu={name}",
            *include,
            "-Wall",
            "-Werror",
            "-O2",
            "-c",
            "m.c",
            cwd=tmp_path,
        )
