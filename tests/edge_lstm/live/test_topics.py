import json
import re

import numpy as np
import pytest

from tests.edge_lstm.live.rigs import (
    FRAME,
    Running,
    forecasts,
)
from tests.random_models import random_model
from tests.tools import free_port, wait_for


def test_a_wildcard_keeps_a_state_for_each_topic(broker, model_file, wanted):
    address, publish = broker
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
    (address, publish), (messages, topic, temp, hum) = broker, DEVICES[name]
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
    address, publish = broker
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
