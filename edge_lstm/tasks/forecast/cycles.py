"""Which cycles a forecaster remembers, and whether it keeps a clock."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edge_lstm.tasks.forecast.seasons import Seasons
from firmware_ref.heads.calendar import Calendar
from firmware_ref.heads.seasons import Season
from firmware_ref.ir.graph import Array
from firmware_ref.told import DAY, WEEK

_MOST_STEPS = 2016  # in a day or a week that is remembered step by step
_FEWEST_CYCLES = 3  # in training
_SLOW_AND_FAST, _WEEKLY = (1 / 16, 1 / 2), (1 / 6,)


@dataclass(frozen=True)
class Cycles:
    by_clock: tuple[Season, ...] = ()  # with no tables yet
    counted: tuple[Season, ...] = ()
    calendar: Calendar | None = None


def find_cycles(
    levels: Array, clock: Array | None, period: float, horizon: int, chosen: int | None
) -> Cycles:
    """`levels` are the targets in training, with no gaps; `chosen` is the user's `--season`."""
    if chosen == 0:
        return Cycles()
    possible = _clock_cycles(clock, period)
    by_clock: dict[int, Season] = {}

    def season(steps: int, seasons: Seasons) -> Season:
        if horizon == 1:
            return Season(steps, (seasons.rate(steps),))
        return Season(steps, _WEEKLY if by_clock and steps % 7 == 0 else _SLOW_AND_FAST)

    for seconds, steps in possible.items():
        given = [other.steps for other in by_clock.values()]
        seasons = Seasons(levels, lead=(min(horizon, steps // 2) + 1) // 2, besides=given)
        if steps == chosen or (
            not chosen
            and steps <= _MOST_STEPS
            # A few long moves can span a smooth day, and so hide it.
            and (seasons.helps(steps) or (seconds == DAY and Seasons(levels).helps(steps)))
        ):
            by_clock[seconds] = season(steps, seasons)
    given = [other.steps for other in by_clock.values()]
    seasons = Seasons(levels, besides=given)
    other = chosen or seasons.period()
    # Near a day or a part of one, it is that day again, found less exactly.
    is_new = other and (
        (chosen and other not in given)
        or (not chosen and not any(_is_akin(other, steps) for steps in given))
    )
    counted = (season(other, seasons),) if is_new else ()
    cycles = tuple(s for s in possible if s in by_clock or (s == DAY and not counted))
    if clock is None or not cycles:
        return Cycles(counted=counted)
    turns = np.exp(2j * np.pi * (clock[~np.isnan(clock)] % DAY) * round(DAY / period) / DAY)
    lag = float(np.angle(turns.mean()) / (2 * np.pi) % 1)
    return Cycles(tuple(by_clock.values()), counted, Calendar(period, cycles, round(lag, 2) % 1))


def _clock_cycles(clock: Array | None, period: float) -> dict[int, int]:
    """The steps in a day and in a week, by their seconds, where the log has seen a few."""
    if clock is None or not 1 <= period <= 1.1 * DAY or np.isnan(clock).mean() > 0.5:
        return {}
    steps = {DAY: round(DAY / period), WEEK: 7 * round(DAY / period)}
    if np.nanmin(np.abs(clock)) < 2 * DAY and np.nanmin(clock) >= 0:
        del steps[WEEK]  # times of day alone say nothing of the weekday
    return {s: n for s, n in steps.items() if n > 1 and len(clock) >= _FEWEST_CYCLES * n}


def _is_akin(steps: int, other: int) -> bool:
    ratio = max(steps, other) / min(steps, other)
    return abs(ratio - round(ratio)) < 0.06
