import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import edge_lstm
from benchmarks import nab_score
from tests.edge_lstm.tasks.detecting import QUICK, results
from tests.logs import plant

FAULT = 1000


@pytest.fixture(scope="module")
def detector():
    return edge_lstm.train(plant(3000), **QUICK)


def faulty(kind):
    readings, rng = plant(1600, seed=1), np.random.default_rng(2)
    later = readings[FAULT:]
    match kind:
        case "spike":
            later[0, 2] += 1.5
        case "level shift":
            later[:, 2] += 0.4
        case "slow drift":
            later[:, 2] += 0.001 * np.arange(len(later))
        case "stuck":
            later[:, 2] = 50.0
        case "more noise":
            later[:, 2] += rng.normal(0, 0.25, len(later))
        case "less noise":
            later[:, 2] = 50 + rng.normal(0, 0.01, len(later))
        case "broken relation":  # each channel alone stays in its range and its rhythm
            later[:, 1] = (
                5
                + np.sin(np.arange(FAULT, 1600) * 2 * np.pi / 53 + 1.05)
                + rng.normal(0, 0.1, len(later))
            )
    return readings


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        ("spike", "spike"),
        ("level shift", "level"),
        ("slow drift", "level"),
        ("stuck", "stuck"),
        ("more noise", "noise"),
        ("less noise", "noise"),
        ("broken relation", "relation"),
    ],
)
def test_each_kind_of_fault_alarms_with_its_channel_and_reason(detector, kind, reason):
    found = results(detector, faulty(kind))
    during = found[FAULT : FAULT + 1] if kind == "spike" else found[FAULT + 350 :]
    assert not found.alarm[:FAULT].any()
    assert during.alarm.mean() > 0.9
    blamed = during[during.alarm]
    assert blamed.channel.isin([0, 1] if kind == "broken relation" else [2]).mean() > 0.9
    assert blamed.reason.mode()[0] == reason
    assert blamed.actual.to_numpy() == pytest.approx(faulty(kind)[blamed.index, blamed.channel])
    exact = results(detector, faulty(kind), precision="float32")
    assert np.mean(found.alarm == exact.alarm) >= 0.99


def test_a_new_shape_within_the_usual_level_and_movement_alarms():
    def wave(rows, seed):  # a slow rise and a quick fall
        ramp = np.interp(np.arange(rows) % 40, [0, 32, 40], [0, 1, 0])
        return ramp + np.random.default_rng(seed).normal(0, 0.03, rows)

    model, readings = edge_lstm.train(wave(2000, 0), **QUICK), wave(1600, 1)
    readings[1000:1201] = readings[1200:999:-1]
    found = results(model, readings)
    assert not found.alarm[:1000].any() and found.alarm[1100:1200].all()
    assert found.reason[1100:1200].mode()[0] == "shape"
    assert 20 <= edge_lstm.inspect(model)["delay_steps"] <= 40


def test_a_folder_of_vibration_recordings_sees_energy_and_pitch_go_either_way(cli, tmp_path):
    rng = np.random.default_rng(0)

    def recording(size=1.0, pitch=0.11):
        turns = 2 * np.pi * (pitch * np.arange(200)[:, None] + rng.random() + [0, 0.25])
        return [0, 9.8] + size * (np.sin(turns) + rng.normal(0, 0.2, turns.shape))

    (folder := tmp_path / "fan").mkdir()
    for number in range(20):
        np.savetxt(folder / f"{number:02}.csv", recording(), delimiter=",")
    status, printed, _ = cli("train", "fan", "--task", "anomaly", "--shared", "--updates", 160)
    assert status == 0 and "from 20 recordings" in printed
    model = edge_lstm.load(tmp_path / "fan.elstm")

    def alarmed(**change):
        return [model.stream().run(recording(**change))[-1, 1] for _ in range(3)]

    assert not any(alarmed())
    for change in ({"size": 0.02}, {"size": 0.5}, {"size": 2}, {"pitch": 0.08}, {"pitch": 0.14}):
        assert all(alarmed(**change)), change


@pytest.mark.parametrize("factor", [10, -10, 1e6, -1e6])
def test_two_equal_spikes_both_alarm_and_nothing_follows(detector, factor):
    readings = plant(4000, seed=1)
    readings[[500, 1200], 0] = 10 + 4 * factor
    alarm = detector.stream().run(readings)[:, 1]
    assert alarm[[500, 1200]].all()
    assert alarm[700:1200].mean() < 0.01
    assert alarm[1400:].mean() < 0.005


def test_lost_readings_and_short_gaps_do_not_alarm(detector):
    readings = plant(2000, seed=1)
    readings[::17], readings[900:925] = np.nan, np.nan
    assert detector.stream().run(readings)[:, 1].sum() == 0


@pytest.mark.parametrize(("rate", "least"), [(0.002, 0), (0.02, 0.001), (0.1, 0.01)])
def test_the_false_alarm_rate_is_kept_and_moves_without_retraining(detector, rate, least):
    moved = detector.with_threshold(false_alarm_rate=rate).stream().run(plant(30_000, seed=3))
    assert least <= moved[:, 1].mean() <= 1.2 * rate
    assert moved[:, 0].tobytes() == detector.stream().run(plant(30_000, seed=3))[:, 0].tobytes()


def test_the_threshold_ignores_faults_in_the_test_part_and_a_few_in_training(detector):
    readings = plant(3000)
    readings[2400:] *= 3
    assert edge_lstm.train(readings, **QUICK).graph().digest == detector.graph().digest
    readings[300:2400:400, 2] += 3
    assert edge_lstm.train(readings, **QUICK).stream().run(faulty("spike"))[FAULT, 1]


@pytest.mark.parametrize(
    "series",
    [np.cumsum(np.random.default_rng(0).uniform(1, 3, 5000)), np.full(5000, 7.0)],
    ids=["meter", "constant"],
)
def test_a_meter_or_a_constant_is_normal_until_it_jumps(series):
    model = edge_lstm.train(series[:300], **QUICK)
    alarm = model.stream().run(series + 50 * (np.arange(5000) >= 4900))[:, 1]
    assert alarm[:4900].mean() < 0.01
    assert alarm[4900]


def test_the_command_line_from_labels_to_metrics(cli, tmp_path):
    def log(readings, labels):
        times = pd.date_range("2025-01-01", periods=len(readings), freq="min")
        return pd.DataFrame(readings, columns=list("abc")).assign(time=times, anomaly=labels)

    labels = np.arange(1600) >= FAULT
    log(plant(400), 0).to_csv(tmp_path / "normal.csv")
    (frame := log(faulty("level shift"), labels * 1)).to_csv(tmp_path / "fault.csv")
    assert cli("train", "normal.csv", "--task", "anomaly", "--updates", 80, "-o", "d.elstm")[0] == 0
    assert edge_lstm.load("d.elstm").inputs == ("a", "b", "c")
    lines = pd.DataFrame(map(json.loads, cli("stream", "d.elstm", "fault.csv")[1].splitlines()))
    report = json.loads(cli("compare", "d.elstm", "fault.csv", "--labels", "anomaly", "--json")[1])
    assert report["int8"]["f1"] == pytest.approx(metrics.f1_score(labels, lines["alarm"]))
    assert report["int8"]["pr_auc"] == pytest.approx(
        metrics.average_precision_score(labels, lines["score"])
    )
    assert report["int8"]["detection_delay"] == lines["alarm"][FAULT:].argmax()
    assert report["baselines"]["always_alarm"]["f1"] == pytest.approx(2 * 600 / 2200)
    assert lines["channel"].iloc[-1] == "c"

    (tmp_path / "windows.csv").write_text(
        f"start,end\n{frame['time'][FAULT]},{frame['time'].iloc[-1]}\n"
    )
    assert (
        json.loads(cli("compare", "d.elstm", "fault.csv", "--labels", "windows.csv", "--json")[1])
        == report
    )
    cli("threshold", "d.elstm", "--score", 1)
    assert (
        json.loads(cli("compare", "d.elstm", "fault.csv", "--json")[1])["int8"]["alarm_rate"] == 0
    )


def test_the_nab_rule_on_a_worked_example():
    def scored(*rows):
        return nab_score.score_of(
            [nab_score.File(np.isin(np.arange(1000), rows) * 1.0, [(400, 499), (800, 899)])]
        )

    assert scored(400, 450, 800) == pytest.approx(100)
    assert scored(400, 10) == pytest.approx(50)  # row 10 is on probation
    assert scored(400, 800, 200) == pytest.approx(100 - 100 * 0.11 / 4)
    assert scored(400, 800, 598) == pytest.approx(100 + 100 * 0.11 * (2 / (1 + np.exp(5)) - 1) / 4)
