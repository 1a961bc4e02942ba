import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import edge_lstm
from edge_lstm.deploy.verification import c_source
from edge_lstm_export.c.memory import literal
from edge_lstm_export.names import identifier_from
from firmware_ref import EdgeLstmError
from tests.random_models import random_model
from tests.tools import STRICT, need, run

SELF_TEST = '#include "a.h"\nint main(void) { return a_self_test(); }\n'


@settings(derandomize=True, database=None, deadline=None)
@given(st.floats(width=32, allow_nan=False, allow_infinity=False))
def test_a_float_literal_reads_back_exactly(number):
    text = literal(np.float32(number))
    assert re.fullmatch(r"-?\d+(\.\d+(e[-+]\d+)?|e[-+]\d+)f", text)
    assert np.float32(text[:-1]).tobytes() == np.float32(number).tobytes()


def test_the_object_needs_no_heap_no_libm_and_no_mutable_global(tmp_path):
    edge_lstm.export(random_model(season=5), "c", tmp_path, name="a")
    run(need("gcc"), *STRICT, "-O2", "-fno-stack-protector", "-c", "a.c", cwd=tmp_path)
    symbols = {
        line.split()[-1]: line.split()[-2] for line in run("nm", "a.o", cwd=tmp_path).splitlines()
    }
    assert {name for name, kind in symbols.items() if kind == "U"} <= {
        "memcpy",
        "memmove",
        "memset",
    }
    assert set(symbols.values()) <= set("TtrU")
    assert {n for n, kind in symbols.items() if kind == "T"} == {
        f"a_{n}"
        for n in ("reset", "step", "run", "step_int", "self_test", "skip", "save", "restore")
    }


def test_one_corrupted_weight_fails_the_self_test(tmp_path):
    edge_lstm.export(random_model(), "c", tmp_path, name="a")
    (tmp_path / "main.c").write_text(SELF_TEST)
    command = f"{need('gcc')} -O2 -DA_PORTABLE a.c main.c -o a && ./a; echo $?"
    assert run("sh", "-c", command, cwd=tmp_path) == "0\n"
    code = (tmp_path / "a.c").read_text()
    weight = list(re.finditer(r", 17,", code[: code.rindex("#define TABLES ")]))[-1]
    (tmp_path / "a.c").write_text(f"{code[: weight.start()]}, 18,{code[weight.end() :]}")
    assert run("sh", "-c", command, cwd=tmp_path) == "1\n"


def test_a_column_name_stays_a_comment(tmp_path):
    model = replace(random_model(3), inputs=("*/ #error", "a\n#error \\", "??/ °C"))
    done = edge_lstm.export(model, "c", tmp_path)
    assert done.checks
    assert "#error" not in (tmp_path / "model.h").read_text()


@pytest.mark.parametrize("name", ["2fast", "a-b", "../up", "a;b", "math", "String"])
def test_an_unsafe_name_is_refused_and_the_suggestion_works(name, tmp_path):
    with pytest.raises(EdgeLstmError, match="cannot name"):
        edge_lstm.export(random_model(1, 2), "c", tmp_path, name=name)
    assert not list(tmp_path.iterdir())
    assert edge_lstm.export(random_model(1, 2), "c", tmp_path, name=identifier_from(name)).checks


@pytest.mark.parametrize("name", ["s", "v", "test", "core", "int", "saved", "next", "layer1"])
def test_a_name_cannot_collide_with_the_generated_code(name, tmp_path):
    from tests.random_models import random_detector

    assert edge_lstm.export(random_detector(), "c", tmp_path, name=name).checks


def test_a_file_of_the_users_is_not_overwritten(tmp_path):
    (tmp_path / "main.c").write_text("int main(void) { return 0; }")
    with pytest.raises(EdgeLstmError, match="not an edge-lstm export"):
        edge_lstm.export(random_model(1, 2), "c", tmp_path, name="main")
    assert [path.name for path in tmp_path.iterdir()] == ["main.c"]


def test_an_export_that_differs_is_not_written(tmp_path, monkeypatch):
    other = random_model(1, 2, seed=1)
    monkeypatch.setattr(
        "edge_lstm.deploy.targets.c.c_source",
        lambda _, *rest, **options: c_source(other, *rest, **options),
    )
    with pytest.raises(EdgeLstmError, match="differ from the reference"):
        edge_lstm.export(random_model(1, 2), "c", tmp_path)
    assert not list(tmp_path.iterdir())
