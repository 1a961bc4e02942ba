"""Classifiers on two UEA sets, and on tasks that need a long memory. Means of three seeds."""

from __future__ import annotations

from typing import Any

import numpy as np

import edge_lstm
from benchmarks.common import data, in_parallel, record
from firmware_ref.ir.graph import Array

_SEEDS = range(3)


def _accuracy(training: Any, test: Any, settings: dict[str, Any]) -> tuple[float, float]:
    results = edge_lstm.compare(edge_lstm.train(training, task="classify", **settings), test)
    return results["float"]["accuracy"], results["int8"]["accuracy"]


def remembered_bit(seed: int, count: int = 2000) -> tuple[Array, Array]:
    rng = np.random.default_rng(seed)
    sequences = rng.normal(0, 0.05, (count, 61))
    sequences[:, 0] = rng.choice([-1, 1], count)
    return sequences, sequences[:, 0] > 0


def first_sign(seed: int, length: int, count: int = 2000) -> tuple[Array, Array]:
    sequences = np.random.default_rng(seed).standard_normal((count, length))
    return sequences, sequences[:, 0] > 0


def main() -> None:
    tasks: dict[str, tuple[Any, Any, dict[str, Any]]] = {
        name: (data("classify", f"{name}_TRAIN.ts"), data("classify", f"{name}_TEST.ts"), {})
        for name in ("BasicMotions", "JapaneseVowels")
    }
    tasks["a bit, 60 steps back: lstm"] = remembered_bit(0), remembered_bit(1), {"hidden": 16}
    for length in (10, 30):
        for cell in ("rnn", "gru", "lstm"):
            sets = first_sign(0, length), first_sign(1, length)
            tasks[f"sign of the first of {length}: {cell}"] = *sets, {"hidden": 16, "cell": cell}
    jobs = [(*sets, settings | {"seed": s}) for *sets, settings in tasks.values() for s in _SEEDS]
    accuracies = np.reshape(in_parallel(_accuracy, jobs), (len(tasks), len(_SEEDS), 2))
    rows = [
        {
            "task": name,
            "float, %": f"{runs[:, 0].mean():.2f}",
            "int8, %": f"{runs[:, 1].mean():.2f}",
            "worst seed, %": f"{runs[:, 1].min():.2f}",
        }
        for name, runs in zip(tasks, 100 * accuracies, strict=True)
    ]
    record("classifiers", rows)


if __name__ == "__main__":
    main()
