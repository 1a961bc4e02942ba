"""Parts and arrays as JSON, and back."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from firmware_ref.ir import ops
from firmware_ref.ir.graph import Array
from firmware_ref.parts import PARTS, Part


def packed(item: Any, arrays: dict[str, Array]) -> Any:
    """`item` as JSON, with its arrays moved out into `arrays`, each once however often used."""
    if isinstance(item, np.ndarray):
        name = next((name for name, kept in arrays.items() if kept is item), f"array{len(arrays)}")
        arrays[name] = item
        return {"$array": name}
    if isinstance(item, Part):
        members = {field.name: getattr(item, field.name) for field in fields(item)}  # type: ignore[arg-type]
        return {"$part": item.kind, **packed(members, arrays)}
    if isinstance(item, Mapping):
        return {key: packed(member, arrays) for key, member in item.items()}
    if isinstance(item, list | tuple):
        return [packed(member, arrays) for member in item]
    return item


def unpacked(item: Any, arrays: Mapping[str, Array]) -> Any:
    if isinstance(item, list):
        return tuple(unpacked(member, arrays) for member in item)
    if not isinstance(item, dict):
        return item
    if isinstance(item.get("$array"), str):
        return arrays[item["$array"]]
    members = {key: unpacked(member, arrays) for key, member in item.items()}
    if not isinstance(members.get("$part"), str):
        return members
    kind = members.pop("$part").lower()  # version 1 wrote them with a capital
    ops.require(kind in PARTS, f"unknown part {kind!r}; upgrade edge-lstm")
    return PARTS[kind](**members)
