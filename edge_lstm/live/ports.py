"""Lines from a pipe or a serial port."""

from __future__ import annotations

import logging
import os
import select
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from edge_lstm.data.lines import CHUNK, LineSplitter
from edge_lstm.live.signals import StopSignals
from edge_lstm.live.tally import Tally
from edge_lstm.optional import optional_module

_RETRY_SECONDS = 1.0
_IDLE_SECONDS = 1.0
_POLL_SECONDS = 0.2
_ADAPTER_SECONDS = 0.03  # USB adapters hold bytes back for up to 16 ms
_log = logging.getLogger(__name__)


def piped_lines(pipe: int | Path, signals: StopSignals) -> Iterator[list[str]]:
    """Whatever has arrived: one line of a live feed, thousands of a replay, or none."""
    splitter = LineSplitter()
    with signals.interruptible():  # a named pipe opens only once it has a writer
        file = open(pipe, "rb", buffering=0, closefd=isinstance(pipe, Path))  # noqa: SIM115
    with file:
        while True:
            with signals.interruptible():
                # Windows can wait only on sockets.
                ready = os.name != "posix" or select.select([file], [], [], _IDLE_SECONDS)[0]
                chunk = os.read(file.fileno(), CHUNK) if ready else None
            yield [] if chunk is None else splitter.feed(chunk, last=not chunk)
            if chunk == b"":
                return


def serial_lines(device: str, baud: int, tally: Tally) -> Iterator[list[str]]:
    serial, lost = optional_module("serial", "a serial port", "pyserial"), False
    while True:
        try:
            with serial.Serial(device, baud, timeout=_POLL_SECONDS) as port:
                # 21.5 joined midway reads as 1.5, so only a silence shows that a line starts here.
                time.sleep(_ADAPTER_SECONDS + 30 / baud)
                midway = port.in_waiting > 0
                _log.log(logging.WARNING if lost else logging.INFO, "reading %s", device)
                lost = False
                yield from _whole_lines(port, tally, midway=midway)
        except OSError as error:
            if not lost:
                _log.warning("cannot read %s (%s); retrying", device, error)
            lost = True
        yield []
        time.sleep(_RETRY_SECONDS)


def _whole_lines(port: Any, tally: Tally, *, midway: bool) -> Iterator[list[str]]:
    splitter, first = LineSplitter("utf_8"), True
    while True:
        lines = splitter.feed(port.read(port.in_waiting or 1))
        # An adapter may hold the tail of a line past the silence, but no reading starts so.
        if first and lines and (midway or lines[0].startswith((".", ","))):
            tally.pass_over(repr(lines.pop(0)[:40]), "it was under way as the port opened")
            first = False
        first = first and not lines
        yield lines
