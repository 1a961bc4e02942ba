"""A two-minute search for a 6 KB Cortex-M4 model on each series, and how training scales."""

from __future__ import annotations

import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import edge_lstm
from benchmarks.common import SERIES, data, geometric_mean, record
from edge_lstm.build.fitting import read_job, trained
from edge_lstm.build.workers import open_workers
from edge_lstm.evaluate.summaries import headline
from edge_lstm.search.limits import Limits
from edge_lstm.search.study import Search, title
from edge_lstm.tasks.job import Columns, Job
from edge_lstm.training.settings import Settings

LIMITS, SECONDS = Limits("cortex-m4", flash=6 * 1024), 120
_MODELS = 10


def _job(file: str) -> Job:
    return read_job(data("forecast", file), Columns((SERIES[file],)), Settings())


def search_row(file: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder, open_workers() as workers:
        outcome = Search(_job(file), Settings(), LIMITS, Path(folder)).run(SECONDS, workers)
    compiled = edge_lstm.verify(outcome.model, board=LIMITS.board)["flash_bytes"]
    return {
        "series": file.split(".")[0][:14],
        "winner": title(outcome.winner.settings),
        "trials": len(outcome.candidates),
        "compiled flash": compiled,
        "searched": headline(outcome.model.training["results"])[1],
        "default": headline(trained(Settings(), _job(file)).training["results"])[1],
    }


def scaling_rows() -> list[dict[str, Any]]:
    """Starting the workers is part of the time."""
    job, rates = _job("ETTh1.csv"), {}
    trained(Settings(updates=1), job)  # imports, which the first count would otherwise pay for
    for count in (1, 2):
        start, first = (
            time.perf_counter(),
            count * _MODELS,
        )  # new seeds, so that no kernel is cached
        with open_workers(count) as workers:
            work = (
                (k, partial(trained, replace(Settings(), seed=first + k), job))
                for k in range(_MODELS)
            )
            updates = sum(done.result().training["updates"] for _, done in workers.run(work))
        rates[count] = updates / (time.perf_counter() - start)
    return [
        {"workers": count, "updates per second": rate, "speed-up": rate / rates[1]}
        for count, rate in rates.items()
    ]


def main() -> None:
    rows = list(map(search_row, SERIES))
    means = {name: geometric_mean(row[name] for row in rows) for name in ("searched", "default")}
    record("search", [*rows, {"series": "geometric mean", **means}])
    record("workers", scaling_rows())


if __name__ == "__main__":
    main()
