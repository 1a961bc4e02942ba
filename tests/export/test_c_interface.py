"""What the header offers beside the step, and how the source reads."""

import ctypes
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import edge_lstm
from edge_lstm.data.options import ReadOptions
from edge_lstm.data.series import Series
from edge_lstm.deploy.verification import Reference, c_source
from edge_lstm_export.boards.catalog import board_named
from edge_lstm_export.c.labels import index_names
from firmware_ref import EdgeLstmError
from firmware_ref.training_record import TrainingRecord
from tests.random_models import CELL_TASK_PAIRS, TASKS, calm_readings, random_model
from tests.tools import STRICT, need, need_module, run


def sampled(model, period, fill=True):
    training = TrainingRecord(cadence={"period": period, "fill": fill}, warm_up=7)
    return replace(model, training=training)


class Library:
    """An export named `m`, compiled and loaded, with one state."""

    def __init__(self, model, folder, *flags, **options):
        folder.mkdir(exist_ok=True)
        source = c_source(model, "m", "int8", **options)
        for file, text in source.files.items():
            (folder / file).write_text(text)
        run(need("gcc"), *STRICT, *flags, "-shared", "-fPIC", "m.c", "-o", "m.so", cwd=folder)
        self.c, self.outputs = ctypes.CDLL(str(folder / "m.so")), len(model.outputs)
        self.state = ctypes.create_string_buffer(source.state_bytes)
        self.saved_bytes = int(re.search(r"M_SAVED_BYTES (\d+)", source.header)[1])

    def run(self, readings):
        out = np.empty((len(readings), self.outputs), np.float32)
        self.c.m_run(self.state, readings.ctypes, out.ctypes, ctypes.c_size_t(len(readings)))
        return out

    def save(self):
        self.c.m_save(self.state, saved := ctypes.create_string_buffer(self.saved_bytes))
        return saved.raw

    def restore(self, saved):
        return self.c.m_restore(self.state, saved, ctypes.c_size_t(len(saved)))


@pytest.mark.parametrize("task", TASKS)
def test_a_saved_state_continues_in_a_variant_with_other_padding(task, tmp_path):
    model = TASKS[task]("lstm")
    readings = calm_readings(40, len(model.inputs))
    padded, tight = Library(model, tmp_path / "a"), Library(model, tmp_path / "b", portable=True)
    assert len(padded.state) > len(tight.state)
    before = padded.run(readings[:20])
    assert tight.restore(padded.save()) == 0
    both = np.vstack([before, tight.run(readings[20:])])
    assert both.tobytes() == Reference.of(model.graph(), readings).results.tobytes()


def test_restore_refuses_all_but_an_intact_state_of_this_model(tmp_path):
    ours = Library(random_model(1, 3), tmp_path / "a", portable=True)
    other = Library(random_model(1, 3, seed=1), tmp_path / "b", portable=True)
    ours.run(calm_readings(9))
    saved, state = ours.save(), ours.state.raw
    for foreign in (other.save(), bytes(len(saved)), b"\xff" * len(saved), saved[:-1], b""):
        assert ours.restore(foreign) == 1
    for bit in range(8 * len(saved)):
        damaged = (int.from_bytes(saved) ^ 1 << bit).to_bytes(len(saved))
        assert ours.restore(damaged) in (1, 2)
    assert ours.state.raw == state


@pytest.mark.parametrize("fill", [True, False])
def test_skipping_periods_matches_a_log_with_gaps(fill, tmp_path):
    pandas = need_module("pandas")
    model, missed = sampled(random_model(1, 4, season=5), 60.0, fill), np.zeros(60, int)
    missed[[10, 20, 30, 40, 50]] = 1, 7, 99, 100, 5000
    readings, times = calm_readings(60), pandas.to_datetime(np.cumsum(missed + 1), unit="m")
    log = pandas.DataFrame({"time": times, "x0": readings[:, 0]})
    steps = Series.for_model(model, log, ReadOptions()).steps
    library, found, resets = Library(model, tmp_path, portable=True), [], []
    for row, periods in enumerate(missed.tolist()):
        resets += [row] * library.c.m_skip(library.state, periods)
        found.append(library.run(readings[row : row + 1]))
    assert np.vstack(found).tobytes() == steps.replay(model.stream("numpy"))[steps.of_row].tobytes()
    assert resets == [40, 50]


def test_the_header_names_each_column_and_gives_the_timing(tmp_path):
    columns = ("Temp (°C)", "temp c", "温度", "湿度", "*/", "2", "temp_c_1")
    model = sampled(replace(random_model(len(columns), 2), inputs=columns), 0.02)
    edge_lstm.export(model, "c", tmp_path, name="a", portable=True)
    names = re.findall(r"#define (A_IN_\w+)", (tmp_path / "a.h").read_text())
    assert (names[0], len(names)) == ("A_IN_TEMP_C", len(columns))
    claims = [f"{name} == {position}" for position, name in enumerate(names)]
    claims += ["A_OUT_TEMP_C_FORECAST_1 == 0", "A_WARM_UP_STEPS == 7"]
    claims += ["A_PERIOD_NS == 20000000", "A_PERIOD_SECONDS == 0.02"]
    check = f'#include "a.h"\nstatic_assert({" && ".join(claims)});'
    run(need("g++"), "-Werror", "-fsyntax-only", "-xc++", "-", input=check, cwd=tmp_path)


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.text("aA_ 012é/", max_size=4) | st.text(max_size=60), max_size=12))
def test_index_names_are_legal_and_distinct(columns):
    names = index_names(columns)
    assert len(set(names)) == len(columns)
    assert all(re.fullmatch(r"[A-Z0-9]+(_[A-Z0-9]+)*", name) for name in names)


ARDUINO = """
#include <cstdint>
#include <cstdio>
static uint64_t clock_us = 0xFFFF0000;  // about to wrap
uint32_t micros() { return clock_us; }
enum { A0 };
int analogRead(int) { return printf("%llu\\n", (unsigned long long)clock_us), 20; }
struct {
    void begin(long) {}
    template <class T> void print(T) { clock_us += 700; }
    template <class T> void println(T) { clock_us += 2300; }
} Serial;
#include "examples/a_example/a_example.ino"
int main() {
    setup();
    for (int k = 0; k < 30000; k++, clock_us += TICK) loop();
}
"""


@pytest.mark.parametrize("period", [1 / 30, 7200.0])
def test_the_sketch_keeps_the_period_without_drift(period, tmp_path):
    model, tick = sampled(random_model(1, 2), period), int(period * 1e6 / 37)
    edge_lstm.export(model, "c", tmp_path, board="arduino-zero", name="a")
    (tmp_path / "main.cpp").write_text(ARDUINO)
    run(need("gcc"), "-I.", f"-DTICK={tick}", "main.cpp", "a.c", "-o", "sketch", cwd=tmp_path)
    times = np.array(run(tmp_path / "sketch").split(), float)
    lateness = times - times[0] - np.arange(len(times)) * period * 1e6
    assert len(times) > 800
    assert np.abs(lateness).max() <= tick + 1


@pytest.mark.parametrize(("cell", "task"), CELL_TASK_PAIRS)
@pytest.mark.parametrize("board", [None, "cortex-m0", "cortex-m4", "cortex-m55"])
def test_the_source_reads_as_layers_in_lines_of_ordinary_length(task, cell, board):
    model = replace(TASKS[task](cell), inputs=("long name " * 20, "b", "c" * 200))
    source = c_source(model, "n" * 50, "int8", board and board_named(board))
    assert max(map(len, (source.header + source.code).splitlines())) <= 100
    assert re.search(rf"/\* Layer 1: {cell}, \d+ inputs, \d+ units", source.code)
    assert re.search(r"state h1: int(8|16)\[.* scale 2\^-", source.code)
    assert "layer1_from_hidden_table" in source.code
    assert "next_h1" in source.code
    assert not re.search(r"\b(add|mul|constant|concat)_\d", source.code)


def test_the_portable_option_leaves_the_other_variants_out(cli, model_file, tmp_path):
    assert cli("export", model_file, "--portable", "--name", "n" * 50)[0] == 0
    code = (tmp_path / "out" / f"{'n' * 50}.c").read_text()
    assert re.findall(r"---- (\S+) ----", code) == ["portable"]
    assert "only a C export" in cli("export", model_file, "--portable", "--format", "onnx")[2]


def test_an_export_whose_integer_entry_is_wrong_is_refused(tmp_path, monkeypatch):
    def faulty(*arguments, **options):
        source = c_source(*arguments, **options)
        saturated = "in, M_FEATURES * sizeof *in);"
        assert saturated in source.code
        fault = " if (in[0] == 32767) features[0] = -32768;"
        return replace(source, code=source.code.replace(saturated, saturated + fault))

    monkeypatch.setattr("edge_lstm.deploy.targets.c.c_source", faulty)
    with pytest.raises(EdgeLstmError, match="differ from the reference"):
        edge_lstm.export(random_model(1, 4), "c", tmp_path, name="m", portable=True)


def test_learn_and_the_reasons_are_those_of_python(tmp_path):
    model, readings = sampled(TASKS["anomaly"]("lstm"), 60), calm_readings(90, 3) + 40
    library, stream = Library(model, tmp_path, portable=True), model.stream("numpy")
    untaught = library.run(readings[:30])
    assert untaught.tobytes() == stream.run(readings[:30]).tobytes()
    library.c.m_learn(library.state, 40)
    stream.learn(40)
    taught = library.run(readings[30:])
    assert taught.tobytes() == stream.run(readings[30:]).tobytes()
    assert not taught[:40, 1].any()
    assert library.c.m_skip(library.state, 1000) == 1
    stream.restart()
    after_a_gap = library.run(readings[:5])
    assert after_a_gap.tobytes() == stream.run(readings[:5]).tobytes()
    assert untaught[:5, 1].all() and not after_a_gap[:5, 1].any()
    assert f"#define M_REASON_LEVEL {untaught[-1, 4]:.0f}\n" in (tmp_path / "m.h").read_text()
