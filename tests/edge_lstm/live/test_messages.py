"""No one line or message decides the layout, ends the service, or is a step without an input."""

import json
from contextlib import ExitStack

import pytest

from tests.edge_lstm.live.rigs import FRAME, Running, client, forecasts, mosquitto, terminal
from tests.tools import free_port, wait_for

TEMPS = FRAME["temp"][:6].tolist()
BARE = list(map(str, TEMPS))
NAMED = [json.dumps({"temp": temp}) for temp in TEMPS]
# The third hour is absent, which only a stream that reads the times can notice.
HOURS = [0, 1, 3, 4, 5, 6]
EPOCHS = [
    json.dumps({"ts": 1735689600 + 3600 * h, "temp": t}) for h, t in zip(HOURS, TEMPS, strict=True)
]
BOOT_LOG = [f"I ({37 * k}) boot: segment {k}: paddr=0x{k:05x} size={k}04 load" for k in range(25)]
CASES = {
    "Ready": (["Ready", *BARE], TEMPS),
    "online": (["online", *BARE[:3], "offline", "online", *BARE[3:]], TEMPS),
    "online, then JSON": (["online", *NAMED], TEMPS),
    "a boot log": ([*BOOT_LOG, *BARE], TEMPS),
    "a battery report": (['{"battery":80}', *NAMED[:3], '{"battery":80}', *NAMED[3:]], TEMPS),
    "nested": ([json.dumps({"AM2301": {"Temp": temp}}) for temp in TEMPS], TEMPS),
    "a device's name": (
        [
            json.dumps({"device": "esp1", "time": f"2025-01-01T0{hour}:00", "temp": temp})
            for hour, temp in enumerate(TEMPS)
        ],
        TEMPS,
    ),
    "no time at first": ([NAMED[0], *EPOCHS[1:]], [*TEMPS[:2], None, *TEMPS[2:]]),
    "an uptime at first": (['{"ts":5000,"temp":20}', *EPOCHS], [20, *TEMPS[:2], None, *TEMPS[2:]]),
}


@pytest.fixture(params=["mqtt", "serial"])
def feed(request, model_file, tmp_path):
    """A function that starts the service and sends it messages, one at a time."""
    with ExitStack() as stack:

        def start(messages, *options):
            if request.param == "mqtt":
                stack.enter_context(mosquitto(tmp_path, port := free_port()))
                sensor, _ = stack.enter_context(client(port))
                source, ready = [f"mqtt://127.0.0.1:{port}/room"], "listening to"
            else:
                send = stack.enter_context(terminal(tmp_path / "port"))
                source, ready = [tmp_path / "port", "--baud", 9600], "reading "
            stream = stack.enter_context(Running(model_file, *source, *options))
            stream.wait_to_say(ready)
            for text in messages:
                sensor.publish("room", text, 1) if request.param == "mqtt" else send(f"{text}\r\n")
            return stream

        yield start


@pytest.mark.parametrize("case", CASES)
def test_the_readings_among_other_messages(case, feed, forecaster):
    messages, steps = CASES[case]
    results = forecaster.stream().run(steps)[:, 0].tolist()
    wanted = [result for result, step in zip(results, steps, strict=True) if step is not None]
    stream = feed(messages)
    stream.wait_for(len(wanted))
    assert stream.stop() == 0
    assert forecasts(stream.results) == wanted


def test_the_first_unusable_reading_is_reported_with_its_fields(feed):
    stream = feed(['{"AM2301":{"Celsius":21}}'])
    wait_for(lambda: any("'temp'" in said and "AM2301.Celsius" in said for said in stream.messages))
    assert (stream.stop(), stream.results) == (0, [])


def test_keys_are_compared_as_written(feed, wanted):
    messages = [f'{{"id":"{key}","temp":{temp}}}' for temp in TEMPS for key in ("1", "1.0")]
    assert feed(messages, "--key", "id").wait_for(12) == sorted(wanted[:6] * 2, key=wanted.index)


def test_a_light_bulb_gets_no_forecast(broker, model_file, wanted):
    address, publish = broker
    with Running(model_file, f"{address}/zigbee2mqtt/#", "--key", "topic") as stream:
        stream.wait_to_say("listening to")
        for temp in FRAME["temp"][:30]:
            publish("zigbee2mqtt/bulb", {"state": "ON", "brightness": 215, "color_temp": 325})
            publish("zigbee2mqtt/room", {"battery": 80, "temp": temp})
        assert stream.wait_for(30) == wanted[:30]
        assert stream.stop() == 0
    assert {json.loads(line)["topic"] for line in stream.results} == {"zigbee2mqtt/room"}


def test_a_sensor_that_home_assistant_or_esphome_has_no_value_for(feed, forecaster):
    stream = feed([BARE[0], "unavailable", BARE[1], "unknown", BARE[2], "nan", BARE[3]])
    steps = [TEMPS[0], None, TEMPS[1], None, TEMPS[2], None, TEMPS[3]]
    assert stream.wait_for(7) == forecaster.stream().run(steps)[:, 0].tolist()
