"""Where results go. The MQTT output is in `publisher`."""

from __future__ import annotations

import os
import sys
from abc import ABC, abstractmethod
from contextlib import suppress

from firmware_ref import EdgeLstmError


class Output(ABC):
    dropped = 0  # results that were given up on

    @abstractmethod
    def write(self, lines: list[str]) -> None: ...

    def delivered(self, seconds: float = 0) -> bool:
        """Whether all results have arrived, waiting this long if they are on their way."""
        return True

    def undelivered(self) -> list[str]:
        """Called before each save. Every other result must outlast a power cut."""
        return []

    def finish(self) -> None:  # noqa: B027
        """Gives the last results time to arrive."""


class StandardOutput(Output):
    def __init__(self) -> None:
        if sys.stdout is None:
            raise EdgeLstmError("standard output is closed")

    def write(self, lines: list[str]) -> None:
        if not lines:
            return
        try:
            sys.stdout.write("\n".join(lines) + "\n")
            sys.stdout.flush()
        except BaseException:
            # Python would try what is left in the buffer again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise

    def undelivered(self) -> list[str]:
        with suppress(OSError):  # only a file can be synced
            os.fsync(sys.stdout.fileno())
        return []
