"""`stream` under kill -9, broker restarts and log rotations, against an unbroken run."""

from __future__ import annotations

import gzip
import json
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion

from benchmarks.common import record

FEEDS = ("followed log", "MQTT with times", "MQTT, bare numbers")
_COMMAND = sys.executable, "-m", "edge_lstm"
_HEADER = "time,temp\n"


def _wait_for(condition: Callable[[], object], seconds: float = 60) -> bool:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return bool(condition())


def _rows(count: int) -> list[tuple[str, str]]:
    """Hourly. With this many digits, a step too many or too few shows in the answers."""
    hours = np.arange(count)
    noise = np.random.default_rng(0).normal(0, 0.3, count)
    times = (np.datetime64("2024-01-05T00:00") + 60 * hours).astype(str)
    temps = 20 + 4 * np.sin(hours * 2 * np.pi / 24) + noise
    return [(stamp, f"{temp:.5f}") for stamp, temp in zip(times, temps, strict=True)]


class _Process:
    def __init__(self, command: list[Any], messages: Path, ready: str) -> None:
        self._command, self._messages, self._ready = command, messages, ready

    def start(self) -> None:
        with self._messages.open("w") as messages:
            self._process = subprocess.Popen(self._command, stderr=messages)

    def wait_until_ready(self) -> None:
        if not _wait_for(lambda: self._ready in self._messages.read_text()):
            raise SystemExit(f"{self._command[0]} did not start: {self._messages.read_text()}")

    def stop(self, *, kill: bool = True) -> None:
        self._process.kill() if kill else self._process.terminate()
        self._process.wait()


class _Log:
    def __init__(self, path: Path) -> None:
        self._path, self.rotations = path, 0
        self.write(_HEADER)

    def write(self, text: str) -> None:
        with self._path.open("a") as file:
            file.write(text)

    def rotate(self) -> None:
        """By turns: rename, copy and truncate, and rename and gzip."""
        for number in range(self.rotations, 0, -1):
            for ending in ("", ".gz"):
                if (older := Path(f"{self._path}.{number}{ending}")).exists():
                    older.rename(f"{self._path}.{number + 1}{ending}")
        newest = Path(f"{self._path}.1")
        if self.rotations % 3 == 1:
            shutil.copy(self._path, newest)
            self._path.write_text("")
        else:
            self._path.rename(newest)
        self.write(_HEADER)
        if self.rotations % 3 == 2:
            Path(f"{newest}.gz").write_bytes(gzip.compress(newest.read_bytes()))
            newest.unlink()
        self.rotations += 1


class _Peer:
    """The sensor, and whoever listens to the results."""

    def __init__(self, port: int) -> None:
        self.answers: list[str] = []
        self._sent, self._acknowledged, subscribed = 0, list[int](), list[bool]()
        self.client = client = paho.Client(CallbackAPIVersion.VERSION2, "peer", clean_session=False)
        client.on_message = lambda _c, _d, message: self.answers.append(message.payload.decode())
        client.on_publish = lambda _c, _d, number, *_: self._acknowledged.append(number)
        client.on_subscribe = lambda *_: subscribed.append(True)
        client.reconnect_delay_set(1, 1)
        client.connect("127.0.0.1", port)
        client.subscribe("results", 1)
        client.loop_start()
        _wait_for(lambda: subscribed)

    def send(self, payloads: list[str]) -> None:
        self.wait_until_sent()  # or these could overtake the ones that it resends
        for payload in payloads:
            self.client.publish("readings", payload, 1)
        self._sent += len(payloads)

    def wait_until_sent(self) -> None:
        _wait_for(lambda: self.client.is_connected() and len(self._acknowledged) >= self._sent)

    def close(self) -> None:
        self.client.disconnect()
        self.client.loop_stop()


def _broker(folder: Path) -> tuple[_Process, int]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    (folder / "broker.conf").write_text(
        f"user root\nlistener {port} 127.0.0.1\nallow_anonymous true\nmax_queued_messages 1000000\n"
        f"persistence true\npersistence_location {folder}/\n"
    )
    program = shutil.which("mosquitto") or "/usr/sbin/mosquitto"
    return _Process([program, "-c", folder / "broker.conf"], folder / "broker.txt", "running"), port


def fault_run(
    model: Path, feed: str, folder: Path, *, readings: int, rounds: int
) -> dict[str, Any]:
    """Each round sends a share of the readings, and breaks something while they are in flight."""
    rows, rng = _rows(readings), np.random.default_rng(0)
    followed, timed = feed == FEEDS[0], feed != FEEDS[2]
    texts = [json.dumps({"time": t, "temp": float(x)}) if timed else x for t, x in rows]
    unbroken = subprocess.run(
        [*_COMMAND, "stream", model],
        input="\n".join(texts),
        capture_output=True,
        text=True,
        check=True,
    ).stdout.splitlines()

    (broker, port), log = _broker(folder), _Log(folder / "log.csv")
    address = f"mqtt://127.0.0.1:{port}"
    source = [folder / "log.csv", "--follow"] if followed else [f"{address}/readings"]
    options = ["--to", f"{address}/results", "--state", folder / "state", "--save-every", "2"]
    ready = "connected to" if followed else "listening to"
    service = _Process([*_COMMAND, "stream", model, *source, *options], folder / "said.txt", ready)
    faults = Counter[str]()
    with ExitStack() as stack:
        for process in (broker, service):
            process.start()
            stack.callback(process.stop)
            process.wait_until_ready()
        stack.callback((peer := _Peer(port)).close)
        for number, share in enumerate(np.array_split(np.arange(readings), rounds)):
            answered = len(peer.answers)
            if followed:
                for part in np.array_split(share, 3):
                    log.write("".join(",".join(rows[k]) + "\n" for k in part))
                    if rng.random() < 0.5:
                        log.rotate()
            else:
                peer.send([texts[k] for k in share])
            _wait_for(lambda answered=answered: len(peer.answers) > answered)  # type: ignore[misc]
            time.sleep(rng.uniform(0, len(share) / 3000))
            if restart := number % 3 > 0:
                if not timed:  # a bare number that its sensor sends twice is two readings
                    peer.wait_until_sent()
                broker.stop(kill=False)
                faults["broker restarts"] += 1
            if number % 3 < 2:
                service.stop()
                service.start()
                faults["kill -9"] += 1
            if restart:
                broker.start()
                broker.wait_until_ready()
        wanted, count = set(unbroken), -1
        while count < len(peer.answers):  # for as long as answers keep coming
            count = len(peer.answers)
            if _wait_for(lambda: wanted <= set(peer.answers[:]), 20):
                break
    return {
        "feed": feed,
        "readings": len(unbroken),
        **faults,
        "rotations": log.rotations,
        "unanswered": len(wanted - set(peer.answers)),
        "wrong answers": len(set(peer.answers) - wanted),
        "repeated answers": len(peer.answers) - len(unbroken),
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), []
        (folder / "room.csv").write_text(_HEADER + "\n".join(map(",".join, _rows(2000))))
        subprocess.run([*_COMMAND, "train", "room.csv", "--updates", "200"], cwd=folder, check=True)
        for number, feed in enumerate(FEEDS):
            (own := folder / str(number)).mkdir()
            rows.append(fault_run(folder / "room.elstm", feed, own, readings=100_000, rounds=60))
    record("faults", rows)


if __name__ == "__main__":
    main()
