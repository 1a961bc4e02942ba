"""Episodes, their reasons, the budget, drift and learning."""

import json
import logging

import numpy as np
import pandas as pd
import pytest

import edge_lstm
from edge_lstm.tasks.anomaly.budget import Budget
from edge_lstm.tasks.anomaly.metrics import spans
from edge_lstm.tasks.anomaly.recording import Recording
from firmware_ref import EdgeLstmError
from firmware_ref.heads.anomaly.episodes import EDGE, HOLD
from firmware_ref.steps import Steps
from tests.edge_lstm.tasks.detecting import QUICK, results, room
from tests.tools import need


@pytest.fixture(scope="module")
def detector():
    return edge_lstm.train(room(2000), **QUICK)


def temperatures(rows, seed=1):
    return room(rows, seed)["temp"].to_numpy().copy()


def test_a_dead_sensor_is_one_alarm_for_as_long_as_it_lasts(detector):
    readings = temperatures(3500)
    readings[1000:3000] = np.nan
    found = results(detector, readings)
    assert spans(found.alarm).tolist() == [[1032, 3000]]
    assert set(found.reason[found.alarm]) == {"missing"}


def test_a_level_far_outside_is_never_learnt_as_normal(detector):
    readings = temperatures(60_000)
    readings[1000:50_000] -= 12
    readings[55_000:56_000] -= 12
    found = results(detector, readings)
    assert np.flatnonzero(found.event).tolist() == [1000, 55_000]
    assert found.alarm[1000:50_000].all() and found.alarm[55_000:56_000].all()
    assert not found.alarm[50_300:55_000].any()
    late = found.iloc[49_000]
    assert (late.reason, late.actual) == ("level", pytest.approx(readings[49_000]))
    assert late.expected == pytest.approx(20, abs=0.5)


def test_it_follows_the_seasons_but_not_a_creep_without_end(detector):
    days = np.arange(96 * 365) / 96
    seasons = temperatures(len(days)) + 5 * np.sin(2 * np.pi * days / 365)
    assert results(detector, seasons).alarm.mean() < 0.01
    assert results(detector, temperatures(len(days)) + days / 15).alarm[-5000:].all()


def test_small_spikes_that_keep_coming_are_let_pass_and_gross_ones_never(detector):
    def events(size):
        readings = temperatures(8000)
        readings[200::200] += size
        return results(detector, readings).event[200::200].tolist()

    assert events(1)[0] and np.mean(events(1)[20:]) < 0.2
    assert all(events(50))


@pytest.mark.parametrize("engine", ["numpy", "native", "onnx", "tflite"])
def test_learn_takes_another_machine_as_normal_and_still_finds_its_faults(detector, engine):
    readings = 1.5 * temperatures(1600) + 100
    readings[1400:] += 15
    stream = detector.stream(engine)
    assert stream.run(readings[:100])[-1, 1]
    stream.learn(400)
    alarm = stream.run(readings[100:])[:, 1]
    assert not alarm[:1300].any()
    assert alarm[1300:].all()
    assert stream.state["learn"] == 0


def test_learn_refuses_what_it_cannot_do(detector, forecaster):
    for steps in (-1, 2.5, "ten", 1 << 30):
        with pytest.raises(EdgeLstmError, match="learn takes from 0"):
            detector.stream("numpy").learn(steps)
    with pytest.raises(EdgeLstmError, match="only an anomaly detector"):
        forecaster.stream("numpy").learn(10)


def test_an_alarm_rides_out_a_flickering_score_and_the_table_knows_it(detector):
    readings = temperatures(3000)
    readings[1000:1400:10] += 8
    readings[2000:2100] = np.nan
    recording = Recording.of(detector, Steps.of(readings[:, None]))
    for threshold in (0.1, EDGE, 0.4):
        found = results(detector.with_threshold(threshold), readings)
        assert (found.alarm == recording.alarms(threshold)).all()
        assert np.flatnonzero(found.event).tolist() == spans(found.alarm)[:, 0].tolist()
        assert (found.score == recording.scores).all()
    (first, end), _ = spans(recording.alarms(EDGE))
    assert first == 1000 and 1390 + HOLD <= end < 1390 + 96 + 128  # the window, then its average


def test_a_higher_threshold_lets_a_small_spike_pass(detector):
    readings = temperatures(600)
    readings[500] += 1
    assert results(detector, readings).event[500]
    assert not results(detector.with_threshold(0.4), readings).alarm.any()


def test_a_budget_is_kept_on_new_data(detector):
    readings, counts = temperatures(96 * 700, seed=5), []
    for budget, allowed in (("1/2d", 350), ("1/week", 100), ("1/year", 2)):
        counts.append(results(detector.with_threshold(budget=budget), readings).event.sum())
        assert counts[-1] <= 2 * allowed
    assert counts[0] > 35


@pytest.mark.parametrize(
    ("text", "period", "steps", "shown"),
    [
        (None, 300, 2016, "1/week"),
        (None, 1, 3600, "1/hour"),
        (None, 0, 5000, "1/5000steps"),
        ("2/30d", 3600, 720, "2/30d"),
        ("0.5 per Day", 60, 1440, "0.5/day"),
        ("1e-05/100", 0, 100, "1e-05/100steps"),
    ],
)
def test_budgets_are_read(text, period, steps, shown):
    budget = Budget.of(text, period)
    assert (budget.steps, str(budget)) == (steps, shown)


@pytest.mark.parametrize("text", ["", "1", "1/", "0/week", "1/0d", "1/fortnight", "1/week"])
def test_bad_budgets_are_refused(text):
    with pytest.raises(EdgeLstmError, match="budget"):
        Budget.of(text, period=0)


@pytest.mark.parametrize(("size", "said"), [(0.7, "raised the threshold"), (40, "no sensible")])
def test_a_held_out_part_that_breaks_the_budget_is_corrected_for_or_reported(size, said, caplog):
    frame = room(1000)
    frame.loc[[820, 890, 960], "temp"] += size * np.array([1, 1.2, 1.5])
    with caplog.at_level(logging.WARNING):
        model = edge_lstm.train(frame, **QUICK)
    assert said in caplog.text
    kept = model.training["results"]["int8"]["alarm_rate"] < 0.1
    assert kept == (edge_lstm.inspect(model)["threshold"] > EDGE) == (size < 2)


def test_the_threshold_command_shows_the_trade_off(cli, detector, tmp_path):
    detector.save(path := tmp_path / "d.elstm")
    frame = room(2000, seed=2).assign(fault=0)
    frame.loc[900:1100, ["temp", "fault"]] += [9, 1]
    frame.to_csv(tmp_path / "log.csv", index=False)
    shown = "threshold", "d.elstm", "log.csv", "--labels", "fault"
    assert "faults found" in cli(*shown)[1]
    rows = pd.DataFrame(json.loads(cli(*shown, "--json")[1])["trade_off"])
    assert path.read_bytes() == detector.to_bytes()
    assert rows.false_episodes.iloc[0] > rows.false_episodes.iloc[-1] == 0
    (now,) = rows[rows.current].to_dict("records")
    compared = edge_lstm.compare(detector, frame, labels="fault")["int8"]
    assert (now["episodes"], now["events_found"]) == (compared["episodes"], 1)

    assert cli("threshold", "d.elstm", "--budget", rows.budget[0])[0] == 0
    assert edge_lstm.inspect(edge_lstm.load(path))["threshold"] == pytest.approx(
        rows.threshold[0], abs=1e-5
    )
    assert "give DATA" in cli("threshold", "d.elstm")[2]


def test_a_one_channel_detector_fits_a_small_part():
    need("qemu-system-arm", "arm-none-eabi-gcc")
    model = edge_lstm.train(room(600), task="anomaly", updates=40)
    assert str(model.network.layers[0]) == "lstm(32)"
    found = edge_lstm.verify(model, room(300, seed=1), board="cortex-m4")
    assert found["identical"]
    assert found["flash_bytes"] <= 20_000 and found["ram_bytes"] <= 2000
    assert found["instructions_per_step"] <= 20_000


@pytest.mark.parametrize("every", ["5min", "15min", "45min"])
def test_an_alarm_has_one_event_at_any_rate(detector, every):
    frame = room(900, 1).set_index("time").resample(every).first().interpolate().reset_index()
    frame.loc[len(frame) * 2 // 3 :, "temp"] -= 12
    alarm, event = detector.stream().run(frame, time=frame.time)[:, [1, 3]].T > 0
    assert alarm[-1]
    assert np.flatnonzero(event).tolist() == spans(alarm)[:, 0].tolist()


@pytest.mark.parametrize("engine", ["native", "torch"])
def test_some_of_many_streams_learn(detector, engine):
    need("cc")
    readings, fleet, one = temperatures(60) + 100, detector.streams(3, engine), detector.stream()
    fleet.learn(40, [1])
    one.learn(40)
    found = fleet.run(np.tile(readings, (3, 1)))
    assert (found[1] == one.run(readings)).all()
    assert found[:, 30, 1].tolist() == [1, 0, 1]
