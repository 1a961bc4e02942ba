"""From a stamp to the time that a clock on the wall shows.

A stamp is seconds since 1970 and an offset: seconds ahead of UTC, `NAIVE` or `ELAPSED`.
"""

from __future__ import annotations

import math
import time
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache
from typing import Any

import numpy as np

from firmware_ref.errors import EdgeLstmError
from firmware_ref.ir.graph import Array
from firmware_ref.told import DAY

NAIVE = np.nan  # written with no offset, so it is local time already
ELAPSED = np.inf  # it counts from some start, and says nothing of the time of day
EARLIEST_EPOCH = 8e8  # 1995; a smaller number of seconds is elapsed time
_EPOCH = datetime(1970, 1, 1)
_HOUR, _FINEST_OFFSET = 3600, 900
_UNSET_CLOCK = 31 * DAY  # a device that has lost its time starts again in January 1970
_FURTHEST = 1e10


def seconds_of(moment: datetime) -> float:
    """A naive time counts as UTC, so that the difference of two is that on the wall."""
    return moment.timestamp() if moment.tzinfo else (moment - _EPOCH).total_seconds()


def is_unset(seconds: Any) -> Any:
    """Whether a date is that of a clock which was never set, and so counts elapsed time."""
    return (seconds >= -DAY) & (seconds < _UNSET_CLOCK)


def stamp_of(time: Any) -> tuple[float, float]:
    """Of a datetime, ISO text or a number of seconds. None is no time."""
    if isinstance(time, float | int | np.floating | np.integer):
        seconds = float(time) if math.isfinite(time) else math.nan
        return seconds, 0.0 if seconds > EARLIEST_EPOCH else ELAPSED
    try:
        if isinstance(time, np.datetime64):
            time = time.astype("M8[us]").item()
        if time is None or time != time:
            return math.nan, NAIVE
        moment = datetime.fromisoformat(time) if isinstance(time, str) else time
        seconds, offset = seconds_of(moment), moment.utcoffset()
    except (TypeError, ValueError, AttributeError) as error:
        problem = "a time must be a datetime, ISO text or seconds since 1970"
        raise EdgeLstmError(f"{problem}, not {time!r:.40}") from error
    return seconds, ELAPSED if is_unset(
        seconds
    ) else NAIVE if offset is None else offset.total_seconds()


def stamps_of(times: Any) -> tuple[Array, Array]:
    array = np.atleast_1d(np.asarray(times))
    if array.dtype.kind in "iuf":
        seconds = np.where(np.isfinite(array), array, np.nan)
        return seconds, np.where(seconds > EARLIEST_EPOCH, 0.0, ELAPSED)
    if array.dtype.kind == "M":
        seconds = (array - np.datetime64(_EPOCH)) / np.timedelta64(1, "s")
        return seconds, np.where(is_unset(seconds), ELAPSED, NAIVE)
    seconds, offsets = np.array([stamp_of(item) for item in array.tolist()]).reshape(-1, 2).T
    return seconds, offsets


@cache
def zone_named(name: str) -> tzinfo:
    """Such as `Europe/Berlin`, `UTC` or `-07:00`."""
    import zoneinfo  # not above, since most streams never need it

    try:
        if name[:1] in ("+", "-"):
            return datetime.strptime(name, "%z").tzinfo or UTC
        return UTC if name.upper() == "UTC" else zoneinfo.ZoneInfo(name)
    except (ValueError, KeyError, OSError) as error:
        raise EdgeLstmError(
            f"this machine knows no time zone {name!r}; name one such as Europe/Berlin or +01:00"
        ) from error


def offset_name(offset: float) -> str:
    return timezone(timedelta(seconds=offset)).tzname(None)[3:] or "+00:00"


def zone_offset(seconds: float, zone: str | None) -> float:
    """How far the zone, or with None this machine's, is ahead of UTC at that time."""
    seconds = min(max(seconds, 0), _FURTHEST)
    if zone is None:
        return time.localtime(seconds).tm_gmtoff
    return (
        datetime.fromtimestamp(seconds, zone_named(zone)).utcoffset() or timedelta()
    ).total_seconds()


def local_offset(seconds: float, offset: float, zone: str | None) -> float:
    """What to add to a stamp for the time on the wall in `zone`; NaN if it has none."""
    if offset == ELAPSED or math.isnan(seconds):
        return math.nan
    if math.isnan(offset):
        return 0.0
    zoned = zone_offset(seconds, zone)
    # A log from one season shows only one of its zone's offsets, but a stamp knows its own.
    return offset if offset and (zone is None or abs(offset - zoned) <= _HOUR) else zoned


def local_offsets(seconds: Array, offsets: Array, zone: str | None) -> Array:
    """The same for many, with one look-up for each stretch in which it cannot change."""
    ticks = np.where(np.isfinite(offsets), seconds // _FINEST_OFFSET, 0 * seconds)
    keys = np.nan_to_num([ticks, offsets], nan=0.5, posinf=1.5)
    starts = np.flatnonzero(np.diff(keys, prepend=np.nan).any(axis=0))
    stamps = zip(seconds[starts].tolist(), offsets[starts].tolist(), strict=True)
    return np.repeat(
        [local_offset(*stamp, zone) for stamp in stamps], np.diff(starts, append=len(seconds))
    )
