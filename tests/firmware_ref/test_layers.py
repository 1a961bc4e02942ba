import numpy as np
import pytest
import torch

from edge_lstm.training.torch_core import TorchCore
from firmware_ref.ir import ops
from firmware_ref.ir.graph import Graph
from firmware_ref.stream import NumpyStream
from firmware_ref.tracing import FEATURE, Tracing
from tests.random_models import calm_readings, f32, random_convolution, random_convolutional


@pytest.mark.parametrize(("kernel", "dilation"), [(1, 1), (2, 1), (5, 1), (3, 4)])
def test_a_convolution_is_torchs_with_zeros_in_front(kernel, dilation):
    rng, tracing, readings = np.random.default_rng(0), Tracing(), ops.readings(3)
    layer, x = random_convolution(rng, 3, 4, kernel, dilation), f32(rng.normal(0, 1, (40, 3)))
    output = layer.trace(tracing, ops.quantize(readings, np.ones(3), FEATURE))
    ours = NumpyStream(Graph(readings, output, tuple(tracing.states), False)).run(x)

    padded = torch.nn.functional.pad(torch.tensor(x.T), ((kernel - 1) * dilation, 0))
    weights, bias = torch.tensor(layer.input_weights).mT, torch.tensor(layer.weights["bias"])
    theirs = torch.nn.functional.conv1d(padded, weights, bias, dilation=dilation).relu()
    np.testing.assert_allclose(ours, theirs.T, atol=1e-5)


def test_training_carries_a_convolution_across_chunks_and_reaches_its_weights():
    trace = random_convolutional().network.trace()
    features, head = NumpyStream(trace.graph).watch(
        calm_readings(30, 3), [*trace.features, trace.head]
    )
    core, x = TorchCore(trace), torch.tensor(features[:, None])
    first, state = core([x[:13]], {})
    both = torch.cat([first, core([x[13:]], state)[0]])
    np.testing.assert_allclose(both.detach()[:, 0], head, atol=1e-5)
    both.sum().backward()
    assert all(parameter.grad.any() for parameter in core.parameters())
