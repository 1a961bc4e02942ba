"""Charts as inline SVG. Long series are drawn from the extremes of each stretch."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from edge_lstm.optional import optional_module
from firmware_ref.ir.graph import Array

_MOST_POINTS = 800
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "edge-lstm",
    "text.parse_math": False,  # a column's name is text, whatever it holds
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "legend.frameon": False,
}
COLOURS = {"actual": "#9aa0a6", "float": "#1a73e8", "int8": "#e8710a"}


@contextmanager
def drawing(into: list[str], panels: int = 1, height: float = 2.6) -> Iterator[Any]:
    """Yields the axes, and then appends the finished chart to `into`."""
    matplotlib = optional_module("matplotlib", "drawing charts")
    with (
        matplotlib.rc_context(_STYLE),
        warnings.catch_warnings(action="ignore"),
    ):  # of missing glyphs
        figure = optional_module("matplotlib.figure", "drawing charts").Figure(
            (9, height), layout="constrained"
        )
        yield figure.subplots(1, panels)
        figure.savefig(
            text := io.StringIO(),
            format="svg",
            metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")),
        )
    into.append(text.getvalue()[text.getvalue().index("<svg") :])


def stretches(count: int, most: int = _MOST_POINTS) -> Array:
    return np.unique(np.linspace(0, count, most, endpoint=False).astype(int))


def plot_series(axes: Any, series: Mapping[str, Array], first: int = 0) -> None:
    for name, numbers in series.items():
        starts = stretches(len(numbers))
        ends = np.stack([np.fmin.reduceat(numbers, starts), np.fmax.reduceat(numbers, starts)], 1)
        width = {"actual": 1.8, "float": 1.4}.get(name, 0.8)
        axes.plot(
            first + starts.repeat(2),
            ends.reshape(-1),
            color=COLOURS.get(name),
            label=name,
            lw=width,
        )
    axes.set_xlabel("scored step")
    axes.legend(ncols=6, loc="lower left", bbox_to_anchor=(0, 1))


def shade(axes: Any, flags: Array, band: tuple[float, float], **style: Any) -> None:
    starts = stretches(len(flags))
    where = np.maximum.reduceat(flags.astype(float), starts)
    axes.fill_between(
        starts,
        band[0],
        band[0] + where * (band[1] - band[0]),
        step="post",
        lw=0,
        transform=axes.get_xaxis_transform(),
        **style,
    )


def plot_confusion(axes: Any, matrix: Array, classes: Sequence[str], title: str) -> None:
    axes.pcolormesh(
        matrix, cmap="Blues", vmax=max(matrix.max(), 1) * 1.8, rasterized=len(classes) > 20
    )
    axes.set(title=title, xlabel="predicted", ylabel="true", ylim=(len(matrix), 0))
    if len(classes) <= 20:
        axes.set_xticks(np.arange(len(classes)) + 0.5, classes, rotation=30, ha="right")
        axes.set_yticks(np.arange(len(matrix)) + 0.5, [*classes, "(other)"][: len(matrix)])
        for (row, column), count in np.ndenumerate(matrix):
            axes.text(column + 0.5, row + 0.5, count or "", ha="center", va="center")
