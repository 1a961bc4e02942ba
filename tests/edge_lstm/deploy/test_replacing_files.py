"""No command replaces a file that is not its own kind of output, or another model's export."""

import os
import sys
from dataclasses import replace

import onnx
import pytest

import edge_lstm
from edge_lstm.deploy.targets import TARGETS
from edge_lstm_export.names import identifier_from
from edge_lstm_export.tflite.graph import write_tflite
from firmware_ref import EdgeLstmError
from tests.logs import daily_frame
from tests.random_models import random_detector, random_model
from tests.tools import ROOT, run

EXPORTS = [(format, None) for format in TARGETS] + [("c", "esp32"), ("tflite", "pico")]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def named(name, seed=0):
    return replace(random_model(1, 2, seed=seed), name=name)


@pytest.mark.parametrize(("format", "board"), EXPORTS)
def test_an_export_replaces_its_own_files_and_no_others(format, board, tmp_path):
    edge_lstm.export(named("net"), format, tmp_path, board=board)
    first = contents(tmp_path)
    files = edge_lstm.export(named("net", seed=1), format, tmp_path, board=board).files
    assert contents(tmp_path).keys() == first.keys()
    assert contents(tmp_path) != first
    for path in files:
        path.write_bytes(b"a year's work")
        before = contents(tmp_path)
        with pytest.raises(EdgeLstmError, match=f"{path.name} exists"):
            edge_lstm.export(named("net"), format, tmp_path, board=board)
        assert contents(tmp_path) == before
        path.unlink()


def test_model_files_from_other_tools_are_spared(tmp_path):
    theirs = onnx.helper.make_model(onnx.GraphProto(), producer_name="pytorch")
    onnx.save(theirs, tmp_path / "net.onnx")
    (tmp_path / "net.tflite").write_bytes(
        write_tflite(named("net").graph(), "min_runtime_version")  # as the converter's files say
    )
    for format in ("onnx", "tflite"):
        with pytest.raises(EdgeLstmError, match="exists and is not"):
            edge_lstm.export(named("net"), format, tmp_path)


@pytest.mark.parametrize(
    "victim", ["log.csv", "other.elstm", "saved.state", "report.html", "net.h", "net.onnx"]
)
def test_each_command_replaces_only_its_own_kind(victim, cli, tmp_path):
    daily_frame(200).rename(columns={"temp": "x0"}).to_csv(tmp_path / "log.csv", index=False)
    (model := named("net")).save(tmp_path / "net.elstm")
    random_detector().save(tmp_path / "other.elstm")
    model.stream("numpy").save_state(tmp_path / "saved.state")
    edge_lstm.compare(model, tmp_path / "log.csv", html=tmp_path / "report.html")
    edge_lstm.export(model, "onnx" if victim == "net.onnx" else "c", tmp_path)
    commands = {
        ("compare", "net.elstm", "log.csv", "--html"): "report.html",
        ("threshold", "other.elstm", "--score", 0.3, "-o"): "other.elstm",
        ("train", "log.csv", "--hidden", 2, "--updates", 1, "-o"): "other.elstm",
        ("stream", "net.elstm", "log.csv", "--state"): None,
    }
    for command, own in commands.items():
        before = contents(tmp_path)
        status, _, said = cli(*command, victim)
        assert (status == 0) == (victim == own), said
        assert victim == own or contents(tmp_path) == before
    if victim != "saved.state":
        with pytest.raises(EdgeLstmError, match="not an edge-lstm state"):
            model.stream("numpy").save_state(tmp_path / victim)


def test_files_of_the_first_release_and_empty_files_are_replaced(tmp_path):
    for name in ("forecast.elstm", "forecast.state"):
        (tmp_path / name).write_bytes((ROOT / "tests/stored" / name).read_bytes())
    (tmp_path / "empty").touch()
    (model := named("net")).stream("numpy").save_state(tmp_path / "forecast.state")
    for name in ("forecast.elstm", "empty"):
        model.save(tmp_path / name)
        assert edge_lstm.load(tmp_path / name).graph().digest == model.graph().digest


def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(EdgeLstmError, match="not a regular file"):
        named("net").save(tmp_path / "pipe")


@pytest.mark.parametrize("format", ["c", "onnx", "tflite"])
@pytest.mark.parametrize(
    "stems", [("温度", "湿度"), ("a-b", "a_b", "a b"), ("Room", "room"), ("t温", "t湿")], ids=ascii
)
def test_models_whose_names_fold_alike_all_survive(stems, format, tmp_path):
    def export_all():
        return [set(edge_lstm.export(named(stem), format, tmp_path).files) for stem in stems]

    written = export_all()
    names = [path.name.lower() for files in written for path in files]
    assert len(set(names)) == len(names)
    assert export_all() == written


def test_names_without_latin_letters_differ_in_any_folder():
    assert len({identifier_from(stem) for stem in ("温度", "湿度", "温度1", "湿度1")}) == 4
    assert identifier_from("living-room") == "living_room"


def test_a_pi_folder_keeps_each_model_and_the_users_own(tmp_path):
    named("model", seed=2).save(tmp_path / "model.elstm")
    own = (tmp_path / "model.elstm").read_bytes()
    models = [named("温度"), named("湿度", seed=1)]
    for model in models:
        edge_lstm.export(model, "c", tmp_path, board="pi-zero")
    assert (tmp_path / "model.elstm").read_bytes() == own
    script = sys.executable, "-I", tmp_path / "run.py"
    printed = [run(*script, "--model", identifier_from(m.name), input="20\n") for m in models]
    assert printed[0] != printed[1] == run(*script, input="20\n")
