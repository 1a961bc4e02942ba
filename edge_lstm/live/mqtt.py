"""Readings from an MQTT broker, and results to one."""

from __future__ import annotations

import json
import logging
import os
import queue
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from edge_lstm.data.lines import MAX_LINE
from edge_lstm.optional import optional_module
from firmware_ref import EdgeLstmError

_MOST_WAITING = 10_000  # messages, in either direction
_log = logging.getLogger(__name__)


class Broker:
    """A connection that is retried for as long as it is lost."""

    def __init__(self, address: str) -> None:
        url = urlsplit(address, allow_fragments=False)
        if "@" in url.netloc:
            raise EdgeLstmError(
                "give credentials in EDGE_LSTM_MQTT_USERNAME "
                "and EDGE_LSTM_MQTT_PASSWORD, not in the address"
            )
        self._paho = optional_module("paho.mqtt.client", "MQTT", "paho-mqtt")
        self.client = client = self._paho.Client(self._paho.CallbackAPIVersion.VERSION2)
        self.topic, self._reported = unquote(url.path[1:]), False
        self._refusal: str | None = None
        self._ever_connected = False
        try:
            self.place = url.hostname, url.port or (8883 if url.scheme == "mqtts" else 1883)
            if not url.hostname or not self.topic:
                raise ValueError("it should read mqtt://HOST[:PORT]/TOPIC")
            if url.scheme == "mqtts":
                client.tls_set(os.environ.get("EDGE_LSTM_MQTT_CAFILE"))
        except (ValueError, OSError) as error:
            raise EdgeLstmError(f"cannot use {address}: {error}") from error
        if username := os.environ.get("EDGE_LSTM_MQTT_USERNAME"):
            client.username_pw_set(username, os.environ.get("EDGE_LSTM_MQTT_PASSWORD"))
        client.reconnect_delay_set(1, 30)
        client.max_queued_messages_set(_MOST_WAITING)
        client.on_connect = self._connected
        client.on_connect_fail = client.on_disconnect = self._lost

    def start(self) -> None:
        self.client.connect_async(*self.place)
        self.client.loop_start()

    def _connected(
        self, _client: Any, _data: Any, _flags: Any, reason: Any, _properties: Any
    ) -> None:
        if reason.is_failure:
            self._refusal = None if self._ever_connected else str(reason)
            return
        self._ready()
        _log.log(
            logging.WARNING if self._reported else logging.INFO, "connected to %s:%d", *self.place
        )
        self._ever_connected, self._reported = True, False

    def _ready(self) -> None:
        """Called on each connection."""

    def _lost(self, *_details: Any) -> None:
        if not self._reported and not self._refusal:
            _log.warning(
                "no connection to %s:%d (is it up, and its certificate trusted?); retrying",
                *self.place,
            )
        self._reported = True

    def check(self) -> None:
        """Wrong credentials at the start are a mistake to fix, not an outage to wait out."""
        if self._refusal:
            raise EdgeLstmError(f"{self.place[0]} refused the connection: {self._refusal}")

    def close(self) -> None:
        self._reported = True
        self.client.disconnect()
        self.client.loop_stop()


class Subscriber(Broker):
    """With `names`, each message becomes a JSON object that also holds its `topic`."""

    def __init__(self, address: str, names: Sequence[str] | None) -> None:
        super().__init__(address)
        self._names, self._messages = names, queue.Queue[str](_MOST_WAITING)
        self.client.on_message, self.client.on_subscribe = self._received, self._subscribed

    def hears(self, publisher: Broker) -> bool:
        return self.place == publisher.place and bool(
            self._paho.topic_matches_sub(self.topic, publisher.topic)
        )

    def _ready(self) -> None:
        try:
            self.client.subscribe(self.topic, qos=1)
        except ValueError as error:
            self._refusal = str(error)

    def _subscribed(
        self, _client: Any, _data: Any, _number: int, reasons: Any, _properties: Any
    ) -> None:
        if reasons[0].is_failure:
            self._refusal = f"{reasons[0]} for {self.topic}"
        else:
            _log.info("listening to %s", self.topic)

    def _received(self, _client: Any, _data: Any, message: Any) -> None:
        if message.retain:  # an old reading, which every reconnection would repeat
            return
        text = message.payload[: MAX_LINE + 1].decode(errors="replace").strip()
        is_object = text.startswith("{")
        for line in [" ".join(text.splitlines())] if is_object else text.splitlines():
            if self._names is not None and is_object:
                line = f'{{"topic": {json.dumps(message.topic)}, {line[1:]}'
            elif self._names is not None and len(cells := line.split(",")) == len(self._names):
                line = json.dumps(
                    {"topic": message.topic, **dict(zip(self._names, cells, strict=True))}
                )
            try:
                self._messages.put(line, timeout=10)
            except queue.Full:
                _log.warning("a message was dropped, since results are not being taken")

    def __iter__(self) -> Iterator[list[str]]:
        while True:
            lines = []
            with suppress(queue.Empty):
                lines.append(self._messages.get(timeout=0.5))
                lines += [self._messages.get_nowait() for _ in range(self._messages.qsize())]
            self.check()
            yield lines


class Publisher(Broker):
    def __init__(self, address: str) -> None:
        super().__init__(address)
        if set("+#") & set(self.topic):
            raise EdgeLstmError(f"results cannot go to a topic with a wildcard: {self.topic}")
        self._latest: Any = None
        self._acknowledged = 0
        self.client.on_publish = lambda _client, _data, number, *_: setattr(
            self, "_acknowledged", number
        )

    def write(self, lines: list[str]) -> None:
        for line in lines:
            self.check()
            sent = self.client.publish(self.topic, line, qos=1)
            if sent.rc == self._paho.MQTT_ERR_QUEUE_SIZE and self._drained():
                sent = self.client.publish(self.topic, line, qos=1)
            if sent.rc == self._paho.MQTT_ERR_QUEUE_SIZE:
                _log.warning("a result was dropped: %d are waiting for the broker", _MOST_WAITING)
            else:
                self._latest = sent

    def _drained(self, seconds: float = 10) -> bool:
        """Waits for what was sent to arrive, unless the broker is known to be down."""
        deadline = time.monotonic() + seconds
        while self._latest and not self._confirmed() and time.monotonic() < deadline:
            self.check()
            if self._reported:
                return False
            time.sleep(0.01)
        return not self._latest or self._confirmed()

    def _confirmed(self) -> bool:
        return bool(self._acknowledged == self._latest.mid)

    def close(self) -> None:
        try:
            if not self._drained():
                _log.warning("some results did not reach the broker")
        finally:
            super().close()
