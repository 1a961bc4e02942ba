"""Our cells against torch's and ONNX Runtime's, with every gate, bias and size distinct."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper

from edge_lstm.engines.onnx import onnx_session
from edge_lstm.training.torch_core import TorchCore
from firmware_ref.cells import CELLS
from firmware_ref.ir import ops
from firmware_ref.ir.graph import Graph
from firmware_ref.stream import NumpyStream
from firmware_ref.tracing import FEATURE, Tracing
from tests.random_models import calm_readings, f32, random_layer, random_model

STEPS, INPUTS, HIDDEN = 11, 3, 5
X = f32(np.random.default_rng(1).normal(0, 1, (STEPS, INPUTS)))


def layer_of(cell):
    return random_layer(np.random.default_rng(0), cell, INPUTS, HIDDEN)


def ours(layer):
    tracing, readings = Tracing(), ops.readings(INPUTS)
    layer.trace(tracing, ops.quantize(readings, np.ones(INPUTS), FEATURE))
    return NumpyStream(Graph(readings, tracing.cells[0].output, tuple(tracing.states), False)).run(
        X
    )


def in_torch(layer):
    module, w = getattr(torch.nn, layer.cell.upper())(INPUTS, HIDDEN), layer.weights
    arrays = w["input_weights"], w["hidden_weights"], w["input_bias"], w["hidden_bias"]
    module.load_state_dict(dict(zip(module.state_dict(), map(torch.tensor, arrays), strict=True)))
    return module(torch.tensor(X))[0].detach().numpy()


def in_onnx(layer, operator, order, **attributes):
    def stacked(*names):
        gates = [np.split(layer.weights[name], len(CELLS[layer.cell].gates)) for name in names]
        return np.concatenate([one[k] for one in gates for k in order])[None]

    given = {
        "W": stacked("input_weights"),
        "R": stacked("hidden_weights"),
        "B": stacked("input_bias", "hidden_bias"),
    }
    inputs = ["X", *given]
    if layer.cell == "peephole":
        given["P"] = np.concatenate(
            [layer.weights[f"{g}_peephole"] for g in ("input", "output", "forget")]
        )[None]
        inputs += ["", "", "", "P"]
    node = helper.make_node(operator, inputs, ["Y"], hidden_size=HIDDEN, **attributes)
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in "XY"]
    graph = helper.make_graph(
        [node], "cell", *ends, [numpy_helper.from_array(a, n) for n, a in given.items()]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)
    return (
        onnx_session(model.SerializeToString())
        .run(None, {"X": X[:, None]})[0]
        .reshape(STEPS, HIDDEN)
    )


REFERENCES = {
    "lstm": in_torch,
    "gru": in_torch,
    "rnn": in_torch,
    "peephole": lambda layer: in_onnx(layer, "LSTM", (0, 3, 1, 2)),
    "cifg": lambda layer: in_onnx(layer, "LSTM", (0, 2, 1, 1), input_forget=1),
}


@pytest.mark.parametrize("cell", CELLS)
def test_a_cell_matches_its_reference(cell):
    np.testing.assert_allclose(ours(layer_of(cell)), REFERENCES[cell](layer_of(cell)), atol=2e-6)


@pytest.mark.parametrize("cell", [name for name in CELLS if name != "rnn"])
def test_swapped_gates_would_be_noticed(cell):
    layer = layer_of(cell)
    order = np.r_[HIDDEN : 2 * HIDDEN, :HIDDEN, 2 * HIDDEN : HIDDEN * len(CELLS[cell].gates)]
    swapped = replace(
        layer, weights={n: a if "peephole" in n else a[order] for n, a in layer.weights.items()}
    )
    assert np.abs(ours(swapped) - REFERENCES[cell](layer)).max() > 0.05


def test_the_reset_gate_applies_after_the_product():
    layer = layer_of("gru")
    after, before = (in_onnx(layer, "GRU", (1, 0, 2), linear_before_reset=k) for k in (1, 0))
    assert np.abs(ours(layer) - after).max() < 2e-6 < 0.05 < np.abs(ours(layer) - before).max()


@pytest.mark.parametrize(("cell", "count"), [("rnn", 4288), ("gru", 12864), ("lstm", 17152)])
def test_parameters_are_counted_as_in_torch(cell, count):
    assert sum(np.prod(shape) for shape in CELLS[cell].weight_shapes(1, 64).values()) == count


@pytest.mark.parametrize("cell", CELLS)
def test_training_computes_what_the_device_does(cell):
    network = random_model(2, 7, 2, cell, season=4, horizon=2).network
    trace = network.trace()
    *features, head = NumpyStream(trace.graph).watch(
        calm_readings(30, 2), [*trace.features, trace.head]
    )
    core = TorchCore(trace)
    first, state = core([torch.tensor(f[:13, None]) for f in features], {})
    second, _ = core([torch.tensor(f[13:, None]) for f in features], state)
    np.testing.assert_allclose(torch.cat([first, second]).detach()[:, 0], head, atol=1e-5)
