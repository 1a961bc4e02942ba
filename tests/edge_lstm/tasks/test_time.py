"""Forecasts on devices that reboot, from sensors that report when they like."""

import json
import logging
import re
import time

import numpy as np
import pandas as pd
import pytest

import edge_lstm
from edge_lstm.live import session
from edge_lstm.live.arrival import Pace
from tests.edge_lstm.live.rigs import Running
from tests.logs import daily_frame

QUICK = {"hidden": 12, "updates": 300}
DAY, TEST = 96, 2400  # steps; the row at which the test part starts


def quarter_hours(rows=3000, start="2025-09-29", **options):
    return pd.date_range(start, periods=rows, freq="15min", **options)


def pump(times):
    """It runs from 07:30 to 08:30."""
    running = np.isin(times.hour * 4 + times.minute // 15, range(30, 34))
    flow = running * np.random.default_rng(0).normal(40, 1, len(times))
    return pd.DataFrame({"time": times, "flow": flow.round(2)})


def solar():
    times, rng = quarter_hours(), np.random.default_rng(0)
    sun = np.maximum(np.sin((times.hour + times.minute / 60 - 6) * np.pi / 12), 0)
    clouds = np.interp(np.arange(3000), np.arange(0, 3001, 40), rng.uniform(0.3, 1, 76))
    power = 5000 * sun * clouds + rng.uniform(-4, -2, 3000)
    return pd.DataFrame({"time": times, "power": power.round(1)})


@pytest.fixture(scope="module")
def pump_model():
    return edge_lstm.train(pump(quarter_hours()), interval=0.9, hidden=12, updates=600)


@pytest.fixture(scope="module")
def solar_model():
    return edge_lstm.train(solar(), horizon="6h", interval=0.9, **QUICK)


@pytest.fixture
def streamed(cli, tmp_path):
    def stream(model, frame, *options):
        model.save(tmp_path / "m.elstm")
        frame.to_csv(tmp_path / "log.csv", index=False)
        status, out, _ = cli("stream", "m.elstm", "log.csv", *options)
        assert status == 0
        return [json.loads(line) for line in out.splitlines()]

    return stream


def forecasts(lines):
    return np.array([next(iter(line["forecast"].values())) for line in lines])


def rmse(predicted, values, rows):
    """Of what was predicted at `rows`, for as many steps as it has."""
    rows, ahead = np.arange(len(values))[rows], np.arange(1, predicted.shape[1] + 1)
    return np.sqrt(np.mean((predicted[rows] - np.asarray(values)[rows[:, None] + ahead]) ** 2))


NEXT_DAY = slice(TEST + 1, TEST + DAY)
AS_BEFORE = 0.5  # the pump's noise gives 0.2, and a season that is one step out gives 5.8


def test_a_lost_reading_and_a_stamp_from_1970_do_no_harm(pump_model, streamed):
    log = pump(quarter_hours())
    lost, wild = log.drop(index=TEST), log.copy()
    wild.loc[TEST, "time"] = pd.Timestamp("1970-01-01")
    for frame in (lost, wild):
        lines = streamed(pump_model, frame)
        assert rmse(forecasts(lines), frame["flow"], NEXT_DAY) < AS_BEFORE
        assert not any("warm_up" in line for line in lines[NEXT_DAY])


def test_the_first_day_after_a_reset_is_accurate_or_else_marked(pump_model, streamed):
    log = pump(quarter_hours())[TEST:]
    assert rmse(forecasts(streamed(pump_model, log)), log["flow"], slice(DAY)) < AS_BEFORE
    unstamped = streamed(pump_model, log[["flow"]])
    wrong = np.abs(forecasts(unstamped)[:-1, 0] - log["flow"][1:]) > 10
    assert wrong.any()
    assert all(unstamped[row].get("warm_up") for row in np.flatnonzero(wrong))


@pytest.mark.parametrize("form", ["naive", "offset", "utc"])
@pytest.mark.parametrize("start", ["2025-10-20", "2025-03-24"], ids=["autumn", "spring"])
def test_daylight_saving(pump_model, streamed, form, start):
    times = quarter_hours(10 * DAY, start, tz="Europe/Berlin")
    written = {"naive": times.tz_localize(None), "offset": times, "utc": times.tz_convert("UTC")}
    log = pump(times).assign(time=written[form])
    lines = streamed(pump_model, log, *["--timezone", "Europe/Berlin"] * (form == "utc"))
    assert rmse(forecasts(lines), log["flow"], slice(5 * DAY, -1)) < AS_BEFORE


def test_an_unstamped_live_feed_keeps_time_by_arrival(pump_model, cli, tmp_path, monkeypatch):
    log = pump(quarter_hours(3 * DAY)).drop(index=DAY)
    arrivals = iter(log["time"].dt.as_unit("s").astype(int) + 7.0)
    monkeypatch.setattr(session, "now", lambda: next(arrivals))
    monkeypatch.setattr(
        "edge_lstm.live.service.piped_lines", lambda *_: ([str(x)] for x in log["flow"])
    )
    monkeypatch.setattr("sys.stdin", type("Pipe", (), {"fileno": lambda _: 0})())
    pump_model.save(tmp_path / "m.elstm")
    lines = [
        json.loads(line) for line in cli("stream", "m.elstm", "--timezone", "UTC")[1].splitlines()
    ]
    assert rmse(forecasts(lines), log["flow"], slice(DAY + 1, -1)) < AS_BEFORE
    assert lines[-1]["times"] == ["2025-10-02T00:00:07Z"]


def test_a_real_pause_on_a_pipe_is_a_gap(forecaster, tmp_path):
    forecaster.noting(cadence={"period": 0.25, "fill": True}).save(tmp_path / "m.elstm")
    with Running(tmp_path / "m.elstm") as stream:
        for count, pause in enumerate([0.25, 0.25, 2, 0], 1):
            stream.send("0\n")
            stream.wait_for(count)
            time.sleep(pause)
    before, after = (json.loads(line) for line in stream.results[2:])
    assert pd.Timestamp(after["times"][0]) - pd.Timestamp(before["times"][0]) > pd.Timedelta("1.9s")
    assert after["warm_up"]


@pytest.mark.parametrize(
    ("gaps", "rows", "live"),
    [
        ([900, 900], 1, 2),
        ([0.01] * 20, 1, 0),
        ([900] * 3, 5, 0),
        ([1] * 10, 1, 3),
        ([1, 0.01] * 9, 1, 0),
    ],
    ids=["on time", "a replay", "batches", "a faster sensor", "a slow replay"],
)
def test_which_feeds_are_live(gaps, rows, live):
    pace = Pace()
    assert sum(pace.is_live(at, rows, period=900) for at in np.cumsum([0, *gaps])) == live


def test_solar_beats_the_time_of_day_mean_after_a_reset_and_after_a_power_cut(solar_model):
    log = solar()
    usual = np.resize(log["power"][:2016].to_numpy().reshape(-1, DAY).mean(axis=0), 3024)
    by_the_hour = usual[np.arange(3000)[:, None] + np.arange(1, 25)]
    errors = []
    for start in range(TEST, TEST + 4 * DAY, 37):
        day, ours = slice(start, start + DAY), np.zeros((2, 3000, 24))
        for after, kept in zip(
            ours, (log[day], log[: day.stop].drop(index=range(start - 16, start))), strict=True
        ):
            after[day] = solar_model.stream().run(kept, time=kept["time"])[-DAY:, :24]
        errors.append([rmse(predicted, log["power"], day) for predicted in (*ours, by_the_hour)])
    reset, cut, mean = np.sqrt(np.mean(np.square(errors), axis=0))
    assert max(reset, cut) < 0.95 * mean


def test_the_rows_after_a_power_cut_are_marked_for_a_while(solar_model, streamed):
    lines = streamed(solar_model, solar().drop(index=range(TEST + 40, TEST + 56)))
    marked = [row for row, line in enumerate(lines) if row > TEST and "warm_up" in line]
    assert marked == list(range(TEST + 40, TEST + 40 + len(marked)))
    assert 1 <= len(marked) <= 16


def test_other_rates_are_brought_to_the_models(solar_model, streamed):
    log = solar()
    fine = log.set_index("time").resample("5min").interpolate().reset_index()
    wanted, lines = streamed(solar_model, log), streamed(solar_model, fine)
    assert lines[::3] == wanted
    assert lines[4]["times"] == lines[3]["times"]
    usual, finer, coarser = (
        edge_lstm.compare(solar_model, f[len(f) // 2 :])["int8"]["rmse"]
        for f in (log, fine, log[::2])
    )
    assert finer == pytest.approx(usual, rel=0.001)
    assert coarser < 1.1 * usual


def test_no_forecast_or_bound_is_below_the_night_time_floor(solar_model):
    log = solar()
    assert -4.01 < solar_model.stream().run(log, time=log["time"]).min() < -3.9


def test_humidity_has_a_ceiling_until_a_reading_passes_it():
    humidity = np.minimum(85 + 25 * np.sin(np.arange(1500) / 9), 100)
    stream = edge_lstm.train(humidity, horizon=8, interval=0.9, hidden=4, updates=40).stream()
    assert stream.run(humidity).max() == pytest.approx(100)
    assert stream.run(humidity + 50).max() > 140


def test_the_interval_holds_while_the_pump_runs_too(pump_model):
    log = pump(quarter_hours(9000))[3000:]
    _, lower, upper = pump_model.stream().run(log, time=log["time"])[:-1].T
    flow = log["flow"].to_numpy()[1:]
    inside = (lower - 1e-5 <= flow) & (flow <= upper + 1e-5)
    assert 0.8 < inside[flow > 0].mean() < 0.98
    assert inside[flow == 0].mean() > 0.88


def test_a_change_only_log_is_forecast_for_a_fixed_span(cli, tmp_path):
    minutes = pd.date_range("2025-03-01", periods=9000, freq="min", tz="UTC")
    temp = pd.Series((20 + 2 * np.sin(np.arange(9000) * np.pi / 720) ** 3).round(1), minutes)
    changes = temp[temp.diff() != 0]
    pd.DataFrame(
        {"entity_id": "sensor.temp", "state": changes.to_numpy(), "last_changed": changes.index}
    ).to_csv(tmp_path / "log.csv", index=False)
    options = "--hidden", 4, "--updates", 80
    assert "one every 10 min" in cli("train", "log.csv", "--horizon", 12, *options)[2]
    for line in map(json.loads, cli("stream", "log.elstm", "log.csv")[1].splitlines()):
        times = pd.to_datetime(line["times"])
        assert set(np.diff(times)) == {pd.Timedelta("10min")}
        assert abs(times[-1] - pd.Timestamp(line["time"]) - pd.Timedelta("2h")) < pd.Timedelta(
            "15min"
        )
    assert (
        "one every 30 min"
        in cli("train", "log.csv", "--horizon", "6h", "--every", "30min", *options)[2]
    )
    header = cli("stream", "log.elstm", "log.csv", "--format", "csv")[1].splitlines()[0]
    assert header.endswith("forecast +12,warm_up,first_time,last_time")


def test_a_smooth_daily_season_is_exactly_a_day():
    rng, times = np.random.default_rng(3), quarter_hours()
    temp = 20 + 3 * np.sin(np.arange(3000) * 2 * np.pi / DAY) + rng.normal(0, 0.1, 3000)
    model = edge_lstm.train(pd.DataFrame({"time": times, "temp": temp}), updates=0)
    facts = edge_lstm.inspect(model)
    assert (facts["season"], facts["seasons"], facts["clock"]) == (DAY, [DAY], ["day"])
    assert model.training.baselines["season"] == DAY


def test_the_weekend_is_known_from_the_first_reading():
    times = pd.date_range("2025-01-06", periods=24 * 7 * 12, freq="h")
    busy = (times.day_of_week < 5) & (times.hour >= 9) & (times.hour < 17)
    log = pd.DataFrame(
        {"time": times, "load": 10 * busy + np.random.default_rng(0).normal(0, 0.3, len(times))}
    )
    model = edge_lstm.train(log, horizon=12, **QUICK)
    friday, saturday = (model.stream().step(0, time=f"2026-01-{day} 06:00")[5] for day in (16, 17))
    assert friday > 7 > 3 > saturday


def heated_room(rows=3000):
    """A heater that is switched at random, and warms the room slowly."""
    rng = np.random.default_rng(0)
    heater, temp = (rng.random(rows // 6) < 0.5).repeat(6) * 1.0, np.full(rows, 15.0)
    for k in range(1, rows):
        temp[k] = temp[k - 1] + 0.15 * (15 + 8 * heater[k] - temp[k - 1])
    return pd.DataFrame(
        {
            "time": quarter_hours(rows),
            "temp": (temp + rng.normal(0, 0.05, rows)).round(2),
            "heater": heater,
        }
    )


@pytest.fixture(scope="module")
def planned_model():
    return edge_lstm.train(heated_room(), "temp", known="heater", horizon=8, hidden=12, updates=500)


def test_a_known_input_is_read_ahead_and_a_missing_one_degrades_gently(planned_model, streamed):
    log, held_out = heated_room(), slice(TEST, -8)
    blind = edge_lstm.train(log, "temp", "heater", horizon=8, **QUICK).training.results["int8"][
        "rmse"
    ]
    ahead = forecasts(streamed(planned_model, log))
    assert rmse(ahead, log["temp"], held_out) < 0.3 * blind
    assert rmse(ahead, log["temp"], slice(TEST - 1, -8)) == pytest.approx(
        planned_model.training.results["int8"]["rmse"]
    )
    assert np.array_equal(
        np.float32(ahead), planned_model.stream().run(log, time=log["time"], known=log)
    )
    assert (
        rmse(planned_model.stream().run(log, time=log["time"]), log["temp"], held_out)
        < 1.15 * blind
    )
    no_column = forecasts(streamed(planned_model, log.drop(columns="heater")))
    assert rmse(no_column, log["temp"], held_out) < 1.5 * blind


def test_a_live_feed_takes_its_known_inputs_from_a_schedule_that_is_rewritten(
    planned_model, tmp_path
):
    log = heated_room()[:40]
    wanted = planned_model.stream().run(log, time=log["time"], known=log)
    planned_model.save(tmp_path / "m.elstm")
    log[["time", "heater"]][:20].to_csv(plan := tmp_path / "plan.csv", index=False)
    header, *lines = log[["time", "temp"]].to_csv(index=False).splitlines(keepends=True)
    with Running(tmp_path / "m.elstm", "--known", plan) as stream:
        stream.send(header + "".join(lines[:12]))
        stream.wait_for(12)
        log[["time", "heater"]].to_csv(plan, index=False)
        stream.send("".join(lines[12:]))
        stream.wait_for(40)
    assert np.array_equal(np.float32(forecasts(map(json.loads, stream.results))), wanted)


def test_many_alike_channels_share_weights_and_related_ones_do_not():
    rng, steps = np.random.default_rng(0), np.arange(600)[:, None]
    alike = (
        np.sin(steps / rng.uniform(1.5, 3, 8))
        * 10.0 ** rng.integers(0, 4, 8)
        * (1 + rng.normal(0, 0.2, (600, 8)))
    )
    leader = rng.normal(0, 1, 604)
    related = np.column_stack([leader[4:], leader[3:-1], leader[2:-2]])
    for data, shared in ((alike, True), (related, False)):
        model = edge_lstm.train(data, horizon=2, hidden=8, updates=200, season=0)
        assert edge_lstm.inspect(model)["shared_channels"] is shared


def test_a_model_that_learnt_nothing_says_so_but_a_quiet_validation_part_is_no_cause(caplog):
    rng, steps = np.random.default_rng(0), np.arange(3000)
    with caplog.at_level(logging.WARNING):
        idle = (steps >= 2080) & (steps < TEST)
        model = edge_lstm.train(np.sin(steps / 2.3) * ~idle, season=0, **QUICK)
        assert "learnt nothing" not in caplog.text
        results = model.training.results
        assert results["int8"]["rmse"] < 0.3 * results["baselines"]["same_as_last"]["rmse"]
        edge_lstm.train(np.cumsum(rng.normal(0, 1, 3000)), **QUICK)
        assert "learnt nothing" in caplog.text


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--horizon", "6h", "--time", "none"], "needs a log with a clock"),
        (["--horizon", "30d"], "2,880 steps of 15 min.*--every"),
        (["--horizon", "soon"], "not a span of time"),
        (["--every", "1s"], "far below the log's own period"),
        (["--every", "2d"], "resampling leaves"),
        (["--target", "temp", "--known", "temp"], "cannot be the target too"),
        (["--known", "sun"], "no column 'sun'"),
        (["--task", "anomaly", "--known", "heater"], "--known does not apply"),
        (["--timezone", "Mars/Olympus"], "knows no time zone"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(cli, tmp_path, options, cause):
    heated_room(600).to_csv(tmp_path / "log.csv", index=False)
    status, _, error = cli("train", "log.csv", *options)
    assert status == 1
    assert re.search(cause, error.splitlines()[-1])


@pytest.mark.parametrize("horizon", [1, 12])
@pytest.mark.parametrize("kind", ["clean", "glitch", "meter"])
def test_a_short_log_shows_its_day(kind, horizon):
    frame = daily_frame(400)
    if kind == "glitch":
        frame.loc[100, "temp"] = 1e9
    if kind == "meter":
        frame["temp"] = 45e6 + np.cumsum(frame.temp / 10)
    model = edge_lstm.train(frame, "temp", horizon=horizon, hidden=8, updates=60)
    assert edge_lstm.inspect(model)["seasons"] == [24]
    noise = 0.03 * np.sqrt((horizon + 1) / 2) if kind == "meter" else 0.3  # a meter sums it
    assert model.training.results["int8"]["rmse"] < 2 * noise


def test_a_device_that_never_sets_the_clock_does_not_get_worse_with_age():
    model = edge_lstm.train(daily_frame(3000), "temp", horizon=5, **QUICK)
    temp = daily_frame(6000, seed=1).temp.to_numpy()
    errors = model.stream().run(temp)[:-5, -1] - temp[5:]
    assert errors[3000:].std() < 0.38  # noise: 0.3
