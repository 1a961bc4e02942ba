"""The inputs of a network's learnt part, computed once by the same ops that the device runs."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from edge_lstm.engines import quickest_for
from firmware_ref.ir import ops
from firmware_ref.ir.graph import Array
from firmware_ref.network import Network
from firmware_ref.steps import Steps


class Features:
    def __init__(self, network: Network, steps: Steps, device: str) -> None:
        trace = network.trace()
        self._sizes, self._device = [value.size for value in trace.features], device
        joined = ops.reshaped(ops.concat(*trace.features), 1)
        graph = trace.graph.returning(
            ops.concat(ops.dequantize(joined, np.ones(joined.size)), *trace.level_parts)
        )
        self.values, parts = np.hsplit(steps.replay(quickest_for(graph, len(steps))), [joined.size])
        self.level: Array = parts.reshape(len(parts), len(trace.level_parts), -1).sum(1, np.float64)

    def tensor(self, array: Array) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=self._device)

    def split(self, values: Array) -> list[Tensor]:
        return [part.contiguous() for part in self.tensor(values).split(self._sizes, -1)]

    def silence_constant_inputs(self, network: Network, training: Array | slice) -> None:
        """Training cannot correct their weights, which would be noise once such an input moves."""
        constant = ~self.values[training, : self._sizes[0]].any(axis=0)
        network.layers[0].input_weights[..., constant] = 0
