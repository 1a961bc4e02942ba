"""The TFLite flatbuffer: tensors and operators in, bytes out."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import flatbuffers
import numpy as np
import tflite

from firmware_ref.ir.graph import Array

_SCHEMA_VERSION = 3
_BUFFER_ALIGNMENT = 16


@dataclass(eq=False)
class Tensor:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    scales: tuple[float, ...] = ()  # one, or one for each row of weights
    data: Array | None = None
    name: str = ""

    @property
    def rows(self) -> int:
        return self.shape[-2]

    @property
    def size(self) -> int:
        return self.shape[-1]

    @property
    def scale(self) -> float:
        return self.scales[0]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def blank(self, shape: Sequence[int]) -> Tensor:
        """A new variable with this type and scale."""
        return Tensor(tuple(shape), self.dtype, self.scales)


@dataclass(frozen=True)
class Operator:
    code: str
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    options_table: str = ""
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Program:
    operators: Sequence[Operator]
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]

    @property
    def tensors(self) -> list[Tensor]:
        used = (tensor for op in self.operators for tensor in (*op.inputs, *op.outputs))
        return list(dict.fromkeys([*self.inputs, *used]))

    @property
    def codes(self) -> list[str]:
        """The builtin operators that a runtime must register."""
        return sorted({operator.code for operator in self.operators})


def serialize(program: Program, description: str = "") -> bytes:
    file, codes = _Builder(), program.codes
    operators, inputs, outputs = program.operators, program.inputs, program.outputs
    index = {tensor: number for number, tensor in enumerate(program.tensors)}
    buffers = [file.table("Buffer")]

    def numbers(tensors: Sequence[Tensor]) -> int:
        return file.vector(np.array([index[tensor] for tensor in tensors], np.int32))

    def tensor_table(tensor: Tensor) -> int:
        fields = {"Shape": file.vector(np.array(tensor.shape, np.int32))}
        if tensor.data is not None:
            fields["Buffer"] = len(buffers)
            content = np.frombuffer(tensor.data.tobytes(), np.uint8)
            buffers.append(file.table("Buffer", Data=file.vector(content, _BUFFER_ALIGNMENT)))
        if tensor.scales:
            fields["Quantization"] = file.quantization(np.array(tensor.scales, np.float32))
        if tensor.name:
            fields["Name"] = file.text(tensor.name)
        kind = getattr(tflite.TensorType, tensor.dtype.name.upper())
        return file.table("Tensor", Type=kind, **fields)

    def operator_table(operator: Operator) -> int:
        fields = {"Inputs": numbers(operator.inputs), "Outputs": numbers(operator.outputs)}
        if kind := operator.options_table:
            fields["BuiltinOptionsType"] = getattr(tflite.BuiltinOptions, kind)
            fields["BuiltinOptions"] = file.table(kind, **operator.options)
        return file.table("Operator", OpcodeIndex=codes.index(operator.code), **fields)

    def code_table(name: str) -> int:
        code = getattr(tflite.BuiltinOperator, name)
        return file.table("OperatorCode", DeprecatedBuiltinCode=min(code, 127), BuiltinCode=code)

    def by_name(tensors: Sequence[Tensor]) -> int:
        entries = [{"Name": file.text(t.name), "TensorIndex": index[t]} for t in tensors]
        return file.tables([file.table("TensorMap", **entry) for entry in entries])

    subgraph = file.table(
        "SubGraph",
        Tensors=file.tables([tensor_table(tensor) for tensor in index]),
        Operators=file.tables([operator_table(operator) for operator in operators]),
        Inputs=numbers(inputs),
        Outputs=numbers(outputs),
    )
    key = file.text("serving_default")
    ends = {"Inputs": by_name(inputs), "Outputs": by_name(outputs)}
    model = file.table(
        "Model",
        Version=_SCHEMA_VERSION,
        Description=file.text(description),
        OperatorCodes=file.tables([code_table(code) for code in codes]),
        Subgraphs=file.tables([subgraph]),
        Buffers=file.tables(buffers),
        SignatureDefs=file.tables([file.table("SignatureDef", SignatureKey=key, **ends)]),
    )
    file.builder.Finish(model, b"TFL3")
    return bytes(file.builder.Output())


class _Builder:
    """Equal vectors and tables are written once, which saves a quarter of a small model."""

    def __init__(self) -> None:
        self.builder = flatbuffers.Builder()
        self._written: dict[tuple[Any, ...], int] = {}

    def text(self, text: str) -> int:
        return int(self.builder.CreateSharedString(text))

    def vector(self, numbers: Array, alignment: int = 4) -> int:
        key = numbers.dtype.str, alignment, numbers.tobytes()
        if key not in self._written:
            self.builder.Prep(alignment, numbers.nbytes)
            self._written[key] = self.builder.CreateNumpyVector(numbers)
        return self._written[key]

    def tables(self, offsets: Sequence[int]) -> int:
        self.builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.builder.PrependUOffsetTRelative(offset)
        return int(self.builder.EndVector())

    def table(self, kind: str, **fields: Any) -> int:
        key = kind, *fields.items()
        if key not in self._written:
            getattr(tflite, f"{kind}Start")(self.builder)
            for name, value in fields.items():
                getattr(tflite, f"{kind}Add{name}")(self.builder, value)
            self._written[key] = getattr(tflite, f"{kind}End")(self.builder)
        return self._written[key]

    def quantization(self, scales: Array) -> int:
        zeros = self.vector(np.zeros(len(scales), np.int64))
        return self.table("QuantizationParameters", Scale=self.vector(scales), ZeroPoint=zeros)
