"""The name of the hardware on which a figure was measured."""

from __future__ import annotations

import os
import platform
import re
from contextlib import suppress
from pathlib import Path

from edge_lstm_export.c.toolchain import runnable_instruction_sets


def describe_machine() -> dict[str, object]:
    cpu = platform.processor() or platform.machine()
    with suppress(OSError):
        # A Raspberry Pi names its board last, under "Model".
        names = re.findall(
            r"^(?:model name|Model)\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.M
        )
        cpu = names[-1] if names else cpu
    return {
        "cpu": cpu,
        "isa": runnable_instruction_sets()[0].name,
        "cores": os.cpu_count(),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
    }
