"""The normal range of each statistic: the most that it did on normal data, and a margin."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from firmware_ref.heads.anomaly.head import LEAST_SIZE
from firmware_ref.heads.anomaly.ranges import UNWATCHED, Ranges
from firmware_ref.ir.graph import Array

# For each statistic, the reach over its extreme, and the least reach.
_MARGINS = {
    "missing": (3, 32),
    "unchanged": (3, 16),
    "mean level": (1, 1 / 16),
    "movement": (1.75, 1 / 8),
    "next error": (1.5, 1 / 16),
    "level": (1.1, 1 / 8),
    "relation": (1, 1 / 16),
    "errors": (1.5, 1 / 8),
    "distance": (4, 1),
}
_COUNTS = ("missing", "unchanged")
_FEW_SAMPLES = 3.0  # widens a range that rests on few independent samples
_MANY_CHANNELS = 8  # each is one more chance of a false alarm, which matters less beyond this
_WANDER = 32.0  # widens all ranges of a channel whose level never settled
_GROSS = 3.0  # times the 99th percentile, past which a training value is a fault itself
# A step counts no further than both of these in an average, so that an alarm ends soon after its
# cause: times the most that one step did on normal data, and times the reach.
_LIMIT, _LIMIT_IN_REACHES = 4.0, 8.0
_STILL = 1.0  # a size that normally falls to half may be as small as it likes


def mean_where(values: Array, known: Array) -> Array:
    return np.asarray(values.sum(axis=0, dtype=np.float64, where=known) / known.sum(axis=0).clip(1))


def centred(names: tuple[str, ...], measured: Array, counts: Array, patience: float) -> Ranges:
    """Ranges with all that is needed to average the statistics, but which nothing passes."""
    endless = np.full(measured.shape[1], UNWATCHED, "f4")
    centre = mean_where(measured, counts)
    ranges = Ranges(
        names, centre, limit=endless, up=endless, down=endless, margin=endless, patience=patience
    )
    is_size = ranges.each(lambda s: s.is_size) > 0
    centre = np.where(is_size, np.maximum(centre, LEAST_SIZE), centre)
    centre[np.isin(np.repeat(names, ranges.width), _COUNTS)] = 1
    extreme = np.abs(measured - centre).max(axis=0, where=counts, initial=LEAST_SIZE)
    limit = np.where(ranges.each(lambda s: s.memory) > 1, _LIMIT * extreme, UNWATCHED)
    return replace(ranges, centre=centre.astype("f4"), limit=limit.astype("f4"))


def with_reaches(ranges: Ranges, statistics: Array, counts: Array) -> Ranges:
    names, is_size = np.repeat(ranges.names, ranges.width), ranges.each(lambda s: s.is_size) > 0
    is_count, centre = np.isin(names, _COUNTS), ranges.centre
    rise = (statistics - centre) / np.where(is_size, centre, 1)
    fall = (centre - statistics) / np.where(is_size, statistics, 1)
    highest, usual = np.quantile([rise, fall], [1, 0.99], axis=1).clip(0)
    extreme = np.where(is_count | (usual == 0), highest, np.minimum(highest, _GROSS * usual))
    extreme = np.maximum(extreme, extreme[::-1] / 2)

    margin, least = np.array([_MARGINS[name] for name in names]).T
    margin = np.where(is_count, margin, margin * _caution(ranges, statistics, counts))
    reach = np.where(
        is_count, np.maximum(extreme * margin, least), np.maximum(extreme, least) * margin
    )

    never_moved = (names == "unchanged") & (highest[0] > len(statistics) / 4)
    one_sided = (ranges.each(lambda s: s.two_sided) == 0) | (is_size & (highest[1] > _STILL))
    reach[0, never_moved] = reach[1, one_sided] = UNWATCHED
    up, down = reach.astype("f4")
    limit = np.maximum(ranges.limit, _LIMIT_IN_REACHES * up * np.where(is_size, centre, 1))
    return replace(ranges, limit=limit.astype("f4"), up=up, down=down, margin=margin.astype("f4"))


def _caution(ranges: Ranges, statistics: Array, counts: Array) -> Array:
    """How much wider each range must be, for what this log is too short to have shown."""
    names, samples = np.repeat(ranges.names, ranges.width), counts.sum(axis=0).clip(1)
    for_length = 1 + _FEW_SAMPLES * np.sqrt(ranges.each(lambda s: s.memory) / samples)
    for_channels = min(ranges.width, _MANY_CHANNELS) ** 0.4
    wander = _wander(statistics)
    wander = np.where(names == "relation", wander, np.resize(wander[names == "level"], len(names)))
    for_wander = 1 + _WANDER * wander**8 * ranges.each(lambda s: s.drifts)
    return np.asarray(for_length * for_channels * for_wander)


def _wander(statistics: Array) -> Array:
    """From 0 where every sixth of the log has the same mean, to 1 where that is all that varies."""
    means = [part.mean(axis=0) for part in np.array_split(statistics, min(6, len(statistics)))]
    return np.asarray(np.std(means, axis=0) / (statistics.std(axis=0) + 1e-3))
