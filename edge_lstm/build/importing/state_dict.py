"""torch weights without their code: a state dict, a checkpoint that holds one, or safetensors."""

from __future__ import annotations

import re
import runpy
import sys
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from edge_lstm.build.importing.blueprint import (
    CELL_OF_GATES,
    MAX_FILE_BYTES,
    Blueprint,
    check_unpacked_size,
    refuse,
)
from edge_lstm.optional import optional_module
from edge_lstm.training.torch_core import TORCH_NAMES
from firmware_ref import EdgeLstmError

_KEY = re.compile(
    r"(?P<owner>.*?)\.?(?P<name>weight_[ih]h|bias_[ih]h|weight|bias)(?:_l(?P<depth>\d+))?"
)
_OWN_CLASS = "name your class, as in `model.py:Net --weights FILE`"
_MOST_MODULES = 12

Part = dict[str, Tensor]


def load_weights(path: Path) -> dict[str, Tensor]:
    try:
        if path.suffix.lower() == ".safetensors":
            loaded = optional_module("safetensors.torch", "reading it", "safetensors").load_file(
                path
            )
        else:
            if zipfile.is_zipfile(path):
                check_unpacked_size(path)
            loaded = torch.load(path, map_location="cpu", weights_only=True)
    except EdgeLstmError:
        raise
    except Exception as error:  # each format's reader has exception classes of its own
        raise EdgeLstmError(
            f"{path} is damaged, or holds more than weights, and loading that could run code; "
            "save it with torch.save(model.state_dict(), ...)"
        ) from error
    found = dict(_state_dicts(loaded, "", 3))
    if len(found) != 1:
        raise EdgeLstmError(
            f"{path} should hold one recurrent model, but has {list(found) or 'none'}"
        )
    (weights,) = found.values()
    if sum(tensor.numel() for tensor in weights.values()) * 4 > MAX_FILE_BYTES:
        raise EdgeLstmError(
            f"{path} holds more than {MAX_FILE_BYTES >> 20} MB of weights, the limit"
        )
    return weights


def _state_dicts(item: Any, where: str, depth: int) -> Iterator[tuple[str, dict[str, Tensor]]]:
    if isinstance(item, Mapping) and any("weight_hh" in str(key) for key in item):
        yield where, {str(key): value for key, value in item.items() if isinstance(value, Tensor)}
    elif isinstance(item, Mapping) and depth:
        for key, member in item.items():
            yield from _state_dicts(member, str(key), depth - 1)


def build_module(spec: str, weights: Path, arguments: Mapping[str, Any]) -> torch.nn.Module:
    """Runs the file that the user named as their own code."""
    file, _, name = spec.rpartition(":")
    state = load_weights(weights)
    sys.path.insert(0, str(Path(file).resolve().parent))
    try:
        module: torch.nn.Module = runpy.run_path(file)[name](**arguments)
        prefixes = re.compile(r"^(module\.|_orig_mod\.)+")
        module.load_state_dict({prefixes.sub("", key): value for key, value in state.items()})
    except Exception as error:  # the user's own code
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        raise EdgeLstmError(
            f"cannot build {spec} ({cause}); --args takes its arguments as JSON"
        ) from error
    finally:
        del sys.path[0]
    return module


def _modules(weights: Mapping[str, Tensor]) -> dict[str, list[Part]]:
    """Each submodule's layers."""
    modules: dict[str, dict[int, Part]] = defaultdict(lambda: defaultdict(dict))
    for key, tensor in weights.items():
        for sign, what in (
            ("_reverse", "a bidirectional layer"),
            ("weight_hr", "proj_size"),
            ("in_proj", "attention"),
        ):
            if sign in key:
                refuse(f"{what} ({key})")
        found = _KEY.fullmatch(key)
        if not found or tensor.ndim != (2 if "weight" in found["name"] else 1):
            refuse(
                f"{'a convolution' if tensor.ndim > 2 else 'a normalisation or other parameter'} "
                f"({key})"
            )
        modules[found["owner"]][int(found["depth"] or 0)][found["name"]] = tensor
    for owner, layers in modules.items():
        if not all(
            "weight" in part or {"weight_ih", "weight_hh"} <= set(part) for part in layers.values()
        ):
            refuse(f"{owner!r}, which lacks a weight")
    return {owner: [layers[depth] for depth in sorted(layers)] for owner, layers in modules.items()}


def _chains(sizes: dict[str, tuple[int, int]], width: int | None) -> Iterator[list[str]]:
    """Every order in which each module's output fits the next one's input."""
    if not sizes:
        yield []
    for name, (takes, gives) in sizes.items():
        if width in (None, takes):
            for rest in _chains({other: s for other, s in sizes.items() if other != name}, gives):
                yield [name, *rest]


def read_state_dict(path: Path, features: int, activation: str | None) -> Blueprint:
    modules = _modules(load_weights(path))
    sizes = {
        name: (layers[0]["weight_ih"].shape[1], layers[-1]["weight_hh"].shape[1])
        if "weight_ih" in layers[0]
        else (layers[0]["weight"].shape[1], layers[0]["weight"].shape[0])
        for name, layers in modules.items()
    }
    if len(sizes) > _MOST_MODULES:
        raise EdgeLstmError(f"{len(sizes)} modules are too many to put in order; {_OWN_CLASS}")
    chains = list(islice(_chains(sizes, features), 50)) or list(islice(_chains(sizes, None), 50))
    # One input and one output fit in a ring; a forecaster ends in its dense head.
    headed = [chain for chain in chains if "weight" in modules[chain[-1]][0]]
    if len(chains := headed or chains) != 1:
        problem = "fit together in more than one order" if chains else "do not form a chain"
        raise EdgeLstmError(f"the layers {list(modules)} {problem}; {_OWN_CLASS}")

    blueprint = Blueprint()
    for name in chains[0]:
        for part in modules[name]:
            if "weight" in part:
                blueprint.add_dense(part["weight"], part.get("bias"))
                if name != chains[0][-1]:
                    if activation is None:
                        raise EdgeLstmError(
                            f"weights do not say what follows {name!r}; "
                            f"give --activation, or {_OWN_CLASS}"
                        )
                    blueprint.add_activation(activation)
            elif (gates := len(part["weight_hh"]) / part["weight_hh"].shape[1]) in CELL_OF_GATES:
                blueprint.add_recurrent(
                    CELL_OF_GATES[int(gates)], {o: part.get(t) for o, t in TORCH_NAMES.items()}
                )
            else:
                refuse(f"{name!r}, which is no standard cell")
    layers = " -> ".join(map(str, blueprint.layers))
    blueprint.assumptions.append(
        "a state dict holds no forward, so this was "
        f"assumed and could not be checked: {layers}, from "
        "zero state, with the head on the last step and "
        f"nothing added; if that is wrong, {_OWN_CLASS}"
    )
    return blueprint
