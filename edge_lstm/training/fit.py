"""The one optimisation loop."""

from __future__ import annotations

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from edge_lstm.training.settings import Settings
from edge_lstm.training.torch_core import State, TorchCore
from firmware_ref import EdgeLstmError
from firmware_ref.ir.graph import Array

# Hears the update count and the best validation loss so far. It may raise to stop training.
Observer = Callable[[int, float], None]
_CHECK_EVERY = 40
_PATIENCE = 12  # checks
_AVERAGING = 0.02
_ONE_AT_A_TIME = threading.RLock()  # torch has one generator for all of a process's threads


class Objective(ABC):
    """What to minimise, and on which data."""

    core: TorchCore

    @abstractmethod
    def training_loss(self) -> Tensor:
        """Of the next batch."""

    @abstractmethod
    def validation_loss(self) -> float: ...

    def finish(self) -> None:  # noqa: B027
        """Called once the best weights are back in the network."""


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


def carried(state: State, fresh: Array) -> State:
    """The state for the next chunk: cut from the gradient, and zero for members that restart."""
    return {
        value: member.detach() * member.new_tensor(~fresh[:, None])
        for value, member in state.items()
    }


def fit(
    objective: Objective, settings: Settings, budget: int, observer: Observer | None = None
) -> int:
    """Leaves the best running average of the weights in the network. Returns the updates made."""
    core = objective.core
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
        loss = objective.validation_loss()
        core.train()
        return loss, swap_in(current)

    (best_loss, best), stale, update = check(), 0, 0
    while update < budget and stale < _PATIENCE:
        progress = (update := update + 1) / budget
        rate = min(progress * 20, (1 + math.cos(math.pi * progress)) / 2 + 0.01)
        optimizer.param_groups[0]["lr"] = settings.learning_rate * rate
        optimizer.zero_grad()
        objective.training_loss().backward()
        if torch.nn.utils.clip_grad_norm_(weights, 1.0).isfinite():
            optimizer.step()
        for mean, weight in zip(average, weights, strict=True):
            mean.lerp_(weight.detach(), max(_AVERAGING, 1 / update))
        if update % _CHECK_EVERY == 0 or update == budget:
            loss, candidate = check()
            stale = 0 if loss < best_loss else stale + 1
            if not stale:
                best_loss, best = loss, candidate
            if observer:
                observer(update, best_loss)
    swap_in(best)
    core.write_back()
    objective.finish()
    return update
