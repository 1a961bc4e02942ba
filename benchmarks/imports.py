"""A model that was trained elsewhere, in window mode beside ONNX Runtime."""

from __future__ import annotations

from functools import partial

import numpy as np

import edge_lstm
from benchmarks.common import data, record
from benchmarks.timing import best_times
from edge_lstm.engines.onnx import onnx_session
from firmware_ref.ir.graph import Array


def aircraft_readings(seed: int, engines: int = 8, cycles: int = 150) -> Array:
    """17 sensors, scaled to 0..1, that drift apart as each engine wears."""
    rng = np.random.default_rng(seed)
    directions = np.random.default_rng(17).choice([-1, 1], 17)
    wear = np.tile(np.linspace(0, 1, cycles) ** 3, engines)[:, None]
    levels = 0.5 + directions * (0.5 * wear - 0.15) + rng.normal(0, 0.07, (len(wear), 17))
    return np.asarray(levels.clip(0, 1), np.float32)


def main() -> None:
    original = onnx_session(data("models", "aircraft_rul_lstm.onnx").read_bytes())
    later, name, rows = aircraft_readings(1), original.get_inputs()[0].name, []
    windows = np.lib.stride_tricks.sliding_window_view(later, 30, axis=0).swapaxes(1, 2)
    wanted = original.run(None, {name: windows})[0]
    for suffix in (".onnx", ".keras"):
        model = edge_lstm.import_model(
            data("models", f"aircraft_rul_lstm{suffix}"), aircraft_readings(0)
        )
        errors = np.abs(model.stream().run(later)[29:] - wanted) / np.ptp(wanted)
        theirs = partial(original.run, None, {name: windows[:1].copy()})
        times = best_times(
            {"native": partial(model.stream("native").step, later[0]), "peer": theirs}
        )
        rows.append(
            {
                "file": suffix,
                "quantized with": model.training["quantization"]["method"],
                "largest int8 error, % of range": 100 * float(errors.max()),
                "native, µs": times["native"] * 1e6,
                "ONNX Runtime, µs": times["peer"] * 1e6,
                "ratio": times["peer"] / times["native"],
            }
        )
    record("imports", rows)


if __name__ == "__main__":
    main()
