import numpy as np
import pandas as pd
import pytest

import edge_lstm
from edge_lstm.data.columns import Records, Request
from edge_lstm.data.log import read_log
from edge_lstm.data.options import ReadOptions
from edge_lstm.data.series import Series
from edge_lstm.data.spacing import cadence_of_log
from edge_lstm.data.spans import seconds_in
from firmware_ref import EdgeLstmError
from firmware_ref.cadence import Cadence
from firmware_ref.wall_clock import zone_offset
from tests.tools import ROOT


def records(seconds):
    return Records(np.zeros((len(seconds), 1)), np.array(seconds, float))


def test_the_period_is_found_and_an_uneven_log_is_resampled():
    rng = np.random.default_rng(0)
    assert cadence_of_log(records(np.cumsum(rng.choice([9, 10, 10, 11, 20], 500)))) == Cadence(
        10, fill=True
    )
    uneven = cadence_of_log(records(np.cumsum(rng.exponential(80, 500))))
    assert (uneven.period, uneven.fill, uneven.average, uneven.hold) == (60, True, True, 6000)
    assert cadence_of_log(records(np.arange(500) // 10)) == Cadence()
    assert cadence_of_log(records(np.arange(500) // 10), every=1) == Cadence(
        1, fill=True, average=True
    )


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("15min", 900),
        ("6H", 21600),
        ("1h30m", 5400),
        ("2 days", 172800),
        ("0.5", 0.5),
        ("250ms", 0.25),
    ],
)
def test_spans(text, seconds):
    assert seconds_in(text) == seconds


@pytest.mark.parametrize("text", ["", "0s", "-5min", "3 furlongs", "h", "nan", "5min!"])
def test_what_is_no_span(text):
    with pytest.raises(EdgeLstmError, match="not a span of time"):
        seconds_in(text)


@pytest.mark.parametrize("form", ["naive", "offset", "utc", "epoch"])
def test_every_form_of_stamp_gives_the_time_on_the_wall_across_daylight_saving(form, tmp_path):
    times = pd.date_range("2025-03-28", "2025-10-28", freq="30min", tz="Europe/Berlin")
    wall, utc = times.tz_localize(None), times.tz_convert("UTC")
    written = {
        "naive": wall,
        "offset": times,
        "utc": utc.strftime("%FT%TZ"),
        "epoch": utc.as_unit("s").asi8,
    }
    pd.DataFrame({"time": written[form], "x": np.arange(len(times)) ** 0.5}).to_csv(
        tmp_path / "log.csv", index=False
    )
    options = ReadOptions(timezone="Europe/Berlin" if form in ("utc", "epoch") else None)
    series = Series.for_training(read_log(tmp_path / "log.csv", Request(options=options)), options)
    assert not len(series.steps.resets)
    assert series.steps.clock[series.steps.of_row].tolist() == wall.as_unit("s").asi8.tolist()
    if form == "offset":  # so that stamps in UTC, and times of arrival, come right later
        assert [zone_offset(at, series.cadence.zone) for at in (1.736e9, 1.752e9)] == [
            3600,
            7200,
        ]


@pytest.mark.parametrize(
    ("title", "first", "step"),
    [("Time (min)", 0, 5), ("timestamp", 0, 10), ("date", 45000, 0.25), ("date", 20250101, 1)],
)
def test_a_version_1_model_reads_a_numeric_clock_as_it_was_trained(title, first, step):
    """It took these for seconds, so its period is the raw step."""
    model = edge_lstm.load(ROOT / "tests" / "stored" / "forecast.elstm")
    model = model.noting(cadence={"period": step, "fill": True})
    times = first + step * np.array([0, 1, 2, 4, 5, 6])
    frame = pd.DataFrame({title: times, **dict.fromkeys(model.inputs, np.sin(np.arange(6)))})
    assert Series.for_model(model, frame, ReadOptions()).steps.of_row.tolist() == [0, 1, 2, 4, 5, 6]


def test_a_guessed_unit_of_time_stays_with_the_model():
    frame = pd.DataFrame({"timestamp": 20 * np.arange(200), "x": np.sin(np.arange(200))})
    model = edge_lstm.train(frame, hidden=2, updates=0)
    assert Series.for_model(model, frame[:12:3], ReadOptions()).steps.of_row.tolist() == [
        0,
        3,
        6,
        9,
    ]
