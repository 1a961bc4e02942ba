"""Accuracy and confusion."""

from __future__ import annotations

from typing import Any

import numpy as np

from firmware_ref.ir.graph import Array


def score(results: dict[str, Array], labels: Array, classes: tuple[str, ...]) -> dict[str, Any]:
    """A confusion matrix has a row for each true class, and one more if some label is unknown."""
    said = {name: result[:, -1].astype(int) for name, result in results.items()}
    report: dict[str, Any] = {}
    for name, answers in said.items():
        confusion = np.zeros((max(len(classes), labels.max() + 1), len(classes)), int)
        np.add.at(confusion, (labels, answers), 1)
        report[name] = {
            "accuracy": float(np.mean(answers == labels)),
            "confusion": confusion.tolist(),
        }
    return report | {
        "baselines": {
            "commonest_class": {"accuracy": float(np.bincount(labels).max() / len(labels))}
        },
        "classes": list(classes),
        "agreement": float(np.mean(said["float"] == said["int8"])),
        "loss": report["float"]["accuracy"] - report["int8"]["accuracy"],
        "scored": len(labels),
    }


def rounding_loss(exact: Array, rounded: Array) -> float:
    """The probability that moves between classes, on average."""
    return float(np.abs(exact - rounded)[:, :-1].sum(axis=1).mean() / 2)
