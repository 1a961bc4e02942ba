"""The learnt part of a step graph, in torch, over whole sequences at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from edge_lstm.engines.torch_ops import torch_kernel
from firmware_ref.ir.graph import Array, CellSpan, Value, ancestors
from firmware_ref.ir.op import Op
from firmware_ref.network import Trace

State: TypeAlias = dict[Value, Tensor]  # (lanes, size), keyed by the state's value
_FUSED: dict[str, type[nn.RNNBase]] = {"lstm": nn.LSTM, "gru": nn.GRU, "rnn": nn.RNN}
TORCH_NAMES = {
    "input_weights": "weight_ih",
    "hidden_weights": "weight_hh",
    "input_bias": "bias_ih",
    "hidden_bias": "bias_hh",
}


def _rounded(x: Tensor, step: float, low: int, high: int) -> Tensor:
    """Rounds on the way forward, and lets the gradient straight through."""
    return x + ((x / step).round().clamp(low, high) * step - x).detach()


class TorchCore(nn.Module):
    """Features (time, lanes, size) to the head. `arrays` are the network's trainable ones.

    Standard cells run on torch's fused layers; others, and all cells when `rounding` imitates
    int8's activations, are interpreted op by op from the same trace that the exports come from.
    """

    def __init__(
        self, trace: Trace, arrays: Sequence[Array], dropout: float = 0.0, *, rounding: bool = False
    ) -> None:
        super().__init__()
        self._trace, self._arrays, self._dropout, self._rounding = trace, arrays, dropout, rounding
        self._spans = {span.output: span for span in trace.graph.cells}
        self._fused: dict[Value, nn.RNNBase] = {}
        self._learnt = {id(array): nn.Parameter(torch.tensor(array)) for array in arrays}
        for span in trace.graph.cells:
            if span.cell in _FUSED and not rounding:
                self._fuse(span)
        self.layers = nn.ModuleList(self._fused.values())
        self.learnt = nn.ParameterList(self._learnt.values())

    def _fuse(self, span: CellSpan) -> None:
        layer: Any = _FUSED[span.cell]
        self._fused[span.output] = fused = layer(span.input.size, span.output.size)
        for ours, theirs in TORCH_NAMES.items():
            setattr(fused, f"{theirs}_l0", self._learnt[id(span.weights[ours])])

    def write_back(self) -> None:
        for array in self._arrays:
            array[...] = self._learnt[id(array)].detach().cpu().numpy()

    def forward(self, features: Sequence[Tensor], state: State) -> tuple[Tensor, State]:
        known = dict(zip(self._trace.features, features, strict=True))
        self._like = features[0]
        self._constants: dict[tuple[Value, str], Tensor] = {}
        after: State = {}
        for number, span in enumerate(self._spans.values()):
            x = self._evaluate([span.input], known)[0]
            x = nn.functional.dropout(x, self._dropout, self.training and number > 0)
            befores = [member.before for member in span.states]
            start = [state.get(v, x.new_zeros(x.shape[1], v.size)) for v in befores]
            run = self._run_fused if span.output in self._fused else self._run_stepwise
            known[span.output], end = run(span, x, start)
            after.update(zip(befores, end, strict=True))
        return self._evaluate([self._trace.head], known)[0], after

    def _run_fused(
        self, span: CellSpan, x: Tensor, start: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        stacked = tuple(member[None] for member in start)
        y, end = self._fused[span.output](x, stacked if len(start) > 1 else stacked[0])
        return y, [member[0] for member in (end if len(start) > 1 else [end])]

    def _run_stepwise(
        self, span: CellSpan, x: Tensor, state: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        befores, afters = [s.before for s in span.states], [s.after for s in span.states]
        inside = ancestors(afters, stop=[span.input, *befores])
        products = [value for value in inside if value.inputs == (span.input,)]
        ahead = [product.unbind() for product in self._evaluate(products, {span.input: x})]
        order = [v for v in inside if v not in (span.input, *befores, *products)]
        outputs = []
        for row in zip(*ahead, strict=True):
            known = dict(zip([*products, *befores], [*row, *state], strict=True))
            for value in order:
                known[value] = self._compute(value, known)
            state = [known[value] for value in afters]
            outputs.append(state[0])
        return torch.stack(outputs), state

    def _evaluate(self, wanted: Sequence[Value], known: dict[Value, Tensor]) -> list[Tensor]:
        for value in ancestors(wanted, stop=known):
            if value not in known:
                known[value] = self._compute(value, known)
        return [known[value] for value in wanted]

    def _compute(self, value: Value, known: dict[Value, Tensor]) -> Tensor:
        arrays = {name: self._array(value, name) for name in value.arrays}
        if value.op == Op.CONSTANT:
            return arrays["values"]
        compute = torch_kernel(self._trace.graph, value, arrays)
        result = compute(*(known[source] for source in value.inputs))
        format = value.format
        if self._rounding and (format.bits == 8 or value.op in (Op.DENSE, Op.ADD)):
            return _rounded(result, format.scale, format.lowest, format.highest)
        return result

    def _array(self, value: Value, name: str) -> Tensor:
        if (value, name) not in self._constants:
            array = value.arrays[name]
            learnt = self._learnt.get(id(array))
            tensor: Tensor = self._like.new_tensor(array) if learnt is None else learnt
            self._constants[value, name] = tensor
        return self._constants[value, name]
