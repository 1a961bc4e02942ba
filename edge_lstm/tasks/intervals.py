"""Learning bounds by quantile regression, and scaling them to the wanted coverage. Needs torch."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from firmware_ref.ir.graph import Array

_WEIGHT = 0.5  # beside the loss of the prediction itself


def with_pinball(loss: Tensor, errors: Tensor, reaches: Sequence[Tensor], share: float) -> Tensor:
    """`errors` are truth less prediction; `reaches` the distances down and up, if there are any."""
    quantile = (1 + share) / 2
    for sign, reach in zip((-1, 1), reaches, strict=False):
        beyond = sign * errors.detach() - reach
        loss = loss + _WEIGHT * torch.maximum(quantile * beyond, (quantile - 1) * beyond)
    return loss


def coverage_factors(
    errors: Tensor, reaches: Sequence[Tensor], known: Tensor, share: float, targets: int
) -> Array:
    """For each target, what to multiply its reaches by so that they cover `share` of the errors."""
    needed = (
        (errors.abs() / torch.where(errors < 0, reaches[0], reaches[1]).clamp(min=1e-6))
        .cpu()
        .numpy()
    )
    needed[known.cpu().numpy() == 0] = np.nan
    factors = []
    for target in np.split(needed, targets, axis=-1):
        ratios = target[~np.isnan(target)]
        level = min(share * (1 + 1 / max(len(ratios), 1)), 1)
        factors.append(np.quantile(ratios, level).clip(0.01, 20) if len(ratios) else 1.0)
    return np.array(factors)
