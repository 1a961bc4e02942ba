"""Readings for the published models. None came with its data, so these only stand in for it."""

from __future__ import annotations

import numpy as np
import pandas as pd

from benchmarks.common import data
from firmware_ref.ir.graph import Array

ROWS = 4000


def standardised(inputs: int) -> Array:
    """ETTh1's seven columns; for more inputs, the same from later rows."""
    log = pd.read_csv(data("forecast", "ETTh1.csv")).to_numpy()[:, 1:].astype(float)
    columns = np.column_stack([log[1500 * (k // 7) :, -1 - k % 7][:ROWS] for k in range(inputs)])
    return np.asarray((columns - columns.mean(axis=0)) / columns.std(axis=0))


def from_0_to_1(inputs: int) -> Array:
    columns = standardised(inputs)
    return np.asarray((columns - columns.min(axis=0)) / np.ptp(columns, axis=0))


def motions(inputs: int) -> Array:
    """A phone's accelerometer and gyroscope through several activities, standardised."""
    recording = next(iter(np.load(data("classify", "HAPT", "user01.npz")).values())).astype(float)
    stretches = np.array_split(recording, 20)
    order = np.random.default_rng(0).permutation(len(stretches))
    columns = np.concatenate([stretches[k][: ROWS // len(stretches), :inputs] for k in order])
    return np.asarray((columns - columns.mean(axis=0)) / columns.std(axis=0))


def _notes(samples: int, length: int) -> Array:
    """Made up: decaying notes with overtones, in a little noise."""
    rng, time = np.random.default_rng(0), np.arange(length)
    pitches = rng.uniform(0.04, 0.15, (samples // length + 1, 1, 1))
    overtones = np.arange(1, 9)[:, None]
    notes = (np.sin(pitches * overtones * time) / overtones).sum(axis=1) * np.exp(
        -4 * time / length
    )
    loud = notes * rng.uniform(0.05, 0.4, (len(notes), 1))
    return np.asarray(loud.reshape(-1)[:samples] + rng.normal(0, 0.01, samples))


def sound(inputs: int) -> Array:
    return np.lib.stride_tricks.sliding_window_view(_notes(ROWS + inputs - 1, 400), inputs)


def spectra(inputs: int) -> Array:
    """The magnitudes of that sound's frames, 128 samples apart."""
    size = 2 * (inputs - 1)
    frames = np.lib.stride_tricks.sliding_window_view(_notes(128 * ROWS + size, 6000), size)
    return np.abs(np.fft.rfft(frames[::128][:ROWS]))


def strokes(inputs: int) -> Array:
    """Made up: the rows of images, each of one wavering pen stroke."""
    rng = np.random.default_rng(0)
    shape, rows = (ROWS // inputs + 1, 1), np.arange(inputs)
    middle = inputs / 2 + rng.uniform(0, 7, shape) * np.sin(
        rows * rng.uniform(0, 0.5, shape) + rng.uniform(0, 6, shape)
    )
    ink = (
        np.clip(2.5 - np.abs(rows - middle[..., None]), 0, 1)
        * (np.abs(rows - inputs / 2) < 10)[:, None]
    )
    return np.asarray(ink.reshape(-1, inputs)[:ROWS])
