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
from tests.random_models import random_model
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


@pytest.fixture
def broker(tmp_path):
    """Yields its address, a function that publishes, and a queue of what arrives on `results`."""
    with mosquitto(tmp_path, port := free_port()), client(port) as (sensor, received):

        def publish(topic, payload, qos=1, **options):
            text = payload if isinstance(payload, str) else json.dumps(payload)
            sensor.publish(topic, text, qos, **options).wait_for_publish(30)

        yield f"mqtt://127.0.0.1:{port}", publish, received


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
    address, publish, _ = broker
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
    address, publish, _ = broker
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
    address, publish, _ = broker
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


def test_a_wildcard_keeps_a_state_for_each_topic(broker, model_file, wanted):
    address, publish, _ = broker
    publish("home/kitchen", 99, retain=True)
    with Running(model_file, f"{address}/home/+") as stream:
        stream.wait_to_say("listening to")
        for temp in FRAME["temp"][:5]:
            publish("home/freezer", -18)
            publish("home/kitchen", temp)
        stream.wait_for(10)
    assert forecasts(line for line in stream.results if "home/kitchen" in line) == wanted[:5]


def tasmota(row, temp, hum):
    yield "tele/porch/LWT", "Online"
    stamp = FRAME["time"][row].isoformat()
    yield "tele/porch/STATE", {"Time": stamp, "UptimeSec": 300 * row, "Wifi": {"RSSI": 54}}
    sensor = {"Temperature": temp, "Humidity": hum, "DewPoint": 9.1}
    yield "tele/porch/SENSOR", {"Time": stamp, "AM2301": sensor, "TempUnit": "C"}


def esphome(_row, temp, hum):
    yield "porch/status", "online"
    yield "porch/sensor/wifi_signal/state", "-61"
    yield "porch/sensor/temperature/state", str(temp)
    yield "porch/sensor/humidity/state", str(hum)


def zigbee2mqtt(_row, temp, hum):
    yield "zigbee2mqtt/bridge/state", {"state": "online"}
    yield "zigbee2mqtt/bulb", {"state": "ON", "brightness": 215, "color_temp": 325}
    yield (
        "zigbee2mqtt/porch",
        {"battery": 80, "humidity": hum, "linkquality": 99, "temperature": temp},
    )


def statestream(row, temp, hum):
    for entity, value in (("porch_humidity", hum), ("porch_temperature", temp)):
        yield f"ha/sensor/{entity}/state", str(value)
        yield f"ha/sensor/{entity}/last_updated", f"{FRAME['time'][row].isoformat()}+00:00"
        yield f"ha/sensor/{entity}/friendly_name", '"Porch"'


def two_devices(*reading):
    yield from tasmota(*reading)
    yield from zigbee2mqtt(*reading)


DEVICES = {
    "tasmota": (tasmota, "tele/#", "AM2301.Temperature", "AM2301.Humidity"),
    "esphome": (esphome, "", "porch/sensor/temperature/state", "porch/sensor/humidity/state"),
    "esphome, any node": (esphome, "#", "+/sensor/temperature/state", "+/sensor/humidity/state"),
    "esphome, by level": (esphome, "porch/#", "temperature", "humidity"),
    "zigbee2mqtt": (zigbee2mqtt, "zigbee2mqtt/#", "temperature", "humidity"),
    "home assistant": (statestream, "ha/#", "porch_temperature", "porch_humidity"),
    "two": (two_devices, "tele/porch/SENSOR", "AM2301.Temperature", "zigbee2mqtt/porch#humidity"),
}
TWO_INPUTS = random_model(2, 8)


def two_input_forecasts(lines):
    return np.float32([json.loads(line)["forecast"]["x0"] for line in lines]).tolist()


@pytest.mark.parametrize("name", DEVICES)
def test_map_reads_what_devices_publish(name, broker, tmp_path):
    (address, publish, _), (messages, topic, temp, hum) = broker, DEVICES[name]
    TWO_INPUTS.save(path := tmp_path / "two.elstm")
    rows = [(t, round(40 - t, 1)) for t in FRAME["temp"][:30]]
    with Running(path, f"{address}/{topic}", "--map", f"x0={temp}", "--map", f"x1={hum}") as stream:
        stream.wait_to_say("listening to")
        for number, row in enumerate(rows):
            for message in messages(number, *row):
                publish(*message, qos=0)
        wait_for(lambda: len(stream.results) >= 30)
        assert stream.stop() == 0
    assert two_input_forecasts(stream.results) == TWO_INPUTS.stream().run(rows).tolist()


def test_inputs_that_arrive_apart_are_joined_at_the_pace_of_the_first(broker, tmp_path):
    address, publish, _ = broker
    TWO_INPUTS.save(path := tmp_path / "two.elstm")
    runs = (
        ["a/x0 20", "b/x0 -18", "a/x1 21", "a/x1 22", "a/x1 23", "a/x0 24", "a/x0 25", "b/x1 -9"],
        ["a/x0 26", "a/x1 27"],
    )
    found = []
    for messages, count in zip(runs, (3, 5), strict=True):
        with Running(path, f"{address}/+/+", "--state", tmp_path / "state") as stream:
            stream.wait_to_say("listening to")
            for message in messages:
                publish(*message.split())
            wait_for(lambda new=stream.results, count=count: len({*found, *new}) >= count)
        found.extend(stream.results)  # that was kill -9, with half a row in hand
    wanted = TWO_INPUTS.stream().run([[20, 21], [24, 23], [25, np.nan], [26, 27]])
    own = [line for line in dict.fromkeys(found) if "a/x0" in line]
    assert two_input_forecasts(own) == wanted.tolist()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("mqtt://127.0.0.1:1", "no topic feeds 'x0'"),
        ("mqtt://127.0.0.1:1/a/#/b", "is no topic"),
        ("mqtt://127.0.0.1:1/a/+ --map x1=b/c", "belong together"),
        ("mqtt://127.0.0.1:1/a --map x1=b/c --key id", "leave out --key"),
        ("mqtt://127.0.0.1:1/a --map x1=b/c --to mqtt://127.0.0.1:1/b/c", "would come back in"),
    ],
)
def test_topics_that_cannot_work_are_refused(arguments, cause, cli, tmp_path):
    TWO_INPUTS.save(tmp_path / "two.elstm")
    port = f":{free_port()}"
    status, _, said = cli("stream", "two.elstm", *re.sub(r":1\b", port, arguments).split())
    assert status == 1
    assert cause in said
