"""A log gives the same numbers and times however it was saved."""

import gzip
import io
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_lstm.data.columns import Records, Request
from edge_lstm.data.lines import LineSplitter
from edge_lstm.data.log import read_log
from edge_lstm.data.options import ReadOptions
from edge_lstm.data.text import TextReader
from firmware_ref import EdgeLstmError
from tests.logs import daily_frame
from tests.tools import real_data

FRAME = daily_frame(300)
VALUES = FRAME[["temp", "pressure"]].to_numpy()
SECONDS = (FRAME["time"] - pd.Timestamp(0)).dt.total_seconds().to_numpy()
CLEAN = FRAME.to_csv(index=False)
HEADER, BODY = CLEAN.split("\n", 1)
WANTED = Request(("temp", "pressure"))
quick = settings(derandomize=True, database=None, deadline=None, max_examples=150)


def csv(frame=FRAME, **options):
    return frame.to_csv(**{"index": False, **options})


def timed(times):
    return csv(FRAME.assign(time=times))


def dated(pattern):
    return csv(date_format=pattern)


def apart(**patterns):
    parts = {title: FRAME["time"].dt.strftime(pattern) for title, pattern in patterns.items()}
    return csv(pd.DataFrame(parts).join(FRAME[["temp", "pressure"]]))


def each(line):
    rows = FRAME.assign(seconds=SECONDS).to_dict("records")
    return "".join(line.format(**row) + "\n" for row in rows)


RULER = "-----------,------\n"
INFLUX = FRAME.melt("time", var_name="_field", value_name="_value").pipe(
    lambda long: pd.DataFrame({
        "": "", "result": "", "table": long.index // 300, "_start": "2024-01-05T00:00:00Z",
        "_stop": "2024-02-01T00:00:00Z", "_time": long["time"], "_value": long["_value"],
        "_field": long["_field"], "_measurement": "air", "room": "shed",
    })
)  # fmt: skip
SAVINGS = {
    "clean": CLEAN,
    "semicolons and decimal commas": csv(sep=";", decimal=","),
    "quoted decimal commas": csv(decimal=","),
    "tabs": csv(sep="\t"),
    "pipes": csv(sep="|"),
    "all quoted": csv(quoting=1),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": csv(sep="\t").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "latin-1": f"Messung Küche °C\n{CLEAN}".encode("latin-1"),
    "title and metadata": f"Room log\nSerial,12345\nInterval,3600,s\n\n{CLEAN}",
    "excel's separator line": "sep=;\n" + csv(sep=";"),
    "units row": f"{HEADER}\n,°C,Pa\n{BODY}",
    "dashes for units": f"{HEADER}\n,-,-\n{BODY}",
    "n/a for units": f"{HEADER}\n-,n/a,N/A\n{BODY}",
    "comments": f"# logger 2\n# a, b, c\n{HEADER}\n" + BODY.replace("\n", "\n# note, 1, 2\n", 3),
    "commented header": f"# {CLEAN}",
    "padded and upper case": " TIME , Temp , PRESSURE \n" + BODY.replace(",", " , "),
    "empty rows and columns": "\n" + CLEAN.replace("\n", ",,\n\n,,,,\n"),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "row counter": csv(index=True),
    "other order": csv(FRAME[["pressure", "temp", "time"]]),
    "newest first": csv(FRAME[::-1]),
    "joined files": csv(FRAME[:100]) + csv(FRAME[100:]),
    "joined with other columns": csv(FRAME[:200]) + csv(FRAME[200:][["pressure", "time", "temp"]]),
    "footer": CLEAN + "End of data\n",
    "power cut": CLEAN + "\0" * 50,
    "thousands": csv(FRAME.assign(pressure=FRAME["pressure"].map("{:,.1f}".format))),
    "plus and exponent": csv(float_format="%+.8E"),
    "iso with offset": timed(
        (FRAME["time"] + pd.Timedelta(hours=2)).dt.strftime("%Y-%m-%dT%H:%M:%S+02:00")
    ),
    "iso with z": dated("%Y-%m-%dT%H:%M:%S.000Z"),
    "day first": dated("%d/%m/%Y %H:%M"),
    "month first": dated("%m/%d/%y %I:%M:%S %p"),
    "dotted": dated("%d.%m.%Y %H.%M.%S"),
    "month name": dated("%d %b %Y %H:%M"),
    "year first with slashes": dated("%Y/%m/%d %H:%M"),
    "date and time apart": csv(
        FRAME.assign(time=FRAME["time"].dt.time, date=FRAME["time"].dt.date)
    ),
    "epoch seconds": timed(SECONDS.astype(int)),
    "epoch milliseconds": timed(SECONDS.astype(int) * 1000),
    "json lines": FRAME.to_json(orient="records", lines=True, date_format="iso"),
    "units in cells": csv(
        FRAME.assign(
            temp=FRAME["temp"].map("{} °C".format), pressure=FRAME["pressure"].map("{}Pa".format)
        )
    ),
    "two-column metadata between rulers": f"{RULER}version, 3.1\n{RULER}count, 300\n"
    f"altitude, 12\n{RULER}{CLEAN}",
    "statistics above the header": "Made:,5/9/2025 1:00:00 PM\n\n,12.1,7.01\n"
    f"SPREAD:,1.4,0.02\n{CLEAN}",
    "summary below": f"{CLEAN}\nMean,20.1,101325\nMax,25,101400\nStopped, battery 3.1 V\n",
    "a second table below": f"{CLEAN}\nEvent,Count\nreset,2\nlow battery,0\n",
    "aligned with spaces": FRAME.to_string(index=False),
    "row names without a title": csv(FRAME.set_axis(range(1, 301)), index=True)[1:],
    "year first, in two digits": dated("%y/%m/%d %H:%M:%S"),
    "year first with dots": dated("%Y.%m.%d %H:%M"),
    "one number of digits": dated("%Y%m%d%H%M%S"),
    "digits to the hour": dated("%Y%m%d%H"),
    "date and time as digits": apart(date="%Y%m%d", time="%H%M%S"),
    "digits without padding": apart(date="%Y%m%d", time="%-H%M").replace(",000,", ",0,"),
    "digits and a clock": apart(day="%Y%m%d", time="%H:%M"),
    "a date and an hour": apart(day="%Y-%m-%d", hour="%-H"),
    "a dotted date and a clock": apart(date="%d.%m.%y", time="%H:%M:%S"),
    "a column for each part": apart(Year="%Y", Month="%-m", Day="%-d", Hour="%-H", Minute="%-M"),
    "day of the year": apart(year="%Y", doy="%-j", hhmm="%H%M"),
    "serial dates": timed((SECONDS / 86400 + 25569).round(6)),
    "labelled": each("{time} -> temp:{temp},pressure:{pressure}"),
    "labelled in prose": each("[{time}] Temp = {temp} *C  Pressure: {pressure} Pa"),
    "one label to a line": each("{time} temp: {temp}\n{time} pressure: {pressure}\n"),
    "a serial monitor's prefix": "2024-01-04 23:00:00 -> temp,pressure\n"
    + each("{time} -> {temp},{pressure}"),
    "influx line protocol": each("air temp={temp},pressure={pressure} {seconds:.0f}000000000"),
    "influx export": "#group,false,false,true\n#datatype,string,long\n" + csv(INFLUX),
    "long form": csv(
        FRAME.melt("time", var_name="entity_id", value_name="state")[["entity_id", "state", "time"]]
    ),
}


def saved(tmp_path, content, name="log.csv"):
    (path := tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def check(log):
    assert log.records.values.tobytes() == VALUES.tobytes()
    np.testing.assert_array_equal(log.records.seconds, SECONDS)


@pytest.mark.parametrize("saving", SAVINGS)
def test_every_saving_reads_alike(saving, tmp_path):
    path = saved(tmp_path, SAVINGS[saving])
    check(read_log(path, WANTED))
    assert {name.lower() for name in read_log(path, Request()).names} == {"temp", "pressure"}


def test_other_containers_read_alike(tmp_path):
    FRAME.to_parquet(tmp_path / "log.parquet")
    FRAME.to_excel(tmp_path / "log.xlsx", index=False, startrow=2)
    paths = (
        saved(tmp_path, gzip.compress(CLEAN.encode()), "log.csv.gz"),
        tmp_path / "log.parquet",
        tmp_path / "log.xlsx",
    )
    for data in (
        *paths,
        FRAME,
        FRAME.set_index("time"),
        pd.read_csv(io.StringIO(CLEAN), dtype=str),
    ):
        check(read_log(data, WANTED))


def test_without_a_header_a_column_is_its_position(tmp_path):
    check(read_log(saved(tmp_path, BODY), Request(("2", "3"))))


def test_elapsed_seconds_are_a_clock(tmp_path):
    log = read_log(saved(tmp_path, timed(SECONDS - SECONDS[0])), Request())
    assert log.names == ("temp", "pressure")
    assert set(np.diff(log.records.seconds)) == {3600}


def test_one_column_with_decimal_commas(tmp_path):
    text = "temp\n" + "".join(f"{x:g}\n".replace(".", ",") for x in FRAME["temp"])
    assert (
        read_log(saved(tmp_path, text), Request()).records.values.tobytes()
        == VALUES[:, 0].tobytes()
    )


@pytest.mark.parametrize("word", ["", "NA", "NAN", "unavailable", "#N/A", "null"])
def test_words_for_missing(word, tmp_path):
    frame = FRAME.astype({"temp": object})
    frame.loc[[0, 7], "temp"] = word
    assert np.flatnonzero(
        np.isnan(read_log(saved(tmp_path, csv(frame)), WANTED).records.values[:, 0])
    ).tolist() == [0, 7]


def test_dates_that_never_pass_the_twelfth_follow_the_steadier_reading(tmp_path):
    for pattern in ("%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M"):
        log = read_log(saved(tmp_path, csv(FRAME[:100], date_format=pattern)), WANTED)
        np.testing.assert_array_equal(log.records.seconds, SECONDS[:100])


@pytest.mark.parametrize(
    ("text", "message", "options"),
    [
        ("t,v\n" + '1,"1,234"\n2,"5,678"\n', "--decimal", {"decimal": "."}),
        (
            "date,v\n"
            + "".join(
                f"0{d}/0{m}/2024 0{h}:00,1.5\n" for d, m in ((1, 3), (7, 9)) for h in range(4)
            ),
            "--day-first",
            {"day_first": True},
        ),
    ],
)
def test_a_truly_ambiguous_file_names_the_option_that_settles_it(text, message, options, tmp_path):
    with pytest.raises(EdgeLstmError, match=message):
        read_log(saved(tmp_path, text), Request(("v",)))
    assert read_log(
        saved(tmp_path, text), Request(("v",), options=ReadOptions(**options))
    ).records.values[0] in (1234, 1.5)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace(",20.9", ",oops", 1), r"line \d+: 'oops.*' in 'temp' is not a number"),
        (CLEAN.replace("temp", "pressure"), "no column 'temp'"),
        (CLEAN.replace("time", "temp"), "both called 'temp'"),
        ("", "no rows"),
        (HEADER, "no rows"),
        ("1," * 5000 + "1\n", "4,096 columns"),
        (CLEAN + "9" * 300_000, "limit of 100,000 characters"),
        (bytes(range(256)) * 40, "no rows|no column|expected"),
    ],
    ids=lambda x: re.sub(r"\W", "", str(x))[-20:],
)
def test_bad_files_are_refused_by_cause(content, message, tmp_path):
    with pytest.raises(EdgeLstmError, match=message):
        read_log(saved(tmp_path, content), WANTED)


def test_mixed_devices_are_not_read_as_one(tmp_path):
    with pytest.raises(EdgeLstmError, match="--group-by"):
        read_log(saved(tmp_path, csv(FRAME.assign(device=["a", "b"] * 150))), WANTED)


def test_a_meter_keeps_every_digit(tmp_path):
    frame = FRAME.assign(kwh=(45_000_000 + FRAME["temp"].cumsum()).round(2))
    frame.to_parquet(tmp_path / "log.parquet")
    lines = saved(tmp_path, frame.to_json(orient="records", lines=True), "log.jsonl")
    for data in (
        saved(tmp_path, csv(frame)),
        lines,
        tmp_path / "log.parquet",
        frame,
        frame["kwh"].to_numpy(),
    ):
        values = read_log(data, Request(("kwh",))).records.values
        np.testing.assert_allclose(values[:, 0], frame["kwh"], rtol=1e-15)


@quick
@given(
    st.sampled_from(
        ["clean", "units row", "day first", "semicolons and decimal commas", "crlf", "json lines"]
    ),
    st.lists(st.integers(1, 3000), max_size=12),
)
def test_it_does_not_matter_how_the_bytes_arrive(saving, cuts):
    content, splitter, reader = SAVINGS[saving].encode(), LineSplitter("utf_8"), TextReader(WANTED)
    pieces = [content[a:b] for a, b in zip([0, *sorted(cuts)], [*sorted(cuts), None], strict=True)]
    records = Records.joined(
        [r for piece in pieces if (r := reader.feed(splitter.feed(piece))) is not None]
    )
    assert records.values.tobytes() == VALUES.tobytes()
    assert set(np.diff(records.seconds)) == {3600}


@quick
@given(
    st.text(max_size=40) | st.text('0123456789,.;:-/"{}[]#e \t', max_size=40),
    st.sampled_from(["clean", "day first", "json lines"]),
)
def test_no_line_of_noise_stops_a_stream_or_harms_its_neighbours(noise, saving):
    lines, reader = SAVINGS[saving].splitlines(), TextReader(WANTED, lambda *_: None)
    reader.feed(lines[:-2])
    records = reader.feed([lines[-2], noise.replace("\n", "").replace("\r", ""), lines[-1]])
    assert records.values[[0, -1]].tobytes() == VALUES[-2:].tobytes()


@pytest.mark.parametrize(
    ("file", "column", "rows", "period"),
    [
        ("hobo_tidbit_title_row.csv", "3", 2000, 600),
        ("campbell_toa5.txt", "Temperature_Avg", 2000, 600),
        ("minidot_epoch_seconds.txt", "T (deg C)", 145, 600),
        ("tomst_no_header.csv", "4", 1920, 900),
    ],
)
def test_real_logger_files_train_and_stream(file, column, rows, period, cli):
    import edge_lstm

    path = real_data("loggers", file)
    status, _, said = cli("train", path, "--target", column, "--updates", 40, "-o", "m.elstm")
    assert (status, f"{rows:,} rows" in said) == (0, True)
    assert edge_lstm.load("m.elstm").training["cadence"]["period"] == period
    assert len(cli("stream", "m.elstm", path)[1].splitlines()) == rows


@pytest.mark.parametrize(
    ("first", "rows"),
    [("94255\t2018\t1000\t0\t2010", 50), ("1\t0\t850\t99\t70", 51), ("0\t2400\t3\t12\t-20", 51)],
    ids=["a station's codes", "a wild reading", "the day before"],
)
def test_a_first_row_of_codes_is_no_reading(tmp_path, first, rows):
    body = [f"1\t{minute}\t{minute % 7}\t12\t{-20 - minute % 3 / 2}" for minute in range(1, 51)]
    (tmp_path / "log.txt").write_text("\n".join([first, *body]))
    log = read_log(tmp_path / "log.txt", Request())
    assert len(log.records) == rows
    assert any("passed over 1 line" in note for note in log.notes) == (rows == 50)
