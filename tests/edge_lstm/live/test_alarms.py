"""A detector on a feed."""

import json

import numpy as np
import pandas as pd
import pytest

import edge_lstm
from tests.edge_lstm.live.rigs import Running
from tests.tools import wait_for


def machine(rows, seed=0, level=20.0):
    temp = level + np.sin(np.arange(rows) / 4) + np.random.default_rng(seed).normal(0, 0.1, rows)
    return pd.DataFrame(
        {"time": pd.date_range("2025-01-01", periods=rows, freq="100ms"), "temp": temp}
    )


@pytest.fixture(scope="module")
def detector():
    return edge_lstm.train(machine(1500), task="anomaly", hidden=8, updates=80)


@pytest.fixture
def streamed(detector, cli, tmp_path):
    detector.save(tmp_path / "d.elstm")

    def stream(frame, *options):
        frame.to_csv(tmp_path / "log.csv", index=False)
        lines = cli("stream", "d.elstm", "log.csv", *options)[1].splitlines()
        return pd.DataFrame(map(json.loads, lines))

    return stream


def test_learn_takes_another_machine_as_normal_and_the_state_keeps_it(streamed):
    other = machine(1500, seed=1, level=31)
    assert streamed(other[:900])["alarm"][-300:].all()
    assert not streamed(other[:900], "--learn", 400, "--state", "s")["alarm"].any()
    assert not streamed(other[900:1200], "--state", "s")["alarm"].any()
    assert streamed(other[1200:].assign(temp=lambda f: f["temp"] - 11), "--state", "s")["alarm"][
        20:
    ].all()


def test_only_a_detector_learns(cli, model_file, tmp_path):
    machine(5).to_csv(tmp_path / "log.csv", index=False)
    status, _, error = cli("stream", model_file, "log.csv", "--learn", 5)
    assert (status, "only an anomaly detector can learn" in error) == (1, True)


def test_each_alarm_has_one_event_whatever_the_rate(streamed):
    log = machine(600, seed=1)
    log.loc[300:, "temp"] += 9
    lines = streamed(log.set_index("time").resample("20ms").ffill().reset_index())
    assert np.flatnonzero(lines["event"]).tolist() == [lines["alarm"].argmax()] == [1500]


def test_a_silent_sensor_alarms_until_its_readings_come_and_none_is_lost(
    detector, streamed, tmp_path
):
    log = machine(400, seed=1)
    header, *lines = log.to_csv(index=False).splitlines(keepends=True)
    wanted = streamed(log)
    with Running(tmp_path / "d.elstm") as stream:
        stream.send(header + "".join(lines[:200]))
        wait_for(lambda: len(stream.results) >= 202)
        stream.send("".join(lines[200:]))
        stream.wait_for_time(log["time"].iloc[-1].strftime("%F %T.9"))
    found = pd.DataFrame(map(json.loads, stream.results))
    silent = found[200:-200]
    assert (silent["alarm"].all(), set(silent["reason"]), silent["event"].sum()) == (
        True,
        {"missing"},
        1,
    )
    assert pd.Timestamp(silent["time"].iloc[0]) > log["time"][199] + pd.Timedelta("4s")
    assert found["score"][-200:].tolist() == wanted["score"][200:].tolist()
