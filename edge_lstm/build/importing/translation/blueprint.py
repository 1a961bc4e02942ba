"""A foreign model as a network of ours that takes raw readings and gives the original's output."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from edge_lstm.build.importing.errors import MAX_PARAMETERS, untranslatable
from edge_lstm.build.importing.readers.common import floats
from edge_lstm.build.importing.scalers import Scaler
from edge_lstm.build.importing.tape import Softmax, Tape
from edge_lstm.build.importing.translation.loops import roll_up
from edge_lstm.build.importing.translation.lowering import Lowering
from edge_lstm.build.importing.translation.signals import HOME_MADE
from firmware_ref import EdgeLstmError
from firmware_ref.heads.readout import Readout
from firmware_ref.ir.graph import Array
from firmware_ref.layers import Dense, Recurrent
from firmware_ref.network import Network
from firmware_ref.over_time import History, Pool, Unrolled
from firmware_ref.scaling import Scaling

_MOST_LAYERS = 64


@dataclass(frozen=True)
class Blueprint:
    network: Network  # in window mode
    # For each value of the original's flat output: the result that gives it, and at which reading.
    columns: Array
    times: Array
    shape: tuple[int, ...]  # of the result, as the original lays it out
    log_softmax: bool = False  # the original gives the logarithms of our probabilities

    @property
    def readout(self) -> Readout:
        assert isinstance(self.network.output, Readout)
        return self.network.output

    @property
    def answers_every_step(self) -> bool:
        """Its earlier outputs are what a stream gave at the earlier readings."""
        return bool(self.times.min() < self.times.max())

    @property
    def can_be_tuned(self) -> bool:
        """Whether a stream of it from a reset is a window of it, as training takes it to be."""
        layers = self.network.layers
        in_blocks = any(isinstance(layer, Dense) and layer.steps > 1 for layer in layers)
        cells = (layer for layer in layers if isinstance(layer, Recurrent))
        return can_stream(self.network) and not in_blocks and not any(c.steps for c in cells)

    @property
    def suits_any_window(self) -> bool:
        timed = (x for x in self.network.layers if isinstance(x, Recurrent | History | Pool))
        return not any(layer.steps for layer in timed)


def can_stream(network: Network) -> bool:
    """Whether its layers mean anything with no window."""
    return not any(isinstance(layer, Pool | Unrolled) for layer in network.layers)


def unnamed_readout(count: int) -> Readout:
    labels = tuple(f"output {k + 1}" for k in range(count)) if count > 1 else ("output",)
    return Readout(labels, (), 1, np.ones(count, np.float32), np.zeros(count, np.float32))


def logits_of(tape: Tape, ids: Array) -> tuple[Array, Softmax | None]:
    """An output's ids from before its softmax, if it ends in one."""
    entry = tape.maker(ids)
    if entry and isinstance(entry.operation, Softmax):
        places = ids.reshape(-1, entry.ids.shape[-1]) - entry.start
        if (places % places.shape[1] == np.arange(places.shape[1])).all():
            return entry.inputs[0].reshape(-1)[places], entry.operation
    return ids, None


def translate(
    tape: Tape,
    scaling: Scaling,
    scaler: Scaler,
    *,
    all_steps: bool,
    as_logits: bool,
    order: Array | None,
) -> Blueprint:
    """Of an output with values for every step, only the last step's are kept, unless `all_steps`.

    With `as_logits`, the last layer gives the output itself, with nothing left for the head to do.
    `order` rearranges the values that are kept.
    """
    shapes = [np.squeeze(ids).shape for ids in tape.outputs]
    tape.outputs, endings = map(
        list, zip(*(logits_of(tape, ids) for ids in tape.outputs), strict=True)
    )
    roll_up(tape)
    lowering = Lowering(tape, *scaler.from_features(scaling))
    signals, end = lowering.signals, tape.length - 1
    outputs = [lowering.numbers(ids).reshape(-1) for ids in tape.outputs]
    pools = any(isinstance(node.layer, Pool) for node in signals.nodes)

    kept, columns, times, softmaxes = list[Array](), [], [], list[tuple[int, int]]()
    for output, ids, ending in zip(outputs, tape.outputs, endings, strict=True):
        output = signals.settled(output) if ending or as_logits else output
        start, own = sum(map(len, kept)), np.arange(len(output))
        times.append(np.full(len(output), end))
        if end and not (all_steps or pools or len(output) % tape.length):
            rows = np.argsort(output["time"], kind="stable").reshape(tape.length, -1)
            each = signals.stepwise(output[rows])
            if each and each.times[0] == 0:
                own[rows], times[-1] = np.arange(rows.shape[1]), output["time"]
                output, shapes = output[rows[-1]], []
        kept.append(output)
        columns.append(start + own)
        if ending:
            size = ids.shape[-1]
            softmaxes += [(first, size) for first in range(start, start + len(output), size)]

    order = np.arange(sum(map(len, kept))) if order is None else order
    result = signals.at_the_end(np.concatenate(kept)[order])
    layers, wiring = signals.wired(result.node)
    count, log = len(result.gain), any(ending and ending.log for ending in endings)
    whole = softmaxes == [(0, count)]
    if log and not whole:
        untranslatable("a log_softmax of only a part of the output")
    readout = replace(
        unnamed_readout(count),
        gain=floats(np.where(result.gain, result.gain, 1e-20)),
        offset=floats(result.offset),
        softmax=whole,
        softmaxes=() if whole else tuple(softmaxes),
    )
    network = Network(scaling, layers, readout, tape.length, wiring, imported=True)
    _check_limits(network)
    shape = shapes[0] if len(shapes) == 1 else (count,)
    return Blueprint(
        network, np.argsort(order)[np.concatenate(columns)], np.concatenate(times), shape, log
    )


def _check_limits(network: Network) -> None:
    if len(network.layers) > _MOST_LAYERS:
        untranslatable(HOME_MADE)
    if network.window > 1 and not any(isinstance(x, Recurrent) for x in network.layers):
        untranslatable("a model with no standard recurrent layer")
    if sum(array.size for array in network.parameters().values()) > MAX_PARAMETERS:
        raise EdgeLstmError(f"the model has over {MAX_PARAMETERS:,} parameters, the limit")
    if not all(np.isfinite(array).all() for array in network.parameters().values()):
        raise EdgeLstmError("a weight of the model is not finite")
    try:
        network.trace()
    except EdgeLstmError as error:
        cause = str(error).removeprefix("invalid model: ")
        untranslatable(f"this model for windows of {network.window} ({cause})")
