"""Where the data is, and how results are printed and kept."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from edge_lstm.evaluate.machine import describe_machine

Row = Mapping[str, Any]
T = TypeVar("T")
ROOT = Path(__file__).parent.parent
RESULTS = ROOT / "benchmarks" / "results"
SERIES = {
    "ETTh1.csv": "OT",
    "astro_pi_data_20150824_085954.csv": "temp_h",
    "occupancy.csv": "CO2",
    "AirQualityUCI.csv": "C6H6(GT)",
    "co2-ppm-daily.csv": "value",
    "serf_east_15min_ac_power.csv": "ac_power",
}


def data_folder() -> Path:
    return Path(os.environ.get("EDGE_LSTM_DATA", ROOT.parent / "shared" / "data"))


def data(*parts: str) -> Path:
    path = data_folder().joinpath(*parts)
    if not path.exists():
        sys.exit(f"{path} is missing; docs/benchmarks.md says where to get it")
    return path


def geometric_mean(numbers: Iterable[float]) -> float:
    return float(np.exp(np.mean(np.log(list(numbers)))))


def in_parallel(work: Callable[..., T], jobs: Sequence[tuple[Any, ...]]) -> list[T]:
    """For accuracy runs only: timings need the machine to themselves."""
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        return list(pool.map(work, *zip(*jobs, strict=True)))


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return (
        "not measured" if value is None else f"{value:,}" if isinstance(value, int) else str(value)
    )


def markdown(rows: Sequence[Row]) -> str:
    columns = list(dict.fromkeys(name for row in rows for name in row))
    lines = [columns, ["---"] + ["--:"] * (len(columns) - 1)]
    lines += [[_cell(row.get(name, "")) for name in columns] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def record(name: str, rows: Sequence[Row]) -> None:
    """Prints a table, and keeps it in this machine's result file for the benchmarks page."""
    print(f"\n{name}\n\n{markdown(rows)}", flush=True)
    machine = describe_machine()
    slug = "".join(c if c.isalnum() else "-" for c in f"{machine['cpu']} {machine['isa']}".lower())
    path = RESULTS / f"{slug}.json"
    tables = json.loads(path.read_text())["tables"] if path.exists() else {}
    RESULTS.mkdir(exist_ok=True)
    path.write_text(
        json.dumps({"machine": machine, "tables": tables | {name: rows}}, indent=1) + "\n"
    )
