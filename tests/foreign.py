"""What the tests of importing share."""

from pathlib import Path

import numpy as np

import edge_lstm
from tests.random_models import f32

DATA = f32(np.random.default_rng(0).normal(0, 1, (100, 3)))
# Tiny models with random weights, written by TensorFlow 2.15 and by Keras 2.1.4.
STORED = Path(__file__).parent / "stored" / "foreign"


def imported(source, data=DATA, **options):
    """With its output as it is, and no effort spent on int8."""
    load = edge_lstm.import_model if isinstance(source, Path) else edge_lstm.from_torch
    return load(source, data, **{"task": "regress", "max_loss": 100, **options})


def check_answer(model, wanted, data=DATA):
    """`wanted` is for the window that ends with row 20."""
    wanted = np.ravel(wanted)
    exact = model.stream("numpy", precision="float32").run(data[:20])[-1]
    np.testing.assert_allclose(exact, wanted, atol=2e-5, rtol=2e-5)
    rounded = model.stream("numpy").run(data[:20])[-1]
    np.testing.assert_allclose(rounded, wanted, atol=0.05 * max(np.abs(wanted).max(), 1))
