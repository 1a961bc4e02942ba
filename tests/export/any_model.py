"""A random model of a random shape."""

import numpy as np

from firmware_ref.cells import CELLS
from tests import random_models


def any_model(seed):
    rng, kind = np.random.default_rng(seed), seed % 6
    shape = {
        "inputs": int(rng.choice([1, 1, 2, 3, 5, 8])),
        "hidden": int(rng.choice([2, 4, 6, 8, 12, 16, 20, 24, 28, 32, 40, 48])),
        "cell": str(rng.choice(list(CELLS))),
        "seed": seed,
    }
    layers = 1 + (rng.random() < 0.2)
    if kind == 0:
        return random_models.random_classifier(**shape, classes=int(rng.integers(2, 10)))
    if kind == 1:
        return random_models.random_detector(**shape)
    if kind == 2:
        return random_models.random_import(**shape, window=int(rng.choice([0, 4])), layers=layers)
    options = {"season": 24 * (kind % 2), "horizon": 1 + 3 * (kind == 5), "quirks": kind == 3}
    return random_models.random_model(**shape, layers=layers, **options)
