"""A torch module, understood by watching it run."""

from __future__ import annotations

import inspect
import re
import runpy
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from edge_lstm.build.importing.errors import first_line
from edge_lstm.build.importing.original import Original
from edge_lstm.build.importing.readers.common import floats
from edge_lstm.build.importing.readers.layouts import heads_among, likeliest
from edge_lstm.build.importing.readers.torch_watcher import Watcher, mapped, tensors_in
from edge_lstm.build.importing.traced import Traced
from firmware_ref import EdgeLstmError
from firmware_ref.ir.graph import Array

_RECURRENT = (nn.RNNBase, nn.RNNCellBase)
_BATCH = 256
# The ways in which tutorials shape (time, features).
_SHAPES: list[Callable[[Tensor], Tensor]] = [
    lambda x: x[None],
    lambda x: x[:, None],
    lambda x: x,
    lambda x: x.T[None],
    lambda x: x.T,
    lambda x: x.reshape(-1),
    lambda x: x.reshape(1, -1),
]


@dataclass(eq=False)
class _Called(Original):
    """A module, and one way of calling it."""

    module: nn.Module
    inputs: int
    shape: Callable[[Tensor], Tensor]
    state: tuple[Any, ...] = ()
    stepwise: bool = False  # it takes one reading with each call
    first_width: int = 0  # if not 0, the other columns of the last row are its second argument
    length: int | None = None
    _remembered: set[str] = field(default_factory=set)
    _heads: list[int] = field(default_factory=list)

    runtime = "torch"

    @contextmanager
    def _left_as_it_was(self) -> Iterator[None]:
        """A module that keeps its state in an attribute starts from zero."""
        module = self.module
        modes, kept = {part: part.training for part in module.modules()}, dict(vars(module))
        try:
            module.eval()
            for name in self._remembered:
                setattr(module, name, mapped(torch.zeros_like, kept.get(name)))
            with torch.no_grad():
                yield
        finally:
            changed = {name for name, value in kept.items() if vars(module).get(name) is not value}
            self._remembered |= changed - {"training"}
            vars(module).update(kept)
            for part, mode in modes.items():
                part.training = mode

    def _call(self, x: Tensor) -> list[Tensor]:
        if self.first_width:
            first, second = x[:, : self.first_width], x[-1:, self.first_width :]
            return list(tensors_in(self.module(self.shape(first), second)))
        state = self.state
        for piece in x.split(1) if self.stepwise else [x]:
            result = self.module(self.shape(piece), *state)
            output, *rest = result if isinstance(result, tuple) else (result,)
            state = (result,) if isinstance(self.module, nn.RNNCellBase) else tuple(rest)
        if self.state and rest and not isinstance(self.module, nn.RNNBase):
            self.window = 0
        return list(tensors_in(output if self.state else result))

    def _tensor(self, array: Array) -> Tensor:
        return next(self.module.parameters()).new_tensor(array)

    def outputs(self, readings: Traced) -> Sequence[Traced]:
        x = self._tensor(np.zeros(readings.shape))
        try:
            if not self._heads:  # to learn which attributes hold its state
                with self._left_as_it_was():
                    self._call(x)
            with self._left_as_it_was(), Watcher(x, readings) as watcher:
                made = self._call(x)
        except EdgeLstmError:
            raise
        except Exception as error:  # the user's own code, called in a way it may not expect
            raise ValueError(first_line(error)) from error
        outputs = list(map(watcher.ours, made))
        self._heads = heads_among(outputs)
        return [readings.lifted(outputs[k]) for k in self._heads]

    def _flat(self, call: Callable[[Tensor], Any], array: Array, rows: int) -> Array:
        with self._left_as_it_was():
            outputs = list(tensors_in(call(self._tensor(array))))
        return np.hstack([floats(outputs[k]).reshape(rows, -1) for k in self._heads or [0]])

    def run(self, windows: Array) -> Array:
        def each(some: Array) -> Array:
            return np.vstack([self._flat(self._call, window, 1) for window in some])

        if len(windows) > _BATCH:
            with suppress(Exception):  # it may well not take a batch
                parts = np.array_split(windows, len(windows) // _BATCH)
                batched = np.vstack([self._flat(self.module, part, len(part)) for part in parts])
                if np.allclose(batched[[0, -1]], each(windows[[0, -1]]), atol=1e-5):
                    return batched
        return each(windows)


def _zero_states(module: nn.Module, count: int) -> list[tuple[Any, ...]]:
    """The ways in which `count` arguments might hold its state."""
    like, zeros = next(module.parameters()), []
    for part in (p for p in module.modules() if isinstance(p, _RECURRENT)):
        depth = [part.num_layers * (1 + part.bidirectional)] if isinstance(part, nn.RNNBase) else []
        h = like.new_zeros(*depth, 1, part.hidden_size)
        zeros.append((h, h) if isinstance(part, nn.LSTM | nn.LSTMCell) else h)
    ways = tuple(zeros), tuple(tensors_in(zeros)), (zeros,), (None,) * count
    return [way for way in ways if len(way) == count] if count else [()]


def _callings(module: nn.Module, features: int, window: int | None) -> Iterator[_Called]:
    parameters = list(inspect.signature(module.forward).parameters.values())[1:]
    count = sum(p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters)
    states = _zero_states(module, count)
    # A forward may work for one window length only, which the module then tends to keep.
    kept = [n for n in vars(module).values() if type(n) is int and 1 < n <= 1024]
    for length in (None, *(() if window else kept)):
        for shape, state in product(_SHAPES, states):
            yield _Called(module, features, shape, state, length=length)
        for state in states if count else ():
            yield _Called(module, features, _SHAPES[2], state, stepwise=True)
        for width in range(1, features) if count == 1 else ():
            yield _Called(module, features, _SHAPES[0], first_width=width, length=length)


def read_module(module: nn.Module, features: int, window: int | None) -> Original:
    if not isinstance(module, nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise EdgeLstmError(
            "from_torch takes an ordinary torch.nn.Module, not a script or a state dict"
        )
    if next(module.parameters(), None) is None:
        raise EdgeLstmError("the module has no parameters")
    called = likeliest(_callings(module, features, window), features, window)
    called.window = called.length or called.window
    return called


def build_module(
    spec: str, weights: Mapping[str, Array], arguments: Mapping[str, Any]
) -> nn.Module:
    """Runs the file that the user named as their own code."""
    file, _, name = spec.rpartition(":")
    sys.path.insert(0, str(Path(file).resolve().parent))
    try:
        module: nn.Module = runpy.run_path(file)[name](**arguments)
        state = {key: torch.tensor(array) for key, array in weights.items()}
        wanted = next(iter(module.state_dict()))
        # Wrappers such as DataParallel and Lightning's put their own names in front.
        while wanted not in state and any("." in key for key in state):
            state = {re.sub(r"^\w+\.", "", key): tensor for key, tensor in state.items()}
        module.load_state_dict(
            state if wanted in state else {k: torch.tensor(a) for k, a in weights.items()}
        )
    except Exception as error:  # the user's own code
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        raise EdgeLstmError(
            f"cannot build {spec} ({cause}); --args takes its arguments as JSON"
        ) from error
    finally:
        del sys.path[0]
    return module
