"""The cadence that a training log calls for."""

from __future__ import annotations

import time

import numpy as np

from edge_lstm.data.columns import Records
from edge_lstm.data.spans import spelt
from edge_lstm.optional import optional_module
from firmware_ref import EdgeLstmError
from firmware_ref.cadence import LONG_GAP, Cadence
from firmware_ref.ir.graph import Array
from firmware_ref.steps import Steps
from firmware_ref.timeline import ON_TIME
from firmware_ref.told import DAY
from firmware_ref.wall_clock import EARLIEST_EPOCH, offset_name, zone_named, zone_offset

MOST_STEPS = 50_000_000  # that resampling may make
_ROUND_PERIODS = np.array(
    [
        *np.outer(10.0 ** np.arange(-6, 0), [1, 2, 5]).reshape(-1),
        *np.outer([1, 60], [1, 2, 5, 10, 15, 30]).reshape(-1),
        *np.multiply(3600, [1, 2, 3, 6, 12, 24, 168]),
    ]
)


def cadence_of_log(
    records: Records, every: float | None = None, zone: str | None = None
) -> Cadence:
    """`every` is the period that the user asked for, and `zone` their time zone."""
    steps = np.zeros(0) if records.seconds is None else np.diff(records.seconds)
    forward = steps[steps > 0]
    is_coarse = len(forward) * 2 <= len(steps)  # most rows share their stamp
    if every and not len(forward):
        raise EdgeLstmError("--every needs a log with a clock; name its column with --time")
    if is_coarse and not every:
        return Cadence()
    usual, zone = float(np.median(forward)), _zone_of(records, zone)
    if records.seconds is not None and np.nanmax(records.seconds) > EARLIEST_EPOCH:
        usual = round(usual, 6) or usual  # a float64 of such a size holds no more
    if is_regular(forward):
        period, hold = every or usual, 0.0
        if period < usual / LONG_GAP:
            raise EdgeLstmError(f"--every is far below the log's own period of {spelt(usual)}")
        average = period > 1.25 * usual or is_coarse
    else:
        longest = float(np.quantile(forward, 0.999, method="lower"))
        typical = max(usual, float(forward[forward <= longest].mean()) / 2)
        period = every or float(_ROUND_PERIODS[np.abs(np.log(_ROUND_PERIODS / typical)).argmin()])
        average, hold = True, max(2 * longest, LONG_GAP * period)
    cadence = Cadence(period, fill=True, average=average, hold=hold, zone=zone)
    if forward[forward <= cadence.longest_gap * period].sum() / period > MOST_STEPS:
        raise EdgeLstmError(
            f"a step every {spelt(period)} makes more than {MOST_STEPS:,}, the limit; raise --every"
        )
    return cadence


def is_regular(gaps: Array) -> bool:
    """Whether readings keep to a period, though some may be lost."""
    gaps = gaps[gaps > 0]
    if not len(gaps):
        return True
    periods = gaps / np.median(gaps)
    short, on_grid = periods <= LONG_GAP, np.abs(periods - np.rint(periods).clip(1)) <= ON_TIME
    is_usual = on_grid & (periods < 1.5)
    return bool(
        is_usual.mean() > 0.6 and on_grid[short].mean() > 0.85 and periods[short].mean() < 2
    )


def _zone_of(records: Records, chosen: str | None) -> str | None:
    """One that fits the stamps' own offsets, and for choice this machine's."""
    if chosen:
        zone_named(chosen)
        return chosen
    if records.seconds is None or records.offsets is None:
        return None
    absolute = np.isfinite(records.offsets) & np.isfinite(records.seconds)
    if not absolute.any():
        return None
    sample = slice(None, None, int(absolute.sum()) // 50 + 1)
    seconds, offsets = records.seconds[absolute][sample], records.offsets[absolute][sample]

    def fits(zone: str) -> bool:
        return all(
            zone_offset(at, zone) == offset for at, offset in zip(seconds, offsets, strict=True)
        )

    own = _machine_zone()
    if not offsets.any() or fits(own):
        return own
    from zoneinfo import available_timezones

    others = sorted(available_timezones()) if np.ptp(offsets) else []
    return next(filter(fits, others), offset_name(offsets[-1]))


def _machine_zone() -> str:
    try:
        return str(
            optional_module("tzlocal", "finding the time zone").get_localzone_name() or "UTC"
        )
    except (KeyError, ValueError):  # TZ holds a rule, and not a name
        return offset_name(time.localtime().tm_gmtoff)


def describe(cadence: Cadence, steps: Steps, guessed: Array) -> str:
    if not cadence.period:
        return "no usable clock, so each row is one step"
    jumps = np.diff(steps.of_row)
    counts = {
        "short gap(s) filled as missing": (jumps > 1).sum()
        * (not cadence.hold and not len(guessed)),
        "step(s) interpolated": len(guessed),
        "long gap(s) or jump(s) back, where the state is reset": len(steps.resets),
        "repeated or early row(s) ignored": (jumps == 0).sum() * (not cadence.average),
    }
    found = [f"{count:,} {what}" for what, count in counts.items() if count] or ["no gaps"]
    spacing = f"a reading every {spelt(cadence.period)}"
    if cadence.average:
        spacing = f"resampled to {len(steps):,} steps, one every {spelt(cadence.period)}"
        spacing = f"unevenly spaced, so {spacing} (--every sets it)" if cadence.hold else spacing
    if cadence.zone and cadence.period < DAY:
        found.append(f"local time is {cadence.zone} (--timezone sets it)")
    return "; ".join([spacing, *found])
