"""What is scored, and the results of float, int8 and an export on it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edge_lstm.data.series import Series
from firmware_ref import Model, Stream
from firmware_ref.ir.graph import Array

_BLOCK_NUMBERS = 1 << 21


@dataclass(frozen=True)
class Scoring:
    """A series to score a model on."""

    series: Series
    labels: Array | None = None  # for each row, where the user gave them apart from the series


@dataclass(frozen=True)
class Evaluation:
    model: Model
    series: Series
    steps: Array  # that are scored, in rising order
    truth: Array | None  # at those steps, unless it is in the series itself or unknown
    streams: Mapping[str, Stream]  # "float", "int8", and perhaps "exported"

    def blocks(self) -> Iterator[tuple[Array, dict[str, Array]]]:
        """Some of `steps` at a time with each stream's results, so that memory stays bounded."""
        size = _BLOCK_NUMBERS // (len(self.model.outputs) + 100)
        for stream in self.streams.values():
            stream.reset()
        for start in range(0, int(self.steps.max(initial=-1)) + 1, size):
            part = self.series.steps.between(start, start + size)
            steps = self.steps[slice(*np.searchsorted(self.steps, [start, start + size]))]
            results = {name: part.replay(s)[steps - start] for name, s in self.streams.items()}
            if len(steps):
                yield steps, results

    def columns(self, chosen: Sequence[int] | slice) -> dict[str, Array]:
        """These outputs of each stream, at all of `steps`."""
        blocks = [
            {name: r[:, chosen] for name, r in results.items()} for _, results in self.blocks()
        ]
        return {name: np.concatenate([block[name] for block in blocks]) for name in self.streams}

    @cached_property
    def results(self) -> dict[str, Array]:
        return self.columns(slice(None))
