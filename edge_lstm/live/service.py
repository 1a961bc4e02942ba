"""The options of `edge-lstm stream`, and the loop that is left running."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from edge_lstm.data.lines import file_lines
from edge_lstm.data.log import needs_reading_whole
from edge_lstm.data.options import ReadOptions
from edge_lstm.live import sources
from edge_lstm.live.formats import Formatter
from edge_lstm.live.outputs import Output, StandardOutput
from edge_lstm.live.ports import piped_lines, serial_lines
from edge_lstm.live.readings import LineParser, input_map, request_for
from edge_lstm.live.schedule import Schedule
from edge_lstm.live.sensors import Sensors
from edge_lstm.live.session import Session
from edge_lstm.live.signals import Interrupted, StopSignals
from edge_lstm.live.state_file import StateFile
from edge_lstm.live.tally import Tally
from firmware_ref import EdgeLstmError, Model, Stream

_MQTT = ("mqtt://", "mqtts://")
_SERIAL = re.compile(r"/dev/(tty.+|serial.*|cu\..+|pts/\d+)|COM\d+")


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
    maps: Sequence[str] = ()  # each INPUT=FIELD_OR_TOPIC
    known: Path | None = None  # a schedule of the known inputs
    learn: int | None = None  # steps that a detector takes as its new normal


def serve(model: Model, stream: Stream, service: Service) -> None:
    """Returns at the end of the input, on SIGTERM or Ctrl-C, or when the output pipe closes."""
    signals, tally = StopSignals(), Tally()
    with ExitStack() as stack:
        source = _source(model, service, signals, tally)
        state = stack.enter_context(closing(StateFile(service.state))) if service.state else None
        schedule = Schedule(service.known, model, service.read) if service.known else None
        session = Session(
            source=source,
            sensors=Sensors(
                model, stream, tally, service.read, schedule=schedule, count_gaps=source.endless
            ),
            formatter=Formatter(model, service.style, source.key or service.key),
            state=state,
            output=_output(service.output, signals, stack, lossless=source.can_pause),
            save_every=service.save_every,
        )
        stack.enter_context(closing(source))
        stack.enter_context(signals.installed())
        try:
            _run(session, signals, tally, service.learn)
        except BrokenPipeError:  # as under `head`; the state stays where it last was
            return
        except Interrupted:
            raise EdgeLstmError("stopped before the last results were delivered") from None


def _run(session: Session, signals: StopSignals, tally: Tally, learn: int | None) -> None:
    try:
        session.start(learn)
        for batch in session.source:
            session.take(batch)
            if signals.received:
                break
    except EdgeLstmError:
        session.output.finish()
        raise
    try:
        session.finish()
    finally:
        tally.summarize()
    if tally.passed_over and not tally.taken and not signals.received:
        raise EdgeLstmError(f"none of {tally.passed_over:,} line(s) could be read")


def _source(model: Model, service: Service, signals: StopSignals, tally: Tally) -> sources.Source:
    name, path, keyed = service.source, Path(service.source), bool(service.key)
    targets = input_map(model.inputs, service.maps)
    is_port = not name.lower().startswith(_MQTT) and bool(service.baud or _SERIAL.fullmatch(name))
    request = replace(request_for(model, targets, service.key, service.read), from_device=is_port)
    parser = LineParser(
        request, lambda line, problem: tally.pass_over(f"line {line}", problem), keyed=keyed
    )
    if name.lower().startswith(_MQTT):
        from edge_lstm.live.mqtt import Address
        from edge_lstm.live.subscriber import Subscriber
        from edge_lstm.live.topics import TopicReader

        address = Address.parse(name)
        reader = TopicReader(
            model, request, tally, topic=address.topic, targets=targets, key=service.key or None
        )
        if service.output.lower().startswith(_MQTT):
            results = Address.parse(service.output)
            if results.broker == address.broker and reader.hears(results.topic):
                raise EdgeLstmError(
                    "the results would come back in as readings; choose another topic"
                )
        return Subscriber(address, reader, tally, durable=service.state is not None)
    if is_port:
        return sources.SerialSource(serial_lines(name, service.baud or 115_200, tally), parser)
    if name == "-":
        if sys.stdin is None:
            raise EdgeLstmError("standard input is closed")
        return sources.LineSource(piped_lines(sys.stdin.fileno(), signals), parser)
    if path.is_fifo() or path.is_char_device():
        return sources.LineSource(piped_lines(path, signals), parser)
    if service.follow:
        from edge_lstm.live.follow import FollowedSource

        return FollowedSource(path, parser, tally)
    if path.is_file() and (request.optional or needs_reading_whole(path, request)):
        return sources.WholeFileSource(path, request, model, keyed=keyed)
    return sources.LineSource(file_lines(path), parser, is_live=False)


def _output(name: str, signals: StopSignals, stack: ExitStack, *, lossless: bool) -> Output:
    if name == "-":
        return StandardOutput()
    if not name.lower().startswith(_MQTT):
        raise EdgeLstmError("--to takes mqtt://HOST/TOPIC; for a file, redirect the output")
    from edge_lstm.live.mqtt import Address
    from edge_lstm.live.publisher import Publisher

    publisher = Publisher(Address.parse(name), signals, lossless=lossless)
    publisher.start()
    return stack.enter_context(closing(publisher))
