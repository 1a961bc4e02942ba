import json
import subprocess
import sys
from contextlib import ExitStack

import pandas as pd
import pytest

import edge_lstm
from edge_lstm.build.fitting import read_job
from edge_lstm.build.workers import INLINE
from edge_lstm.search.limits import Limits
from edge_lstm.search.study import Search
from edge_lstm.tasks.job import Columns
from edge_lstm.training.settings import Settings
from firmware_ref import EdgeLstmError
from tests.edge_lstm.tasks.test_classify import motions
from tests.logs import daily_frame, plant
from tests.tools import free_port, listening, need, need_module, wait_for

QUICK = "--target", "temp", "--hidden", 6, "--updates", 120


def write_fleet(folder, count):
    folder.mkdir()
    for number in range(count):
        frame = daily_frame(500, seed=number)
        frame.assign(temp=frame["temp"] + 10 * number).to_csv(
            folder / f"room{number}.csv", index=False
        )


def digests(folder):
    return {path.stem: edge_lstm.load(path).graph().digest for path in folder.glob("*.elstm")}


def test_one_bad_file_fails_alone_and_a_rerun_does_only_what_changed(cli, tmp_path):
    write_fleet(logs := tmp_path / "logs", 3)
    (logs / "broken.csv").write_text("time,humidity\n1,2\n")
    status, table, said = cli("train", logs, *QUICK, "--workers", 2)
    assert (status, table.count(" trained "), "failed: there is no column 'temp'" in table) == (
        1,
        3,
        True,
    )
    assert said.endswith("1 of 4 device(s) failed: broken\n")
    before = digests(tmp_path / "models")
    (logs / "broken.csv").unlink()
    (tmp_path / "models" / "room0.elstm").unlink()
    daily_frame(600).to_csv(logs / "room1.csv")
    status, table, _ = cli("train", logs, *QUICK, "--workers", 1)
    assert (status, table.count(" trained "), table.count(" unchanged ")) == (0, 2, 1)
    assert {
        name for name, digest in digests(tmp_path / "models").items() if digest != before[name]
    } == {"room1"}


def test_group_by_and_a_shared_model(cli, tmp_path):
    frames = [daily_frame(600, seed=k).assign(device=name) for k, name in enumerate(["../up", "b"])]
    pd.concat(frames).sort_values("time").to_csv(tmp_path / "all.csv", index=False)
    assert cli("train", "all.csv", "--group-by", "device", *QUICK, "--workers", 1)[0] == 0
    alone = edge_lstm.train(frames[1], "temp", hidden=6, updates=120).graph().digest
    assert (len(found := digests(tmp_path / "models")), found["b"]) == (2, alone)

    status, table, _ = cli("train", "all.csv", "--group-by", "device", "--shared", *QUICK)
    assert (status, table.count(" shared ")) == (0, 2)
    report = edge_lstm.compare(edge_lstm.load("all.elstm"), daily_frame(seed=9))
    assert report["int8"]["rmse"] < 0.7 * report["baselines"]["same_as_last"]["rmse"]


def test_a_dask_cluster_that_loses_a_worker_gives_the_same_models(cli, tmp_path):
    distributed = need_module("distributed")
    write_fleet(logs := tmp_path / "logs", 5)
    address = f"tcp://127.0.0.1:{(port := free_port())}"
    with ExitStack() as stack:

        def start(module, *arguments, folder=tmp_path):
            process = stack.enter_context(
                subprocess.Popen(
                    [sys.executable, "-m", module, *map(str, arguments)],
                    cwd=folder,
                    stderr=subprocess.DEVNULL,
                )
            )
            stack.callback(process.kill)
            return process

        local = "--host", "127.0.0.1", "--no-dashboard"
        start("dask", "scheduler", "--port", port, *local, "--dashboard-address", "127.0.0.1:0")
        wait_for(lambda: listening(port))
        (elsewhere := tmp_path / "elsewhere").mkdir()
        workers = [
            start(
                "dask",
                "worker",
                address,
                *local,
                "--no-nanny",
                "--nthreads",
                1,
                "--dashboard-address",
                "127.0.0.1:0",
                folder=elsewhere,
            )
            for _ in range(2)
        ]
        watcher = stack.enter_context(distributed.Client(address))
        watcher.wait_for_workers(2, timeout=60)
        training = start(
            "edge_lstm", "train", "logs", *QUICK, "--scheduler", address, "-o", "remote"
        )
        wait_for(
            lambda: list(tmp_path.glob("remote/*.elstm")) and all(watcher.processing().values()),
            120,
        )
        workers[0].kill()
        assert training.wait(120) == 0
    cli("train", logs, *QUICK, "--workers", 1, "-o", "local")
    assert len(digests(tmp_path / "remote")) == 5
    assert digests(tmp_path / "remote") == digests(tmp_path / "local")


def test_search_writes_a_model_that_fits_and_resumes(cli, tmp_path):
    need("arm-none-eabi-gcc", "qemu-system-arm")
    daily_frame(600).to_csv(tmp_path / "log.csv")
    limits = (
        "--target",
        "temp",
        "--max-flash",
        "4k",
        "--max-ram",
        700,
        "--max-instructions",
        3000,
        "--workers",
        1,
    )
    status, printed, _ = cli("search", "log.csv", *limits, "--seconds", 3)
    report = json.loads(cli("verify", "log.elstm", "--board", "cortex-m4", "--json")[1])
    assert (status, "chosen" in printed, (tmp_path / "log.front.svg").exists()) == (0, True, True)
    assert report["flash_bytes"] <= 4096
    assert report["ram_bytes"] <= 700
    assert report["instructions_per_step"] <= 3000
    assert "resuming after" in cli("search", "log.csv", *limits, "--seconds", 3)[2]


@pytest.mark.parametrize(
    ("task", "data", "targets"),
    [
        ("anomaly", plant(400)[:, 0], ()),
        ("classify", motions(30, 0), ()),
        ("regress", plant(400)[:, :2], ("2",)),
    ],
    ids=["anomaly", "classify", "regress"],
)
def test_search_for_other_tasks_prefers_the_smaller_within_the_noise(task, data, targets, tmp_path):
    settings = Settings(task, updates=40)
    limits = Limits("pico", flash=30_000 if task == "anomaly" else 14_000)
    job = read_job(data, Columns(targets), settings)
    outcome = Search(job, settings, limits, tmp_path).run(8, INLINE)
    level = min(c.validation for c in outcome.candidates) + (outcome.noise or 0)
    assert outcome.model.task == task
    assert (
        outcome.winner.cost.flash
        == min(c.cost.flash for c in outcome.candidates if c.validation <= level)
        <= limits.flash
    )


def test_limits_that_nothing_meets_are_refused_before_training(tmp_path):
    job = read_job(daily_frame(), Columns(("temp",)), Settings())
    with pytest.raises(EdgeLstmError, match="nothing fits: the smallest model needs"):
        Search(job, Settings(), Limits(flash=500), tmp_path).run(60, INLINE)
