from dataclasses import replace

import pytest

from edge_lstm.engines.torch_runner import EagerRunner
from edge_lstm_export.c.source import generate
from edge_lstm_export.onnx.graph import write_onnx
from edge_lstm_export.tflite.graph import write_tflite
from edge_lstm_export.triton.kernel import TritonSource
from firmware_ref import heads
from firmware_ref.ir.bounds import prove
from firmware_ref.ir.op import Op
from firmware_ref.parts import PARTS, Part
from firmware_ref.stream import NumpyStream
from tests.export.tflite.rare_ops import rare_ops
from tests.random_imports import IMPORTS
from tests.random_models import TASKS, random_model


def test_the_models_that_every_back_end_is_tested_on_hold_every_op_layer_and_head():
    heads.import_all()
    models = [make("lstm") for make in TASKS.values()] + [make() for make in IMPORTS.values()]
    graphs = [*(model.graph() for model in models), rare_ops("int8")[0]]
    assert {value.op for graph in graphs for value in graph.values} == set(Op)
    held = {kind for model in models for kind in kinds_in(model.network)}
    assert held == set(PARTS) - {"detector"}  # only older files have one, such as tests/stored's


def kinds_in(item):
    if isinstance(item, Part):
        yield item.kind
    members = (
        vars(item).values() if isinstance(item, Part) else item if isinstance(item, tuple) else ()
    )
    for member in members:
        yield from kinds_in(member)


class NewOp(str):
    is_source = is_view = is_copy = reads_whole_input = False


@pytest.mark.parametrize(
    "back_end",
    [
        NumpyStream,
        prove,
        write_onnx,
        write_tflite,
        TritonSource,
        lambda g: generate(g, "m"),
        lambda g: EagerRunner(g, 1),
    ],
)
def test_an_op_that_a_back_end_does_not_know_raises(back_end):
    def renamed(value, inputs):
        return replace(value, inputs=inputs, op=NewOp("new") if value.op == Op.TANH else value.op)

    with pytest.raises(AssertionError, match="unreachable, but got: 'new'"):
        back_end(random_model(1, 4).graph().rewritten(renamed, integer=True))
