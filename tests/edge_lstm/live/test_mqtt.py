import json
import re
import signal
import subprocess
import sys

import numpy as np
import pytest

from tests.edge_lstm.live.rigs import (
    FRAME,
    LINES,
    Running,
    append,
    client,
    forecasts,
    mosquitto,
    one_way_relay,
)
from tests.logs import daily_frame
from tests.tools import free_port, need, run, wait_for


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


def stamped(row):
    return {"time": str(FRAME["time"][row]), "temp": FRAME["temp"][row]}


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("source", ["follow", "pipe"])
def test_results_outlast_a_stop_while_the_broker_is_down(
    source, ending, model_file, wanted, tmp_path
):
    append(log := tmp_path / "log.csv", [])
    port, state = free_port(), tmp_path / "state"
    arguments = [model_file, "--state", state, "--save-every", 0]
    arguments += [
        "--to",
        f"mqtt://127.0.0.1:{port}/results",
        *[log, "--follow"] * (source == "follow"),
    ]

    def feed(stream, lines):
        append(log, lines) if source == "follow" else stream.send("".join(lines))

    def waiting():
        with np.load(state) as archive:
            return len(json.loads(archive["header"].tobytes())["undelivered"])

    with Running(*arguments) as stream:
        feed(stream, LINES[:101])
        wait_for(lambda: state.exists() and waiting() == 100)
        assert stream.stop(ending) != 0
    assert ending == signal.SIGKILL or "100 result(s) did not reach" in stream.messages[-1]
    with mosquitto(tmp_path, port), client(port) as (_, received), Running(*arguments) as stream:
        feed(stream, [LINES[0], *LINES[101:111]])
        assert forecasts(received.get(timeout=30) for _ in range(110)) == wanted[:110]
        assert stream.stop() == 0
    assert waiting() == 0


def test_results_that_cannot_be_kept_are_counted_and_fail_it(
    cli, model_file, tmp_path, monkeypatch
):
    monkeypatch.setattr("edge_lstm.live.publisher.PATIENCE_SECONDS", 0.2)
    monkeypatch.setattr("edge_lstm.live.publisher.MAX_WAITING", 250)
    append(tmp_path / "log.csv", LINES)
    arguments = "stream", model_file, "log.csv", "--to", f"mqtt://127.0.0.1:{free_port()}/results"
    for more, counts in (
        ([], "300 result.*lost"),
        (["--state", "s"], "50 result.*lost; 250 result"),
    ):
        status, _, said = cli(*arguments, *more)
        assert status == 1
        assert re.search(f"error: {counts}", said)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_the_session_outlives_a_restart(ending, broker, model_file, wanted, tmp_path):
    address, publish = broker
    arguments = model_file, f"{address}/room", "--state", tmp_path / "state"
    with Running(*arguments) as stream:
        stream.wait_to_say("listening to")
        publish("room", FRAME["temp"][0])
        stream.wait_for(1)
        for temp in FRAME["temp"][1:50]:  # more than the broker leaves unacknowledged
            publish("room", temp)
        assert stream.wait_for(50) == wanted[:50]
        stream.stop(ending)
    for temp in FRAME["temp"][50:100]:
        publish("room", temp)
    with Running(*arguments) as stream:
        for temp in FRAME["temp"][100:150]:
            publish("room", temp)
        wait_for(lambda: forecasts(stream.results[-2:]) == wanted[148:150])
        assert stream.stop() == 0
    found = forecasts(stream.results)
    assert found == wanted[150 - len(found) : 150]
    assert len(found) == 100 or (ending == signal.SIGKILL and len(found) > 100)


def test_a_message_that_comes_again_is_no_extra_step(broker, model_file, wanted, tmp_path):
    """With its output closed, it journals a reading and ends before it can acknowledge it."""
    address, publish = broker
    arguments = model_file, f"{address}/room", "--state", tmp_path / "state"
    command = sys.executable, "-m", "edge_lstm", "stream", *arguments
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        next(line for line in process.stderr if b"listening" in line)
        publish("room", FRAME["temp"][0])
        process.wait(30)
    with Running(*arguments) as stream:
        for temp in FRAME["temp"][1:3]:
            publish("room", temp)
        assert stream.wait_for(3) == wanted[:3]


def test_thousands_of_lost_acknowledgements_make_no_extra_step(forecaster, model_file, tmp_path):
    temps, port = daily_frame(5001)["temp"], free_port()
    wanted = forecaster.stream().run(temps)[:, 0].tolist()
    settings = "allow_anonymous true\nmax_inflight_messages 0\nmax_queued_messages 10000"

    def running(port):
        return Running(model_file, f"mqtt://127.0.0.1:{port}/room", "--state", tmp_path / "state")

    with mosquitto(tmp_path, port, settings), client(port) as (sensor, _):
        with one_way_relay(port) as (relay, cut), running(relay) as stream:
            stream.wait_to_say("listening to")
            for row, temp in enumerate(temps[:5000]):
                if row == 2500:
                    stream.wait_for(row)
                    cut.set()
                sensor.publish("room", temp, 1)
            assert stream.wait_for(5000) == wanted[:5000]
            assert stream.stop() == 0
        with running(port) as stream:
            sensor.publish("room", temps[5000], 1)
            assert stream.wait_for(1) == wanted[5000:]
            assert stream.stop() == 0


def test_readings_that_a_sensor_sends_again_are_no_extra_steps(broker, model_file, wanted):
    address, publish = broker
    with Running(model_file, f"{address}/room") as stream:
        stream.wait_to_say("listening to")
        for row in (*range(20), *range(10, 30)):
            publish("room", stamped(row))
        assert stream.wait_for(30) == wanted[:30]


def test_a_session_that_the_broker_lost_is_reported(model_file, tmp_path):
    port = free_port()
    for restart in (False, True):
        arguments = model_file, f"mqtt://127.0.0.1:{port}/room", "--state", tmp_path / "state"
        with mosquitto(tmp_path, port), client(port) as (sensor, _), Running(*arguments) as stream:
            stream.wait_to_say("listening to")
            sensor.publish("room", json.dumps(stamped(8 * restart)), 1)
            stream.wait_for(1)
            assert stream.stop() == 0
        said = "".join(stream.messages)
        assert ("did not keep the session" in said) == ("lost 7 reading(s)" in said) == restart
