"""The table is found whatever surrounds it, and no column of readings goes without a word."""

import json
import random

import numpy as np
import pandas as pd
import pytest

from edge_lstm.data import names
from edge_lstm.data.columns import Request
from edge_lstm.data.log import read_log
from edge_lstm.data.options import ReadOptions
from edge_lstm.data.series import Series
from firmware_ref import EdgeLstmError
from tests.edge_lstm.data.test_files import FRAME, INFLUX, SECONDS, VALUES, csv, each, saved, timed


@pytest.fixture
def read(tmp_path):
    def read(content, *columns, name="log.csv", **request):
        return read_log(saved(tmp_path, content, name), Request(columns, **request))

    return read


def periods(log):
    return set(np.diff(log.records.seconds[1:]).round(6))


def test_a_serial_monitors_prefix_is_the_clock_and_takes_no_position(read):
    log = read(each("{time:%H:%M:%S}.037 -> {temp},{pressure}"))
    assert (log.names, periods(log)) == (("1", "2"), {3600})
    np.testing.assert_array_equal(log.records.values, VALUES)


def test_labels_alone_below_a_boot_log(read):
    log = read(
        "rst:0x1 (POWERON),boot:0x13\nmode:DIO, clock div:2\n" + each("t1:{temp},p:{pressure}")
    )
    assert log.names == ("t1", "p")
    np.testing.assert_array_equal(log.records.values, VALUES)


def test_tagged_metadata_is_no_header(read):
    tags = (
        "#A\tMade:\t09.05.2025 13:00:00\n##\tChannel\t0\tWater\n#Z\tRows:\t300\t03.05.2025 06:00\n"
    )
    log = read(tags + csv(sep="\t", decimal=",", header=False, index=True), "3")
    assert (log.names, periods(log)) == (("3",), {3600})
    np.testing.assert_array_equal(log.records.values[:, 0], VALUES[:, 0])


def test_a_last_row_without_a_time_is_a_summary(read):
    log = read(csv() + ",20.1,101325\n")
    assert (len(log.records), log.notes[-1]) == (300, "passed over 1 last row(s) without a time")


def test_a_small_table_of_metadata_above_lends_no_titles(read):
    site = "site,start date,x,y,height\nB49,14-02-2003,79,38,-61\n\n"
    assert read(site + csv(FRAME.rename(columns={"time": "when"}))).names == ("temp", "pressure")


def test_rows_whose_status_is_a_word_are_no_preamble(read):
    for frame in (FRAME, FRAME.drop(columns="time")):
        log = read(csv(frame.assign(status=["ok"] * 100 + [3] * 200)), "temp")
        np.testing.assert_array_equal(log.records.values[:, 0], VALUES[:, 0])


@pytest.mark.parametrize("titles", [("3V", "5V"), ("open", "closed"), ("depth", "10m")])
def test_titles_that_could_be_readings(titles, read):
    log = read(csv(FRAME[["temp", "pressure"]], header=titles))
    assert (log.names, len(log.records)) == (titles, 300)


def test_a_column_that_a_later_recording_adds_is_named(read):
    log = read(csv(FRAME[:100][["time", "temp"]]) + csv(FRAME[100:]))
    assert (log.names, len(log.records)) == (("temp",), 300)
    assert "left out as rare or late: 'pressure'" in log.notes


def test_metadata_as_wide_as_the_table(read):
    ruler = "------,----\n"
    metadata = f"{ruler}phone, android\nversion, 3.1\n{ruler}count, 300\nzone, UTC\n{ruler}"
    log = read(metadata + csv(FRAME[["time", "temp"]]))
    assert (log.names, len(log.records)) == (("temp",), 300)


@pytest.mark.parametrize("indent", [None, 2])
def test_edge_impulse(indent, read):
    sensors = [{"name": name, "units": "m/s2"} for name in ("accX", "accY")]
    rows = np.tile(VALUES, (20, 1))  # as one line, past the limit on lines
    payload = {"interval_ms": 16, "sensors": sensors, "values": rows.tolist()}
    document = json.dumps({"protected": {"ver": "v1"}, "payload": payload}, indent=indent)
    table = pd.DataFrame(
        {"timestamp": 16 * np.arange(6000), "accX": rows[:, 0], "accY": rows[:, 1]}
    )
    for log in (read(document, name="walk.json"), read(csv(table))):
        assert (log.names, periods(log)) == (("accX", "accY"), {0.016})
        np.testing.assert_array_equal(log.records.values, rows)
    assert periods(read(csv(table), options=ReadOptions(time="timestamp:s"))) == {16}


def test_json_documents(read):
    frame = FRAME.astype({"time": str})
    states = frame.melt("time", var_name="entity_id", value_name="state").groupby("entity_id")
    for document in (
        frame.to_dict("records"),
        {"channel": {"id": 9}, "feeds": frame.to_dict("records")},
        {"latitude": 52.5, "hourly": frame.to_dict("list")},
        frame.to_dict("split", index=False),
        [history.to_dict("records") for _, history in states],
    ):
        log = read(json.dumps(document), "temp", "pressure", name="log.json")
        np.testing.assert_array_equal(log.records.values, VALUES)
        np.testing.assert_array_equal(log.records.seconds, SECONDS)


@pytest.mark.parametrize("pattern", ["%H:%M:%S", "%I:%M %p", "%H%M%S", "%H%M"])
def test_a_time_of_day_alone_runs_on_past_midnight(pattern, read):
    log = read(timed(pd.date_range("22:00", periods=300, freq="20min").strftime(pattern)))
    assert periods(log) == {1200}
    assert not len(Series.for_training(log, ReadOptions()).steps.resets)


@pytest.mark.parametrize(
    ("title", "start", "step", "period"),
    [
        ("time", 45000, 0.1, 0.1),
        ("time", 43200, 1, 1),
        ("time", 0, 100, 100),
        ("timestamp", 0, 900, 900),
        ("date", 45000, 1, 86400),
        ("Time (min)", 0, 5, 300),
        ("millis", 799_900_000, 1000, 1),
        ("millis", 1_700_000_000, 1000, 1),
        ("millis", 1_700_000_000_000, 1000, 1),
    ],
)
def test_what_a_count_stands_for(title, start, step, period, read):
    frame = FRAME.assign(time=start + step * np.arange(300)).rename(columns={"time": title})
    assert periods(read(csv(frame))) == {period}


def test_a_switch_or_a_thermostat_in_long_form_costs_no_rows(read):
    long = FRAME.melt("time", var_name="entity_id", value_name="state")
    others = pd.DataFrame({
        "time": FRAME["time"][[5, 90, 200, 7, 8]],
        "entity_id": ["binary_sensor.door"] * 3 + ["climate.hall"] * 2,
        "state": ["on", "off", "on", "heat", "idle"],
    })  # fmt: skip
    log = read(csv(pd.concat([others, long])))
    assert (log.names, len(log.records)) == (("pressure", "temp", "binary_sensor.door"), 300)
    assert "left out as text: 'climate.hall'" in log.notes


def test_series_that_differ_only_in_a_tag_are_not_joined(read):
    hall = INFLUX.assign(room="hall", _value=INFLUX["_value"] + 1)
    log = read(csv(INFLUX) + "\n" + csv(hall), "temp shed", "temp hall")
    np.testing.assert_array_equal(log.records.values, VALUES[:, [0, 0]] + [0, 1])


def test_sensors_are_told_apart_under_any_title(read):
    long = FRAME.melt("time", var_name="quantity", value_name="x").sort_values("time")
    np.testing.assert_array_equal(read(csv(long), "temp", "pressure").records.values, VALUES)


def test_a_second_device_far_down_the_file_is_noticed(read):
    both = pd.concat([FRAME.assign(device="a")] * 5 + [FRAME.assign(device="b")])
    with pytest.raises(EdgeLstmError, match=r"line 1502.*--group-by"):
        read(csv(both), "temp")


@pytest.mark.parametrize("title", ["CO₂", "Küche", "温度", "µg/m³"])
def test_valid_utf_8_is_utf_8(title, read):
    assert read(f"{title},temp\n" + "412,21.5\n" * 10).names == (title, "temp")


def test_other_bytes_are_windows_1252(read):
    assert read(("Küche °C,€\n" + "412,21.5\n" * 10).encode("cp1252")).names == ("Küche °C", "€")


def test_a_unit_that_changes_is_converted_or_refused(read):
    assert read("power\n950 W\n1.5 kW\n2 W\n").records.values[:, 0].tolist() == [950, 1500, 2]
    with pytest.raises(EdgeLstmError, match="line 3: '70 °F' in 'temp' is not a number of °C"):
        read("temp\n21 °C\n70 °F\n22 °C\n")


def test_commas_as_both_separator_and_decimal_mark_are_refused(read):
    with pytest.raises(EdgeLstmError, match="both separator and decimal mark"):
        read(csv().replace(".", ","))


def test_a_column_that_starts_empty_is_read_and_text_is_named(read):
    frame = pd.concat([FRAME.drop(columns="time")] * 10, ignore_index=True).assign(site="north")
    frame.loc[[2500, 2900], "lab"], frame.loc[2600, "remark"] = [0.5, 0.75], "door open"
    for log in (read(csv(frame)), read_log(frame, Request())):
        assert log.names == ("temp", "pressure", "lab")
        assert np.nansum(log.records.values[:, 2]) == 1.25
        assert "left out as text or empty: 'site', 'remark'" in log.notes


@pytest.mark.parametrize("ids", [np.arange(300), np.arange(300) % 64, np.arange(300) * 7])
@pytest.mark.parametrize("title", ["id", "seq"])
def test_a_counter_is_no_sequence_id_and_a_switch_is_an_input(title, ids, read):
    frame = FRAME.assign(**{title: ids}, valve=FRAME.index // 9 % 2, label=FRAME.index // 50 % 2)
    log = read(csv(frame), texts=(names.CLASS, names.SEQUENCE))
    assert (log.names, log.text_names) == (("temp", "pressure", "valve"), ("label", None))


@pytest.mark.parametrize("ids", [np.arange(300) // 30, np.arange(300) % 3])
def test_an_id_that_repeats_is_a_sequence_id(ids, read):
    assert read(csv(FRAME.assign(id=ids)), texts=(names.SEQUENCE,)).text_names == ("id",)


def test_a_column_that_is_kept_may_look_like_a_counter(read):
    assert "age" in read(csv(FRAME.assign(age=range(300))), keep=("age",)).names


ABOVE = [
    "Greenhouse log", "", "Serial|{n}", "Interval|{n}|s", "Made:|5/9/2025 1:00:00 PM",
    "Latitude|{x}", "Site|North field|Plot B", "# firmware {n}, build {x}", "------|------|------",
    "==========",
    "[Channel {n}]", "Range = {x} V", "Mean|{x}|{x}", "AVERAGE:|{x}|{x}", "##|Channel|{n}|red",
    "Start|2024-01-05 00:00:00", "Offset: {x}", "{n}", "time zone|UTC", "||", '"Plot Title: {n}"',
]  # fmt: skip
BELOW = [
    "", "End of data", "Mean|{x}|{x}", "Total|{n}|{n}", "Rows|{n}", "------|------|------",
    "statistic|temp|pressure\nmean|{x}|{n}\nmax|{x}|{n}",
    "# closed", "temp: air temperature (degree Celsius)", "(c) Example, 2001-2021", "||",
]  # fmt: skip
UNDER_HEADER = ["", "|°C|Pa", "UTC|degrees_C|pascal", "TS|Avg|Smp", "------|------|------"]


def wrapped(rng):
    """The text of a known table with things around it, and whether it has a clock."""
    separator, has_clock = rng.choice(",;\t"), rng.random() < 0.75
    decimal = rng.choice(".,") if separator != "," else "."

    def some(templates, most):
        lines = (rng.choice(templates) for _ in range(rng.randint(0, most)))
        numbers = {
            "n": rng.randint(1, 9999),
            "x": f"{rng.uniform(-9, 99):.2f}".replace(".", decimal),
        }
        return [line.format(**numbers).replace("|", separator) for line in lines]

    frame = FRAME if has_clock else FRAME.assign(time=range(300)).rename(columns={"time": "no"})
    pattern = rng.choice(["%Y-%m-%d %H:%M:%S", "%d.%m.%Y %H:%M", "%m/%d/%y %I:%M %p", "%Y%m%d%H%M"])
    header, *body = csv(frame, sep=separator, decimal=decimal, date_format=pattern).splitlines()
    if rng.random() < 0.3:
        body = [f"{line} Pa" for line in body]
    lines = [
        *some(ABOVE, rng.choice([3, 40])),
        header,
        *some(UNDER_HEADER, 2),
        *body,
        *some(BELOW, 6),
    ]
    return rng.choice(["\n", "\r\n"]).join(lines), has_clock


@pytest.mark.parametrize("seed", range(10))
def test_a_table_in_random_surroundings_gives_the_same_readings(seed, read):
    rng = random.Random(seed)
    for _ in range(30):
        text, has_clock = wrapped(rng)
        log = read(text, *rng.choice([(), ("temp", "pressure")]))
        assert log.names == ("temp", "pressure"), text
        assert np.array_equal(log.records.values, VALUES), text
        assert np.array_equal(log.records.seconds, SECONDS if has_clock else None), text
