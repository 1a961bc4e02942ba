"""What tests need from outside Python."""

import importlib.util
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic"]


def missing(what):
    (pytest.fail if os.environ.get("EDGE_LSTM_REQUIRE_TOOLS") else pytest.skip)(
        f"{what} is missing"
    )


def need(*commands):
    found = [shutil.which(c) or shutil.which(c, path="/usr/sbin") or missing(c) for c in commands]
    return found[0]


def need_module(name):
    return (
        importlib.import_module(name)
        if importlib.util.find_spec(name.split(".")[0])
        else missing(name)
    )


def old_python():
    """NumPy 1 and tflite-runtime, with no edge-lstm installed."""
    python = ROOT / ".venv-tflite-runtime" / "bin" / "python"
    works = (
        python.exists() and subprocess.run([python, "-c", "import tflite_runtime"]).returncode == 0
    )
    return python if works else missing("tflite-runtime")


def real_data(*parts):
    path = Path(os.environ.get("EDGE_LSTM_DATA", ROOT.parent / "shared" / "data")).joinpath(*parts)
    return path if path.exists() else pytest.skip("the real data is absent")


def run(*command, **options):
    done = subprocess.run(
        [*map(str, command)], capture_output=True, text=True, timeout=300, **options
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return found


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
