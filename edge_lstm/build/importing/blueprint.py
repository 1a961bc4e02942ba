"""A foreign model as a chain of our layers, still in the foreign model's own units."""

from __future__ import annotations

import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

import numpy as np

from firmware_ref import EdgeLstmError
from firmware_ref.cells import CELLS
from firmware_ref.ir.graph import Array
from firmware_ref.layers import ACTIVATIONS, Dense, Recurrent

# Runs the original from zero state over one (time, features) window, and gives its output flat.
Runner: TypeAlias = Callable[[Array], Array]
MAX_FILE_BYTES = 256 << 20
MAX_PARAMETERS = 20_000_000
SUPPORTED = (
    "supported are one-way LSTM, GRU and tanh RNN layers; dense layers with ReLU, tanh or "
    "sigmoid; a final softmax; dropout; and an input added to the output"
)
CELL_OF_GATES = {1: "rnn", 3: "gru", 4: "lstm"}


def refuse(what: str) -> NoReturn:
    raise EdgeLstmError(f"cannot import {what}; {SUPPORTED}")


def floats(array: Any) -> Array:
    return np.array(
        array.detach().cpu().float().numpy() if hasattr(array, "detach") else array, np.float32
    )


def regated(array: Array, theirs: Sequence[str], cell: str) -> Array:
    """Rows in another framework's order of gates, put in the cell's own."""
    gates = dict(zip(theirs, np.split(array, len(theirs)), strict=True))
    return np.concatenate([gates[gate] for gate in CELLS[cell].gates])


@dataclass
class Blueprint:
    layers: list[Recurrent | Dense] = field(default_factory=list)
    ending: str = ""  # "softmax" or "log_softmax"
    input_gain: Array | float = 1.0  # scaling that the model does itself
    input_offset: Array | float = 0.0
    window: int | None = None  # 0 if it is known to stream; None if the source does not say
    # Ways in which the original might be called, most likely first; none if it cannot be run.
    runners: list[Runner] = field(default_factory=list)
    steps_per_call: int = 1  # a runner takes a whole number of these
    unexplained: list[str] = field(default_factory=list)  # what to name if the outputs differ
    notes: list[str] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)  # that could not be checked

    def add_recurrent(self, cell: str, weights: dict[str, Any]) -> None:
        """A missing bias is zero."""
        own = {name: floats(array) for name, array in weights.items() if array is not None}
        no_bias = np.zeros(len(own["hidden_weights"]), np.float32)
        own = {"input_bias": no_bias, "hidden_bias": no_bias.copy()} | own
        self._append(Recurrent(cell, own, CELLS[cell].hidden_bits))

    def add_dense(self, weights: Any, bias: Any) -> None:
        bias = np.zeros(len(weights)) if bias is None else bias
        self._append(Dense({"weights": floats(weights), "bias": floats(bias).reshape(-1)}))

    def add_activation(self, name: str) -> None:
        if name in ("softmax", "log_softmax"):
            self.ending = name
        elif name not in ACTIVATIONS:
            refuse(f"the activation {name}")
        elif name != "linear" and self._open_dense():
            self.layers[-1] = replace(self.layers[-1], activation=name)  # type: ignore[arg-type]
        elif name != "linear":
            if not self.layers:
                refuse(f"{name} applied straight to the input")
            self._append(Dense({}, name))

    def add_affine(self, gain: Array | float, offset: Array | float) -> None:
        if not self.layers:
            self.input_gain, self.input_offset = (
                self.input_gain * gain,
                self.input_offset * gain + offset,
            )
        elif self._open_dense():
            weights = self.layers[-1].weights
            weights["weights"] = floats(weights["weights"] * np.reshape(gain, (-1, 1)))
            weights["bias"] = floats(weights["bias"] * gain + offset)
        else:
            size = self.outputs
            self.add_dense(np.eye(size) * gain, np.zeros(size) + offset)

    def _open_dense(self) -> bool:
        last = self.layers[-1] if self.layers else None
        return isinstance(last, Dense) and last.activation == "linear" and not self.ending

    def _append(self, layer: Recurrent | Dense) -> None:
        if self.ending:
            refuse(f"{self.ending} before the last layer, as in attention")
        if self.layers and layer.weights and _matrix(layer).shape[1] != self.outputs:
            takes = _matrix(layer).shape[1]
            wanted = f"a layer that takes {takes} values after one that gives {self.outputs}"
            refuse(f"{wanted}, as when steps or branches are flattened or joined")
        self.layers.append(layer)
        if (
            sum(array.size for one in self.layers for array in one.weights.values())
            > MAX_PARAMETERS
        ):
            raise EdgeLstmError(f"the model has more than {MAX_PARAMETERS:,} parameters, the limit")

    def check(self) -> None:
        if not any(isinstance(layer, Recurrent) for layer in self.layers):
            refuse("a model with no recurrent layer")

    @property
    def inputs(self) -> int:
        return int(_matrix(self.layers[0]).shape[1])

    @property
    def outputs(self) -> int:
        last = next(layer for layer in reversed(self.layers) if layer.weights)
        return last.hidden if isinstance(last, Recurrent) else len(last.weights["bias"])


def _matrix(layer: Recurrent | Dense) -> Array:
    return layer.weights["input_weights" if isinstance(layer, Recurrent) else "weights"]


def check_unpacked_size(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
            raise EdgeLstmError(f"{path} unpacks to more than {MAX_FILE_BYTES >> 20} MB, the limit")
