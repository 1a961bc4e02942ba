"""A matrix product in C: weights laid out in the order they are read, then one pass over them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edge_lstm_export.c.isa import Lanes, Product
from edge_lstm_export.c.memory import Tables, round_up
from firmware_ref import bounds
from firmware_ref.graph import Array, Value


def product_for(dense: Value, lanes: Lanes) -> Product:
    narrow = lanes.narrow
    if narrow is None or dense.inputs[0].format.bits != 8:
        return lanes.wide
    if narrow.needs_small_pairs and not bounds.pairs_fit(dense.arrays["weights"]).all():
        return lanes.wide
    return narrow


@dataclass(frozen=True)
class DensePass:
    """The rows of `dense` that one loop needs. Each turn takes a vector at each of `offsets`."""

    dense: Value
    lanes: Lanes
    offsets: tuple[int, ...]
    size: int  # of the loop
    step: int  # elements per turn
    name: str

    @cached_property
    def product(self) -> Product:
        return product_for(self.dense, self.lanes)

    @property
    def group(self) -> int:
        return self.product.columns or self.dense.inputs[0].size

    @property
    def columns(self) -> int:
        return round_up(self.dense.inputs[0].size, self.group)

    @cached_property
    def rows(self) -> Array:
        """The matrix row for each (turn, offset, accumulator, slot); -1 where there is none."""
        lanes = self.lanes
        order = np.arange(lanes.count).reshape(-1, lanes.parts, lanes.run)
        lane = order.swapaxes(0, 1).reshape(lanes.parts, -1)
        lane = lane[lane.min(axis=1) < self.size]  # a short vector needs fewer accumulators
        starts = np.add.outer(np.arange(0, self.size, self.step), self.offsets)
        rows = np.add.outer(starts, lane)
        return np.where(rows < self.dense.size, rows, -1)

    def _laid_out(self, per_row: Array) -> Array:
        return np.asarray(np.concatenate([per_row, np.zeros_like(per_row[:1])])[self.rows])

    def _weights(self) -> Array:
        weights = self.dense.arrays["weights"]
        if self.product.premultiplied:
            weights = weights * self.dense.arrays["multiplier"].astype(np.int32)[:, None]
        padded = np.pad(weights, ((0, 0), (0, self.columns - weights.shape[1])))
        chunk = self.product.chunk or self.group
        grouped = self._laid_out(padded).reshape(*self.rows.shape, -1, self.group // chunk, chunk)
        # (turn, column group, offset, accumulator, chunk, slot, column)
        return grouped.transpose(0, 4, 1, 2, 5, 3, 6)

    def write(self, tables: Tables, source: str, turn: str) -> tuple[list[str], list[str]]:
        """The statements, and then an expression for the vector at each offset."""
        p, kind, name = self.lanes.prefix, self.product.primitive, self.name
        _, vectors, parts, slots = self.rows.shape
        sums = [f"{name}_sum{n}" for n in range(vectors * parts)]
        per_call = slots * self.group
        weights = tables.add(f"{name}_weights", self.product.ctype, self._weights())
        start = _indexed(weights, turn, len(sums) * slots * self.columns, 0)
        source_kind = kind if self.product is not self.lanes.wide else self._wide_source()

        def dots(at: str) -> list[str]:
            return [
                f"const {p}_operand{kind} x = {p}_broadcast{source_kind}({at});",
                *(
                    f"{total} = {p}_dot{kind}({total}, x, w + {n * per_call}, {self.group});"
                    for n, total in enumerate(sums)
                ),
            ]

        lines = [f"{p}_sum {total} = {p}_zero();" for total in sums]
        lines += ["{", f"    const {self.product.ctype} *w = {start};"]
        if self.columns == self.group:
            lines += [f"    {line}" for line in dots(source)]
        else:
            advance = f"k += {self.group}, w += {len(sums) * per_call}"
            lines += [f"    for (int k = 0; k < {self.columns}; {advance}) {{"]
            lines += [*(f"        {line}" for line in dots(f"{source} + k")), "    }"]
        finished = self._finish(tables, sums, turn)
        if self.lanes.parts == 1:
            return [*lines, "}"], finished
        unused = [f"{p}_zero()"] * (self.lanes.parts - parts)
        by_vector = (finished[n : n + parts] + unused for n in range(0, len(sums), parts))
        return [*lines, "}"], [f"{p}_pack({', '.join(group)})" for group in by_vector]

    def _wide_source(self) -> str:
        from_bytes = "multiplier" in self.dense.arrays and self.dense.inputs[0].format.bits == 8
        return self.product.primitive + ("_from8" if from_bytes else "")

    def _finish(self, tables: Tables, sums: list[str], turn: str) -> list[str]:
        """Bias and requantization. The rounding term and the input's offset join the bias."""
        p, arrays, slots = self.lanes.prefix, self.dense.arrays, self.rows.shape[-1]

        def per_sum(what: str, ctype: str, per_row: Array) -> list[str]:
            table = tables.add(f"{self.name}_{what}", ctype, self._laid_out(per_row))
            return [_indexed(table, turn, len(sums) * slots, n * slots) for n in range(len(sums))]

        if "multiplier" not in arrays:
            biases = per_sum("bias", "float", arrays["bias"])
            return [f"{p}_add({s}, {p}_load({b}))" for s, b in zip(sums, biases, strict=True)]
        wide = {name: array.astype(np.int64) for name, array in arrays.items()}
        bias = wide["bias"] - self.product.input_offset * wide["weights"].sum(axis=1)
        offsets = per_sum("bias", "int32_t", bias * wide["multiplier"] + (1 << wide["shift"] - 1))
        shifts = per_sum("shift", self.lanes.small_type, wide["shift"])
        if not self.product.premultiplied:
            factors = per_sum("multiplier", self.lanes.small_type, wide["multiplier"])
            sums = [f"{p}_times({s}, {m})" for s, m in zip(sums, factors, strict=True)]
        return [f"{p}_rescale({', '.join(t)})" for t in zip(sums, offsets, shifts, strict=True)]


def _indexed(table: str, turn: str, per_turn: int, offset: int) -> str:
    terms = [table, f"{turn} * {per_turn}" if turn else "", str(offset) if offset else ""]
    return " + ".join(filter(None, terms))
