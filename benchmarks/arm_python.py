"""Debian's ARM Python under QEMU, as `.ci/fetch-arm-python` unpacks it."""

from __future__ import annotations

import subprocess
import tempfile
from pathlib import Path

from benchmarks.common import ROOT
from edge_lstm_export.boards.emulation import TRACE_OPTIONS, between_marks

RUNTIMES = ROOT / ".arm" / "arm64" / "runtimes"
_PLATFORMS = {"arm64": ("aarch64", "aarch64-linux-gnu"), "armhf": ("arm", "arm-linux-gnueabihf")}
_SHORT, _LONG = 32, 96  # steps
_MARK = "getppid("
_SCRIPT = f"""
import os, numpy as np, onnxruntime as ort
options = ort.SessionOptions()
options.intra_op_num_threads = 1
session = ort.InferenceSession("peer.onnx", options)
series, *states = session.get_inputs()
feed = {{state.name: np.zeros((1, 1, state.shape[2]), "f4") for state in states}}
x = np.random.default_rng(0).normal(size=({_LONG}, 1, series.shape[2])).astype("f4")
for steps in {_LONG}, {_SHORT}, {_LONG}:
    session.run(None, feed | {{series.name: x[:steps]}})
    os.getppid()
print(next(m.split()[0] for m in open("/proc/self/maps") if "r-xp" in m and "pybind11_state" in m))
"""


def python_command(arch: str, cpu: str, path: Path | str, *options: str) -> list[str]:
    """`options` are QEMU's."""
    root, (qemu, triplet) = ROOT / ".arm" / arch, _PLATFORMS[arch]
    libraries = ":".join(str(root / "usr/lib" / triplet / name) for name in ("blas", "lapack"))
    settings = {"PYTHONHOME": root / "usr", "PYTHONPATH": path, "LD_LIBRARY_PATH": libraries}
    settings |= {"ORT_DISABLE_TELEMETRY": "1", "PYTHONHASHSEED": "0"}
    environment = (word for name, value in settings.items() for word in ("-E", f"{name}={value}"))
    emulator = [f"qemu-{qemu}", "-cpu", cpu, "-L", str(root), *options, *environment]
    return [*emulator, str(root / "usr/bin/python3")]


def onnx_runtime_instructions(model: bytes, cpu: str) -> int:
    """For each further step of a series, and only inside ONNX Runtime's own library.

    A trace of all Python would take hours, so a first run finds where the library is loaded.
    """
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).joinpath("peer.onnx").write_bytes(model)

        def library_range(traced: str) -> str:
            options = *TRACE_OPTIONS, "-strace", "-dfilter", traced
            command = [*python_command("arm64", cpu, RUNTIMES, *options), "-c", _SCRIPT]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
            return "0x" + done.stdout.strip().replace("-", "..0x")

        if library_range(found := library_range("0+1")) != found:
            raise SystemExit("ONNX Runtime was loaded at another address")
        _, short, long, _ = between_marks(folder / "trace.log", _MARK)
    return round((long - short) / (_LONG - _SHORT))
