import json
import re
import sys
from dataclasses import replace

import pytest

import edge_lstm
from tests.logs import daily_frame
from tests.random_models import TASKS, calm_readings, random_model
from tests.tools import need, run

TRAIN = "train", "--updates", 40, "--hidden", 4


@pytest.fixture
def folder(tmp_path, model_file):
    frame = daily_frame()
    frame.to_csv(tmp_path / "log.csv", index=False)
    frame[:20].to_csv(tmp_path / "short.csv", index=False)
    frame.astype({"temp": str}).replace({"temp": {str(frame["temp"][30]): "warm"}}).to_csv(
        tmp_path / "text.csv", index=False
    )
    (tmp_path / "pairs.csv").write_text("1,2\n3,4\n")
    (tmp_path / "cut.elstm").write_bytes(model_file.read_bytes()[:-200])
    return tmp_path


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (
            (*TRAIN, "log.csv", "--target", "heat"),
            "no column 'heat'; the columns are 'time', 'temp'",
        ),
        ((*TRAIN, "text.csv", "--target", "temp"), "'warm' in 'temp' is not a number"),
        ((*TRAIN, "short.csv"), "too few rows"),
        ((*TRAIN, "absent.csv"), "cannot read absent.csv"),
        ((*TRAIN, "log.csv", "--cell", "transformer"), "choose from lstm, gru"),
        ((*TRAIN, "log.csv", "--hidden", 10**6), "hidden must be from 1 to 1,024"),
        ((*TRAIN, "log.csv", "--layers", "two"), "--layers"),
        ((*TRAIN, "log.csv", "--device", "abacus"), "device 'abacus'"),
        ((*TRAIN, "log.csv", "--task", "classify"), "which column holds the labels"),
        ((*TRAIN, "log.csv", "-o", "log.csv"), "not an edge-lstm model"),
        ((*TRAIN, "log.csv", "-o", "log.csv/m.elstm"), "cannot write"),
        (("export", "room.elstm", "--format", "onnx", "-o", "/proc/out"), "cannot write"),
        (("export", "room.elstm", "--format", "wasm"), "choose from c, onnx, tflite"),
        (("export", "room.elstm", "--board", "toaster"), "choose from pi5"),
        (("export", "room.elstm", "--precision", "int4"), "int8 or float32"),
        (("export", "cut.elstm"), "damaged"),
        (("inspect", "log.csv"), "not an edge-lstm model"),
        (("stream", "room.elstm", "pairs.csv"), "expected 1 reading(s) per row"),
        (("stream", "room.elstm", "log.csv", "--engine", "steam"), "choose from auto, native"),
        (("stream", "room.elstm", "log.csv", "--state", "log.csv"), "not an edge-lstm stream"),
        (("stream", "room.elstm", "mqtt://me:secret@127.0.0.1/a"), "EDGE_LSTM_MQTT_PASSWORD"),
        (("threshold", "room.elstm", "--score", 0.3), "only an anomaly detector"),
        (("compare", "room.elstm", "log.csv", "--exported", "absent.onnx"), "absent.onnx"),
        (("search", "log.csv", "--max-flash", "1k", "-o", "/proc/m.elstm"), "cannot write"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_bad_input_gets_one_line_and_leaves_no_file(arguments, cause, cli, folder):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    status, printed, said = cli(*arguments)
    assert status
    assert printed == ""
    assert [line for line in said.splitlines() if line.startswith("error: ")] == said.splitlines()[
        -1:
    ]
    assert cause in said.splitlines()[-1]
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_the_demo(cli, tmp_path):
    status, printed, said = cli("demo")
    assert (status, "warning" in said) == (0, False)
    assert printed.count("identical to firmware_ref") >= 3
    assert {path.suffix for path in (tmp_path / "edge-lstm-demo").iterdir()} == {
        ".elstm",
        ".c",
        ".h",
        ".onnx",
        ".tflite",
        ".html",
    }


def test_help_and_streaming_load_nothing_heavy(model_file):
    script = (
        "import atexit, sys; atexit.register(lambda: "
        "print(*sys.modules)); from edge_lstm.cli import main; main()"
    )
    for arguments in (["--help"], ["stream", model_file]):
        loaded = set(
            run(sys.executable, "-c", script, *arguments, input="20\n").splitlines()[-1].split()
        )
        assert not loaded & {
            "torch",
            "pandas",
            "onnx",
            "onnxruntime",
            "ai_edge_litert",
            "matplotlib",
        }


def test_the_reports_as_json(cli, folder):
    assert {"float", "int8", "baselines"} <= set(
        json.loads(cli("compare", "room.elstm", "log.csv", "--json")[1])
    )
    verified = json.loads(cli("verify", "room.elstm", "--json")[1])
    assert verified["identical"]
    assert {"native (portable)", "onnx", "tflite", "torch"} <= set(verified["differences"])
    facts = json.loads(cli("inspect", "room.elstm", "--memory", "--json")[1])
    assert (facts["parameters"], facts["multiply_adds_per_step"]) == (
        48 * (2 + 12 + 2) + 13 + 2,
        48 * (2 + 12) + 12 + 2,
    )
    assert "multiply-adds" in cli("inspect", "room.elstm", "--memory")[1]


def test_bench_times_every_engine(cli, model_file):
    engines = json.loads(cli("bench", model_file, "--json")[1])["engines"]
    assert set(engines) == {"native", "numpy", "onnx", "tflite", "torch"}
    assert all(
        0 < e["median_us"] <= e["p99_us"] and e["memory_mb"] > 10 and e["start_up_s"] > 0
        for e in engines.values()
    )


def test_repeats_give_a_mean_and_a_spread(cli, folder):
    assert re.search(
        r"over 2 seeds: mean 0\.\d+, standard deviation 0\.\d+",
        cli(*TRAIN, "log.csv", "--repeats", 2, "--workers", 1)[1],
    )


@pytest.mark.parametrize("format", ["onnx", "tflite"])
@pytest.mark.parametrize(("precision", "twin"), [("int8", "int8"), ("float32", "float")])
def test_compare_scores_an_exported_file(format, precision, twin, cli, folder):
    cli("export", "room.elstm", "--format", format, "--precision", precision)
    report = json.loads(
        cli("compare", "room.elstm", "log.csv", "--exported", f"out/room.{format}", "--json")[1]
    )
    assert report["exported"]["rmse"] == pytest.approx(
        report[twin]["rmse"], rel=0 if twin == "int8" else 1e-5
    )


def test_max_loss_fails_a_bad_int8_model(cli, folder, forecaster):
    other = edge_lstm.train(daily_frame(), "temp", hidden=12, updates=0, season=0)
    replace(forecaster, integer_graph=other.integer_graph).save(folder / "bad.elstm")
    assert cli("compare", "room.elstm", "log.csv", "--max-loss", "1%")[0] == 0
    assert cli("compare", "bad.elstm", "log.csv", "--max-loss", "1%", "--html", "r.html")[0] == 1
    assert "<h1>No:" in (folder / "r.html").read_text()


def test_the_report_renders_offline_and_a_name_stays_text(tmp_path):
    import os

    name = "</text></svg><script>document.title='ran'</script>$x^$"
    frame = daily_frame().rename(columns={"temp": name})
    edge_lstm.compare(
        edge_lstm.train(frame, name, horizon=3, hidden=4, updates=80),
        frame,
        html=(page := tmp_path / "r.html"),
    )
    quiet = (
        "--headless --disable-gpu --disable-quic --no-first-run "
        "--disable-background-networking --disable-component-update --disable-sync"
    )
    options = [
        *quiet.split(),
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    shown = run(
        need("chromium"),
        *options,
        *["--no-sandbox"] * (os.geteuid() == 0),
        "--dump-dom",
        page.as_uri(),
    )
    assert "<script" not in shown
    assert "<title>model: int8 against float</title>" in shown
    assert shown.count("&lt;script&gt;") == 2
    assert shown.count("<svg") == 3
    assert "confidence interval" in shown
    assert not re.search(r'(src|href)="(?!#|data:)', shown)


@pytest.mark.parametrize("task", ["anomaly", "classify", "window"])
def test_the_report_for_other_tasks(task, tmp_path):
    import pandas as pd

    frame = pd.DataFrame(calm_readings(300, 3), columns=["x0", "x1", "x2"]).assign(
        label=["class 0", "class 3", "ok"] * 100
    )
    edge_lstm.compare(
        TASKS[task]("gru"),
        frame,
        labels=None if task == "window" else "label",
        html=tmp_path / "r.html",
    )
    assert (tmp_path / "r.html").read_text().count("<svg") >= 2


def test_the_report_stays_small_for_a_million_rows(tmp_path):
    edge_lstm.compare(
        replace(random_model(1, 4), inputs=("1",)),
        calm_readings(1_000_000),
        html=tmp_path / "r.html",
    )
    assert (tmp_path / "r.html").stat().st_size < 300_000
