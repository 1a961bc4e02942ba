import json
import os
import re
import shutil
import signal
import time
from itertools import islice

import numpy as np
import pytest

from edge_lstm.live.follow import Follower
from edge_lstm.live.tally import Tally
from tests.edge_lstm.live.rigs import FRAME, LINES, Running, append, forecasts
from tests.tools import ROOT, need, run, wait_for


def test_a_followed_file_across_half_lines_rotation_and_truncation(model_file, wanted, tmp_path):
    append(log := tmp_path / "log.csv", [*LINES[:11], LINES[11][:22]])
    arguments = model_file, log, "--follow", "--state", tmp_path / "state"
    with Running(*arguments) as stream:
        stream.wait_for(10)
        append(log, [LINES[11][22:], *LINES[12:21]])
        append(log.rename(tmp_path / "log.1"), LINES[21:31])
        append(log, [FRAME[30:60][["temp", "pressure", "time"]].to_csv(index=False)])
        stream.wait_for(60)
        log.write_text("".join([LINES[0], *LINES[61:71]]))
        assert stream.wait_for(70) == wanted[:70]
        assert stream.stop() == 0
    append(log.rename(tmp_path / "log.2"), LINES[71:81])  # rotated while it was down
    append(log, LINES[81:91])
    with Running(*arguments) as stream:
        assert stream.wait_for(20) == wanted[70:90]


def test_after_kill_9_the_state_opens_and_no_reading_is_skipped(model_file, wanted, tmp_path):
    append(log := tmp_path / "log.csv", LINES[:2])
    rng, written, seen = np.random.default_rng(0), 2, {}
    for attempt in range(9):
        with Running(
            model_file, log, "--follow", "--state", tmp_path / "state", "--save-every", 0
        ) as stream:
            append(log, LINES[written : written + 1])
            stream.wait_for(1)
            for line in LINES[written + 1 : (written := written + 30) if attempt < 8 else None]:
                append(log, [line])
                time.sleep(rng.uniform(0, 0.008))
            if attempt == 8:
                wait_for(lambda results=stream.results: str(FRAME["time"].iloc[-1]) in results[-1])
        assert stream.messages == []
        whole = [line for line in stream.results if line.endswith("\n")]
        seen |= zip((json.loads(line)["time"] for line in whole), forecasts(whole), strict=True)
    assert list(seen.values()) == wanted


def rotate(log, how):
    """As logrotate does under each of these settings."""
    older = sorted(log.parent.glob(f"{log.name}[.-]*"), reverse=True)
    if how in ("dateext", "counting up"):
        log.rename(f"{log}-2025030{len(older)}" if how == "dateext" else f"{log}.{len(older) + 1}")
        return
    for path in older:
        path.rename(re.sub(r"\d(?=(\.gz)?$)", lambda n: str(int(n[0]) + 1), str(path)))
    if how.startswith("copytruncate"):
        shutil.copy(log, f"{log}.1")
        log.write_text("")
    else:
        log.rename(f"{log}.1")
    packed = log.with_name(f"{log.name}.{2 if how == 'delaycompress' else 1}")
    if how.endswith("compress") and packed.exists():
        run(need("gzip"), packed)


@pytest.mark.parametrize(
    ("how", "ending"),
    [
        *((how, signal.SIGTERM) for how in ("rename", "compress", "copytruncate", "dateext")),
        *((how, signal.SIGKILL) for how in ("delaycompress", "copytruncate compress")),
        *((how, signal.SIGSTOP) for how in ("rename", "compress", "copytruncate")),
    ],
)
def test_three_rotations_while_it_is_stopped_lose_no_row(how, ending, model_file, wanted, tmp_path):
    append(log := tmp_path / "log.csv", [LINES[0], *LINES[250:]])
    rotate(log, how)  # before its time
    append(log, LINES[:21])
    arguments = model_file, log, "--follow", "--state", tmp_path / "state"
    with Running(*arguments) as stream:
        stream.wait_for(20)
        stream.process.send_signal(ending) if ending == signal.SIGSTOP else stream.stop(ending)
        append(tmp_path / "log_2.csv", LINES[:200])  # another sensor's
        for start in (21, 51, 81):
            append(log, LINES[start : start + 30])
            rotate(log, how)
            append(log, LINES[:1])
        append(log, LINES[111:121])
        if ending == signal.SIGSTOP:
            stream.process.send_signal(signal.SIGCONT)
            assert stream.wait_for(120) == wanted[:120]
            assert (stream.stop(), stream.messages) == (0, [])
            return
    with Running(*arguments) as stream:
        stream.wait_for_time(FRAME["time"][119])
        assert (stream.stop(), stream.messages) == (0, [])
    assert forecasts(stream.results) in (wanted[20:120], wanted[:120] * (ending == signal.SIGKILL))


@pytest.mark.parametrize("header", ["", "temp\n"])
@pytest.mark.parametrize("how", ["rename", "compress", "copytruncate", "counting up"])
@pytest.mark.parametrize("seed", range(5))
def test_each_line_comes_once_wherever_rotations_and_restarts_fall(
    how, header, seed, tmp_path, monkeypatch
):
    monkeypatch.setattr("edge_lstm.live.follow._POLL_SECONDS", 0)
    rng, tally, written, found = np.random.default_rng(seed), Tally(), [], []
    append(log := tmp_path / "log.csv", [header])
    blocks = iter(follower := Follower(log, tally))
    for rotations in range(8):
        for action in rng.permutation(["write", "write", "read", "restart"])[: rng.integers(1, 5)]:
            if action == "write":
                written += (rows := [f"{len(written) + k}\n" for k in range(rng.choice([1, 2000]))])
                append(log, rows)
            elif action == "read":
                found += [line for block in islice(blocks, rng.integers(1, 9)) for line in block]
            else:
                saved, follower = follower.position, Follower(log, tally)
                follower.position, blocks = saved, iter(follower)
        os.utime(log, (rotations + 1,) * 2)  # or two could share a tick of the clock
        rotate(log, how)
        append(log, [header])
    append(log, ["end\n"])
    found += [line for block in islice(blocks, 100) for line in block]
    assert [f"{line}\n" for line in found if line != "temp"] == [*written, "end\n"]


def test_rows_read_between_a_copy_and_the_truncation_do_not_come_again(tmp_path):
    append(log := tmp_path / "log.csv", LINES[:50])
    blocks = iter(Follower(log, Tally()))
    found = next(blocks)
    shutil.copy(log, tmp_path / "log.csv.1")
    append(log, LINES[50:60])
    found += next(filter(None, blocks))
    log.write_text("".join(LINES[60:70]))
    found += next(filter(None, blocks))
    assert found == [line.strip() for line in LINES[:70]]


def test_rows_that_are_gone_are_counted(model_file, tmp_path):
    append(log := tmp_path / "log.csv", LINES[:21])
    arguments = model_file, log, "--follow", "--state", tmp_path / "state"
    with Running(*arguments) as stream:
        stream.wait_for(20)
        stream.stop()
    log.write_text("".join([LINES[0], *LINES[71:101]]))
    with Running(*arguments) as stream:
        stream.wait_for(30)
        stream.stop()
    assert "truncated or replaced" in stream.messages[0]
    assert "30 readings taken, 50 lost" in stream.messages[-1]


def test_a_state_of_the_first_release_carries_on(tmp_path):
    """That release read the first 60 rows of this log, saved, and went on to print the .jsonl."""
    stored = ROOT / "tests" / "stored"
    append(log := tmp_path / "log.csv", [(stored / "stream.csv").read_text()])
    state = shutil.copy(stored / "stream.state", tmp_path)
    with Running(
        stored / "stream.elstm", log, "--follow", "--key", "id", "--state", state
    ) as stream:
        stream.wait_for(40)
        assert stream.stop() == 0
    wanted = (stored / "stream.jsonl").read_text().splitlines()
    assert list(map(json.loads, stream.results)) == list(map(json.loads, wanted))
