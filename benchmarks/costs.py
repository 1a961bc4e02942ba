"""How far the bounds that need no compiler lie above what random models cost when compiled."""

from __future__ import annotations

import tempfile
from dataclasses import astuple
from pathlib import Path

import numpy as np

from benchmarks.common import Row, in_parallel, record
from edge_lstm.deploy.verification import c_source
from edge_lstm_export.boards.catalog import board_named
from edge_lstm_export.boards.emulation import Emulated
from edge_lstm_export.boards.footprint import upper_bound
from edge_lstm_export.c.harness import COUNTED, WARM_UP
from tests.export.any_model import any_model
from tests.random_models import calm_readings

CORES = ("cortex-m0", "cortex-m4", "cortex-m55", "risc-v", "cortex-a7", "cortex-a76")
_MODELS = 24


def ratios(core: str, seed: int) -> list[float]:
    """The bound over the compiled cost, for flash, RAM and instructions."""
    board, model = board_named(core), any_model(seed)
    source = c_source(model, "m", "int8", board)
    readings = calm_readings(WARM_UP + COUNTED, len(model.inputs))
    with tempfile.TemporaryDirectory() as folder:
        compiled = Emulated.build(source, board, Path(folder)).cost(readings)
    bound = upper_bound(source, board.core)
    return [most / real for most, real in zip(astuple(bound), astuple(compiled), strict=True)]


def main() -> None:
    rows: list[Row] = []
    for core in CORES:
        found = np.array(in_parallel(ratios, [(core, seed) for seed in range(_MODELS)]))
        spreads = np.percentile(found, [0, 50, 100], axis=0).T
        cells = ("{:.2f} / {:.2f} / {:.2f}".format(*spread) for spread in spreads)
        rows.append(
            {"core": core} | dict(zip(("flash", "RAM", "instructions"), cells, strict=True))
        )
    record("costs", rows)


if __name__ == "__main__":
    main()
