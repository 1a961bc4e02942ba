"""Finding and running a C compiler, and what this machine's CPU can run."""

from __future__ import annotations

import importlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edge_lstm_export.c.isa import INSTRUCTION_SETS, InstructionSet
from firmware_ref.errors import EdgeLstmError

_CORE = "_core" if np.lib.NumpyVersion(np.__version__) >= "2.0.0" else "core"
NUMPY_CORE = importlib.import_module(f"numpy.{_CORE}._multiarray_umath")


class MissingToolError(EdgeLstmError):
    """A compiler, emulator or runtime is absent. The message says how to get it."""


def runnable_instruction_sets() -> list[InstructionSet]:
    """Those that this CPU has, fastest first."""
    # A 32-bit Pi OS may run on a 64-bit kernel, so Python's own word size decides.
    arm = platform.machine().startswith(("arm", "aarch64")) and platform.machine() != "armv5tel"
    features = NUMPY_CORE.__cpu_features__ | {"aarch64" if sys.maxsize > 2**32 else "arm": arm}
    hosted = (isa for isa in INSTRUCTION_SETS if isa.cpu_features is not None)
    return [isa for isa in hosted if all(map(features.get, isa.cpu_features or ()))]


def host_compiler() -> list[str]:
    chosen = shlex.split(os.environ.get("CC", ""))
    for command in [chosen] if chosen else [["cc"], ["gcc"], ["clang"]]:
        if shutil.which(command[0]):
            return command
    raise MissingToolError("no C compiler was found; install gcc or clang, or set CC")


def compile_c(compiler: Sequence[str], arguments: Sequence[str], folder: Path) -> None:
    done = subprocess.run([*compiler, *arguments], cwd=folder, capture_output=True, check=False)
    if done.returncode:
        lines = done.stderr.decode(errors="replace").splitlines() or ["no message"]
        cause = next((line for line in lines if "error" in line), lines[-1])
        raise EdgeLstmError(f"{compiler[0]} failed: {cause}")
