"""The JSON of audio models: RTNeural's, and the state dicts of the guitar-amplifier trainers."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from edge_lstm.build.importing.errors import first_line, unreadable
from edge_lstm.build.importing.original import Original
from edge_lstm.build.importing.readers import common
from edge_lstm.build.importing.readers.checkpoint import Checkpoint
from edge_lstm.build.importing.readers.common import KERAS_GATES, CellForm, Sliding, floats
from edge_lstm.build.importing.readers.state_dict import chain_of, read_state_dict
from edge_lstm.build.importing.traced import Traced
from firmware_ref import EdgeLstmError


class _RtNeural(Original):
    """A chain of Keras layers, which streams."""

    window = 0
    notes = ("read without RTNeural, so the original was not run beside it",)

    def __init__(self, content: Mapping[str, Any]) -> None:
        self.inputs, self._skipped = int(content["in_shape"][-1]), int(content.get("in_skip", 0))
        self._layers = [
            (layer, [floats(array) for array in layer.get("weights", ())])
            for layer in content["layers"]
        ]
        for name in (name for name in ("in_gain", "out_gain") if content.get(name)):
            unreadable(f"an RTNeural model with {name}")

    def outputs(self, readings: Traced) -> Sequence[Traced]:
        x = readings[None]
        for layer, weights in self._layers:
            kind, activation = layer["type"], layer.get("activation") or "linear"
            # On a cell this names the cell's own activation, and RTNeural's cells have only tanh.
            allowed = ("linear", "tanh") if kind in KERAS_GATES else common.ACTIVATIONS
            if activation not in allowed:
                unreadable(f"an RTNeural {kind} with the activation {activation}")
            x = _applied(layer, weights, x)
            x = x if kind in KERAS_GATES else common.ACTIVATIONS[activation](x)
        return [x + readings[:, : self._skipped] if self._skipped else x]


def _applied(layer: Mapping[str, Any], weights: list[Any], x: Traced) -> Traced:
    first, second, third = common.first_three(weights)
    match kind := layer["type"]:
        case "dense" | "time-distributed-dense":
            return common.dense(x, first.T, second)
        case "gru" | "lstm":
            form = CellForm(KERAS_GATES[kind], reset_first=kind == "gru" and np.ndim(third) == 1)
            cell = common.recurrent(kind, common.keras_weights(first, second, third), form)
            return common.run(x, cell)[0]
        case "conv1d":
            sliding = Sliding(
                len(first), dilation=np.ravel(layer["dilation"])[-1], padding="causal"
            )
            return sliding.convolved(x, first.transpose(2, 0, 1), second)
        case "batchnorm":
            (gain, offset, _), (mean, variance) = common.first_three(weights[:-2]), weights[-2:]
            variance = variance + layer.get("epsilon", 0.0)
            return common.batch_normalised(
                x, -1, mean=mean, variance=variance, gain=gain, offset=offset
            )
        case "prelu":
            return x.leaky(first.reshape(-1))
    if kind != "activation":
        unreadable(f"the RTNeural layer {kind!r}")
    return x


def _amplifier(content: Mapping[str, Any], features: int) -> Original:
    """A cell and a dense layer, whose output is added to the first `skip` inputs."""
    facts = content["model_data"]
    if facts.get("model", "SimpleRNN") != "SimpleRNN":
        unreadable(f"an amplifier model of the class {facts['model']}")
    weights = {key: floats(array) for key, array in content["state_dict"].items()}
    chain = replace(chain_of(weights, features, None), skipped=int(facts["skip"]), window=0)
    chain.notes = (f"an amplifier model ({chain}); the original was not run beside it",)
    return chain


def read_json(path: Path, features: int, activation: str | None) -> Original:
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise EdgeLstmError(f"{path} is damaged, or is not JSON") from error
    keys = set(content) if isinstance(content, dict) else set()
    try:
        if any("weight_hh" in key for key in keys):
            weights = {key: floats(array) for key, array in content.items()}
            return read_state_dict(Checkpoint(weights), features, activation)
        if activation:
            raise EdgeLstmError("--activation applies only to a state dict")
        if {"in_shape", "layers"} <= keys:
            return _RtNeural(content)
        if {"model_data", "state_dict"} <= keys:
            return _amplifier(content, features)
    except EdgeLstmError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise EdgeLstmError(f"{path} lacks a part of its model: {first_line(error)}") from error
    if {"architecture", "weights"} <= keys:
        unreadable("a Neural Amp Modeler file, whose cells do not start from zero state")
    if keys & {"class_name", "modelTopology"}:
        raise EdgeLstmError(f"{path} is a Keras model without its weights; use model.save()")
    raise EdgeLstmError(f"{path} is JSON, but neither RTNeural's nor a state dict")
