"""The model that users hold: `firmware_ref`'s, with every engine behind `stream`."""

from __future__ import annotations

import firmware_ref
from edge_lstm.engines import open_stream


class Model(firmware_ref.Model):
    def stream(self, engine: str = "auto", *, precision: str = "int8") -> firmware_ref.Stream:
        """A fresh stream. `auto` is the fastest engine that works on this machine."""
        return open_stream(self.graph(precision), engine)
