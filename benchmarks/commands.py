"""Whole commands, on small and large logs: time and peak memory."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.common import record

_PARSE_AND_PRINT = """
import csv, json, sys
rows = csv.reader(open(sys.argv[1]))
next(rows)
for time, value in rows:
    sys.stdout.write(json.dumps({"time": time, "forecast": {"value": [float(value)]}}) + "\\n")
"""
# A small process starts the command, because a child's peak memory begins at its parent's.
_MEASURE = """
import os, subprocess, sys, time
start = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(status, time.perf_counter() - start, usage.ru_maxrss / 1024)
"""


def write_log(path: Path, rows: int) -> None:
    rng, tick = np.random.default_rng(0), np.arange(rows)
    values = 20 + 3 * np.sin(tick * 2 * np.pi / 144) + rng.normal(0, 0.2, rows)
    times = (np.datetime64("2024-01-01T00:00:00") + 600 * tick).astype(str)
    pd.DataFrame({"time": times, "value": values.round(2)}).to_csv(path, index=False)


def timed(
    title: str, folder: Path, *arguments: str, repeats: int = 1, text: str = ""
) -> dict[str, Any]:
    command, runs = [sys.executable, "-c", _MEASURE, sys.executable, *arguments], []
    for _ in range(repeats):
        said = subprocess.run(
            command, cwd=folder, input=text, capture_output=True, text=True, check=True
        ).stdout
        status, seconds, megabytes = map(float, said.split())
        if status:
            raise SystemExit(f"{title} failed")
        runs.append((seconds, megabytes))
    return {"command": title, "seconds": min(runs)[0], "peak MB": min(runs)[1]}


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, count in (("small", 20_000), ("million", 1_000_000), ("large", 2_000_000)):
            write_log(folder / f"{file}.csv", count)
        (folder / "long.csv").write_text("20.5\n19.25\n" * 5_000_000)

        def ours(title: str, line: str, **options: Any) -> dict[str, Any]:
            return timed(title, folder, "-m", "edge_lstm", *line.split(), **options)

        rows = [
            ours("train, 20,000 rows", "train small.csv"),
            ours("train, 2 million rows", "train large.csv"),
            ours("train --horizon 720, a million rows", "train million.csv --horizon 720"),
            *(
                ours(f"export --format {f}", f"export small.elstm --format {f}")
                for f in ("c", "onnx", "tflite")
            ),
            ours("compare, 20,000 rows", "compare small.elstm small.csv"),
            ours("compare --html, 2 million rows", "compare small.elstm large.csv --html r.html"),
            ours("verify", "verify small.elstm"),
            timed("python -c 'import numpy'", folder, "-c", "import numpy", repeats=9),
            ours("stream, one live reading", "stream small.elstm", repeats=9, text="20.5\n"),
            timed(
                "parsing and printing alone, 2 million rows",
                folder,
                "-c",
                _PARSE_AND_PRINT,
                "large.csv",
            ),
            ours("stream, 20,000 rows", "stream small.elstm small.csv", repeats=3),
            ours("stream, 2 million rows", "stream small.elstm large.csv"),
            ours("stream, 10 million bare numbers", "stream small.elstm long.csv"),
        ]
    record("commands", rows)


if __name__ == "__main__":
    main()
