"""The forms of each operator that each set of kernels runs exactly. Exports use no others.

A form is an operator with its types and with whatever else makes a kernel take another path. To
add one, read that path in the source of every set below, and compare them all with the reference.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from enum import Flag, auto

import tflite

from edge_lstm_export.tflite.flatbuffer import Operator, Tensor
from firmware_ref import EdgeLstmError
from firmware_ref.ir.graph import GATE
from firmware_ref.ir.ops import TANH_STRETCHES


class Kernels(Flag):
    DESKTOP = auto()  # ai-edge-litert and tflite-runtime 2.14
    REFERENCE = auto()  # tensorflow/tflite-micro, August 2026
    CMSIS_NN = auto()  # the same, with CMSIS-NN of July 2026
    PICO = auto()  # raspberrypi/pico-tflmicro, December 2024
    ESPRESSIF = auto()  # espressif/esp-tflite-micro, August 2026, with ESP-NN or without
    ARDUINO = auto()  # tensorflow/tflite-micro-arduino-examples, December 2023


EVERYWHERE = ~Kernels(0)
MOST_CONCAT_INPUTS = 10  # TFLite Micro's limit
_PAIRWISE = ("ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM", "LESS", "EQUAL", "SELECT_V2")

ACCEPTED = {
    **dict.fromkeys(
        [
            "ABS float32 -> float32",
            "ADD float32 -> float32",
            "ADD float32 -> float32, broadcast",
            "ADD int16 -> int16",
            "ADD int16 -> int16, broadcast",
            "ADD int16 -> int16, relu",
            "ADD int16 -> int16, relu, broadcast",
            "CAST float32 -> int32",
            "CONCATENATION float32 -> float32",
            "CONCATENATION int16 -> int16",
            "CONV_2D int16 int8 int64 -> int16",
            "DEQUANTIZE int16 -> float32",
            "DIV float32 -> float32",
            "EQUAL float32 -> bool",
            "FULLY_CONNECTED float32 -> float32",
            "GATHER float32 int32 -> float32",
            "LESS float32 -> bool",
            "LESS float32 -> bool, broadcast",
            "LOGISTIC float32 -> float32",
            "LOGISTIC int16 -> int16",
            "MAXIMUM float32 -> float32",
            "MAXIMUM float32 -> float32, broadcast",
            "MAX_POOL_2D int16 -> int16",
            "MINIMUM float32 -> float32",
            "MINIMUM float32 -> float32, broadcast",
            "MUL float32 -> float32",
            "MUL float32 -> float32, broadcast",
            "MUL int16 -> int16",
            "MUL int16 -> int16, broadcast",
            "QUANTIZE float32 -> int16",
            "RESHAPE float32 int32 -> float32",
            "RESHAPE int16 int32 -> int16",
            "ROUND float32 -> float32",
            "SELECT_V2 bool float32 -> float32",
            "SELECT_V2 bool float32 -> float32, broadcast",
            "SLICE float32 int32 -> float32",
            "SLICE int16 int32 -> int16",
            "SPLIT int32 float32 -> float32",
            "SPLIT int32 int16 -> int16",
            "SUB float32 -> float32",
            "SUB float32 -> float32, broadcast",
            "SUB int16 -> int16",
            "SUB int16 -> int16, broadcast",
            "TANH float32 -> float32",
            "TANH int16 -> int16",
        ],
        EVERYWHERE,
    ),
    # Shorter or faster, but not right everywhere.
    "MAXIMUM int16 -> int16": ~Kernels.ARDUINO,
    "MINIMUM int16 -> int16": ~Kernels.ARDUINO,
    "SELECT_V2 bool float32 -> float32, one element": ~Kernels.ARDUINO,
    # Arduino's kernel takes the bias for int64, and runs without complaint.
    "CONV_2D int16 int8 int32 -> int16": ~Kernels.ARDUINO,
    # Espressif's kernel does that too, and ignores all scales but the first.
    "FULLY_CONNECTED int16 int8 int32 -> int16, scale per row": Kernels.DESKTOP | Kernels.REFERENCE,
}


def check_forms(operators: Iterable[Operator]) -> None:
    for form in map(form_of, operators):
        if failing := ~ACCEPTED.get(form, Kernels(0)):
            names = ", ".join(str(kernels.name).lower() for kernels in failing)
            raise EdgeLstmError(
                f"this model needs the TFLite operator [{form}], which is not known to be exact "
                f"in these kernels: {names}; use --format c"
            )


def form_of(operator: Operator) -> str:
    inputs, outputs = (
        " ".join(dict.fromkeys(tensor.dtype.name for tensor in side))
        for side in (operator.inputs, operator.outputs)
    )
    return ", ".join([f"{operator.code} {inputs} -> {outputs}", *_traits(operator)])


def _traits(operator: Operator) -> Iterator[str]:
    code, inputs, out = operator.code, operator.inputs, operator.outputs[0]
    if any(len(tensor.scales) > 1 for tensor in inputs) and code != "CONV_2D":
        yield "scale per row"
    if activation := operator.options.get("FusedActivationFunction"):
        yield "relu" if activation == tflite.ActivationFunctionType.RELU else "other activation"
    if code in _PAIRWISE and len({tensor.shape for tensor in inputs}) > 1:
        yield "broadcast"
    if code == "SELECT_V2" and math.prod(out.shape) == 1:
        yield "one element"
    if code == "CONCATENATION" and len(inputs) > MOST_CONCAT_INPUTS:
        yield "many inputs"
    if code == "CONV_2D" and inputs[1].shape[1:3] != (1, 1):
        yield "wider than 1x1"
    if out.scales and not _has_exact_scales(code, [x for x in inputs if x.scales], out):
        yield "inexact scales"


def _has_exact_scales(code: str, inputs: list[Tensor], out: Tensor) -> bool:
    """Whether the multiplier that each runtime derives from the scales is the one we mean."""
    match code:
        case "MUL":
            return _fits(inputs[0].scale * inputs[1].scale / out.scale, bits=1)
        case "CONV_2D" | "FULLY_CONNECTED":
            return all(
                _fits(inputs[0].scale * row / out.scale, bits=15) for row in inputs[1].scales
            )
        case "LOGISTIC" | "TANH":
            stretch = inputs[0].scale / GATE.scale
            allowed = TANH_STRETCHES if code == "TANH" else (1,)
            return any(math.isclose(stretch, k, rel_tol=2**-15) for k in allowed)
        case "RESHAPE":  # it copies bytes
            return True
        case _:
            return all(x.scales == out.scales for x in inputs)


def _fits(number: float, bits: int) -> bool:
    return math.ldexp(math.frexp(number)[0], bits).is_integer()
