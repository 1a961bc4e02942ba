"""The model that users hold: `firmware_ref`'s, with every engine behind `stream`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

import firmware_ref
from edge_lstm.engines import open_stream

if TYPE_CHECKING:
    from edge_lstm.engines.batch import Streams


class Model(firmware_ref.Model):
    def stream(self, engine: str = "auto", *, precision: str = "int8") -> firmware_ref.Stream:
        """A fresh stream. `auto` is the fastest engine that works on this machine."""
        return open_stream(self.graph(precision), engine)

    def streams(
        self,
        count: int,
        engine: str = "native",
        *,
        precision: str = "int8",
        threads: int | None = None,
    ) -> Streams:
        """`count` independent streams that advance together, on `native` or `torch`."""
        from edge_lstm.engines.batch import open_streams

        return open_streams(self.graph(precision), count, engine, threads)

    def with_threshold(
        self,
        score: float | None = None,
        *,
        budget: str | None = None,
        false_alarm_rate: float | None = None,
    ) -> Self:
        """A detector that alarms above `score`, or keeps to a `budget` of false episodes such as
        "1/week", or alarms on that share of normal rows."""
        from edge_lstm.tasks.anomaly.threshold import moved

        return moved(self, score, budget=budget, false_alarm_rate=false_alarm_rate)
