"""What the detector knows of each channel."""

from __future__ import annotations

from dataclasses import dataclass

REASONS = ("none", "level", "spike", "shape", "noise", "stuck", "missing", "relation")  # by code


@dataclass(frozen=True)
class Statistic:
    reason: str
    memory: int = 1  # steps over which it is averaged
    two_sided: bool = True  # whether a fall is abnormal too
    is_size: bool = False  # it is positive, and compared with its usual value as a ratio
    drifts: bool = True  # its range follows slow change
    widest: float = 4  # the most by which brief excursions widen its range


# Where several are out of range, the first gives the reason, so the more specific come first.
STATISTICS = {
    "missing": Statistic("missing", two_sided=False, drifts=False, widest=1),
    "unchanged": Statistic("stuck", two_sided=False, drifts=False, widest=1),
    "mean level": Statistic("level", 16),
    "movement": Statistic("noise", 64, is_size=True),
    "next error": Statistic("spike", two_sided=False, drifts=False, widest=16),
    "level": Statistic("level", widest=16),
    "relation": Statistic("relation", 8),
    "errors": Statistic("shape", 32, two_sided=False, is_size=True),
    "distance": Statistic("shape", 32, two_sided=False, is_size=True),
}
