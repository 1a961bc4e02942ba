"""From a stamp to the time that a clock on the wall shows.

A stamp is seconds since 1970 and an offset: seconds ahead of UTC, `NAIVE` or `ELAPSED`.
"""

from __future__ import annotations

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


def dated(seconds: Array, offsets: Array) -> Array:
    """The offsets of stamps that have a date, with those of a clock that was never set elapsed."""
    return np.where((seconds >= -DAY) & (seconds < _UNSET_CLOCK), ELAPSED, offsets)


def stamps_of(times: Any) -> tuple[Array, Array]:
    """Seconds and offsets of datetimes, ISO text or numbers of seconds. None is no time."""
    array = np.atleast_1d(np.asarray(times))
    try:
        if array.dtype.kind in "iuf":
            seconds = np.where(np.isfinite(array), array, np.nan)
            return seconds, np.where(seconds > EARLIEST_EPOCH, 0.0, ELAPSED)
        if array.dtype.kind == "M":
            seconds = (array - np.datetime64(_EPOCH)) / np.timedelta64(1, "s")
            return seconds, dated(seconds, np.full(len(seconds), NAIVE))
        seconds, offsets = np.array([_stamp(item) for item in array.tolist()]).reshape(-1, 2).T
        return seconds, dated(seconds, offsets)
    except (TypeError, ValueError, AttributeError) as error:
        problem = "a time must be a datetime, ISO text or seconds since 1970"
        raise EdgeLstmError(f"{problem}: {error}") from error


def _stamp(item: Any) -> tuple[float, float]:
    if item is None or item != item:
        return np.nan, NAIVE
    moment = datetime.fromisoformat(item) if isinstance(item, str) else item
    offset = moment.utcoffset()
    return seconds_of(moment), NAIVE if offset is None else offset.total_seconds()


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


def zone_offsets(seconds: Array, zone: str | None) -> Array:
    """How far the zone, or with None this machine's, is ahead of UTC at each time."""
    ticks, which = np.unique(seconds.clip(0, _FURTHEST) // _FINEST_OFFSET, return_inverse=True)
    moments = (ticks * _FINEST_OFFSET).tolist()
    if zone is None:
        return np.array([time.localtime(moment).tm_gmtoff for moment in moments], float)[which]
    offsets = (datetime.fromtimestamp(moment, zone_named(zone)).utcoffset() for moment in moments)
    return np.array([(offset or timedelta()).total_seconds() for offset in offsets])[which]


def local_offsets(seconds: Array, offsets: Array, zone: str | None) -> Array:
    """What to add to each stamp for the time on the wall in `zone`; NaN where it has none."""
    local = np.where(np.isnan(offsets), 0.0, np.nan)
    if (absolute := np.isfinite(offsets) & np.isfinite(seconds)).any():
        own, zoned = offsets[absolute], zone_offsets(seconds[absolute], zone)
        # A log from one season shows only one of its zone's offsets, but a stamp knows its own.
        trusted = (own != 0) & ((np.abs(own - zoned) <= _HOUR) | (zone is None))
        local[absolute] = np.where(trusted, own, zoned)
    return local
