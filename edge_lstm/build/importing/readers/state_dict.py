"""torch weights without their code. What joins the layers must be assumed, unless Darts or a
guitar-amplifier trainer wrote them, whose models are known."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, pairwise
from typing import NoReturn, TypeAlias

from edge_lstm.build.importing.errors import unreadable
from edge_lstm.build.importing.original import Original
from edge_lstm.build.importing.readers import common
from edge_lstm.build.importing.readers.checkpoint import Checkpoint
from edge_lstm.build.importing.readers.common import CELL_OF_GATES, CellForm
from edge_lstm.build.importing.traced import Traced
from firmware_ref import EdgeLstmError
from firmware_ref.cells import TORCH_NAMES
from firmware_ref.ir.graph import Array

_KEY = re.compile(
    r"(?P<owner>.*?)\.?(?P<name>weight_[ih]h|bias_[ih]h|weight|bias|running_mean|running_var)"
    r"(?:_l(?P<depth>\d+))?"
)
_OWN_CLASS = "name your class, as in `model.py:Net --weights FILE`"
_MOST_MODULES = 12
_ACTIVATIONS = common.ACTIVATIONS | {"leaky_relu": partial(Traced.leaky, slopes=0.01)}
_OBSTACLES = {"_reverse": "a bidirectional layer", "weight_hr": "proj_size", "in_proj": "attention"}

Part: TypeAlias = dict[str, Array]


def _needs_class(what: str) -> NoReturn:
    unreadable(f"{what} from weights alone", _OWN_CLASS)


def _kind(part: Part) -> str:
    return "cell" if "weight_hh" in part else "norm" if "running_mean" in part else "dense"


def _modules(weights: Mapping[str, Array]) -> dict[str, list[Part]]:
    """Each submodule's layers."""
    modules: dict[str, dict[int, Part]] = defaultdict(lambda: defaultdict(dict))
    for sign, what in _OBSTACLES.items():
        for key in (key for key in weights if sign in key):
            _needs_class(f"{what} ({key})")
    for key, array in weights.items():
        if (found := _KEY.fullmatch(key)) and array.ndim <= 2:
            modules[found["owner"]][int(found["depth"] or 0)][found["name"]] = array
        elif not key.endswith("num_batches_tracked"):
            _needs_class(f"{'a convolution' if array.ndim > 2 else 'the parameter'} ({key})")
    needed = {"cell": ("weight_ih", "weight_hh"), "dense": ("weight",), "norm": ()}
    for owner, layers in modules.items():
        for part in layers.values():
            if any(name not in part or part[name].ndim != 2 for name in needed[_kind(part)]):
                _needs_class(f"layer normalisation or another unknown layer ({owner})")
    return {owner: [layers[depth] for depth in sorted(layers)] for owner, layers in modules.items()}


def _sizes(layers: list[Part]) -> tuple[int, int]:
    """What a module takes, and what it gives."""
    first, last = layers[0], layers[-1]
    if _kind(first) == "cell":
        return first["weight_ih"].shape[1], last["weight_hh"].shape[1]
    if _kind(first) == "norm":
        return len(first["running_mean"]), len(first["running_mean"])
    return first["weight"].shape[1], first["weight"].shape[0]


def _chains(sizes: dict[str, tuple[int, int]], width: int | None) -> Iterator[list[str]]:
    """Every order in which each module's output fits the next one's input."""
    if not sizes:
        yield []
    for name, (takes, gives) in sizes.items():
        if width in (None, takes):
            for rest in _chains({other: s for other, s in sizes.items() if other != name}, gives):
                yield [name, *rest]


def _in_order(weights: Mapping[str, Array], features: int) -> list[tuple[str, Part]]:
    modules = _modules(weights)
    if not any(_kind(layers[0]) == "cell" for layers in modules.values()):
        _needs_class("a model with no standard recurrent layer")
    if len(modules) > _MOST_MODULES:
        raise EdgeLstmError(f"{len(modules)} modules are too many to put in order; {_OWN_CLASS}")
    sizes = {name: _sizes(layers) for name, layers in modules.items()}
    chains = list(islice(_chains(sizes, features), 50)) or list(islice(_chains(sizes, None), 50))
    # One input and one output fit in a ring; a forecaster ends in its dense head.
    headed = [chain for chain in chains if _kind(modules[chain[-1]][0]) == "dense"]
    if len(chains := headed or chains) != 1:
        problem = "fit together in more than one order" if chains else "do not form a chain"
        raise EdgeLstmError(f"the layers {list(modules)} {problem}; {_OWN_CLASS}")
    return [(name, part) for name in chains[0] for part in modules[name]]


@dataclass
class Chain(Original):
    parts: list[Part]
    activations: dict[int, str]  # after the part at each position
    last_steps: int = 1  # those whose outputs it gives
    steps_ahead: int = 1  # that its head gives at once, step by step
    skipped: int = 0  # so many of its inputs are added to its output
    window: int | None = None
    assumptions: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self.inputs = _sizes(self.parts[:1])[0]

    def outputs(self, readings: Traced) -> Sequence[Traced]:
        x = readings[None]
        for position, part in enumerate(self.parts):
            x = _ACTIVATIONS[self.activations.get(position, "linear")](_applied(part, x))
        x = x + readings[:, : self.skipped] if self.skipped else x
        return [x[0, -self.last_steps :].reshape(self.last_steps * self.steps_ahead, -1)]

    def __str__(self) -> str:
        words = []
        for position, part in enumerate(self.parts):
            kind = _cell_of(part) if _kind(part) == "cell" else _kind(part)
            words += [f"{kind}({_sizes([part])[1]})", self.activations.get(position)]
        return " -> ".join(filter(None, words))


def _cell_of(part: Part) -> str:
    gates = len(part["weight_hh"]) / part["weight_hh"].shape[1]
    return CELL_OF_GATES[int(gates)] if gates in CELL_OF_GATES else _needs_class("a home-made cell")


def _applied(part: Part, x: Traced) -> Traced:
    if _kind(part) == "cell":
        weights = {ours: part.get(theirs) for ours, theirs in TORCH_NAMES.items()}
        return common.run(x, common.recurrent(_cell_of(part), weights, CellForm()))[0]
    if _kind(part) == "dense":
        return common.dense(x, part["weight"], part.get("bias"))
    mean, variance = part["running_mean"], part["running_var"] + 1e-5
    gain, offset = part.get("weight"), part.get("bias")
    return common.batch_normalised(x, -1, mean=mean, variance=variance, gain=gain, offset=offset)


def chain_of(weights: Mapping[str, Array], features: int, activation: str | None) -> Chain:
    """`activation` follows each dense layer but the last; with none such, it precedes the head."""
    if activation and activation not in _ACTIVATIONS:
        raise EdgeLstmError(f"--activation takes one of {', '.join(_ACTIVATIONS)}")
    names, parts = zip(*_in_order(weights, features), strict=True)
    if ("dense", "norm") in pairwise(map(_kind, parts)):
        _needs_class("a normalisation that may come before an activation or after it")
    places = [k for k, part in enumerate(parts[:-1]) if _kind(part) == "dense"]
    if places and not activation:
        raise EdgeLstmError(
            f"weights do not say what follows {names[places[0]]!r}; "
            f"give --activation, or {_OWN_CLASS}"
        )
    if activation and not places and _kind(parts[-1]) != "dense":
        raise EdgeLstmError("--activation comes before a dense layer, and this model has none")
    places = places or [len(parts) - 2]
    return Chain(list(parts), dict.fromkeys(places, activation) if activation else {})


def _darts(checkpoint: Checkpoint, features: int) -> Chain:
    """Its RNNModel has the head `V`. BlockRNNModel's gives all steps at once, or in later
    versions one for each of the last steps."""
    settings, is_block = checkpoint.settings, "V.weight" not in checkpoint.weights
    for name in ("likelihood", "use_reversible_instance_norm", "output_chunk_shift"):
        if settings.get(name) not in (None, False):
            unreadable(f"a Darts model with {name}")
    activation = re.sub("(?<=y)R", "_r", str(settings.get("activation") or "linear")).lower()
    chain = chain_of(
        checkpoint.weights,
        features,
        activation
        if "fc.1.weight" in checkpoint.weights or "fc.2.weight" in checkpoint.weights
        else None,
    )
    ahead = int(settings["output_chunk_length"]) if is_block else 1
    at_once = _sizes(chain.parts[-1:])[1] == ahead * settings["target_size"]
    chain = replace(chain, steps_ahead=ahead) if at_once else replace(chain, last_steps=ahead)
    chain.window = int(settings["input_chunk_length"])
    chain.notes = (f"a Darts model ({chain}); it was not run, and any scaler is not in the file",)
    if chain.inputs > settings["target_size"] and not is_block:
        chain.assumptions = ("Darts gives each row the covariates of the next, and so must you",)
    return chain


def read_state_dict(checkpoint: Checkpoint, features: int, activation: str | None) -> Original:
    if {"input_chunk_length", "output_chunk_length", "target_size"} <= set(checkpoint.settings):
        if activation:
            raise EdgeLstmError(
                "a Darts checkpoint says what its activations are; drop --activation"
            )
        return _darts(checkpoint, features)
    chain = chain_of(checkpoint.weights, features, activation)
    hint = "" if activation else "give --activation for one before the head, or "
    chain.assumptions = (
        f"a state dict holds no forward, so this was assumed and could not be checked: {chain}, "
        "from zero state, with the head on the last step and nothing added; "
        f"if that is wrong, {hint}{_OWN_CLASS}",
    )
    return chain
