"""`edge-lstm stream` as a real process, on real pipes, files, terminals and brokers."""

import json
import os
import pty
import queue
import signal
import subprocess
import sys
import threading
import time
import tty
from contextlib import contextmanager

import numpy as np
import paho.mqtt.client as paho
import pandas as pd
import pytest

from tests.edge_lstm.data.test_files import SAVINGS, saved
from tests.logs import daily_frame
from tests.tools import free_port, listening, need, run, wait_for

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


@pytest.fixture
def wanted(forecaster):
    return forecaster.stream("native").run(FRAME["temp"].to_numpy())[:, 0].tolist()


def test_every_saving_streams_the_same_numbers(cli, model_file, wanted, tmp_path):
    for name, content in SAVINGS.items():
        assert (
            forecasts(cli("stream", model_file, saved(tmp_path, content))[1].splitlines()) == wanted
        ), name


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT, None])
@pytest.mark.parametrize("form", ["csv", "json", "bare"])
def test_each_live_reading_is_answered_at_once_and_state_survives_a_restart(
    form, ending, model_file, wanted, tmp_path
):
    header = LINES[0] if form == "csv" else ""
    lines = {
        "csv": LINES[1:],
        "json": [json.dumps({"x": 1, "Temp": t}) + "\n" for t in FRAME["temp"]],
        "bare": [f"{t}\n" for t in FRAME["temp"]],
    }[form]
    for first in (0, 3):
        with Running(model_file, "--state", tmp_path / "state") as stream:
            stream.send(header)
            for count in (1, 2, 3):
                stream.send(lines[first + count - 1])
                assert stream.wait_for(count) == wanted[first : first + count]
            assert (stream.stop(ending), stream.messages) == (0, [])


def test_a_closed_pipe_ends_it_quietly(model_file):
    script = (
        f"yes 20 | {sys.executable} -m edge_lstm stream "
        f"{model_file} 2>&1 | head -n 1; echo ${{PIPESTATUS[1]}}"
    )
    assert run("bash", "-c", script).splitlines()[1:] == ["0"]


def test_garbled_lines_are_reported_counted_and_passed_over(model_file, wanted):
    with Running(model_file) as stream:
        stream.send(
            "".join(
                [
                    *LINES[:50],
                    "\x01\x02\n",
                    "2024-01-07,warm,1\n",
                    '"open,1\n',
                    "7" * 300_000 + "\n",
                    *LINES[50:],
                ]
            )
        )
        assert stream.stop(None) == 0
    assert forecasts(stream.results) == wanted
    assert "line 52: 'warm'" in "".join(stream.messages)
    assert "300 readings taken, 4 passed over" in stream.messages[-1]


def test_gaps_and_repeats_are_treated_as_in_training_and_warm_up_is_marked(
    cli, forecaster, model_file, tmp_path
):
    rows = [*range(40), 39, *range(42, 60), *range(200, 300)]
    FRAME.iloc[rows].to_csv(tmp_path / "log.csv", index=False)
    lines = cli("stream", model_file, "log.csv")[1].splitlines()
    temp = FRAME["temp"].mask(FRAME.index.isin([40, 41])).to_numpy()
    before, after = (forecaster.stream().run(part)[:, 0] for part in (temp[:60], temp[200:]))
    assert forecasts(lines) == [*before[rows[:59]], *after]
    warming = [json.loads(line).get("warm_up", False) for line in lines[59:]]
    assert warming[0]
    assert warming == [k < forecaster.training["warm_up"] for k in range(100)]


def test_each_key_has_its_own_state_up_to_the_limit(
    cli, forecaster, model_file, wanted, tmp_path, monkeypatch
):
    monkeypatch.setattr("edge_lstm.live.tracks.MAX_KEYS", 2)
    mixed = pd.concat(
        [FRAME.assign(id=key, temp=FRAME["temp"] + k) for k, key in enumerate(["=a", "b", "c"])]
    ).sort_values("time", kind="stable")
    printed = ""
    for part in (mixed[:400], mixed[400:]):
        part.to_csv(tmp_path / "log.csv", index=False)
        _, out, said = cli(
            "stream", model_file, "log.csv", "--key", "id", "--state", "state", "--format", "csv"
        )
        printed += out.split("\n", 1)[1]
        assert "'c' is past the limit" in said
    cells = [line.split(",") for line in printed.splitlines()]
    assert np.float32([c[2] for c in cells if c[1] == "'=a"]).tolist() == wanted
    assert len(cells) == 600


def test_it_reports_once_when_an_input_stays_out_of_range(cli, model_file, tmp_path):
    for count, reports in ((99, 0), (500, 1)):
        (tmp_path / "log.csv").write_text("temp\n20\n" + "75\n" * count + "20\n")
        assert (
            cli("stream", model_file, "log.csv")[2].count("outside its calibrated range") == reports
        )


def test_it_reports_once_when_an_input_stays_missing(cli, model_file, tmp_path):
    for count, reports in ((99, 0), (500, 1)):
        (tmp_path / "log.csv").write_text("temp\n" + ("20\n" * 600 + "NaN\n" * count) + "20\nNaN\n")
        assert cli("stream", model_file, "log.csv")[2].count("has been missing") == reports


def append(path, lines):
    with path.open("a") as file:
        file.write("".join(lines))


def test_a_followed_file_across_half_lines_rotation_and_truncation(model_file, wanted, tmp_path):
    append(log := tmp_path / "log.csv", [*LINES[:11], LINES[11][:22]])
    arguments = model_file, log, "--follow", "--state", tmp_path / "state"
    with Running(*arguments) as stream:
        stream.wait_for(10)
        append(log, [LINES[11][22:], *LINES[12:21]])
        append(log.rename(tmp_path / "log.1"), LINES[21:31])
        append(log, [FRAME[30:60][["temp", "pressure", "time"]].to_csv(index=False)])
        stream.wait_for(60)
        log.write_text("".join([LINES[0], *LINES[61:71]]))
        assert stream.wait_for(70) == wanted[:70]
        assert stream.stop() == 0
    append(log.rename(tmp_path / "log.2"), LINES[71:81])  # rotated while it was down
    append(log, LINES[81:91])
    with Running(*arguments) as stream:
        assert stream.wait_for(20) == wanted[70:90]


def test_after_kill_9_the_state_opens_and_no_reading_is_skipped(model_file, wanted, tmp_path):
    append(log := tmp_path / "log.csv", LINES[:2])
    rng, written, seen = np.random.default_rng(0), 2, {}
    for attempt in range(9):
        with Running(
            model_file, log, "--follow", "--state", tmp_path / "state", "--save-every", 0
        ) as stream:
            append(log, LINES[written : written + 1])
            stream.wait_for(1)
            for line in LINES[written + 1 : (written := written + 30) if attempt < 8 else None]:
                append(log, [line])
                time.sleep(rng.uniform(0, 0.008))
            if attempt == 8:
                wait_for(lambda results=stream.results: str(FRAME["time"].iloc[-1]) in results[-1])
        assert stream.messages == []
        whole = [line for line in stream.results if line.endswith("\n")]
        seen |= zip((json.loads(line)["time"] for line in whole), forecasts(whole), strict=True)
    assert list(seen.values()) == wanted


def test_a_serial_port_that_is_lost_and_comes_back(model_file, wanted, tmp_path):
    with Running(model_file, port := tmp_path / "port", "--baud", 9600) as stream:
        for plugged in (1, 2):
            device, terminal = pty.openpty()
            tty.setraw(terminal)
            port.symlink_to(os.ttyname(terminal))
            stream.wait_to_say(f"reading {port}", plugged)
            os.write(
                device,
                "".join(f"{t}\r\n" for t in FRAME["temp"][5 * plugged - 5 : 5 * plugged]).encode()
                + b"2",
            )
            assert stream.wait_for(5 * plugged) == wanted[: 5 * plugged]
            port.unlink()
            os.close(device)
            os.close(terminal)
        assert stream.stop() == 0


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


def test_mqtt_in_and_out_across_a_broker_restart(model_file, wanted, tmp_path):
    address, found = f"mqtt://127.0.0.1:{(port := free_port())}", []
    with Running(
        model_file, f"{address}/room/#", "--key", "topic", "--to", f"{address}/results"
    ) as stream:
        for restart in (0, 1):
            with mosquitto(tmp_path, port), client(port) as (sensor, received):
                stream.wait_to_say("listening to", restart + 1)
                for temp in FRAME["temp"][4 * restart : 4 * restart + 4]:
                    sensor.publish("room/1", json.dumps({"temp": temp}, indent=1), 1)
                    sensor.publish("room/2", str(-temp), 1)
                while sum(b"room/1" in line for line in set(found)) < 4 * restart + 4:
                    found.append(received.get(timeout=30))
        assert stream.stop() == 0
    assert forecasts(line for line in dict.fromkeys(found) if b"room/1" in line) == wanted[:8]


def test_mqtt_over_tls_with_credentials_from_the_environment(model_file, wanted, tmp_path):
    need("openssl", "mosquitto_passwd")
    key, certificate, passwords, port = (
        tmp_path / "key",
        tmp_path / "certificate",
        tmp_path / "passwords",
        free_port(),
    )
    request = (
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    )
    run("openssl", *request.split(), "-keyout", key, "-out", certificate)
    run("mosquitto_passwd", "-b", "-c", passwords, "pi", "sesame")
    login = {
        "EDGE_LSTM_MQTT_USERNAME": "pi",
        "EDGE_LSTM_MQTT_PASSWORD": "sesame",
        "EDGE_LSTM_MQTT_CAFILE": str(certificate),
    }
    arguments = model_file, f"mqtts://localhost:{port}/room"
    with (
        mosquitto(
            tmp_path, port, f"certfile {certificate}\nkeyfile {key}\npassword_file {passwords}"
        ),
        client(
            port, lambda own: (own.tls_set(str(certificate)), own.username_pw_set("pi", "sesame"))
        ) as (sensor, _),
    ):
        with Running(*arguments, **login) as stream:
            stream.wait_to_say("listening to")
            sensor.publish("room", FRAME["temp"][0], 1)
            assert stream.wait_for(1) == wanted[:1]
        with Running(*arguments, **login | {"EDGE_LSTM_MQTT_PASSWORD": "wrong"}) as stream:
            assert stream.process.wait(30) == 1
        assert "refused" in stream.messages[-1]
        with Running(
            *arguments, EDGE_LSTM_MQTT_USERNAME="pi", EDGE_LSTM_MQTT_PASSWORD="sesame"
        ) as stream:
            stream.wait_to_say("certificate trusted")
