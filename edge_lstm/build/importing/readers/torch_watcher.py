"""Records on a tape what torch does with the readings, while it really does it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from edge_lstm.build.importing.errors import UntranslatableError
from edge_lstm.build.importing.readers.common import floats
from edge_lstm.build.importing.readers.torch_functions import FUNCTIONS
from edge_lstm.build.importing.traced import Traced

_JOINING = {"cat", "concat", "concatenate", "stack", "hstack", "vstack", "setitem", "copy"}
_MOVING = {
    "view",
    "view_as",
    "reshape",
    "reshape_as",
    "flatten",
    "unflatten",
    "squeeze",
    "unsqueeze",
}
_MOVING |= {"permute", "transpose", "t", "movedim", "swapaxes", "flip", "roll", "unfold", "get"}
_MOVING |= {"getitem", "select", "narrow", "index_select", "gather", "chunk", "split", "unbind"}
_MOVING |= {"expand", "expand_as", "repeat", "repeat_interleave", "tile"}
_MOVING |= {"contiguous", "clone", "detach"}
_NEW = {"new_zeros", "new_ones", "new_full", "new_empty", "new", "zeros_like", "ones_like", "zero"}
_NAMES = {"layer_norm": "layer normalisation", "multi_head_attention_forward": "attention"}


def mapped(function: Callable[[Tensor], Any], item: Any) -> Any:
    if isinstance(item, dict):
        return {key: mapped(function, member) for key, member in item.items()}
    if type(item) in (tuple, list):
        return type(item)(mapped(function, member) for member in item)
    return function(item) if isinstance(item, Tensor) else item


def tensors_in(item: Any) -> Iterator[Tensor]:
    if isinstance(item, Tensor):
        yield item
    elif isinstance(item, dict | tuple | list):
        for member in item.values() if isinstance(item, dict) else item:
            yield from tensors_in(member)


class Watcher(TorchFunctionMode):
    def __init__(self, tensor: Tensor, traced: Traced) -> None:
        super().__init__()
        self._readings = traced
        self._known = {id(tensor): (tensor, traced)}  # holding a tensor keeps its id its own

    def ours(self, tensor: Tensor) -> Any:
        """Traced if it depends on the readings, and otherwise its numbers."""
        if id(tensor) in self._known:
            return self._known[id(tensor)][1]
        return floats(tensor) if tensor.is_floating_point() else tensor.cpu().numpy()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", "").strip("_"), kwargs or {}
        known = [self.ours(x) for x in tensors_in([args, kwargs]) if id(x) in self._known]
        result = func(*args, **kwargs)
        made = [args[0]] if name == "setitem" else list(tensors_in(result))
        if not known or not made or name in _NEW:
            return result
        reason, traced = _NAMES.get(name, name), None
        try:
            traced = self._traced(name, func, args, kwargs)
        except UntranslatableError as error:
            reason = error.obstacle
        except (TypeError, ValueError, AttributeError, RuntimeError, IndexError):
            reason = f"this use of {name}"
        if traced is None or [x.shape for x in traced] != [tuple(x.shape) for x in made]:
            traced = [known[0].foreign(reason, shape=tuple(x.shape)) for x in made]
        self._known |= {id(x): (x, own) for x, own in zip(made, traced, strict=True)}
        return result

    def _traced(self, name: str, func: Any, args: Any, kwargs: Any) -> list[Traced] | None:
        if name in _MOVING | _JOINING:
            args, kwargs = mapped(self._ids, [args, kwargs])
            if name == "setitem" and not isinstance(args[2], Tensor):
                args = (*args[:2], int(self._readings.lifted(args[2]).ids))
            moved = func(*args, **kwargs)
            made = tensors_in(args[0] if name == "setitem" else moved)
            return [Traced(self._readings.tape, ids.numpy()) for ids in made]
        if name not in FUNCTIONS:
            return None
        result = FUNCTIONS[name](*mapped(self.ours, args), **mapped(self.ours, kwargs))
        return list(map(self._readings.lifted, result if isinstance(result, list) else [result]))

    def _ids(self, tensor: Tensor) -> Tensor:
        if tensor.is_floating_point():
            return torch.tensor(self._readings.lifted(self.ours(tensor)).ids.copy())
        if id(tensor) in self._known:
            raise ValueError("an index that depends on the readings")
        return tensor.cpu()
