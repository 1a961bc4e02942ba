"""Learning bounds by quantile regression, and scaling them to the wanted coverage. Needs torch."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from firmware_ref.ir.graph import Array

_WEIGHT = 0.5  # beside the loss of the prediction itself
_ROUNDS = 6


def with_pinball(loss: Tensor, errors: Tensor, reaches: Sequence[Tensor], share: float) -> Tensor:
    """`errors` are truth less prediction; `reaches` the distances down and up, if there are any."""
    quantile = (1 + share) / 2
    for sign, reach in zip((-1, 1), reaches, strict=False):
        beyond = sign * errors.detach() - reach
        loss = loss + _WEIGHT * torch.maximum(quantile * beyond, (quantile - 1) * beyond)
    return loss


def calibrate_bounds(
    layer: tuple[Array, Array],
    errors: Tensor,
    reaches: Sequence[Tensor],
    known: Tensor,
    share: float,
    targets: int,
) -> None:
    """Changes the rows of a layer's weights and bias that give the reaches, to cover `share`."""
    weights, bias = layer
    sizes = errors.abs().cpu().numpy()
    given = torch.where(errors < 0, reaches[0], reaches[1]).cpu().numpy()
    widths = (reaches[0].clamp(min=0) + reaches[1].clamp(min=0)).cpu().numpy()
    columns = np.arange(errors.shape[-1])
    for own in np.split(columns, targets):
        counted = known.cpu().numpy()[..., own] > 0
        if counted.any():
            size, reach, width = (a[..., own][counted] for a in (sizes, given, widths))
            factor, margin = _factor_and_margin(size, reach, width, share)
            rows = np.concatenate([own + len(columns), own + 2 * len(columns)])
            weights[rows], bias[rows] = weights[rows] * factor, bias[rows] * factor + margin


def _factor_and_margin(
    sizes: Array, reaches: Array, widths: Array, share: float
) -> tuple[float, float]:
    """The factor makes the share hold where bounds are wide, and the margin where they are narrow.

    With a factor alone, a signal that mostly rests could meet the share and miss all lively spells.
    """
    level, margin, most = min(share * (1 + 1 / len(sizes)), 1), 0.0, np.median(widths) / 4
    for _ in range(_ROUNDS):
        needed = (sizes - margin) / np.maximum(reaches, 1e-6)
        order = np.argsort(needed)
        covered = np.cumsum(widths[order] + 1e-9, dtype=np.float64)
        factor = float(needed[order[np.searchsorted(covered, level * covered[-1])]].clip(0.01, 20))
        margin = max(float(np.quantile(sizes - factor * reaches, level)), -float(most) * factor)
    return factor, margin
