"""Reads ONNX models, and runs them on ONNX's own reference evaluator."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError, Unsupported
from kreg.frameworks.inputs import Slot

try:
    import onnx
    from onnx import helper, numpy_helper
    from onnx.backend.base import Backend, BackendRep, namedtupledict
except ImportError as error:
    raise KregError(f"ONNX models need the onnx package ({error}); run `pip install 'kreg[onnx]'`") from None

__all__ = ["Backend", "BackendRep", "namedtupledict", "onnx"]


def load(source: Any) -> onnx.ModelProto:
    """A checked model, from a path, bytes or a ModelProto."""
    where = f"{source}: " if isinstance(source, str | Path) else ""
    try:
        if where:
            model = onnx.load(str(source), format="protobuf")
        else:
            model = onnx.load_from_string(source) if isinstance(source, bytes) else source
        if not isinstance(model, onnx.ModelProto):
            raise TypeError(f"it is a {type(model).__name__}")
        if not model.graph.output:
            raise ValueError("its graph has no outputs")
    except Exception as error:  # protobuf, the checker and the file system each have their own
        raise KregError(f"{where}not a readable ONNX model ({first_line(error)}); export it again") from None
    return model


def first_line(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:300]


def type_name(code: int) -> str:
    """NumPy's name for a TensorProto element type."""
    if code not in onnx.TensorProto.DataType.values() or not code:
        raise Unsupported(f"the element type {code} is not supported")
    if code == onnx.TensorProto.STRING:
        return "string"
    return "bfloat16" if code == onnx.TensorProto.BFLOAT16 else helper.tensor_dtype_to_np_dtype(code).name


def type_code(dtype: str) -> int:
    codes = (code for code in onnx.TensorProto.DataType.values() if code and type_name(code) == dtype)
    return next(codes, onnx.TensorProto.STRING)


def to_array(tensor: onnx.TensorProto) -> Array:
    try:
        return numpy_helper.to_array(tensor)
    except Exception as error:
        raise KregError(f"the tensor {tensor.name} is damaged ({first_line(error)}); export the model again") from None


def slot(declared: onnx.ValueInfoProto) -> Slot:
    if not declared.type.HasField("tensor_type"):
        raise Unsupported(f"the input {declared.name} is a sequence, map or optional; only tensors are supported")
    tensor = declared.type.tensor_type
    sizes = (dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in tensor.shape.dim)
    return Slot(declared.name, tuple(sizes) if tensor.HasField("shape") else None, type_name(tensor.elem_type))


def slots(model: onnx.ModelProto) -> list[Slot]:
    """The inputs that have no initializer."""
    initialized = {tensor.name for tensor in model.graph.initializer}
    return [slot(declared) for declared in model.graph.input if declared.name not in initialized]


def opsets(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {"" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in owner.opset_import}


def attribute_value(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return to_array(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def model_of(node: onnx.NodeProto, arrays: Mapping[str, Array], versions: Mapping[str, int]) -> onnx.ModelProto:
    """A model of one node, whose inputs are like `arrays`."""
    inputs = [helper.make_tensor_value_info(name, type_code(x.dtype.name), x.shape) for name, x in arrays.items()]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    imports = [helper.make_opsetid(domain, version) for domain, version in versions.items()]
    return helper.make_model(helper.make_graph([node], "node", inputs, outputs), opset_imports=imports)


def evaluate(model: onnx.ModelProto, feeds: Mapping[str, Array], wanted: Sequence[str]) -> dict[str, Any]:
    from onnx.reference import ReferenceEvaluator

    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            results: Any = ReferenceEvaluator(model).run(list(wanted), dict(feeds))
    except MemoryError:
        raise
    except Exception as error:
        raise Unsupported(f"ONNX's reference evaluator cannot run it: {first_line(error)}") from None
    return {name: np.asarray(x) if isinstance(x, np.generic) else x for name, x in zip(wanted, results, strict=True)}
