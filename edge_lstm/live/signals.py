"""Stopping on SIGTERM or Ctrl-C between batches, never inside one."""

from __future__ import annotations

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Interrupted(BaseException):
    """The first signal during a wait that allows it, or a second signal anywhere."""


class StopSignals:
    def __init__(self) -> None:
        self.received = self._interruptible = False

    def _handle(self, *_: Any) -> None:
        repeated, self.received = self.received, True
        if self._interruptible or repeated:
            raise Interrupted

    @contextmanager
    def installed(self) -> Iterator[None]:
        previous = {n: signal.signal(n, self._handle) for n in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Around a call that may block for ever."""
        self._interruptible = True
        try:
            if self.received:
                raise Interrupted
            yield
        finally:
            self._interruptible = False
