"""What devices really send, through `edge-lstm stream` and line by line through its reader."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import edge_lstm
from edge_lstm.data.columns import Records, Request
from edge_lstm.data.text import TextReader
from tests.edge_lstm.data.test_files import FRAME, SAVINGS, SECONDS, VALUES, WANTED, each
from tests.edge_lstm.live.rigs import Running, terminal
from tests.tools import wait_for

TEMPS = FRAME["temp"][:12].tolist()
BARE = [str(temp) for temp in TEMPS]
BOOT = [
    "ets Jun  8 2016 00:22:57", "rst:0x1 (POWERON_RESET),boot:0x13 (SPI_FAST_FLASH_BOOT)",
    "configsip: 0, SPIWP:0xee", "mode:DIO, clock div:2", "load:0x3fff0030,len:1184",
    "entry 0x400805e4", *(f"I ({30 + k}) boot: segment {k} loaded" for k in range(9)),
    *(f"wifi retry {k}" for k in range(8)), "Free heap 23456", "IP address: 192.168.1.7",
]  # fmt: skip


def lines(template):
    return each(template).splitlines()[:12]


JSON = lines('{{"time":"{time}","temp":{temp}}}')
FEEDS = {
    "a greeting": ["Ready", *BARE],
    "a status": ["online", *BARE[:5], "offline", "online", *BARE[5:]],
    "a banner of several words": ["DHT22 example sketch", *BARE],
    "a boot log": [*BOOT, *BARE],
    "a boot log and a header": [*BOOT, "time,temp", *lines("{time},{temp}")],
    "a boot log and messages": [*BOOT, *JSON],
    "a reboot": [*BARE[:6], *BOOT, *BARE[6:]],
    "metadata": ["Interval,3600", "Serial,12345", "time,temp", *lines("{time},{temp}")],
    "half a message": ['mp":20.5}', *JSON],
    "a device's name": lines('{{"device":"esp1","time":"{time}","temp":{temp}}}'),
    "other messages": ['{"battery":80}', *JSON[:4], '{"battery":80}', "online", "57", *JSON[4:]],
    "many other messages first": ['{"state":"ON","brightness":254}'] * 30 + JSON,
    "a first message with no time": [json.dumps({"temp": TEMPS[0]}), *JSON[1:]],
    "tasmota": lines(
        '{{"Time":"{time}","ENERGY":{{"TotalStartTime":"2020-01-01T00:00:00"}},'
        '"AM2301":{{"Temp":{temp},"Humidity":40}},"TempUnit":"C"}}'
    ),
    "mosquitto_sub -v": lines('tele/hall/SENSOR {{"AM2301":{{"Temp":{temp}}}}}'),
    "zigbee2mqtt": lines('{{"battery":97,"on_time":0,"temp":{temp},"update":{{"state":"idle"}}}}'),
    "esphome": [
        '{"id":"sensor-wifi","value":-61,"state":"-61 dBm"}',
        *lines('{{"id":"sensor-temp","value":{temp},"state":"{temp:.0f} °C"}}'),
    ],
    "home assistant": lines(
        '{{"event_type":"state_changed","event_data":{{"entity_id":"sensor.temp",'
        '"old_state":{{"state":"0","last_changed":"2020-01-01T00:00:00"}},'
        '"new_state":{{"state":"{temp}","last_changed":"{time}"}}}}}}'
    ),
    "a plotter's labels": lines("hum:40,temp:{temp}"),
    "a unit": lines("{temp} °C"),
    "arrays": lines("[{temp}]"),
    "a separator at the end": lines("{temp},"),
}  # fmt: skip


def stream(model, feed, *options):
    command = [
        sys.executable,
        "-m",
        "edge_lstm",
        "stream",
        str(model),
        "--engine",
        "numpy",
        *options,
    ]
    done = subprocess.run(
        command, input="\n".join(feed) + "\n", capture_output=True, encoding="utf-8", check=False
    )
    return done.returncode, [json.loads(line) for line in done.stdout.splitlines()], done.stderr


def fed(feed, request):
    """The records, fed one line at a time; how many each line gave; and the faults."""
    faults = []
    reader = TextReader(request, lambda *fault: faults.append(fault))
    parts = [reader.feed([line]) for line in feed]
    return [part for part in parts if part is not None], [len(part or ()) for part in parts], faults


@pytest.mark.parametrize("name", FEEDS)
def test_every_reading_and_nothing_else_is_a_step(name, forecaster, model_file):
    status, results, _ = stream(model_file, FEEDS[name])
    forecasts = np.float32([result["forecast"]["temp"][0] for result in results])
    assert (status, forecasts.tolist()) == (0, forecaster.stream().run(TEMPS)[:, 0].tolist())


@pytest.mark.parametrize("name", FEEDS)
def test_each_reading_is_read_as_soon_as_it_comes(name):
    parts, counts, _ = fed(FEEDS[name], Request(("temp",)))
    assert (Records.joined(parts).values[:, 0].tolist(), max(counts)) == (TEMPS, 1)


FINISHED_ONLY = {"newest first", "long form", "influx export", "row names without a title"}


@pytest.mark.parametrize(
    "saving", [s for s in SAVINGS if isinstance(SAVINGS[s], str) and s not in FINISHED_ONLY]
)
def test_every_saving_reads_alike_line_by_line(saving):
    records = Records.joined(fed(SAVINGS[saving].splitlines(), WANTED)[0])[:300]
    np.testing.assert_array_equal(records.values, VALUES)
    assert set(np.diff(records.seconds[3:])) == {3600}


@pytest.mark.parametrize(
    "first", ['{"ts":5000,"temp":20}', '{"temp":20}', '{"ts":"00:00:05","temp":20}']
)
def test_an_early_time_does_not_decide_how_later_ones_are_read(first):
    feed = [first, *lines('{{"ts":{seconds:.0f}000,"temp":{temp}}}')]
    request = Request(("temp",))
    for records in (Records.joined(fed(feed, request)[0]), TextReader(request).feed(feed)):
        np.testing.assert_array_equal(records.seconds[1:], SECONDS[:12])


@pytest.mark.parametrize(
    "stray", ["temp", "temp,ERROR", '"1,234"', '{"temp":"x"}', "5", "a:1", "0.5,101325"]
)
def test_a_stray_line_costs_no_reading(stray):
    table = SAVINGS["clean"].splitlines()[:13]
    for place in (1, 2, 8):
        parts = fed([*table[:place], stray, *table[place:]], Request(("temp",)))[0]
        assert Records.joined(parts).values[:, 0].tolist() == TEMPS, place


def test_a_number_that_is_ambiguous_is_passed_over():
    parts, _, ((line, problem),) = fed(["20", "1,234", "21"], Request(("temp",)))
    assert (Records.joined(parts).values.tolist(), line) == ([[20], [21]], 2)
    assert "--decimal" in problem


def test_a_stray_number_does_not_decide_the_layout():
    for feed in (
        ["115200", *JSON],
        ["115200", "time,temp", *lines("{time},{temp}")],
        ["115200", *lines("{time},{temp}")],
    ):
        assert Records.joined(fed(feed, Request(("temp",)))[0]).values[-12:, 0].tolist() == TEMPS


@pytest.mark.parametrize(
    ("feed", "words"),
    [
        (['{"AM2301":{"Humidity":40},"rssi":-60}'], "'AM2301.Humidity', 'rssi'"),
        (['{"a":{"temp":1},"b":{"temp":2}}'], "could be any of 'a.temp', 'b.temp'"),
        (["Humidity: 40 %"], "'Humidity'"),
        (["hum", "40"], "the columns are 'hum'"),
        (["hum,light", "40,300"], "the columns are 'hum', 'light'"),
        (["40,300"], "the data has 2 and no header"),
    ],
)
def test_a_reading_that_is_no_use_is_reported_at_once(feed, words, model_file):
    parts, _, ((line, problem),) = fed(feed, Request(("temp",)))
    assert (parts, line, words in problem) == ([], len(feed), True)
    status, results, said = stream(model_file, feed)
    assert (status, results, words in said) == (1, [], True)


def test_a_second_device_does_not_share_the_state():
    feed = ['{"device":"a","temp":20}', '{"device":"b","temp":-18}', '{"device":"a","temp":21}']
    parts, _, ((line, problem),) = fed(feed, Request(("temp",)))
    assert (Records.joined(parts).values.tolist(), line, "--key" in problem) == (
        [[20], [21]],
        2,
        True,
    )


def test_a_readers_head_leaves_no_half_reading_in_the_next():
    first, second = TextReader(WANTED), TextReader(WANTED)
    first.feed(["temp: 20", "pressure: 5", "temp: 21"])
    second.feed(first.head)
    assert second.feed(["temp: 22", "pressure: 6"]).values.tolist() == [[22, 6]]


def test_a_time_that_comes_late_shifts_no_column(model_file):
    with Running(model_file, "--format", "csv") as live:
        for count, line in enumerate(['{"temp":20}', JSON[0]], 2):
            live.send(line + "\n")
            wait_for(lambda count=count: len(live.results) == count)
    assert [line.count(",") for line in live.results] == [1, 1, 1]
    results = stream(model_file, ['{"temp":20}', '{"temp":20,"ts":1735689600}'])[1]
    assert [result["time"] for result in results] == [None, 1735689600]


def test_keys_stay_as_they_are_written(model_file):
    _, results, _ = stream(model_file, ["id,temp", "1,20", "1.0,20", "01,20"], "--key", "id")
    assert [result["id"] for result in results] == ["1", "1.0", "01"]
    assert results[0]["forecast"] == results[1]["forecast"]


def test_half_a_line_as_a_port_opens_is_passed_over(forecaster, model_file, tmp_path):
    with (
        terminal(link := tmp_path / "port") as send,
        Running(model_file, link, "--baud", 9600) as live,
    ):
        live.wait_to_say(f"reading {link}")
        send("\r\n".join([".5", "Ready", *BARE, ""]))
        assert live.wait_for(12) == forecaster.stream().run(TEMPS)[:, 0].tolist()


def test_a_row_counter_does_not_reset_a_classifier(tmp_path):
    frame = pd.DataFrame({"id": FRAME.index, "temp": FRAME["temp"], "label": FRAME.index // 12 % 2})
    model = edge_lstm.train(frame, task="classify", hidden=4, updates=20)
    model.save(path := tmp_path / "m.elstm")
    counted = frame[["id", "temp"]].to_csv(index=False).splitlines()
    plain = frame["temp"].to_csv(index=False).splitlines()
    assert stream(path, counted)[1] == stream(path, plain)[1] != []
    assert stream(path, counted[:4])[1] == stream(path, plain[:4])[1]


@pytest.mark.parametrize(("first", "row"), [("nan", "20.5"), ("NaN,NA", "20.5,40"), ("null", "7")])
def test_missing_readings_at_the_start_are_steps_and_no_header(first, row):
    reader = TextReader(Request(("temp", "hum")[: row.count(",") + 1]))
    parts = [reader.feed([line]) for line in (first, first, row, row)]
    values = Records.joined([part for part in parts if part is not None]).values
    assert np.isnan(values).all(axis=1).tolist() == [True, True, False, False]
