"""Readings from an MQTT broker, in a session that outlives connections and restarts."""

from __future__ import annotations

import hashlib
import logging
import queue
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from edge_lstm.data.lines import MAX_LINE
from edge_lstm.live.mqtt import Address, Connection
from edge_lstm.live.readings import Readings, merged
from edge_lstm.live.sources import Source
from edge_lstm.live.tally import Tally
from edge_lstm.live.topics import TopicReader

_MAX_QUEUED = 100_000  # messages at QoS 0; the broker limits the others
_MAX_BATCH = 500  # messages
_REMEMBERED = 1000  # messages, besides those whose acknowledgement may not have arrived
_POLL_SECONDS = 0.2
_log = logging.getLogger(__name__)


class _Message(NamedTuple):
    topic: str
    payload: bytes
    packet_id: int  # 0 at QoS 0, which is neither acknowledged nor sent again
    resent: bool
    connection: int


class _Session(Connection):
    """Queues messages for the main thread, and acknowledges none by itself."""

    def __init__(
        self, address: Address, name: str, filters: Sequence[str], former: Sequence[str]
    ) -> None:
        super().__init__(address, name)
        self.messages = queue.SimpleQueue[_Message]()
        self.number = 0  # of the connection
        self.overflows = self.restarts = 0  # messages dropped; times the broker had no session
        self._filters, self.subscribed = list(filters), list(former)
        self.client.on_message, self.client.on_subscribe = self._on_message, self._on_subscribed
        self.client.on_unsubscribe = self._on_unsubscribed
        self._asked: tuple[int, _Message] | None = None
        self._answered = 0

    def on_connected(self, *, resumed: bool) -> None:
        self.restarts += bool(self.subscribed) and not resumed
        if unwanted := [name for name in self.subscribed if name not in self._filters]:
            self.client.unsubscribe(unwanted)
        try:
            self.client.subscribe([(name, 1) for name in self._filters])
        except ValueError as error:
            self.refusal = str(error)
        super().on_connected(resumed=resumed)

    def on_lost(self, *details: Any) -> None:
        self.number += 1
        super().on_lost(*details)

    def _on_subscribed(self, _client: Any, _data: Any, _id: int, reasons: Any, _extra: Any) -> None:
        self.subscribed = self._filters
        for name, reason in zip(self._filters, reasons, strict=False):
            if reason.is_failure:
                self.refusal = f"{reason} for {name}"
        if not self.refusal:
            _log.info("listening to %s", ", ".join(self._filters))

    def _on_message(self, _client: Any, _data: Any, message: Any) -> None:
        if not message.qos and self.messages.qsize() >= _MAX_QUEUED:
            self.overflows += 1
            return
        # A retained message is an old reading, which every reconnection would repeat.
        payload = b"" if message.retain else message.payload[: MAX_LINE + 1]
        packet_id = message.mid if message.qos else 0
        self.messages.put(_Message(message.topic, payload, packet_id, message.dup, self.number))

    def _on_unsubscribed(self, _client: Any, _data: Any, request: int, *_details: Any) -> None:
        self._answered = request

    def confirmed(self, acknowledged: _Message) -> _Message | None:
        """A message whose acknowledgement the broker has read, if an earlier call has found one.

        Nothing answers an acknowledgement. But a broker reads in order, so the answer to a later
        request will do, and leaving a topic that was never joined is a harmless one.
        """
        if self._asked is None or self._asked[1].connection != self.number:
            self._asked = self.client.unsubscribe("edge-lstm/none")[1], acknowledged
        elif self._asked[0] == self._answered:
            message, self._asked = self._asked[1], None
            return message
        return None

    def discard(self, name: str) -> None:
        """Or the broker would queue messages for ever. A clean connection ends a session."""
        with suppress(OSError):
            client = self.new_client(name, clean=True)
            client.connect(self.address.host, self.address.port)
            client.loop(1)
            client.disconnect()


class Subscriber(Source):
    """With `durable`, the session stays with the broker for the next process."""

    endless = can_pause = is_live = needs_journal = True

    def __init__(
        self, address: Address, reader: TopicReader, tally: Tally, *, durable: bool
    ) -> None:
        self._address, self._reader, self._tally, self._durable = address, reader, tally, durable
        self.key = reader.key
        self._name = f"edgelstm{secrets.token_hex(7)}"  # every broker allows 23 letters and digits
        self._subscribed: list[str] = []
        self._session: _Session | None = None
        self._received: dict[int, str] = {}  # the digests of recent messages, by packet id
        self._unacknowledged: list[_Message] = []
        self._changes: dict[str, Any] = {}

    def __iter__(self) -> Iterator[list[Readings]]:
        session = _Session(self._address, self._name, self._reader.filters, self._subscribed)
        self._session, overflows, restarts = session, 0, 0
        session.start()
        while True:
            messages = []
            with suppress(queue.Empty):
                messages.append(session.messages.get(timeout=_POLL_SECONDS))
                while len(messages) < _MAX_BATCH:
                    messages.append(session.messages.get_nowait())
            session.check()
            if dropped := session.overflows - overflows:
                overflows += dropped
                self._tally.lose(dropped, "they came faster than results could be delivered")
            if session.restarts > restarts:
                restarts += 1
                self._tally.lose_some(
                    f"{self._address.broker} did not keep the session (is its persistence on?); "
                    "any readings published while there was no connection are lost"
                )
            if self._subscribed != session.subscribed:
                self._subscribed = self._changes["topics"] = session.subscribed
            yield merged([part for message in messages for part in self._read(message)])

    def _read(self, message: _Message) -> list[Readings]:
        repeated = False
        if message.packet_id:
            self._unacknowledged.append(message)
            content = message.topic.encode() + b"\0" + message.payload
            digest = hashlib.blake2b(content, digest_size=8).hexdigest()
            if message.resent and self._received.get(message.packet_id) == digest:
                return []  # the broker missed our acknowledgement
            repeated = digest in self._received.values()
            self._remember(message.packet_id, digest)
            self._changes.setdefault("received", []).append((message.packet_id, digest))
        text = message.payload.decode(errors="replace").strip()
        return self._reader.read(message.topic, text, repeated=repeated) if text else []

    def _remember(self, packet_id: int, digest: str) -> None:
        self._received.pop(packet_id, None)
        self._received[packet_id] = digest

    def bookmark(self) -> dict[str, Any]:
        return {
            "session": self._name,
            "topics": self._subscribed,
            "received": list(self._received.items()),
            "rows": self._reader.rows.bookmark(),
        }

    def bookmark_changes(self) -> dict[str, Any]:
        changes, self._changes = self._changes, {}
        return changes | ({"rows": rows} if (rows := self._reader.rows.changes()) else {})

    def restore(self, bookmark: Mapping[str, Any]) -> None:
        self._name = bookmark.get("session", self._name)
        self._subscribed = bookmark.get("topics", self._subscribed)
        for packet_id, digest in bookmark.get("received", ()):
            self._remember(packet_id, digest)
        self._reader.rows.restore(bookmark.get("rows", {}))

    @property
    def unacknowledged(self) -> bool:
        return bool(self._unacknowledged)

    def acknowledge(self) -> None:
        messages, self._unacknowledged, session = self._unacknowledged, [], self._session
        if session is None:
            return
        # An id from an earlier connection may now mean another message. If not, it will come again.
        current = [message for message in messages if message.connection == session.number]
        for message in current:
            session.client.ack(message.packet_id, 1)
        crowded = len(self._received) > 1.5 * _REMEMBERED
        if current and crowded and (confirmed := session.confirmed(current[-1])):
            self._forget_up_to(confirmed.packet_id)

    def _forget_up_to(self, last_id: int) -> None:
        if last_id not in self._received:
            return
        for packet_id in list(self._received)[:-_REMEMBERED]:
            del self._received[packet_id]
            if packet_id == last_id:
                break

    def close(self) -> None:
        if self._session:
            reachable = self._session.connected.is_set()
            self._session.close()
            queued = [self._session.messages.get() for _ in range(self._session.messages.qsize())]
            if lost := sum(bool(m.payload) and not (m.packet_id and self._durable) for m in queued):
                self._tally.lose(lost, "they were still queued at the end")
            if reachable and not self._durable:
                self._session.discard(self._name)
