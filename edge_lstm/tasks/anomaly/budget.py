"""A budget of false episodes, such as "1/week"."""

from __future__ import annotations

import re
from dataclasses import dataclass

from firmware_ref import EdgeLstmError

_SPANS = {"hour": 3600, "day": 86_400, "week": 604_800, "month": 2_629_800, "year": 31_557_600}
_SECONDS = {"second": 1, "minute": 60, **_SPANS}
_ABBREVIATIONS = {"s": "second", "min": "minute", "h": "hour", "d": "day", "w": "week", "y": "year"}
_FEWEST_STEPS, _WITHOUT_A_CLOCK = 2000, 5000
_NUMBER = r"(\d+\.?\d*(?:e[-+]?\d+)?|\.\d+)"
_FORM = re.compile(rf"{_NUMBER} ?(?:/|per) ?{_NUMBER}? ?([a-z]*)")


@dataclass(frozen=True)
class Budget:
    episodes: float
    span: str  # as the user would write it
    steps: float  # in that span

    @classmethod
    def of(cls, text: str | None, period: float) -> Budget:
        """With no text: one episode in the shortest named span that holds 2,000 steps."""
        if text is None:
            roomy = (name for name, s in _SPANS.items() if period and s >= _FEWEST_STEPS * period)
            text = f"1/{next(roomy, 'year' if period else f'{_WITHOUT_A_CLOCK}steps')}"
        found = _FORM.fullmatch(str(text).strip().lower())
        episodes, count, unit = found.groups("") if found else ("0", "", "")
        name = _ABBREVIATIONS.get(unit, unit.removesuffix("s")) or ("step" if count else "")
        if not (float(episodes) and float(count or 1) and name in (*_SECONDS, "step")):
            raise EdgeLstmError(f"{text!r} is not a budget, such as 1/week, 2/30d or 1/5000steps")
        if name != "step" and not period:
            raise EdgeLstmError("the log had no clock, so give the budget in steps: 1/5000steps")
        steps = float(count or 1) * (1 if name == "step" else _SECONDS[name] / period)
        return cls(float(episodes), count + (unit or "steps"), steps)

    @property
    def per_step(self) -> float:
        return self.episodes / self.steps

    def at(self, per_step: float) -> Budget:
        """Another rate, over the same span."""
        return Budget(per_step * self.steps, self.span, self.steps)

    def __str__(self) -> str:
        return f"{float(f'{self.episodes:.3g}'):g}/{self.span}"
