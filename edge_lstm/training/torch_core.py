"""The learnt part of a step graph, in torch, over whole sequences at once."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from edge_lstm.engines.torch_ops import TorchKernel, torch_kernel
from firmware_ref.cells import TORCH_NAMES
from firmware_ref.ir.graph import CellSpan, Span, Value, ancestors
from firmware_ref.ir.op import Op
from firmware_ref.network import Trace

State: TypeAlias = dict[Value, Tensor]  # (batch, size), keyed by the state's value
_FUSED: dict[str, type[nn.RNNBase]] = {"lstm": nn.LSTM, "gru": nn.GRU, "rnn": nn.RNN}


def _rounded(x: Tensor, step: float, low: int, high: int) -> Tensor:
    """Rounds on the way forward, and lets the gradient straight through."""
    return x + ((x / step).round().clamp(low, high) * step - x).detach()


class TorchCore(nn.Module):
    """Features (time, batch, size) to the head. The parameters named in `frozen` do not learn.

    Standard cells run on torch's fused layers. Other layers, and all cells when `rounding` imitates
    int8's activations, are interpreted op by op from the same trace that the exports come from.
    """

    def __init__(
        self,
        trace: Trace,
        dropout: float = 0.0,
        *,
        frozen: Collection[str] = (),
        rounding: bool = False,
    ) -> None:
        super().__init__()
        self._trace, self._dropout, self._rounding = trace, dropout, rounding
        self._learnt = {
            name: nn.Parameter(torch.tensor(array))
            for name, array in trace.parameters.items()
            if name not in frozen
        }
        self._names = {
            (value, role): trace.parameter_name(array)
            for value in trace.graph.values
            for role, array in value.arrays.items()
        }
        cells = () if rounding else trace.graph.cells
        self._fused = {cell.output: self._fuse(cell) for cell in cells if cell.cell in _FUSED}
        self.layers = nn.ModuleList(self._fused.values())
        self.learnt = nn.ParameterList(self._learnt.values())

    def _fuse(self, span: CellSpan) -> nn.RNNBase:
        layer: Any = _FUSED[span.cell]
        fused: nn.RNNBase = layer(span.input.size, span.output.size)
        for ours, theirs in TORCH_NAMES.items():
            name = self._trace.parameter_name(span.weights[ours])
            setattr(fused, f"{theirs}_l0", self._learnt[str(name)])
        return fused

    def write_back(self) -> None:
        for name, learnt in self._learnt.items():
            self._trace.parameters[name][...] = learnt.detach().cpu().numpy()

    def forward(
        self, features: Sequence[Tensor], state: State, steps: slice = slice(None)
    ) -> tuple[Tensor, State]:
        """The head at `steps`, and the state after the last step of all."""
        known = dict(zip(self._trace.features, features, strict=True))
        self._like = features[0]
        self._kernels: dict[Value, TorchKernel] = {}
        after: State = {}
        for span in self._trace.spans:
            x = self._evaluate([span.input], known)[0]
            stacked = span in self._trace.graph.cells[1:]
            x = nn.functional.dropout(x, self._dropout, self.training and stacked)
            befores = [member.before for member in span.states]
            start = [state.get(v, x.new_zeros(x.shape[1], v.size)) for v in befores]
            run = self._run_fused if span.output in self._fused else self._run_stepwise
            known[span.output], end = run(span, x, start)
            after.update(zip(befores, end, strict=True))
        if steps != slice(None):
            known = {value: x[steps] for value, x in known.items() if value.op != Op.CONSTANT}
        return self._evaluate([self._trace.head], known)[0], after

    def _run_fused(self, span: Span, x: Tensor, start: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        stacked = tuple(member[None] for member in start)
        y, end = self._fused[span.output](x, stacked if len(start) > 1 else stacked[0])
        return y, [member[0] for member in (end if len(start) > 1 else [end])]

    def _run_stepwise(
        self, span: Span, x: Tensor, state: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        befores, afters = [s.before for s in span.states], [s.after for s in span.states]
        inside = ancestors([span.output, *afters], stop=[span.input, *befores])
        # What needs only the input is computed for all steps at once.
        early = [span.input, *(value for value in inside if value.inputs == (span.input,))]
        ahead = [values.unbind() for values in self._evaluate(early, {span.input: x})]
        order = [value for value in inside if value not in (*early, *befores)]
        outputs = []
        for row in zip(*ahead, strict=True):
            known = dict(zip([*early, *befores], [*row, *state], strict=True))
            for value in order:
                known[value] = self._compute(value, known)
            state = [known[value] for value in afters]
            outputs.append(known[span.output])
        return torch.stack(outputs), state

    def _evaluate(self, wanted: Sequence[Value], known: dict[Value, Tensor]) -> list[Tensor]:
        for value in ancestors(wanted, stop=known):
            if value not in known:
                known[value] = self._compute(value, known)
        return [known[value] for value in wanted]

    def _compute(self, value: Value, known: dict[Value, Tensor]) -> Tensor:
        if value not in self._kernels:
            self._kernels[value] = self._kernel(value)
        result = self._kernels[value](*(known[source] for source in value.inputs))
        format = value.format
        if self._rounding and (format.bits == 8 or value.op in (Op.DENSE, Op.ADD)):
            return _rounded(result, format.scale, format.lowest, format.highest)
        return result

    def _kernel(self, value: Value) -> TorchKernel:
        def tensor(role: str) -> Tensor:
            learnt = self._learnt.get(self._names[value, role] or "")
            return self._like.new_tensor(value.arrays[role]) if learnt is None else learnt

        arrays = {role: tensor(role) for role in value.arrays}
        if value.op == Op.CONSTANT:
            return lambda: arrays["values"]
        return torch_kernel(self._trace.graph, value, arrays)
