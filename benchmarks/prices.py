"""Refits `boards/prices.json` to compiled random models, and checks it on others."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linprog, nnls

from benchmarks.common import Row, in_parallel, record
from edge_lstm.deploy.verification import Reference, c_source, on_board
from edge_lstm_export.boards import footprint
from edge_lstm_export.boards.catalog import board_named
from edge_lstm_export.c.harness import COUNTED, WARM_UP
from firmware_ref.cells import CELLS
from firmware_ref.ir.graph import Array
from tests import random_models

CORES = ("cortex-m4", "cortex-m0", "cortex-m55", "cortex-a53", "cortex-a76", "cortex-a7")
_FITTED, _HELD_OUT = 150, 50
_MARGIN = 1.05  # of the code, for models unlike those fitted


@dataclass(frozen=True)
class Sample:
    calls: Counter[str]
    work: Counter[str]
    tables: int
    flash: int
    instructions: int


def sample(core: str, seed: int) -> Sample:
    rng, board = np.random.default_rng(seed), board_named(core)
    shape = {
        "inputs": int(rng.choice([1, 1, 2, 3, 5, 8])),
        "hidden": int(rng.choice([4, 6, 8, 12, 16, 20, 24, 28, 32, 40, 48, 64])),
        "cell": str(rng.choice(list(CELLS))),
        "seed": seed,
    }
    layers = 1 + (rng.random() < 0.2)
    if (kind := seed % 8) == 0:
        model = random_models.random_classifier(**shape, classes=int(rng.integers(2, 10)))
    elif kind == 1:
        model = random_models.random_detector(**shape)
    elif kind == 2:
        model = random_models.random_import(**shape, window=int(rng.choice([0, 4])), layers=layers)
    else:
        options = {"season": 24 * (kind % 2), "horizon": 1 + 3 * (kind == 7), "quirks": kind == 6}
        model = random_models.random_model(**shape, layers=layers, **options)
    graph, source = model.graph(), c_source(model, "m", "int8", board)
    readings = random_models.calm_readings(WARM_UP + COUNTED, len(model.inputs))
    found = on_board(source, board, Reference.of(graph, readings[:2]), readings)
    counts = footprint.calls(source, board.core.isa), footprint.work(graph)
    tables = source.table_bytes[board.core.isa]
    return Sample(*counts, tables, found["flash_bytes"], found["instructions_per_step"])


def _matrix(counts: list[Counter[str]]) -> tuple[list[str], Array]:
    kinds = sorted({kind for count in counts for kind in count})
    return kinds, np.array([[count[kind] for kind in kinds] for count in counts], float)


def _named(kinds: list[str], prices: Array) -> dict[str, float]:
    return {kind: price for kind, price in zip(kinds, prices.tolist(), strict=True) if price}


def fitted(samples: list[Sample]) -> tuple[dict[str, dict[str, float]], Row]:
    flash, tables, instructions = np.array([(s.flash, s.tables, s.instructions) for s in samples]).T
    call_kinds, calls = _matrix([s.calls for s in samples])
    work_kinds, work = _matrix([s.work for s in samples])
    fit, rest = slice(_FITTED), slice(_FITTED, None)
    overshoot = (calls / flash[:, None])[fit].sum(axis=0)
    code = linprog(overshoot, -calls[fit], _MARGIN * (tables - flash)[fit]).x.round(2)
    steps = nnls((work / instructions[:, None])[fit], np.ones(_FITTED))[0].round(2)
    over = ((tables + calls @ code) / flash - 1)[rest]
    missed = np.abs(work @ steps / instructions - 1)[rest]
    row = {
        "flash: least": 100 * over.min(),
        "flash: median": 100 * np.median(over),
        "flash: most": 100 * over.max(),
        "instructions: median": 100 * np.median(missed),
        "instructions: most": 100 * missed.max(),
    }
    return {"code_bytes": _named(call_kinds, code), "instructions": _named(work_kinds, steps)}, row


def main() -> None:
    prices, rows = {}, []
    for core in CORES:
        samples = in_parallel(sample, [(core, seed) for seed in range(_FITTED + _HELD_OUT)])
        prices[board_named(core).core.isa], row = fitted(samples)
        rows.append({"core": core, **row})
    footprint.PRICES_FILE.write_text(json.dumps(prices, indent=1) + "\n")
    record("prices", rows)


if __name__ == "__main__":
    main()
