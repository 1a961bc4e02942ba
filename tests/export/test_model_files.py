import re
import sys
from pathlib import Path

import onnx
import pytest
import tflite

import edge_lstm
from edge_lstm.deploy.verification import Reference
from edge_lstm_export.onnx.graph import write_onnx
from edge_lstm_export.tflite.graph import write_tflite
from tests.export.runtimes import in_micro
from tests.random_models import TASKS, calm_readings, random_import, random_model
from tests.tools import need_module, run


@pytest.mark.parametrize(
    ("cell", "operator"), [("lstm", "LSTM"), ("cifg", "LSTM"), ("gru", "GRU"), ("rnn", "RNN")]
)
def test_float_onnx_uses_the_standard_operator_and_int8_stays_integer(cell, operator):
    model = random_model(layers=2, cell=cell)
    exact, rounded = (
        onnx.load_from_string(write_onnx(model.graph(p))) for p in ("float32", "int8")
    )
    for file in (exact, rounded):
        onnx.checker.check_model(file, full_check=True)
    assert [node.op_type for node in exact.graph.node].count(operator) == 2
    matrices = [t for t in rounded.graph.initializer if len(t.dims) == 2 and min(t.dims) > 1]
    assert {t.data_type for t in matrices} == {onnx.TensorProto.INT8}
    assert not {operator, "Gemm", "Tanh", "Sigmoid"} & {node.op_type for node in rounded.graph.node}


def test_the_tflite_is_small_static_and_named():
    content = write_tflite(random_model(season=24).graph())
    file = tflite.Model.GetRootAs(content)
    graph = file.Subgraphs(0)
    inputs = [graph.Tensors(k).Name().decode() for k in graph.InputsAsNumpy()]
    outputs = [graph.Tensors(k).Name().decode() for k in graph.OutputsAsNumpy()]
    assert file.SubgraphsLength() == 1
    assert len(content) <= 16 * 1024
    assert inputs == ["readings", "last", "seen", "season", "h1", "c1"]
    assert outputs == ["result", *(f"next_{name}" for name in inputs[1:])]


@pytest.mark.parametrize("write", [write_onnx, write_tflite])
def test_no_export_grows_with_the_window(write):
    short, long = (len(write(random_import(window=n).graph())) for n in (3, 300))
    assert long - short < 64


@pytest.mark.parametrize("precision", ["int8", "float32"])
@pytest.mark.parametrize("task", TASKS)
def test_the_stated_arena_is_enough_for_tflite_micro(task, precision, tmp_path):
    need_module("tflite_micro")
    model = TASKS[task]("gru")
    done = edge_lstm.export(model, "tflite", tmp_path, board="pico", precision=precision)
    header, readings = (
        (tmp_path / "model_tflite.h").read_text(),
        calm_readings(3, len(model.inputs)),
    )
    narrow, wide = map(int, re.findall(r"arena_bytes = (\d+);", header))
    histories = in_micro(tmp_path / "model.tflite", readings, wide)
    assert Reference.of(model.graph(precision), readings).in_histories(histories) == 0
    assert any(f"an arena of {narrow:,} bytes" in note for note in done.notes)
    operators = next(note for note in done.notes if note.startswith("operators"))
    assert header.count("resolver.Add") == operators.count(",") + 1
    array = re.search(r"= \{(.*)\}", (tmp_path / "model_tflite.cpp").read_text(), re.S)[1]
    assert bytes(map(int, array.split(","))) == (tmp_path / "model.tflite").read_bytes()


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_vela_puts_the_integer_core_on_an_ethos_u55(cell, tmp_path):
    need_module("ethosu.vela")
    (tmp_path / "m.tflite").write_bytes(write_tflite(random_model(cell=cell, season=24).graph()))
    run(
        Path(sys.executable).with_name("vela"),
        "m.tflite",
        "--accelerator-config",
        "ethos-u55-128",
        cwd=tmp_path,
    )
    file = tflite.Model.GetRootAs((tmp_path / "output" / "m_vela.tflite").read_bytes())
    graph, left = file.Subgraphs(0), set()
    for operator in map(graph.Operators, range(graph.OperatorsLength())):
        tensors = map(graph.Tensors, [*operator.InputsAsNumpy(), *operator.OutputsAsNumpy()])
        if tflite.TensorType.INT16 in {tensor.Type() for tensor in tensors}:
            left.add(tflite.opcode2name(file.OperatorCodes(operator.OpcodeIndex()).BuiltinCode()))
    assert left == {"CUSTOM", "QUANTIZE", "DEQUANTIZE"}
