import os
import subprocess
import sys
from dataclasses import replace

import pytest

from tests.tools import run


@pytest.mark.parametrize("arguments", [["inspect"], ["stream", "--format", "csv"]])
def test_any_column_name_is_printed_to_a_pipe_with_a_legacy_code_page(
    arguments, forecaster, tmp_path
):
    replace(forecaster, inputs=("温度",)).save(path := tmp_path / "m.elstm")
    as_on_windows = os.environ | {"PYTHONIOENCODING": "cp1252"}
    command = sys.executable, "-m", "edge_lstm", *arguments, path
    assert "温度" in run(*command, input="20\n", env=as_on_windows, encoding="utf-8")


@pytest.mark.parametrize("program", ["firmware_ref", "edge_lstm stream"])
def test_closed_standard_input_is_a_one_line_error(program, model_file):
    script = f"{sys.executable} -m {program} {model_file} <&-"
    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "error: standard input is closed\n")
