"""A blueprint as a network in raw units, checked against the original."""

from __future__ import annotations

import copy
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edge_lstm.build.importing.blueprint import SUPPORTED, Blueprint, floats
from edge_lstm.data.statistics import outgrows_float32, spread, trimmed_mean
from edge_lstm_export.c.memory import round_up
from firmware_ref import EdgeLstmError
from firmware_ref.heads.readout import Readout
from firmware_ref.ir.graph import Array
from firmware_ref.layers import Recurrent
from firmware_ref.network import Network
from firmware_ref.scaling import Scaling, usable_centre
from firmware_ref.stream import NumpyStream

_CHECKED_WINDOWS = 24
_CHECKED_STEPS = 24
_TOLERANCE = 1e-4  # of the output's size: room for float32 rounding, and for nothing else


@dataclass(frozen=True)
class Scaler:
    """The model sees `(reading - mean) / scale`."""

    mean: Array
    scale: Array

    @classmethod
    def of(cls, given: Any, width: int) -> Scaler:
        """From a pair of a mean and a scale, or from anything with a linear `inverse_transform`."""
        try:
            if hasattr(given, "inverse_transform"):
                probe = np.outer([0.0, 1.0, -0.5, 0.25], np.ones(width))
                raw = np.asarray(given.inverse_transform(probe.copy()), np.float64)
                if not np.allclose(raw, raw[0] + probe * (raw[1] - raw[0])):
                    raise ValueError(f"{type(given).__name__} is not linear")
                given = raw[0], raw[1] - raw[0]
            mean, scale = (
                np.broadcast_to(np.ravel(x).astype(float), width) for x in given or (0, 1)
            )
            if not (np.isfinite([mean, scale]).all() and scale.all()):
                raise ValueError("a scale is 0, or a number is not finite")
        except (TypeError, ValueError, AttributeError) as error:
            cause = str(error).splitlines()[0]
            raise EdgeLstmError(
                f"a scaler needs a mean and a scale for {width} column(s): {cause}"
            ) from error
        return cls(mean, scale)


def in_raw_units(blueprint: Blueprint, scaler: Scaler, truth: Array, markers: Array) -> Network:
    """Features are standardised by us, for precision; the first layer undoes that and applies the
    user's own scaling. The output is still in the original's units."""
    means = np.array([trimmed_mean(column) for column in truth.T])
    centre, deviations = usable_centre(means), truth - means
    unit = np.maximum(
        [spread(column) for column in deviations.T], np.nanmax(np.abs(deviations), axis=0) / 4
    )
    gain = floats(1 / np.where(unit > 1e-20, unit, np.abs(scaler.scale)))
    nothing = np.zeros_like(centre)
    scaling = Scaling(centre, nothing, nothing, gain, markers)
    scaling = replace(scaling, remainders=outgrows_float32(scaling))

    factor, offset = _to_model_input(scaling, scaler)
    first, *rest = copy.deepcopy(blueprint.layers)
    matrix, bias = (
        ("input_weights", "input_bias") if isinstance(first, Recurrent) else ("weights", "bias")
    )
    weights = first.weights[matrix].astype(np.float64)
    first.weights[bias] = floats(
        first.weights[bias] + weights @ (offset * blueprint.input_gain + blueprint.input_offset)
    )
    first.weights[matrix] = floats(weights * factor * blueprint.input_gain)
    ones = np.ones(blueprint.outputs, np.float32)
    labels = tuple(f"output {k + 1}" for k in range(len(ones))) if len(ones) > 1 else ("output",)
    return Network(scaling, (first, *rest), Readout(labels, (), 1, ones, 0 * ones))


def _to_model_input(scaling: Scaling, scaler: Scaler) -> tuple[Array, Array]:
    """The factor and offset from our features to what the original was fed."""
    return 1 / (scaling.level_gain * scaler.scale), (scaling.centre - scaler.mean) / scaler.scale


def matched(
    network: Network, blueprint: Blueprint, scaler: Scaler, readings: Array, window: int | None
) -> tuple[Network, str]:
    """The network, with any input that the original adds to its output, and what was checked."""
    length = round_up(blueprint.window or window or _CHECKED_STEPS, blueprint.steps_per_call)
    if len(readings) < length:
        raise EdgeLstmError(f"too few rows: there are {len(readings)}, and a window has {length}")
    count = max(_CHECKED_WINDOWS, 2 * blueprint.inputs)
    starts = np.linspace(0, len(readings) - length, count).astype(int)
    windows = [readings[start : start + length] for start in starts]
    fed = [floats((one - scaler.mean) / scaler.scale) for one in windows]
    ours, stream = [], NumpyStream(network.trace().graph)
    for one in windows:
        stream.reset()
        ours.append(stream.run(one)[-1])
    own = _ended(np.array(ours, np.float64), blueprint.ending)

    closest = np.inf
    for runner in blueprint.runners:
        with suppress(Exception):  # not every way of calling suits the user's code
            theirs = np.array([runner(one)[-blueprint.outputs :] for one in fed], np.float64)
            last = np.array([one[-1] for one in fed], np.float64)
            added = np.abs((theirs - own)[:, :, None] - last[:, None, :]).max(axis=0).argmin(axis=1)
            for extra in (None, added):
                gap = float(np.abs(theirs - own - (0 if extra is None else last[:, extra])).max())
                if gap <= _TOLERANCE * max(np.abs(theirs).max(), 1):
                    checked = (
                        "float matches the original within "
                        f"{gap:.1e} on {count} windows of your data"
                    )
                    return network if extra is None else _with_inputs_added(
                        network, scaler, extra
                    ), checked
                closest = min(closest, gap)
    if np.isinf(closest):
        raise EdgeLstmError(
            f"the original does not run on windows of {length} readings; give --window"
        )
    layers, suspects = " -> ".join(map(str, blueprint.layers)), ", ".join(blueprint.unexplained)
    raise EdgeLstmError(
        f"the original differs by {closest:.2g} from its layers in a row ({layers}), so it does "
        f"something more{f', perhaps with {suspects}' if suspects else ''}; {SUPPORTED}"
    )


def _ended(logits: Array, ending: str) -> Array:
    if not ending:
        return logits
    logs = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    return np.asarray(np.exp(logs) if ending == "softmax" else logs)


def _with_inputs_added(network: Network, scaler: Scaler, added: Array) -> Network:
    factor, offset = _to_model_input(network.scaling, scaler)
    assert isinstance(network.output, Readout)
    output = replace(
        network.output,
        added_features=tuple(added.tolist()),
        added_factors=floats(factor[added]),
        offset=floats(offset[added]),
    )
    return replace(network, output=output)
