"""Reads ONNX models, and runs them on ONNX Runtime or on the reference evaluator."""

import contextlib
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError, Unsupported
from kreg.frameworks.formats import UnreadableModel
from kreg.frameworks.inputs import Slot

try:
    import onnx
    from onnx import helper, numpy_helper
    from onnx.backend.base import Backend, BackendRep, namedtupledict
    from onnx.external_data_helper import ExternalDataInfo
except ImportError as error:
    raise KregError(f"ONNX models need the onnx package ({error}); run `pip install 'kreg[onnx]'`") from None

__all__ = ["Backend", "BackendRep", "namedtupledict", "onnx"]

_TENSOR_HOLDERS = ("GraphProto", "FunctionProto", "NodeProto", "AttributeProto", "TensorProto")


def load(source: Any) -> onnx.ModelProto:
    """A checked model, from a path, bytes or a ModelProto."""
    where = f"{source}: " if isinstance(source, str | Path) else ""
    try:
        if where:
            model = onnx.load(str(source), format="protobuf", load_external_data=False)
            for tensor in _external_tensors(model):
                _read_external(tensor, Path(source).parent)
        else:
            model = onnx.load_from_string(source) if isinstance(source, bytes) else source
        if not isinstance(model, onnx.ModelProto):
            raise TypeError(f"it is a {type(model).__name__}")
        if not model.graph.output:
            raise ValueError("its graph has no outputs")
    except Exception as error:  # protobuf, the checker and the file system each have their own
        raise UnreadableModel(f"{where}not a readable ONNX model ({first_line(error)}); export it again") from None
    return model


def external_files(path: Path) -> list[Path]:
    """The files that hold a model's weights, whatever they are called."""
    with contextlib.suppress(Exception):  # loading the model says what is wrong with it
        tensors = _external_tensors(onnx.load(str(path), format="protobuf", load_external_data=False))
        return sorted({path.parent / ExternalDataInfo(tensor).location for tensor in tensors})
    return []


def _external_tensors(message: Any) -> Iterator[onnx.TensorProto]:
    if isinstance(message, onnx.TensorProto):
        yield from [message] if message.data_location == onnx.TensorProto.EXTERNAL else []
        return
    for field, value in message.ListFields():
        if field.message_type and field.message_type.name in _TENSOR_HOLDERS:
            for item in [value] if hasattr(value, "ListFields") else value:
                yield from _external_tensors(item)


def _read_external(tensor: onnx.TensorProto, folder: Path) -> None:
    """ONNX's own reader refuses symbolic links, and every file in Hugging Face's cache is one."""
    info = ExternalDataInfo(tensor)
    location = Path(info.location)
    if location.is_absolute() or ".." in location.parts:
        raise ValueError(f"its weights are in {location}, outside its folder")
    with (folder / location).open("rb") as file:
        file.seek(info.offset or 0)
        tensor.raw_data = file.read(info.length or -1)
    tensor.data_location = onnx.TensorProto.DEFAULT
    del tensor.external_data[:]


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
    shape, axes = tuple(sizes) if tensor.HasField("shape") else None, tuple(dim.dim_param for dim in tensor.shape.dim)
    return Slot(declared.name, shape, type_name(tensor.elem_type), axes=axes)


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


def run(model: onnx.ModelProto, feeds: Mapping[str, Array], wanted: Sequence[str]) -> dict[str, Any]:
    """By ONNX Runtime, with its optimiser off. It changes `model`, so that large weights need not be copied."""
    try:
        import onnxruntime
    except ImportError as error:
        raise KregError(
            f"capturing an ONNX model needs ONNX Runtime ({error}); run `pip install onnxruntime`"
        ) from None

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL, 4
    declared = {output.name for output in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in wanted if name not in declared)
    with tempfile.TemporaryDirectory() as folder:  # a model in one piece is limited to 2 GB
        path = Path(folder) / "model.onnx"
        try:
            onnx.save(model, path, save_as_external_data=True, size_threshold=1 << 20)
            session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # its errors share no base class
            raise Unsupported(f"ONNX Runtime cannot load it: {first_line(error)}") from None
        try:
            return dict(zip(wanted, session.run(list(wanted), dict(feeds)), strict=True))
        except Exception as error:
            raise KregError(f"ONNX Runtime cannot run it: {first_line(error)}") from None
