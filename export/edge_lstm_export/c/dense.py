"""A matrix product in C: one record of constants for each iteration, then one pass over it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edge_lstm_export.c.isa import Product, Simd
from edge_lstm_export.c.memory import NUMPY_TYPES, Tables, plus, round_up
from edge_lstm_export.c.statements import Block, Call, Statement
from firmware_ref.ir import bounds
from firmware_ref.ir.graph import Array, Value

_PAIRED_BITS = 8  # the sums of paired rows come out multiplied by 2 to this power


def product_for(dense: Value, simd: Simd) -> Product:
    narrow, arrays = simd.narrow, dense.arrays
    if narrow is None or dense.inputs[0].format.bits != 8:
        return simd.wide
    if narrow.needs_small_pairs and not bounds.pairs_fit(arrays["weights"]).all():
        return simd.wide
    reach = 128 * np.abs(arrays["weights"], dtype=int).sum(axis=1) + np.abs(arrays["bias"])
    return simd.wide if narrow.paired and reach.max() >= 1 << (31 - _PAIRED_BITS) else narrow


def weight_bytes(dense: Value, simd: Simd) -> int:
    width = np.dtype(NUMPY_TYPES[product_for(dense, simd).ctype]).itemsize
    return dense.arrays["weights"].size * width


@dataclass(frozen=True)
class DensePass:
    """The rows of `dense` that one loop needs. An iteration makes a vector at each offset."""

    dense: Value
    simd: Simd
    offsets: tuple[int, ...]
    size: int  # of the loop
    step: int  # elements per iteration
    name: str  # of the pointer to the iteration's record
    table: str
    meaning: str

    @cached_property
    def product(self) -> Product:
        return product_for(self.dense, self.simd)

    @property
    def group(self) -> int:
        return self.product.columns or round_up(self.dense.inputs[0].size, self.product.chunk or 1)

    @property
    def columns(self) -> int:
        return round_up(self.dense.inputs[0].size, self.group)

    @cached_property
    def _lane_order(self) -> Array:
        """The lane of each (accumulator, slot). A short vector needs fewer accumulators."""
        order = np.arange(self.simd.lanes).reshape(
            -1, self.simd.sums_per_vector, self.simd.interleave
        )
        lanes = order.swapaxes(0, 1).reshape(self.simd.sums_per_vector, -1)
        return np.asarray(lanes[lanes.min(axis=1) < self.size])

    def _laid_out(self, per_row: Array) -> Array:
        """As (iteration, sum, slot, ...), with zeros where a lane has no row."""
        starts = np.add.outer(np.arange(0, self.size, self.step), self.offsets)
        rows = np.add.outer(starts, self._lane_order).reshape(
            len(starts), -1, self._lane_order.shape[1]
        )
        if self.product.paired and rows.shape[1] % 2:
            rows = np.pad(rows, ((0, 0), (0, 1), (0, 0)), constant_values=len(per_row))
        return np.asarray(
            np.concatenate([per_row, 0 * per_row[:1]])[np.minimum(rows, len(per_row))]
        )

    def _weights(self) -> Array:
        """As (iteration, column group, call, ...), the order in which they are read."""
        product, weights = self.product, self.dense.arrays["weights"]
        if "multiplier" in self.dense.arrays:
            factor = self.dense.arrays["multiplier"][:, None] if product.premultiplied else 1
            weights = weights.astype(np.int32) * factor
        laid = self._laid_out(np.pad(weights, ((0, 0), (0, self.columns - weights.shape[1]))))
        laid = laid + product.weight_offset
        if product.paired:
            first, second = laid[:, 0::2], laid[:, 1::2]
            laid = 256 * second + (first if product is self.simd.narrow else first & 255)
        chunk = product.chunk or self.group
        return laid.reshape(*laid.shape[:3], -1, self.group // chunk, chunk).transpose(
            0, 3, 1, 4, 2, 5
        )

    def write(
        self, tables: Tables, source: str, start: str, index: str
    ) -> tuple[list[Statement], list[str]]:
        """The statements, and then an expression for the vector at each offset."""
        p, weights, record = self.simd.prefix, self._weights(), self.name
        sums = [f"{record}_sum{n}" for n in range(weights.shape[2] * (1 + self.product.paired))]
        slots = self._lane_order.shape[1]
        fields, first, last = self._requantizer(start or f"{p}_zero()")
        members = fields | {"weights": (self.product.ctype, weights)}
        order = "A record holds the rows of one iteration, in the order that it reads them."
        table = tables.add_records(self.table, members, f"{self.meaning}.\n{order}")

        def filled(template: str, n: int, total: str) -> str:
            return template.format(
                sum=total, **{f: plus(f"{record}->{f}", n * slots) for f in fields}
            )

        lines: list[Statement] = [f"const struct {table} *const {record} = {plus(table, index)};"]
        lines += [f"{p}_sum {total} = {filled(first, n, total)};" for n, total in enumerate(sums)]
        lines.append(Block("", self._accumulate(sums, source, weights)))
        if self.product.paired and self.product is self.simd.narrow:
            firsts = sums[0::2]
            sums[1::2] = map(f"{p}_second({{}}, {{}})".format, firsts, sums[1::2])
            sums[0::2] = map(f"{p}_first({{}})".format, firsts)
        parts = len(self._lane_order)
        done = [filled(last, n, total) for n, total in enumerate(sums[: len(self.offsets) * parts])]
        if self.simd.sums_per_vector == 1:
            return lines, done
        unused = [f"{p}_zero()"] * (self.simd.sums_per_vector - parts)
        by_vector = (done[n : n + parts] + unused for n in range(0, len(done), parts))
        return lines, [f"{p}_pack({', '.join(vector)})" for vector in by_vector]

    def _accumulate(self, sums: list[str], source: str, weights: Array) -> list[Statement]:
        p, product, kind = self.simd.prefix, self.product, self.product.primitive
        groups, calls, per_call = *weights.shape[1:3], weights[0, 0, 0].size
        bits = self.dense.inputs[0].format.bits if "multiplier" in self.dense.arrays else None
        broadcast = f"{p}_broadcast{kind}" + ("_from8" if bits == 8 and kind == "16" else "")

        def dots(count: int) -> list[Statement]:
            lines: list[Statement] = []
            for k in range(count):
                lines.append(
                    f"const {p}_operand{kind} x{k} = {broadcast}({plus('x', k * self.group)});"
                )
                for n in range(0, calls, 1 + product.two_sums):
                    operands = f"x{k}, {plus('w', (k * calls + n) * per_call)}"
                    rest = f"{operands}, {self.group}"
                    if product.two_sums and n + 1 < calls:
                        lines.append(f"{p}_dots{kind}(&{sums[n]}, &{sums[n + 1]}, {operands});")
                    elif product.paired:
                        lines.append(f"{p}_dot{kind}(&{sums[2 * n]}, &{sums[2 * n + 1]}, {rest});")
                    else:
                        lines.append(self._dot(f"{sums[n]} = {p}_dot{kind}({sums[n]}, {rest});"))
            return lines

        # A product of a row or two is not worth the flash that unrolling takes.
        unroll = product.unroll if self.dense.size > 2 else 1
        rounds, rest = divmod(groups, unroll) if groups > unroll else (0, groups)
        lines: list[Statement] = [
            f"const {product.ctype} *w = {self.name}->weights;",
            f"const {product.prepared or (f'int{bits}_t' if bits else 'float')} *x = {source};",
        ]
        if rounds:
            stride = unroll * self.group
            advance = f"x += {stride}, w += {unroll * calls * per_call}"
            head = f"for (; x != {source} + {rounds * stride}; {advance})"
            lines.append(Block(head, dots(unroll), rounds))
        return lines + dots(rest)

    def _dot(self, text: str) -> Statement:
        """A primitive that takes whole rows loops over their columns, or is unrolled by chunks."""
        product = self.product
        if product.columns:
            return text
        return Call(text, self.group // (product.chunk or 1), unrolled=bool(product.chunk))

    def _requantizer(self, zero: str) -> tuple[dict[str, tuple[str, Array]], str, str]:
        """The record's other fields, and templates for a sum's first value and for its result."""
        p, product = self.simd.prefix, self.product
        if "multiplier" not in self.dense.arrays:
            return (
                {"bias": ("float", self._laid_out(self.dense.arrays["bias"]))},
                f"{p}_load({{bias}})",
                "{sum}",
            )
        weights, bias, multiplier, shift = (
            self.dense.arrays[name].astype(np.int64)
            for name in ("weights", "bias", "multiplier", "shift")
        )
        raised = _PAIRED_BITS if product.paired and product is self.simd.narrow else 0
        if product.paired:
            # Where the rows can share one shift, a single 32 x 16 multiply requantizes each.
            common = max(int(shift.max()) + raised - 16, 1)
            halfwords = multiplier << (16 + common - raised - shift)
            if halfwords.max() < 1 << 15:
                starts = self._laid_out(bias)
                starts[:, 1::2] = (starts[:, 1::2] << raised) + starts[:, 0::2] * bool(raised)
                fields = {
                    "bias": ("int32_t", starts),
                    "multiplier": ("int16_t", self._laid_out(halfwords)),
                }
                return fields, "*({bias})", f"{p}_scaled({{sum}}, {{multiplier}}, {common})"

        # The rounding term and the input's offset join the bias, which may wrap as the sum does.
        offset = (bias - product.input_offset * weights.sum(axis=1)) * multiplier + (
            1 << (shift - 1)
        )
        fields = {"bias": ("int32_t", self._laid_out(offset))}
        shifts = {"shift": (self.simd.small_type, self._laid_out(self.simd.shift_sign * shift))}
        if product.premultiplied:
            return fields | shifts, f"{p}_load32({{bias}})", f"{p}_shifted({{sum}}, {{shift}})"
        fields["multiplier"] = self.simd.small_type, self._laid_out(multiplier)
        total = f"{{sum}} >> {raised}" if raised else "{sum}"
        total = f"{p}_times({total}, {{multiplier}})"
        return fields | shifts, zero, f"{p}_rescale({total}, {{bias}}, {{shift}})"
