"""Whether the readings can be on the scale that the model was trained on. No file says so, but a
model that is fed raw what it learnt standardised gives itself away."""

from __future__ import annotations

import numpy as np

from edge_lstm.build.importing.scalers import Scaler
from edge_lstm.build.importing.tape import Cell, Tape
from edge_lstm.build.importing.trial import Trial
from firmware_ref import EdgeLstmError
from firmware_ref.ir.graph import Array

# Root mean squares, of a quarter of the inputs and of any one. Scalers make them about 1 or less.
_LARGE, _HUGE = 5.0, 50.0
_SATURATED = 3.0  # a gate's sum past which it has all but stopped responding
_NEARLY_ALWAYS, _SWAMPED = 0.9, 30.0
_MOST_SATURATED = 0.25
_HOPELESS = 2.0  # a forecast's error, in standard deviations of what it forecasts


def _saturated_share(tape: Tape, fed: Array) -> float:
    """Of the first cell's gates, by what comes from the readings alone. A model of raw spectra
    saturates them often too, but they come and go."""
    cells = [entry for entry in tape.entries if isinstance(entry.operation, Cell)]
    first = min(cells, key=lambda entry: entry.inputs[0].max(), default=None)
    if first is None or not isinstance(first.operation, Cell):
        return 0.0
    weights = first.operation.layer.weights
    sums = tape.evaluate(fed, first.inputs[0]) @ weights["input_weights"].T + weights["input_bias"]
    sums[..., : len(weights["hidden_bias"])] += weights["hidden_bias"]
    sums = sums.reshape(-1, sums.shape[-1])
    stuck = np.abs(np.mean(np.sign(sums) * (np.abs(sums) > _SATURATED), axis=0)) > _NEARLY_ALWAYS
    return float(np.mean(stuck | (np.median(np.abs(sums), axis=0) > _SWAMPED)))


def check_scale(
    tape: Tape, trial: Trial, scaler: Scaler, names: tuple[str, ...], forecast_error: float | None
) -> None:
    """`forecast_error` is in standard deviations, for a model that forecasts its inputs."""
    fed = scaler.applied(trial.readings)
    sizes = np.sqrt(np.mean(np.square(fed, dtype=float), axis=0))
    is_large = np.quantile(sizes, 0.75, method="higher") > _LARGE or sizes.max() > _HUGE
    if not is_large or (forecast_error is not None and forecast_error < 1):
        return
    share = _saturated_share(tape, scaler.applied(trial.windows))
    if share > _MOST_SATURATED:
        sign = f"{share:.0%} of its first cell's gates saturate"
    elif forecast_error is not None and forecast_error > _HOPELESS:
        sign = "its forecasts are nowhere near the readings"
    else:
        return
    worst, raw = int(sizes.argmax()), trial.readings
    mean, scale = (",".join(f"{x:.4g}" for x in xs) for xs in (raw.mean(axis=0), raw.std(axis=0)))
    example = f" (this data's own would be --mean {mean} --scale {scale})" * (len(names) <= 4)
    raise EdgeLstmError(
        f"the readings are not on the scale that the model was trained on: it gets {names[worst]} "
        f"from {fed[:, worst].min():.4g} to {fed[:, worst].max():.4g}, and {sign}; give the scaler "
        f"of its training with --mean and --scale{example}, or --mean 0 --scale 1 if it had none"
    )
