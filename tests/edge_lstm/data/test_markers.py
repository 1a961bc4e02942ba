"""A number counts as missing only where the log shows that it is no level of the signal."""

import numpy as np
import pytest

import edge_lstm
from edge_lstm.data.columns import Request
from edge_lstm.data.log import read_log
from edge_lstm.data.markers import find_markers, pooled_markers
from tests.logs import daily_frame
from tests.tools import real_data

ROWS = np.arange(960)
NOISE = np.random.default_rng(0).normal(size=len(ROWS))
ROOM = (21 + 2 * np.sin(ROWS / 15) + 0.1 * NOISE).round(2)
LONE, OUTAGE, EVENINGS = ROWS % 150 == 70, (ROWS > 300) & (ROWS < 500), ROWS % 96 > 72


def found(*columns):
    return [row[~np.isnan(row)].tolist() for row in find_markers(np.column_stack(columns))]


@pytest.mark.parametrize(
    ("signal", "rows", "marker"),
    [
        (ROOM, LONE, -127),
        (ROOM, LONE, 85),
        (ROOM, ROWS == 0, 85),
        (ROOM, OUTAGE, 99.9),
        (40 + 20 * np.sin(ROWS / 50), LONE, 85),
        (900 + 200 * NOISE, OUTAGE, -200),
        (900 * NOISE, LONE, -9999),
        (ROWS * 7 % 360, OUTAGE, 999),
        (EVENINGS, OUTAGE, -999),
        (EVENINGS, LONE, 99),
        (0 * ROWS, OUTAGE, -9999),
    ],
)
def test_a_marker_is_found(signal, rows, marker):
    assert found(np.where(rows, marker, signal)) == [[np.float32(marker)]]


@pytest.mark.parametrize(
    "signal",
    [
        99 * EVENINGS,
        99 * LONE,
        65535 * EVENINGS,
        np.where(EVENINGS, 99, 33 * (ROWS % 96 > 40)),
        np.where(EVENINGS, 99, 5 * (ROWS % 96 > 40)),
        np.where(EVENINGS, 99, ROWS % 60),
        np.where(EVENINGS, -200, 200 * (ROWS % 96 > 40)),
        (90 + 6 * NOISE).clip(0, 99.9),
        (-100 + 60 * NOISE).clip(-200),
        (70 + 20 * np.sin(ROWS / 15)).round(),
    ],
)
def test_a_level_is_not(signal):
    assert found(signal) == [[]]


def test_a_marker_counts_for_neighbours_in_which_it_is_no_level():
    wide = ROWS * 37 % 1000 - 150.0
    columns = (
        np.where(OUTAGE, -200, ROOM),
        np.where(OUTAGE, -200, wide),
        ROOM,
        (200 * NOISE).round(),
    )
    assert found(columns[1]) == [[]]
    assert found(*columns) == [[-200], [-200], [-200], []]
    assert found(np.where(LONE, 99, ROOM), 99 * EVENINGS) == [[99], []]


def test_a_fleet_pools_its_markers():
    logs = [find_markers(np.where(LONE, marker, ROOM)[:, None]) for marker in (85, -127, 85)]
    assert pooled_markers(logs).tolist() == [[-127, 85]]


def test_every_column_of_the_air_quality_log_has_its_marker_even_alone():
    values = read_log(real_data("forecast", "AirQualityUCI.csv"), Request()).records.values
    assert [found(column)[0] for column in values.T] == [[-200]] * 13


def test_a_model_keeps_both_of_a_thermometers_error_codes(tmp_path):
    frame = daily_frame(400)
    frame.loc[[30, 31, 200, 390], "temp"], frame.loc[[50, 160, 370], "temp"] = -127, 85
    edge_lstm.train(frame, "temp", hidden=4, updates=20).save(tmp_path / "m.elstm")
    model = edge_lstm.load(tmp_path / "m.elstm")
    blanked = model.stream("numpy").run(frame["temp"].replace([-127, 85], np.nan).to_numpy())
    for engine in ("numpy", "native", "onnx", "tflite"):
        np.testing.assert_array_equal(model.stream(engine).run(frame["temp"].to_numpy()), blanked)
