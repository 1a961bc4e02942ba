"""`edge-lstm stream` as a real process, on pipes and finished files."""

import json
import re
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from tests.edge_lstm.data.test_files import SAVINGS, saved
from tests.edge_lstm.live.rigs import FRAME, LINES, Running, forecasts
from tests.tools import ROOT, need, run, wait_for


def test_every_saving_streams_the_same_numbers(cli, model_file, wanted, tmp_path):
    for name, content in SAVINGS.items():
        assert (
            forecasts(cli("stream", model_file, saved(tmp_path, content))[1].splitlines()) == wanted
        ), name


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT, None])
@pytest.mark.parametrize("form", ["csv", "json", "bare"])
def test_each_live_reading_is_answered_at_once_and_state_survives_a_restart(
    form, ending, model_file, wanted, tmp_path
):
    header = LINES[0] if form == "csv" else ""
    lines = {
        "csv": LINES[1:],
        "json": [json.dumps({"x": 1, "Temp": t}) + "\n" for t in FRAME["temp"]],
        "bare": [f"{t}\n" for t in FRAME["temp"]],
    }[form]
    for first in (0, 3):
        with Running(model_file, "--state", tmp_path / "state") as stream:
            stream.send(header)
            for count in (1, 2, 3):
                stream.send(lines[first + count - 1])
                assert stream.wait_for(count) == wanted[first : first + count]
            assert (stream.stop(ending), stream.messages) == (0, [])


def test_a_closed_pipe_ends_it_quietly(model_file):
    script = (
        f"yes 20 | {sys.executable} -m edge_lstm stream "
        f"{model_file} 2>&1 | head -n 1; echo ${{PIPESTATUS[1]}}"
    )
    assert run("bash", "-c", script).splitlines()[1:] == ["0"]


def test_garbled_lines_are_reported_counted_and_passed_over(model_file, wanted):
    with Running(model_file) as stream:
        stream.send(
            "".join(
                [
                    *LINES[:50],
                    "\x01\x02\n",
                    "2024-01-07,warm,1\n",
                    '"open,1\n',
                    "7" * 300_000 + "\n",
                    *LINES[50:],
                ]
            )
        )
        assert stream.stop(None) == 0
    assert forecasts(stream.results) == wanted
    assert "line 52: 'warm'" in "".join(stream.messages)
    assert "300 readings taken, 4 passed over" in stream.messages[-1]


def test_gaps_and_repeats_are_treated_as_in_training_and_warm_up_is_marked(
    cli, forecaster, model_file, tmp_path
):
    rows = [*range(40), 39, *range(42, 60), *range(200, 300)]
    FRAME.iloc[rows].to_csv(tmp_path / "log.csv", index=False)
    lines = cli("stream", model_file, "log.csv")[1].splitlines()
    temp = FRAME["temp"].mask(FRAME.index.isin([40, 41])).to_numpy()
    before, after = (forecaster.stream().run(part)[:, 0] for part in (temp[:60], temp[200:]))
    assert forecasts(lines) == [*before[rows[:59]], *after]
    warming = [json.loads(line).get("warm_up", False) for line in lines[59:]]
    assert warming[0]
    assert warming == [k < forecaster.training["warm_up"] for k in range(100)]


def test_each_key_has_its_own_state_up_to_the_limit(
    cli, forecaster, model_file, wanted, tmp_path, monkeypatch
):
    monkeypatch.setattr("edge_lstm.live.sensors.MAX_KEYS", 2)
    mixed = pd.concat(
        [FRAME.assign(id=key, temp=FRAME["temp"] + k) for k, key in enumerate(["=a", "b", "c"])]
    ).sort_values("time", kind="stable")
    printed = ""
    for part in (mixed[:400], mixed[400:]):
        part.to_csv(tmp_path / "log.csv", index=False)
        _, out, said = cli(
            "stream", model_file, "log.csv", "--key", "id", "--state", "state", "--format", "csv"
        )
        printed += out.split("\n", 1)[1]
        assert "'c' is past the limit" in said
    cells = [line.split(",") for line in printed.splitlines()]
    assert np.float32([c[2] for c in cells if c[1] == "'=a"]).tolist() == wanted
    assert len(cells) == 600


def test_it_reports_once_when_an_input_stays_out_of_range(cli, model_file, tmp_path):
    for count, reports in ((99, 0), (500, 1)):
        (tmp_path / "log.csv").write_text("temp\n20\n" + "75\n" * count + "20\n")
        assert (
            cli("stream", model_file, "log.csv")[2].count("outside its calibrated range") == reports
        )


def test_it_reports_once_when_an_input_stays_missing(cli, model_file, tmp_path):
    for count, reports in ((99, 0), (500, 1)):
        (tmp_path / "log.csv").write_text("temp\n" + ("20\n" * 600 + "NaN\n" * count) + "20\nNaN\n")
        assert cli("stream", model_file, "log.csv")[2].count("has been missing") == reports


def test_a_state_full_of_dead_keys_serves_new_ones(cli, model_file, wanted, tmp_path):
    def serve(rows):
        (tmp_path / "log.csv").write_text("id,temp\n" + "".join(f"{k},{t}\n" for k, t in rows))
        status, out, said = cli("stream", model_file, "log.csv", "--key", "id", "--state", "state")
        assert status == 0
        return forecasts(out.splitlines()), said

    first, second = FRAME["temp"][:2]
    assert len(serve((f"old{k}", first) for k in range(10_000))[0]) == 10_000
    found, said = serve([("new", first), ("old0", second), ("new", second)])
    assert found == [wanted[0], wanted[1], wanted[1]]
    assert "forgot the silent key 'old1'" in said


def test_a_state_file_has_one_owner(cli, model_file, wanted, tmp_path):
    (tmp_path / "log.csv").write_text(LINES[0] + LINES[2])
    (tmp_path / "alias").symlink_to("state")
    with Running(model_file, "--state", tmp_path / "state", "--save-every", 0) as first:
        saved_at = wait_for(
            lambda: (tmp_path / "state").exists() and (tmp_path / "state").read_bytes()
        )
        first.send(LINES[0] + LINES[1])
        wait_for(lambda: (tmp_path / "state").read_bytes() != saved_at)
        for name in ("state", "alias"):
            status, out, said = cli("stream", model_file, "log.csv", "--state", name)
            assert (status, out) == (1, "")
            assert "in use by another process" in said
    out = cli("stream", model_file, "log.csv", "--state", "state")[1]  # after kill -9
    assert forecasts(out.splitlines()) == wanted[1:2]


def test_map_feeds_an_input_from_another_field(cli, model_file, wanted, tmp_path):
    rows = ({"temp": 0, "inside": {"t": t}} for t in FRAME["temp"])
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    out = cli("stream", model_file, "log.jsonl", "--map", "Temp=inside.t")[1]
    assert forecasts(out.splitlines()) == wanted
    for wrong in ("hum=inside.t", "temp", "temp="):
        status, _, said = cli("stream", model_file, "log.jsonl", "--map", wrong)
        assert status == 1
        assert "inputs are 'temp'" in said


def test_a_full_disk_fails_and_leaves_the_state_where_it_was(model_file, wanted, tmp_path):
    (log := tmp_path / "log.csv").write_text("".join(LINES))
    command = sys.executable, "-m", "edge_lstm", "stream", model_file, log, "--state", "state"
    with open("/dev/full", "w") as full:  # noqa: PTH123
        done = subprocess.run(command, cwd=tmp_path, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert forecasts(run(*command, cwd=tmp_path).splitlines()) == wanted


def test_the_manuals_systemd_unit_is_valid_and_waits_for_the_network(tmp_path):
    (unit,) = re.findall(r"```ini\n(.*?)```", (ROOT / "docs/live-feeds.md").read_text(), re.S)
    # After= alone only orders units; nothing would bring that target in.
    assert {"Wants=network-online.target", "After=network-online.target"} <= {*unit.splitlines()}
    path = tmp_path / "room.service"
    path.write_text(unit.replace("/opt/edge-lstm/bin/edge-lstm", sys.executable))
    done = subprocess.run([need("systemd-analyze"), "verify", path], capture_output=True, text=True)
    assert done.returncode == 0
    assert path.name not in done.stderr
