"""Results to an MQTT broker, each kept until the broker has acknowledged it."""

from __future__ import annotations

import logging
import threading
import time
from collections import deque
from itertools import islice
from typing import Any

from edge_lstm.live.mqtt import LONGEST_RETRY_SECONDS, Address, Connection
from edge_lstm.live.outputs import Output
from edge_lstm.live.signals import StopSignals
from firmware_ref import EdgeLstmError

MAX_WAITING = 10_000  # results
PATIENCE_SECONDS = 2.5 * LONGEST_RETRY_SECONDS
_STOPPING_SECONDS = 2
_WINDOW = 200  # results handed to the client at a time
_log = logging.getLogger(__name__)


class Publisher(Connection, Output):
    """With `lossless`, a full queue holds the service up. Otherwise newer results are dropped."""

    def __init__(self, address: Address, signals: StopSignals, *, lossless: bool) -> None:
        if not address.topic or set("+#") & set(address.topic):
            raise EdgeLstmError(f"results need a topic with no wildcard, not {address.topic!r}")
        super().__init__(address)
        self._signals, self._lossless = signals, lossless
        self._waiting = deque[str]()
        self._in_flight = 0  # this many of the oldest have been handed to the client
        self._progress_at = time.monotonic()
        self._changed = threading.Condition()
        self.client.on_publish = self._on_acknowledged

    def start(self) -> None:
        super().start()
        threading.Thread(target=self._send, daemon=True).start()

    def _send(self) -> None:
        """A window at a time, so that no result overtakes those resent after a reconnection."""
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting and not self._in_flight)
                window = list(islice(self._waiting, _WINDOW))
                self._in_flight = len(window)
            self.connected.wait()
            for line in window:
                self.client.publish(self.address.topic, line, qos=1)

    def _on_acknowledged(self, *_details: Any) -> None:
        with self._changed:  # a broker acknowledges in the order of arrival
            self._waiting.popleft()
            self._in_flight -= 1
            self._progress_at = time.monotonic()
            if not self._in_flight:
                self._changed.notify_all()

    def write(self, lines: list[str]) -> None:
        with self._changed:
            if not self._waiting:
                self._progress_at = time.monotonic()
            self._waiting.extend(lines)
            self._changed.notify_all()
            self.check()
            while len(self._waiting) > MAX_WAITING and not self._signals.received:
                if not self._lossless and self._stalled_for(PATIENCE_SECONDS):
                    self._drop_newest()
                else:
                    self._changed.wait(0.1)
                    self.check()

    def _drop_newest(self) -> None:
        if not self.dropped:
            _log.warning("%s results wait for the broker; newer ones are lost", f"{MAX_WAITING:,}")
        while len(self._waiting) > MAX_WAITING:
            self._waiting.pop()
            self.dropped += 1

    def _stalled_for(self, seconds: float) -> bool:
        return time.monotonic() - self._progress_at > seconds

    def delivered(self, seconds: float = 0) -> bool:
        with self._changed:
            timeout = seconds if self.connected.is_set() else 0
            return self._changed.wait_for(lambda: not self._waiting, timeout)

    def undelivered(self) -> list[str]:
        with self._changed:
            return list(self._waiting)

    def finish(self) -> None:
        with self._changed:
            while self._waiting and not self.refusal:
                if self._stalled_for(
                    _STOPPING_SECONDS if self._signals.received else PATIENCE_SECONDS
                ):
                    break
                self._changed.wait(0.1)
