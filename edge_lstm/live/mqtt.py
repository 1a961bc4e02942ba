"""A connection to an MQTT broker, retried for as long as it is lost."""

from __future__ import annotations

import logging
import os
import socket
import threading
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit

from edge_lstm.optional import optional_module
from firmware_ref import EdgeLstmError

LONGEST_RETRY_SECONDS = 4
_log = logging.getLogger(__name__)


def paho() -> Any:
    return optional_module("paho.mqtt.client", "MQTT", "paho-mqtt")


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    topic: str
    tls: bool

    @classmethod
    def parse(cls, text: str) -> Address:
        try:
            url = urlsplit(text, allow_fragments=False)
            if "@" in url.netloc:
                raise EdgeLstmError(
                    "give credentials in EDGE_LSTM_MQTT_USERNAME "
                    "and EDGE_LSTM_MQTT_PASSWORD, not in the address"
                )
            if not url.hostname:
                raise ValueError("it should read mqtt://HOST[:PORT]/TOPIC")
            tls = url.scheme == "mqtts"
            return cls(
                url.hostname, url.port or (8883 if tls else 1883), unquote(url.path[1:]), tls
            )
        except EdgeLstmError:
            raise
        except ValueError as error:
            raise EdgeLstmError(f"cannot use {text}: {error}") from error

    @property
    def broker(self) -> str:
        return f"{self.host}:{self.port}"


class Connection:
    """The `on_` methods run in the network thread. With a `session`, the broker keeps its queue."""

    def __init__(self, address: Address, session: str = "") -> None:
        self.address, self.connected = address, threading.Event()
        self.refusal: str | None = None
        self._ever_connected = self._outage_reported = False
        self.client = client = self.new_client(session, clean=not session)
        client.reconnect_delay_set(1, LONGEST_RETRY_SECONDS)
        client.on_connect = self._on_connack
        client.on_connect_fail = client.on_disconnect = self.on_lost
        # Acknowledgements are tiny, and the broker sends no more until it has them.
        client.on_socket_open = lambda _client, _data, opened: opened.setsockopt(
            socket.IPPROTO_TCP, socket.TCP_NODELAY, 1
        )

    def new_client(self, name: str, *, clean: bool) -> Any:
        version = paho().CallbackAPIVersion.VERSION2
        client = paho().Client(version, name, clean_session=clean, manual_ack=True)
        if self.address.tls:
            try:
                client.tls_set(os.environ.get("EDGE_LSTM_MQTT_CAFILE"))
            except OSError as error:
                raise EdgeLstmError(f"cannot use EDGE_LSTM_MQTT_CAFILE: {error}") from error
        if username := os.environ.get("EDGE_LSTM_MQTT_USERNAME"):
            client.username_pw_set(username, os.environ.get("EDGE_LSTM_MQTT_PASSWORD"))
        return client

    def start(self) -> None:
        self.client.connect_async(self.address.host, self.address.port)
        self.client.loop_start()

    def _on_connack(self, _client: Any, _data: Any, flags: Any, reason: Any, _extra: Any) -> None:
        if reason.is_failure:
            if not self._ever_connected and reason != "Server unavailable":
                self.refusal = str(reason)
            return
        level = logging.WARNING if self._outage_reported else logging.INFO
        _log.log(level, "connected to %s", self.address.broker)
        self._ever_connected, self._outage_reported = True, False
        self.on_connected(resumed=flags.session_present)

    def on_connected(self, *, resumed: bool) -> None:
        self.connected.set()

    def on_lost(self, *_details: Any) -> None:
        self.connected.clear()
        if not self._outage_reported and not self.refusal:
            _log.warning(
                "no connection to %s (is it up, and its certificate trusted?); retrying",
                self.address.broker,
            )
        self._outage_reported = True

    def check(self) -> None:
        """Wrong credentials at the start are a mistake to fix, not an outage to wait out."""
        if self.refusal:
            raise EdgeLstmError(f"{self.address.host} refused the connection: {self.refusal}")

    def close(self) -> None:
        self._outage_reported = True
        self.client.disconnect()
        self.client.loop_stop()
