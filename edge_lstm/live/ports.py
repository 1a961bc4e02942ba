"""Lines from a pipe or a serial port."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Iterator

from edge_lstm.data.lines import CHUNK, LineSplitter
from edge_lstm.optional import optional_module

_RETRY_SECONDS = 1.0
_log = logging.getLogger(__name__)


def piped_lines(descriptor: int) -> Iterator[list[str]]:
    """Whatever has arrived: one line of a live feed, or thousands of a replay."""
    splitter = LineSplitter()
    while chunk := os.read(descriptor, CHUNK):
        yield splitter.feed(chunk)
    yield splitter.feed(b"", last=True)


def serial_lines(device: str, baud: int) -> Iterator[list[str]]:
    serial, lost = optional_module("serial", "a serial port", "pyserial"), False
    while True:
        splitter = LineSplitter("utf_8")  # a new one drops the half line from before a loss
        try:
            with serial.Serial(device, baud, timeout=1) as port:
                _log.log(logging.WARNING if lost else logging.INFO, "reading %s", device)
                lost = False
                while True:
                    yield splitter.feed(port.read(port.in_waiting or 1))
        except OSError as error:
            if not lost:
                _log.warning("cannot read %s (%s); retrying", device, error)
            lost = True
        yield []
        time.sleep(_RETRY_SECONDS)
