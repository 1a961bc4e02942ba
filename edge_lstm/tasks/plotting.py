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
_CLOSE_UP = 200  # steps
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


def whole_and_close_up(names: Sequence[str], lines: Mapping[str, Array]) -> list[str]:
    """A chart for each of `names`, from that column of each of `lines`."""
    drawn: list[str] = []
    for column, name in enumerate(names):
        series = {kind: numbers[:, column] for kind, numbers in lines.items()}
        first = max(len(series["int8"]) - _CLOSE_UP, 0)
        with drawing(drawn, 2) as (whole, close):
            plot_series(whole, series)
            plot_series(close, {kind: numbers[first:] for kind, numbers in series.items()}, first)
            whole.set_ylabel(name[:60])
    return drawn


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
