"""`edge-lstm stream` as a real process, and a real broker."""

import json
import os
import pty
import queue
import signal
import socket
import subprocess
import sys
import threading
import tty
from contextlib import contextmanager, suppress

import numpy as np
import paho.mqtt.client as paho

from tests.logs import daily_frame
from tests.tools import listening, need, wait_for

FRAME = daily_frame(300)
LINES = FRAME.to_csv(index=False).splitlines(keepends=True)


class Running:
    def __init__(self, *arguments, **settings):
        command = [sys.executable, "-m", "edge_lstm", "stream", *map(str, arguments)]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen(command, text=True, env=os.environ | settings, **pipes)
        self.results, self.messages = [], []
        pairs = (self.process.stdout, self.results), (self.process.stderr, self.messages)
        self._readers = [threading.Thread(target=self._collect, args=pair) for pair in pairs]

    @staticmethod
    def _collect(pipe, into):
        for line in pipe:
            into.append(line)

    def __enter__(self):
        for reader in self._readers:
            reader.start()
        return self

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)

    def send(self, text):
        self.process.stdin.write(text)
        self.process.stdin.flush()

    def wait_for(self, count):
        wait_for(lambda: len(self.results) >= count or self.process.poll() is not None)
        return forecasts(self.results)

    def wait_for_time(self, time):
        wait_for(lambda: str(time) in "".join(self.results[-1:]) or self.process.poll() is not None)

    def wait_to_say(self, words, times=1):
        wait_for(lambda: "".join(self.messages).count(words) >= times)

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number) if number else self.process.stdin.close()
        status = self.process.wait(30)
        for reader in self._readers:
            reader.join()
        return status


def forecasts(lines):
    return np.float32([json.loads(line)["forecast"]["temp"][0] for line in lines]).tolist()


def append(path, lines):
    with path.open("a") as file:
        file.write("".join(lines))


@contextmanager
def mosquitto(folder, port, settings="allow_anonymous true"):
    (folder / "broker.conf").write_text(f"user root\nlistener {port} 127.0.0.1\n{settings}\n")
    with subprocess.Popen(
        [need("mosquitto"), "-c", folder / "broker.conf"], stderr=subprocess.DEVNULL
    ) as broker:
        try:
            wait_for(lambda: listening(port))
            yield
        finally:
            broker.kill()


@contextmanager
def one_way_relay(port):
    """For one connection to `port`. Yields its own port, and an event that cuts the way there."""
    cut = threading.Event()

    def forward(origin, destination, dropping):
        with suppress(OSError):
            while chunk := origin.recv(1 << 16):
                if not dropping():
                    destination.sendall(chunk)

    def relay():
        with server.accept()[0] as near:
            threading.Thread(target=forward, args=(far, near, bool), daemon=True).start()
            forward(near, far, cut.is_set)

    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(("127.0.0.1", port)) as far,
    ):
        threading.Thread(target=relay, daemon=True).start()
        yield server.getsockname()[1], cut


@contextmanager
def terminal(link):
    """A serial port at `link`. Yields a function that sends text, as the device would."""
    device, port = pty.openpty()
    tty.setraw(port)
    link.symlink_to(os.ttyname(port))
    try:
        yield lambda text: os.write(device, text.encode())
    finally:
        link.unlink()
        os.close(device)
        os.close(port)


@contextmanager
def client(port, prepare=lambda _: None):
    """Yields a client, and a queue of what arrives on `results`."""
    own, received, ready = (
        paho.Client(paho.CallbackAPIVersion.VERSION2),
        queue.Queue(),
        threading.Event(),
    )
    own.on_message, own.on_subscribe = (
        lambda _c, _d, m: received.put(m.payload),
        lambda *_: ready.set(),
    )
    prepare(own)
    own.connect("localhost", port)
    own.subscribe("results", 1)
    own.loop_start()
    assert ready.wait(30)
    yield own, received
    own.disconnect()
    own.loop_stop()
