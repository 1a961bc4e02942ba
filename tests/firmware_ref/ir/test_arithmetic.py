import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_lstm.quantize.rounding import Moments, round_dense, weight_steps
from firmware_ref import EdgeLstmError
from firmware_ref.cells import NARROW
from firmware_ref.ir import arithmetic, bounds, ops
from firmware_ref.ir.graph import GATE, UNIT, Graph

int16s = st.integers(-32768, 32767)
quick = settings(derandomize=True, deadline=None, max_examples=200, database=None)
EVERY_INT16 = np.arange(-32768, 32768)


def test_sigmoid_is_within_two_steps_of_the_real_one():
    real = 32768 / (1 + np.exp(-EVERY_INT16 / 3072))
    assert np.abs(arithmetic.sigmoid(EVERY_INT16) - real).max() < 2


@pytest.mark.parametrize("stretch", ops.TANH_STRETCHES)
def test_tanh_is_within_three_steps_of_the_real_one(stretch):
    real = 32768 * np.tanh(EVERY_INT16 * stretch / 3072)
    assert np.abs(arithmetic.tanh(EVERY_INT16, stretch) - real).max() < 3


@quick
@given(int16s, int16s, st.integers(2, 30))
def test_mul_rounds_twice_as_tflite_does(a, b, shift):
    halved = math.floor(Fraction(a * b, 2) + Fraction(1, 2))
    away = math.floor(Fraction(abs(halved), 2 ** (shift - 1)) + Fraction(1, 2))
    assert arithmetic.mul(np.int32([a]), np.int32([b]), shift)[0] == math.copysign(away, halved)


@quick
@given(
    st.integers(0, 2**32 - 1), st.sampled_from([NARROW, UNIT]), st.integers(1, 700), st.booleans()
)
def test_rounded_rows_are_exact_in_32_bits_at_the_worst_input(seed, source, columns, compensated):
    rng = np.random.default_rng(seed)
    weights = (
        rng.choice([-1, 1], (3, columns))
        * rng.uniform(0.5, 1, (3, columns))
        * 10 ** rng.uniform(-4, 1)
    )
    dense = ops.dense(ops.state("x", columns, source), weights, rng.normal(0, 3, 3), GATE)
    moments = (
        Moments(np.zeros(columns), np.eye(columns) + 0.5) if compensated and columns < 60 else None
    )
    rows = round_dense(dense, moments)
    worst = np.where(rows["weights"][0] > 0, source.lowest, source.highest)
    found = arithmetic.dense(
        worst.astype(np.int32), **{k: a.astype(np.int32) for k, a in rows.items()}
    )
    for k in range(3):
        total = sum(int(w) * int(x) for w, x in zip(rows["weights"][k], worst, strict=True)) + int(
            rows["bias"][k]
        )
        assert found[k] == math.floor(
            Fraction(total * int(rows["multiplier"][k]), 2 ** int(rows["shift"][k]))
            + Fraction(1, 2)
        )
    step = weight_steps(dense, rows["multiplier"], rows["shift"])[:, None]
    assert moments or (np.abs(rows["weights"] * step - weights) <= step * 0.5001).all()
    assert source != NARROW or bounds.pairs_fit(rows["weights"]).all()


def test_an_accumulator_that_could_overflow_is_refused():
    x = ops.quantize(readings := ops.readings(40), np.ones(40), UNIT)
    row = {"multiplier": np.uint8([15]), "shift": np.uint8([9])}
    y = ops.dense(x, np.full((1, 40), 127, np.int8), np.int32([0]), UNIT, **row)
    with pytest.raises(EdgeLstmError, match="overflow"):
        bounds.prove(Graph(readings, ops.dequantize(y, [1]), (), integer=True))
