"""Float weights to int8 rows whose accumulators provably fit."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from firmware_ref import EdgeLstmError
from firmware_ref.ir import bounds, ops
from firmware_ref.ir.graph import Array, Format, Graph, Value
from firmware_ref.ir.op import Op
from firmware_ref.network import Network

_DAMPING = 0.01


@dataclass(frozen=True)
class Moments:
    """Of what a matrix multiplied during calibration."""

    mean: Array
    covariance: Array

    @classmethod
    def of(cls, samples: Array) -> Moments:
        covariance = np.atleast_2d(np.cov(samples.T, bias=True))
        return cls(samples.mean(axis=0, dtype=np.float64), covariance)


def _ladder() -> tuple[Array, Array]:
    """Every ratio `multiplier / 2^shift`, rising, each with its smallest multiplier."""
    pairs = {
        multiplier / 2**shift: (multiplier, shift)
        for multiplier in range(bounds.MAX_MULTIPLIER, 0, -1)
        for shift in range(1, bounds.MAX_SHIFT + 1)
    }
    multipliers, shifts = np.array([pairs[ratio] for ratio in sorted(pairs)]).T
    return multipliers, shifts


_MULTIPLIERS, _SHIFTS = _ladder()
_RATIOS = _MULTIPLIERS / 2.0**_SHIFTS


def round_constant(numbers: Array, format: Format) -> Array:
    return np.clip(np.rint(numbers / format.scale), format.lowest, format.highest).astype(np.int16)


def integer_graph(
    network: Network,
    moments: Mapping[str, Moments] | None = None,
    settled: Mapping[str, Array] | None = None,
    precise: Collection[str] = (),
) -> Graph:
    """`moments` turns on compensated rounding, and `settled` holds the results of `settle`.

    A product in `precise` gets a second int8 matrix for what the first one lost, which makes
    about 16 bits. All three go by the names of `Trace.products`.
    """
    trace = network.trace()
    name_of = {product: name for name, uses in trace.uses.items() for product in uses}
    matrices: dict[str, list[dict[str, Array]]] = {}
    for name, product in trace.products.items():
        seen = (moments or {}).get(name)
        matrices[name] = [coarse := round_dense(product, seen, (settled or {}).get(name))]
        if name in precise:
            held = real_arrays(replace(product, arrays=coarse))
            lost = {role: product.arrays[role] - held[role] for role in held}
            matrices[name].append(round_dense(replace(product, arrays=lost), seen))

    def rounded(value: Value, inputs: tuple[Value, ...]) -> Value:
        new = replace(value, inputs=inputs)
        if value.op == Op.CONSTANT and value.format.fixed:
            return replace(
                new, arrays={"values": round_constant(value.arrays["values"], value.format)}
            )
        if value.op != Op.DENSE:
            return new
        parts = [replace(new, arrays=arrays, name="") for arrays in matrices[name_of[value]]]
        return ops.named(value.name, ops.add(*parts) if parts[1:] else parts[0])

    integer = trace.graph.rewritten(rounded, integer=True)
    bounds.prove(integer)
    return integer


def weight_steps(dense: Value, multiplier: Array, shift: Array) -> Array:
    """What one unit of each row's integer weights is worth."""
    return np.asarray(multiplier / 2.0**shift * dense.format.scale / dense.inputs[0].format.scale)


def real_arrays(dense: Value) -> dict[str, Array]:
    """The real weights and bias that an integer product stands for."""
    rows = dense.arrays
    step = weight_steps(dense, rows["multiplier"], rows["shift"])
    bias = rows["bias"] * step * dense.inputs[0].format.scale
    return {"weights": rows["weights"] * step[:, None], "bias": bias}


def settle(dense: Value, moments: Moments) -> Array:
    """Move the float weights, in place, onto their int8 values. Returns each row's ratio."""
    rows = round_dense(dense, moments)
    for role, array in real_arrays(replace(dense, arrays=rows)).items():
        dense.arrays[role][...] = array
    return np.asarray(rows["multiplier"] / 2.0 ** rows["shift"])


def round_dense(
    dense: Value, moments: Moments | None = None, ratios: Array | None = None
) -> dict[str, Array]:
    """Each row gets the finest step at which its weights fit int8 and its sums fit int32."""
    source = dense.inputs[0].format
    weights, bias = (dense.arrays[name].astype(np.float64) for name in ("weights", "bias"))
    finest = np.abs(weights).max(axis=1) / 127.5 * source.scale / dense.format.scale
    # A far finer row would gain nothing, and would stop the rows sharing a shift on Cortex-M.
    finest = np.maximum(finest, finest.max() / 256)
    rung = np.searchsorted(_RATIOS, finest, side="right")
    rung = rung if ratios is None else np.searchsorted(_RATIOS, ratios)
    small_pairs = source.bits == 8
    for careful in (None, moments) if moments else (None,):
        while True:
            if rung.max() >= len(_RATIOS):
                raise EdgeLstmError("a weight is too large for int8 arithmetic; scale the inputs")
            multiplier, shift = _MULTIPLIERS[rung], _SHIFTS[rung]
            step = weight_steps(dense, multiplier, shift)
            exact = weights / step[:, None]
            whole = _compensated(exact, careful, small_pairs) if careful else np.rint(exact)
            lost = (exact - whole) @ careful.mean if careful else 0
            offset = np.rint((bias / step + lost) / source.scale)
            fits = bounds.rows_fit(source, whole, offset, multiplier, shift)
            if small_pairs:  # so that the fast AVX2 product applies
                fits &= bounds.pairs_fit(whole)
            if fits.all():
                break
            rung = rung + ~fits
    return {
        "weights": whole.astype(np.int8),
        "bias": offset.astype(np.int32),
        "multiplier": multiplier.astype(np.uint8),
        "shift": shift.astype(np.uint8),
    }


def _compensated(exact: Array, moments: Moments, small_pairs: bool) -> Array:
    """Round column by column, letting later columns make up for each error as far as their
    inputs move together with it (the method of GPTQ)."""
    columns = exact.shape[1]
    damping = _DAMPING * np.trace(moments.covariance) / columns + 1e-12
    spread = np.linalg.cholesky(np.linalg.inv(moments.covariance + damping * np.eye(columns))).T
    rest, whole = exact.copy(), np.zeros_like(exact)
    for k in range(columns):
        whole[:, k] = np.clip(np.rint(rest[:, k]), -127, 127)
        if small_pairs and k % 2:
            whole[:, k] = np.clip(whole[:, k], -128 - whole[:, k - 1], 128 - whole[:, k - 1])
        rest[:, k:] -= np.outer((rest[:, k] - whole[:, k]) / spread[k, k], spread[k, k:])
    return whole
