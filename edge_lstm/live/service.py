"""The loop that is left running."""

from __future__ import annotations

import logging
import os
import re
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from edge_lstm.data import log, names, sequences
from edge_lstm.data.columns import Records, Request
from edge_lstm.data.lines import file_lines
from edge_lstm.data.options import ReadOptions
from edge_lstm.data.series import options_for, sequence_column
from edge_lstm.data.text import TextReader
from edge_lstm.live.follow import Follower
from edge_lstm.live.formats import Formatter
from edge_lstm.live.ports import piped_lines, serial_lines
from edge_lstm.live.tracks import MAX_KEYS, Tracks
from firmware_ref import EdgeLstmError, Model, Stream

_MQTT = ("mqtt://", "mqtts://")
_SERIAL = re.compile(r"/dev/(tty.+|serial.*|cu\..+|pts/\d+)|COM\d+")
_BLOCK_ROWS = 1 << 13
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Service:
    source: str = "-"
    follow: bool = False
    baud: int | None = None
    output: str = "-"
    style: str = "json"
    key: str | None = None
    state: Path | None = None
    save_every: float = 300.0  # seconds; rare enough to spare an SD card
    read: ReadOptions = field(default_factory=ReadOptions)


class _Stopped(BaseException):
    pass


class _Signals:
    """A signal stops the wait for input at once, but lets work in hand finish."""

    def __init__(self) -> None:
        self.received, self._waiting = False, False

    def _handle(self, *_: Any) -> None:
        impatient, self.received = self.received, True
        if self._waiting or impatient:
            raise _Stopped

    @contextmanager
    def installed(self) -> Iterator[None]:
        previous = {n: signal.signal(n, self._handle) for n in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def until_stopped(self, items: Iterable[Any]) -> Iterator[Any]:
        iterator = iter(items)
        try:
            while True:
                self._waiting = True
                if self.received:
                    return
                item = next(iterator)
                self._waiting = False
                yield item
        except (StopIteration, _Stopped):
            return
        finally:
            self._waiting = False


class _Session:
    def __init__(
        self, model: Model, stream: Stream, service: Service, write: Callable[[list[str]], None]
    ) -> None:
        self._service, self._write = service, write
        self.tracks, self._formatter = (
            Tracks(model, stream),
            Formatter(model, service.style, service.key),
        )
        texts: list[Any] = [service.key] * bool(service.key) + [sequence_column(model)] * (
            model.task == "classify"
        )
        self.request = Request(
            model.inputs, tuple(texts), options_for(model, service.read), keep_stamps=True
        )
        self.reader = TextReader(self.request, self.report)
        self.rows = self.faults = 0
        self.bookmark = (
            self.tracks.load(service.state) if service.state and service.state.exists() else {}
        )
        self._saved_rows, self._saved_at = -1, time.monotonic()

    def report(self, line: int | None, problem: str) -> None:
        self.faults += 1
        if (
            self.faults <= 20 or self.faults % 1000 == 0
        ):  # a broken sensor must not fill the journal
            where = f"line {line}" if line else "a reading"
            _log.warning("passed over %s: %s (%d so far)", where, problem, self.faults)

    def take(self, records: Records) -> None:
        if not len(records):
            return
        has_key = bool(self._service.key)
        by_sequence = len(records.texts) > has_key and bool(records.texts[-1][0])
        keys = records.texts[0] if has_key else None
        if keys is None:
            results, warming = self.tracks.advance("", records, by_sequence)
        else:
            results = np.zeros((len(records), self.tracks.outputs), np.float32)
            warming, kept = np.zeros((2, len(records)), bool)
            order = np.argsort(keys, kind="stable")
            for rows in np.split(order, np.flatnonzero(keys[order][1:] != keys[order][:-1]) + 1):
                if (key := keys[rows[0]]) and self.tracks.admits(key):
                    results[rows], warming[rows] = self.tracks.advance(
                        key, records[rows], by_sequence
                    )
                    kept[rows] = True
                else:
                    self.report(
                        None,
                        f"{key[:40]!r} is past the limit of {MAX_KEYS:,} keys"
                        if key
                        else "it has no key",
                    )
            records, results, warming, keys = (
                records[kept],
                results[kept],
                warming[kept],
                keys[kept],
            )
        self.rows += len(records)
        self._write(self._formatter.lines(results, records.stamps, keys, warming))

    def save(self, *, only_if_due: bool) -> None:
        """Always after the results have gone out: a crash can repeat a reading, not skip one."""
        due = not only_if_due or time.monotonic() - self._saved_at >= self._service.save_every
        if self._service.state and due and self.rows != self._saved_rows:
            self._saved_at = time.monotonic()
            self.tracks.save(self._service.state, self.bookmark)
            self._saved_rows = self.rows

    def from_lines(self, lines: list[str], *, last: bool = False) -> bool:
        """Whether the lines were understood, rather than kept until more come."""
        records = self.reader.feed(lines, last=last) if lines or last else None
        if records is None or self.reader.columns is None:
            return False
        if self.reader.columns.sensor is not None or (not self.rows and log.newest_first(records)):
            raise EdgeLstmError(
                "rows that come newest first, or one sensor to a row, can be read only from a "
                "finished file; for many alike sensors, use --key"
            )
        self.take(records)
        return True


def _print(lines: list[str]) -> None:
    if lines:
        sys.stdout.write("\n".join(lines) + "\n")
        sys.stdout.flush()


def _needs_reading_whole(path: Path, request: Request) -> bool:
    if path.suffix.lower() in log.PARQUET_SUFFIXES + log.EXCEL_SUFFIXES or sequences.is_ts_file(
        path
    ):
        return True
    reader = TextReader(request, lambda *_: None)
    records = reader.feed(next(file_lines(path))[:2000])
    long_form = reader.columns is not None and reader.columns.sensor is not None
    return long_form or (records is not None and log.newest_first(records))


def _lines(
    service: Service, session: _Session, model: Model, stack: ExitStack
) -> Iterable[list[str]]:
    source = service.source
    if source.lower().startswith(_MQTT):
        from edge_lstm.live.mqtt import Broker, Subscriber

        subscriber = Subscriber(
            source, model.inputs if names.folded(service.key or "") == "topic" else None
        )
        if service.output != "-" and subscriber.hears(Broker(service.output)):
            raise EdgeLstmError("the results would come back in as readings; choose another topic")
        subscriber.start()
        stack.callback(subscriber.close)
        return subscriber
    if service.baud or _SERIAL.fullmatch(source):
        return serial_lines(source, service.baud or 115_200)
    if source == "-":
        return piped_lines(sys.stdin.fileno())
    path = Path(source)
    if path.is_fifo() or path.is_char_device():
        return piped_lines(stack.enter_context(path.open("rb")).fileno())
    if service.follow:
        session.reader.feed(list(session.bookmark.get("head", ())))
        return Follower(path, session.bookmark.get("position"))
    return file_lines(path)


def serve(model: Model, stream: Stream, service: Service) -> None:
    """Returns at the end of the input, on SIGTERM or Ctrl-C, or when the output pipe closes."""
    signals = _Signals()
    with ExitStack() as stack:
        write = _print
        if service.output != "-":
            if not service.output.lower().startswith(_MQTT):
                raise EdgeLstmError("--to takes mqtt://HOST/TOPIC; for a file, redirect the output")
            from edge_lstm.live.mqtt import Publisher

            publisher = Publisher(service.output)
            publisher.start()
            stack.callback(publisher.close)
            write = publisher.write
        session = _Session(model, stream, service, write)
        session.save(only_if_due=False)  # an unwritable path should fail now, not hours later
        stack.enter_context(signals.installed())
        try:
            _run(session, service, signals, lambda: _lines(service, session, model, stack))
        except (BrokenPipeError, _Stopped):
            # These results may not have gone out, so the state must not move past them.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return
        session.save(only_if_due=False)
    if session.faults and not session.rows:
        raise EdgeLstmError(f"none of {session.faults:,} line(s) could be read")
    if session.faults:
        _log.warning(
            "%s readings taken, %s passed over", f"{session.rows:,}", f"{session.faults:,}"
        )


def _run(
    session: _Session,
    service: Service,
    signals: _Signals,
    open_lines: Callable[[], Iterable[list[str]]],
) -> None:
    path = Path(service.source)
    if path.is_file() and not service.follow and _needs_reading_whole(path, session.request):
        records = log.read_log(path, session.request).records
        for start in signals.until_stopped(range(0, len(records), _BLOCK_ROWS)):
            session.take(records[start : start + _BLOCK_ROWS])
        return
    source, pending = open_lines(), False
    for lines in signals.until_stopped(source):
        understood = session.from_lines(lines)
        pending = not understood and (pending or any(map(str.strip, lines)))
        if understood and isinstance(source, Follower):
            session.bookmark = {"position": source.position, "head": session.reader.head}
        try:
            session.save(only_if_due=True)
        except EdgeLstmError as error:  # a full card should not also stop the results
            _log.warning("%s", error)
    if pending and not signals.received:
        session.from_lines([], last=True)
