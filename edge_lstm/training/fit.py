"""The one optimisation loop."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from edge_lstm.training.settings import Settings
from edge_lstm.training.torch_core import State, TorchCore
from firmware_ref import EdgeLstmError
from firmware_ref.cells import cell_named
from firmware_ref.ir.graph import Array
from firmware_ref.layers import Recurrent

# Hears the update count and the best validation loss so far. It may raise to stop training.
Observer = Callable[[int, float], None]
_CHECK_EVERY = 40
_PATIENCE = 12  # checks
_AVERAGING = 0.02
_ONE_AT_A_TIME = threading.RLock()  # torch has one generator for all of a process's threads


@dataclass(frozen=True)
class Fit:
    updates: int
    validation_loss: float


@contextmanager
def repeatable(settings: Settings) -> Iterator[np.random.Generator]:
    """One thread: these matrices are too small to gain from more, and sums keep their order."""
    try:
        device = torch.device(settings.device)
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError) as error:
        raise EdgeLstmError(f"torch cannot use the device {settings.device!r}") from error
    with _ONE_AT_A_TIME, torch.random.fork_rng([device] if device.type == "cuda" else []):
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        torch.manual_seed(settings.seed)
        try:
            with torch.enable_grad():
                yield np.random.default_rng(settings.seed)
        finally:
            torch.set_num_threads(threads)


def new_layers(settings: Settings, inputs: int, rng: np.random.Generator) -> tuple[Recurrent, ...]:
    """torch's starting weights, but with biases that make each gated cell remember at first."""
    cell, hidden, layers = cell_named(settings.cell), settings.hidden, []
    keeping = {"forget": 1.0} if "forget" in cell.gates else {"update": 1.0, "input": -1.0}
    for number in range(settings.layers):
        shapes = cell.weight_shapes(hidden if number else inputs, hidden)
        weights = {
            name: (rng.uniform(-1, 1, shape) / math.sqrt(hidden) * (len(shape) == 2)).astype("f4")
            for name, shape in shapes.items()
        }
        weights["input_bias"][:] = np.repeat([keeping.get(gate, 0) for gate in cell.gates], hidden)
        layers.append(Recurrent(settings.cell, weights, cell.hidden_bits))
    return tuple(layers)


def carried(state: State, fresh: Array) -> State:
    """The state for the next chunk: cut from the gradient, and zero in lanes that restart."""
    return {
        value: member.detach() * member.new_tensor(~fresh[:, None])
        for value, member in state.items()
    }


def fit(
    core: TorchCore,
    training_loss: Callable[[], Tensor],
    validation_loss: Callable[[], float],
    settings: Settings,
    observer: Observer | None = None,
) -> Fit:
    """Leaves the best running average of the weights in `core` and in its network."""
    weights: list[Tensor] = list(core.parameters())
    optimizer = torch.optim.AdamW(weights, weight_decay=settings.weight_decay, fused=True)
    average = [weight.detach().clone() for weight in weights]

    @torch.no_grad()
    def swap_in(others: list[Tensor]) -> list[Tensor]:
        current = [weight.detach().clone() for weight in weights]
        for weight, other in zip(weights, others, strict=True):
            weight.copy_(other)
        return current

    @torch.no_grad()
    def check() -> tuple[float, list[Tensor]]:
        current = swap_in(average)
        core.eval()
        loss = validation_loss()
        core.train()
        return loss, swap_in(current)

    (best_loss, best), stale, update = check(), 0, 0
    while update < settings.budget and stale < _PATIENCE:
        progress = (update := update + 1) / settings.budget
        rate = min(progress * 20, (1 + math.cos(math.pi * progress)) / 2 + 0.01)
        optimizer.param_groups[0]["lr"] = settings.learning_rate * rate
        optimizer.zero_grad()
        training_loss().backward()
        if torch.nn.utils.clip_grad_norm_(weights, 1.0).isfinite():
            optimizer.step()
        for mean, weight in zip(average, weights, strict=True):
            mean.lerp_(weight.detach(), max(_AVERAGING, 1 / update))
        if update % _CHECK_EVERY == 0 or update == settings.budget:
            loss, candidate = check()
            stale = 0 if loss < best_loss else stale + 1
            if not stale:
                best_loss, best = loss, candidate
            if observer:
                observer(update, best_loss)
    swap_in(best)
    core.write_back()
    return Fit(update, best_loss)
