"""Every export keeps to the operator forms that all kernel sets run exactly."""

from dataclasses import replace

import numpy as np
import pytest

import edge_lstm
from edge_lstm.deploy.verification import Reference
from edge_lstm.engines.batch import TorchStream
from edge_lstm_export.tflite import arena, forms
from edge_lstm_export.tflite.flatbuffer import Operator, Tensor
from edge_lstm_export.tflite.graph import program_of
from firmware_ref import EdgeLstmError
from firmware_ref.cells import CELLS
from firmware_ref.ir.op import Op
from tests.export.test_parity import in_c, in_runtime
from tests.export.tflite.rare_ops import rare_ops
from tests.random_models import TASKS, edge_cases, random_model

PRECISIONS = ["int8", "float32"]
ALLOWED = {form for form, kernels in forms.ACCEPTED.items() if kernels == forms.EVERYWHERE}


def forms_in(graph):
    return set(map(forms.form_of, program_of(graph).operators))


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("cell", CELLS)
def test_every_cell_and_task_keeps_to_the_table(cell, task):
    model = TASKS[task](cell)
    assert forms_in(model.graph("int8")) | forms_in(model.graph("float32")) <= ALLOWED


def test_every_op_keeps_to_the_table():
    graphs = [edge_cases()[0], *(rare_ops(precision)[0] for precision in PRECISIONS)]
    for integer in (True, False):
        used = {v.op for graph in graphs if graph.integer == integer for v in graph.values}
        assert used == set(Op)
    assert set().union(*map(forms_in, graphs)) <= ALLOWED
    assert {form.split()[0] for form in ALLOWED} == arena._KERNEL_BYTES.keys()


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("runtime", ["ai_edge_litert", "tflite_runtime", "tflite_micro"])
def test_rare_shapes_and_formats_are_exact(runtime, precision, tmp_path):
    assert in_runtime(runtime, Reference.of(*rare_ops(precision)), tmp_path) == 0


@pytest.mark.parametrize("precision", PRECISIONS)
def test_they_are_exact_in_the_other_back_ends_too(precision, tmp_path):
    reference = Reference.of(*rare_ops(precision))
    found = [in_c(isa, reference, tmp_path) for isa in ("portable", "avx2")]
    found += (
        in_runtime("onnxruntime", reference, tmp_path),
        reference.in_stream(TorchStream(reference.graph)),
    )
    assert found == [0] * 4


def tensor(dtype, *scales, size=4):
    return Tensor((1, size), np.dtype(dtype), scales)


X = tensor("i2", 0.5)


@pytest.mark.parametrize(
    ("code", "inputs", "out", "cause"),
    [
        (
            "FULLY_CONNECTED",
            [X, tensor("i1", 1.0, 2.0), tensor("i4", 0.5, 1.0)],
            X,
            "scale per row.*: cmsis_nn, pico, espressif, arduino;",
        ),
        ("MAXIMUM", [X, X], X, ": arduino;"),
        ("SELECT_V2", [tensor("?", size=1), tensor("f4", size=1)], tensor("f4", size=1), "arduino"),
        ("ADD", [X, tensor("i2", 0.25)], X, "inexact scales"),
        ("MUL", [X, tensor("i2", 0.75)], X, "inexact scales"),
        ("LOGISTIC", [tensor("i2", 2.0**-12)], tensor("i2", 2.0**-15), "inexact scales"),
        ("TANH", [tensor("i2", 2.0**-11)], tensor("i2", 2.0**-15), "inexact scales"),
        ("CONCATENATION", [X] * 11, replace(X, shape=(1, 44)), "many inputs"),
        ("GATHER", [X, tensor("i4")], X, "desktop, reference"),
    ],
)
def test_a_form_that_fails_somewhere_is_refused(code, inputs, out, cause):
    with pytest.raises(EdgeLstmError, match=cause):
        forms.check_forms([Operator(code, inputs, [out])])


def test_the_export_itself_refuses(monkeypatch, tmp_path):
    monkeypatch.setitem(forms.ACCEPTED, "TANH int16 -> int16", ~forms.Kernels.PICO)
    with pytest.raises(EdgeLstmError, match=r"TANH int16.*: pico;"):
        edge_lstm.export(random_model(1, 2), "tflite", tmp_path)
    assert not list(tmp_path.iterdir())
