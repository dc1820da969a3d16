"""A .tflite file, to read, extend or build from nothing."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from kreg.core.case import Array
from kreg.core.errors import Unsupported
from kreg.core.problem import Quant, Shape, freeze
from kreg.frameworks.formats import UnreadableModel

_IDENTIFIER = b"TFL3"
_LARGEST = 2**31 - 2**24  # bytes of weights in one flatbuffer
_ENUMS = {"padding": "Padding", "fused_activation_function": "ActivationFunctionType", "mode": "MirrorPadMode"}
_TYPED = ("output_type", "out_type", "in_data_type", "out_data_type")
_QUANTIZED = ("int4", "int8", "uint8", "int16")  # a bias has a scale too, but only the one that its op implies


@cache
def _names(enum: str) -> dict[int, str]:
    return {value: name for name, value in vars(getattr(schema, enum)).items() if not name.startswith("_")}


def _snake(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def indices(values: Any) -> list[int]:
    """The schema gives None for an empty vector."""
    return [] if values is None else [int(value) for value in values]


class LiteModel:
    """One subgraph of it. Tensors are known by their indices, and -1 is an absent input."""

    def __init__(self, root: Any = None, subgraph: int = 0) -> None:
        self.root = root or schema.ModelT(version=3, subgraphs=[schema.SubGraphT()], buffers=[schema.BufferT()])
        self.root.operatorCodes = self.root.operatorCodes or []
        self.graph = self.root.subgraphs[subgraph]
        self.graph.tensors, self.graph.operators = self.graph.tensors or [], self.graph.operators or []

    @staticmethod
    def read(path: Path) -> "LiteModel":
        data = path.read_bytes()
        try:
            if data[4:8] != _IDENTIFIER:
                raise ValueError("it does not start as one")
            model = LiteModel(schema.ModelT.InitFromPackedBuf(data, 0))
            for buffer in model.root.buffers:
                if buffer.offset > 1:  # stored after the flatbuffer
                    buffer.data = np.frombuffer(data, np.uint8, buffer.size, buffer.offset)
                    buffer.offset = buffer.size = 0
            for subgraph in range(len(model.root.subgraphs)):
                LiteModel(model.root, subgraph)._check()
        except Exception as error:  # the generated reader checks nothing, so damage can raise anything
            raise UnreadableModel(f"{path}: not a readable .tflite model ({error}); convert or copy it again") from None
        return model

    def _check(self) -> None:
        used = [*indices(self.graph.inputs), *indices(self.graph.outputs)]
        for operator in self.graph.operators:
            self.kind(operator)
            used += [index for index in indices(operator.inputs) if index != -1] + indices(operator.outputs)
        if not all(0 <= index < len(self.graph.tensors) for index in used):
            raise ValueError("it refers to a tensor that it does not have")
        for index in used:
            self.is_constant(index)

    def to_bytes(self) -> bytes:
        if sum(len(buffer.data) for buffer in self.root.buffers if buffer.data is not None) > _LARGEST:
            raise Unsupported(
                "it is larger than 2 GB, which kreg can run but cannot give to LiteRT to capture or check"
            )
        builder = flatbuffers.Builder(1 << 20)
        builder.Finish(self.root.Pack(builder), _IDENTIFIER)
        return bytes(builder.Output())

    def kind(self, operator: Any) -> str:
        """CONV_2D, say, or a custom operator's own name."""
        code = self.root.operatorCodes[operator.opcodeIndex]
        number = max(code.builtinCode, code.deprecatedBuiltinCode)
        name = _names("BuiltinOperator").get(number, f"BUILTIN_{number}")
        return (code.customCode or b"CUSTOM").decode(errors="replace") if name == "CUSTOM" else name

    def options(self, operator: Any) -> dict[str, Any]:
        """By the schema's snake_case names, with enumerations spelled out."""
        table = operator.builtinOptions or getattr(operator, "builtinOptions2", None)
        fields = vars(table) if table else {}
        options = {_snake(name): freeze(value) for name, value in fields.items()}
        for name, value in options.items():
            if name in _ENUMS:
                options[name] = _names(_ENUMS[name]).get(value, str(value))
            elif name in _TYPED:
                options[name] = _names("TensorType").get(value, str(value)).lower()
        if operator.customOptions is not None:
            options["custom_options"] = bytes(np.asarray(operator.customOptions, np.uint8))
        return options

    def name(self, index: int) -> str:
        return (self.graph.tensors[index].name or b"").decode(errors="replace")

    def dtype(self, index: int) -> str:
        return _names("TensorType").get(self.graph.tensors[index].type, "unknown").lower()

    def shape(self, index: int) -> Shape:
        return tuple(indices(self.graph.tensors[index].shape))

    def quant(self, index: int) -> Quant | None:
        stored = self.graph.tensors[index].quantization
        if not stored or stored.scale is None or not np.any(stored.scale) or self.dtype(index) not in _QUANTIZED:
            return None
        count = len(stored.scale)
        zeros = np.resize(indices(stored.zeroPoint) or [0], count)
        return Quant(freeze(stored.scale), freeze(zeros), stored.quantizedDimension if count > 1 else None)

    def is_constant(self, index: int) -> bool:
        data = self.root.buffers[self.graph.tensors[index].buffer].data
        return (data is not None and len(data) > 0) or 0 in self.shape(index)

    def array(self, index: int) -> Array:
        """A dense constant's values; 4-bit ones are widened to int8."""
        if 0 in self.shape(index):
            return np.empty(self.shape(index), self.dtype(index))
        data, shape = np.asarray(self.root.buffers[self.graph.tensors[index].buffer].data, np.uint8), self.shape(index)
        if self.dtype(index) != "int4":
            return data.view(self.dtype(index)).reshape(shape)
        nibbles = np.stack([data << 4, data], axis=1).view(np.int8) >> 4
        return nibbles.reshape(-1)[: np.prod(shape, dtype=int)].reshape(shape)

    def add_tensor(self, name: str, shape: Shape, dtype: str, quant: Quant | None = None) -> int:
        tensor = schema.TensorT(shape=list(shape), type=getattr(schema.TensorType, dtype.upper()), name=name.encode())
        if quant:
            tensor.quantization = schema.QuantizationParametersT(
                scale=list(quant.scale), zeroPoint=list(quant.zero_point), quantizedDimension=quant.axis or 0
            )
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def add_constant(self, name: str, array: Array, quant: Quant | None = None) -> int:
        index = self.add_tensor(name, array.shape, array.dtype.name, quant)
        self.graph.tensors[index].buffer = len(self.root.buffers)
        self.root.buffers.append(schema.BufferT(data=np.frombuffer(array.tobytes(), np.uint8)))
        return index

    def add_operator(
        self, kind: str, inputs: Sequence[int], outputs: Sequence[int], table: str = "", **options: Any
    ) -> None:
        """`table` names the schema's table of options, such as Conv2DOptions. They are spelled as `options` gives."""
        number = getattr(schema.BuiltinOperator, kind, schema.BuiltinOperator.CUSTOM)
        code = schema.OperatorCodeT(deprecatedBuiltinCode=min(number, 127), builtinCode=number)
        code.customCode = kind.encode() if number == schema.BuiltinOperator.CUSTOM else None
        operator = schema.OperatorT(len(self.root.operatorCodes), list(inputs), list(outputs))
        if table:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, table)
            operator.builtinOptions = getattr(schema, f"{table}T")()
            fields = {_snake(field): field for field in vars(operator.builtinOptions)}
            for name, value in options.items():
                enum = "TensorType" if name in _TYPED else _ENUMS.get(name)
                number = getattr(getattr(schema, enum), value.upper()) if enum else value
                setattr(operator.builtinOptions, fields[name], number)
        self.root.operatorCodes.append(code)
        self.graph.operators.append(operator)
