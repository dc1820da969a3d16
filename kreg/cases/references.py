"""An op's true results: from its `ref`, or from TensorFlow where it has none."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from kreg.core.case import Array, Arrays
from kreg.core.dtypes import FLOATS, numpy_dtype
from kreg.core.errors import KregError
from kreg.core.problem import Problem, Quant, Tensor
from kreg.frameworks import oracle
from kreg.frameworks.process import has_tensorflow
from kreg.registry import Op, Registry


def widen(array: Array) -> Array:
    return array.astype(np.float64) if array.dtype.name in FLOATS else array


def tensorflow_names(op: Op) -> dict[str, str]:
    """Kernel name to TensorFlow's argument name, for the op's inputs."""
    if all(op.inputs.values()):
        return op.inputs
    theirs = [arg.name for arg in oracle.definition(op.name).inputs if arg.name not in op.table.params.values()]
    if len(theirs) != len(op.inputs):
        cause = f"has {len(op.inputs)} input(s), and TensorFlow's {op.name} has {', '.join(theirs)}"
        raise KregError(f"{op.where}: {cause}; name them with `inputs`")
    return dict(zip(op.inputs, theirs, strict=True))


def ask_tensorflow(op: Op, arrays: Arrays, attrs: Mapping[str, Any]) -> list[Array]:
    """In float64 where TensorFlow has that, else in float32."""
    grouped = op.group(arrays)
    plain = {name: value for name, value in attrs.items() if name not in op.table.params}
    params = {theirs: _param_array(attrs[name]) for name, theirs in op.table.params.items()}

    def attempt(dtype: type) -> list[Array]:
        def cast(value: Any) -> Any:
            if isinstance(value, list):
                return [cast(item) for item in value]
            return value.astype(dtype) if value.dtype.name in (*FLOATS, "float64") else value

        inputs = {theirs: cast(grouped[name]) for name, theirs in tensorflow_names(op).items()}
        return oracle.run(op.name, inputs | params, plain)

    try:
        return attempt(np.float64)
    except oracle.Refused:
        return attempt(np.float32)


def _param_array(value: Any) -> Array:
    array = np.asarray(value)
    return array.astype(np.float32 if array.dtype.kind == "f" and array.size else np.int32)


def hook_scope(registry: Registry, problem: Problem, arrays: Arrays) -> dict[str, Any]:
    """As `Registry.scope`, with the inputs as arrays: float64 for every float type."""
    return registry.scope(problem) | registry.op_of(problem).group({k: widen(v) for k, v in arrays.items()})


def name_outputs(op: Op, problem: Problem, result: Any, where: str) -> Arrays:
    """Checks what a hook returned against the problem's outputs."""
    named = op.flatten(result if isinstance(result, Mapping) else {op.table.outputs[0]: result})
    for name, tensor in problem.outputs.items():
        if name not in named or np.shape(named[name]) != tensor.shape:
            found = np.shape(named[name]) if name in named else "nothing"
            raise KregError(f"{where}: gives {found} for {name}, whose shape is {tensor.shape}")
    return {name: np.asarray(named[name]) for name in problem.outputs}


def can_compute(op: Op) -> bool:
    """Whether `reference` has anything to ask."""
    return bool(op.ref) or has_tensorflow()


def reference(registry: Registry, problem: Problem, arrays: Arrays) -> Arrays:
    """The op's outputs before any epilogue, with floats unrounded."""
    op = registry.op_of(problem)
    with np.errstate(all="ignore"):
        if op.ref:
            return name_outputs(op, problem, op.ref(hook_scope(registry, problem, arrays)), op.ref.where)
        results = dict(zip(problem.outputs, ask_tensorflow(op, arrays, problem.attrs), strict=False))
    return name_outputs(op, problem, op.group(results), f"tf.raw_ops.{op.name}")


def make_problem(
    registry: Registry,
    op: Op,
    inputs: Mapping[str, Any],
    attrs: Mapping[str, Any],
    tf32: bool = False,
    output_quant: Quant | None = None,
) -> Problem:
    """As `Registry.problem`, but asks TensorFlow for the outputs of an op that has no shape function."""
    outputs = None
    if not (op.shape or op.table.expr):
        flat = op.flatten(inputs)
        zeros = {name: np.zeros(tensor.shape, numpy_dtype(tensor.dtype)) for name, tensor in flat.items()}
        floats = next((tensor.dtype for tensor in flat.values() if tensor.dtype in FLOATS), "float32")
        results = ask_tensorflow(op, zeros, op.attrs | dict(attrs))
        specs = [Tensor(array.shape, floats if array.dtype.kind == "f" else array.dtype.name) for array in results]
        outputs = name_results(op, specs)
    return registry.problem(op.name, inputs, attrs, outputs=outputs, output_quant=output_quant, tf32=tf32)


def name_results(op: Op, results: list[Any]) -> dict[str, Any]:
    """Gives TensorFlow's flat list of outputs the op's names. Outputs that the entry leaves out are dropped."""
    if op.table.outputs[0] in op.table.lists:
        return op.flatten({op.table.outputs[0]: results})
    return dict(zip(op.table.outputs, results, strict=False))


def stored_as(tensor: Tensor, dtype: str) -> Tensor:
    """The tensor under a --precision: float32 becomes `dtype`."""
    return replace(tensor, dtype=dtype) if tensor.dtype == "float32" else tensor
