"""A torch module, understood by watching it run."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from edge_lstm.build.importing.blueprint import CELL_OF_GATES, Blueprint, floats, refuse
from edge_lstm.training.torch_core import TORCH_NAMES
from firmware_ref import EdgeLstmError
from firmware_ref.ir.graph import Array

_RECURRENT = (nn.RNNBase, nn.RNNCellBase)
_ACTIVATIONS = {"relu", "tanh", "sigmoid", "softmax", "log_softmax"}
_UNSUPPORTED = {
    *("leaky_relu", "gelu", "elu", "selu", "silu", "mish", "softplus", "hardtanh", "relu6", "exp"),
    *("hardsigmoid", "layer_norm", "batch_norm", "bmm", "einsum", "scaled_dot_product_attention"),
}
_SUSPECT = {
    "mean",
    "sum",
    "max",
    "amax",
    "cat",
    "matmul",
    "mul",
    "div",
    "sub",
    "flip",
    "clamp",
    "linear",
}
_PROBE_STEPS = 5


def _check_layers(module: nn.Module) -> None:
    for name, part in module.named_modules():
        title = f"{type(part).__name__} ({name})" if name else type(part).__name__
        if isinstance(part, _RECURRENT):
            for option in ("bidirectional", "proj_size"):
                if getattr(part, option, 0):
                    refuse(f"{title} with {option}")
            if getattr(part, "nonlinearity", "tanh") != "tanh":
                refuse(f"{title} with nonlinearity='relu'")
        elif type(part).__module__.startswith("torch.") and type(part) is not nn.Linear:
            weighted = [*part.parameters(recurse=False), *part.buffers(recurse=False)]
            if weighted or "Transformer" in title:
                refuse(title)
    if not any(isinstance(part, _RECURRENT) for part in module.modules()):
        refuse("a model with no torch.nn recurrent layer")


class _Watcher(TorchFunctionMode):
    """Notes each layer at its first call, and the activations that follow a call of it."""

    def __init__(self) -> None:
        super().__init__()
        self.layers: dict[nn.Module | None, list[str]] = {None: []}
        self.others: set[str] = set()
        self._following: list[str] = self.layers[None]
        self._latest: nn.Module | None = None
        self._inside = False

    def enter(self, *_: Any) -> None:
        self._inside = True

    def leave(self, layer: nn.Module, *_: Any) -> None:
        self.layers.setdefault(layer, [])
        self._inside, self._latest, self._following = False, layer, []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "").strip("_")
        if not self._inside and name in _ACTIVATIONS:
            self._following.append(name)
            self.layers[self._latest] = self._following
        elif not self._inside:
            self.others.add(name)
        return func(*args, **(kwargs or {}))


@contextmanager
def _watching(module: nn.Module) -> Iterator[_Watcher]:
    watcher, hooks = _Watcher(), []
    for part in module.modules():
        if isinstance(part, (*_RECURRENT, nn.Linear)):
            hooks += [
                part.register_forward_pre_hook(watcher.enter),
                part.register_forward_hook(watcher.leave),
            ]
    try:
        with watcher:
            yield watcher
    finally:
        for hook in hooks:
            hook.remove()


def _mapped(function: Callable[[Tensor], Tensor], item: Any) -> Any:
    if isinstance(item, tuple | list) and item and all(isinstance(x, Tensor | tuple) for x in item):
        return type(item)(_mapped(function, member) for member in item)
    return function(item) if isinstance(item, Tensor) else item


class _Caller:
    """Tries the ways in which tutorials shape the input and pass the state."""

    def __init__(self, module: nn.Module) -> None:
        self._module, self._like = module, next(module.parameters())
        parameters = list(inspect.signature(module.forward).parameters.values())[1:]
        self._required = sum(
            p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters
        )
        self.carries_state = False

    def _zero_states(self) -> list[tuple[Any, ...]]:
        if not self._required:
            return [()]
        zeros = []
        for part in (p for p in self._module.modules() if isinstance(p, _RECURRENT)):
            shape = (
                (part.num_layers, 1, part.hidden_size)
                if isinstance(part, nn.RNNBase)
                else (1, part.hidden_size)
            )
            h = self._like.new_zeros(shape)
            zeros.append((h, h) if isinstance(part, nn.LSTM | nn.LSTMCell) else h)
        flat = tuple(
            t for state in zeros for t in (state if isinstance(state, tuple) else (state,))
        )
        return [
            s
            for s in (tuple(zeros), flat, (zeros,), (None,) * self._required)
            if len(s) == self._required
        ]

    def runners(self) -> list[Callable[[Array], Array]]:
        shapes: list[Callable[[Tensor], Tensor]] = [
            lambda x: x[None],
            lambda x: x[:, None],
            lambda x: x,
            lambda x: x.T[None],
            lambda x: x.T,
            lambda x: x[:, 0],
        ]
        whole = [
            partial(self._run, shape, state, False)
            for shape, state in product(shapes, self._zero_states())
        ]
        return [
            *whole,
            *(partial(self._run, shapes[2], state, True) for state in self._zero_states()),
        ]

    def _run(
        self,
        shape: Callable[[Tensor], Tensor],
        state: tuple[Any, ...],
        stepwise: bool,
        window: Array,
    ) -> Array:
        module, x = self._module, self._like.new_tensor(window)
        modes, kept = {part: part.training for part in module.modules()}, dict(vars(module))
        try:
            module.eval()
            for name in self._remembered:
                setattr(module, name, _mapped(torch.zeros_like, kept[name]))
            with torch.no_grad():
                for piece in x.split(1) if stepwise else [x]:
                    output = module(shape(piece), *state)
                    output, *rest = output if isinstance(output, tuple) else (output,)
                    if stepwise:
                        state = (
                            tuple(rest)
                            if not isinstance(module, nn.RNNCellBase)
                            else ((output, *rest) if rest else output,)
                        )
            self.carries_state = bool(rest) and bool(state) and not isinstance(module, nn.RNNBase)
            return floats(output).reshape(-1)
        finally:
            # A module that keeps its state in an attribute starts from zero, and is left as it was.
            changed = {name for name, value in kept.items() if vars(module).get(name) is not value}
            self._remembered = self._remembered | (changed - {"training"})
            vars(module).update(kept)
            for part, mode in modes.items():
                part.training = mode

    _remembered: frozenset[str] = frozenset()


def read_module(module: nn.Module, features: int) -> Blueprint:
    if not isinstance(module, nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise EdgeLstmError(
            "from_torch takes an ordinary torch.nn.Module, not a script or a state dict"
        )
    _check_layers(module)
    caller, failures = _Caller(module), []
    runners = caller.runners()
    for runner, steps in product(runners, (_PROBE_STEPS, *_lengths(module))):
        with _watching(module) as watcher:
            try:
                runner(torch.zeros(steps, features).numpy())
            except Exception as error:  # the user's own code, called in a way it may not expect
                failures.append(error)
                continue
        blueprint = _blueprint(watcher)
        blueprint.runners, blueprint.window = runners, 0 if caller.carries_state else None
        return blueprint
    cause = (
        str(failures[0]).strip().partition("\n")[0]
        if failures
        else "its forward needs more arguments"
    )
    raise EdgeLstmError(f"the module does not run on a window of {features} feature(s): {cause}")


def _lengths(module: nn.Module) -> list[int]:
    """A forward may work for one window length only, which the module then tends to keep."""
    return [n for n in vars(module).values() if type(n) is int and 1 < n <= 1024]


def _blueprint(watcher: _Watcher) -> Blueprint:
    for name in sorted(watcher.others & _UNSUPPORTED):
        refuse(name)
    blueprint = Blueprint(unexplained=sorted(watcher.others & _SUSPECT))
    for layer, activations in watcher.layers.items():
        if isinstance(layer, nn.Linear):
            blueprint.add_dense(layer.weight, layer.bias)
        elif isinstance(layer, _RECURRENT):
            for suffix in (
                [f"_l{n}" for n in range(layer.num_layers)]
                if isinstance(layer, nn.RNNBase)
                else [""]
            ):
                weights = {
                    ours: getattr(layer, theirs + suffix, None)
                    for ours, theirs in TORCH_NAMES.items()
                }
                rows, hidden = getattr(layer, f"weight_hh{suffix}").shape
                blueprint.add_recurrent(CELL_OF_GATES[rows // hidden], weights)
        for activation in activations:
            blueprint.add_activation(activation)
    return blueprint
