"""Checks a request against an op's entry, and works out its outputs and named sizes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from kreg.core.dtypes import DTYPES, dtype_named
from kreg.core.errors import EntryError, KregError, Unsupported, suggestion
from kreg.core.problem import Problem, Quant, Shape, Step, Tensor, freeze
from kreg.core.size import broadcast_shapes, whole
from kreg.registry.entries import Op

# Kernels index with 32-bit integers; the margin leaves room for tiles that overhang the end.
MAX_ELEMENTS = 2**31 - 2**24


class TooManyElements(Unsupported):
    """A valid `problem`, but for a tensor that 32-bit integers cannot index."""

    def __init__(self, message: str, problem: Problem | None = None) -> None:
        super().__init__(message)
        self.problem = problem


def canonical_attrs(op: Op, given: Mapping[str, Any]) -> dict[str, Any]:
    attrs = op.attrs | {name: freeze(value) for name, value in given.items() if name not in op.table.ignore}
    known = [*op.attrs, *op.table.params]
    for name, value in attrs.items():
        if name not in known:
            raise Unsupported(f"{op.name} does not handle the attribute {name} = {value!r}{suggestion(name, known)}")
    if missing := [theirs for name, theirs in op.table.params.items() if name not in attrs]:
        raise KregError(f"{op.name} needs {', '.join(missing)}")
    return attrs


def build(
    op: Op,
    inputs: Mapping[str, Any],
    attrs: Mapping[str, Any],
    outputs: Mapping[str, Tensor] | None,
    output_quant: Quant | None,
    tf32: bool,
) -> Problem:
    if missing := [op.inputs[name] or name for name in op.inputs if name not in (*inputs, *op.table.optional)]:
        raise KregError(f"{op.name} needs the input {', '.join(missing)}")
    flat = op.flatten({name: inputs[name] for name in op.inputs if name in inputs})
    attrs = canonical_attrs(op, attrs)
    names = attrs | op.group(flat)
    for tensor in flat.values():
        dtype_named(tensor.dtype)
    for rule in op.accepts:
        if not rule(names):
            found = ", ".join(f"{name} = {names[name]!s}" for name in sorted(rule.names & names.keys()))
            raise Unsupported(f"{op.name} handles only {rule}, and here {found}")
    _check_stored_alike(op, flat, output_quant)
    if op.shape or op.table.expr:
        outputs = _outputs(op, names, flat, output_quant)
    elif outputs is None:
        raise Unsupported(f"{op.where}: has no `shape`, so its outputs must come from TensorFlow")
    tf32 = tf32 and op.table.error.products and any(tensor.dtype == "float32" for tensor in flat.values())
    problem = Problem(op.name, flat, dict(outputs), attrs, tf32=tf32)
    for name, tensor in problem.tensors.items():
        if any(extent < 0 for extent in tensor.shape):
            raise KregError(f"{op.name}: {name} would have the shape {tensor.shape}")
        if tensor.size > MAX_ELEMENTS:
            cause = f"{name} has {tensor.size:,} elements; 32-bit indexing takes {MAX_ELEMENTS:,}"
            raise TooManyElements(f"{op.name}: {cause}", problem)
    return problem


def _check_stored_alike(op: Op, inputs: Mapping[str, Tensor], output_quant: Quant | None) -> None:
    """An ordinary entry serves quantised tensors only where their stored integers all mean the same."""
    quants = {quant for quant in (output_quant, *(tensor.quant for tensor in inputs.values())) if quant}
    if not op.quantized and (len(quants) > 1 or any(quant.axis is not None for quant in quants)):
        raise Unsupported(f"{op.name} on quantised tensors needs one scale and zero point for them all")


def _describe(op: Op, names: Mapping[str, Any]) -> dict[str, Any]:
    """The shape function's answer: an entry for each output, and any named sizes."""
    try:
        if op.shape:
            described = op.shape(names)
            return dict(described) if isinstance(described, Mapping) else {op.table.outputs[0]: described}
        shapes = (names[name].shape for name in op.inputs)
        return {op.table.outputs[0]: broadcast_shapes(*shapes)} if op.table.expr else {}
    except KregError as error:
        raise error.within(op.name) from None


def _outputs(op: Op, names: Mapping[str, Any], inputs: Mapping[str, Tensor], quant: Quant | None) -> dict[str, Tensor]:
    described = _describe(op, {**names, "output_quant": quant})
    lead = inputs.get(op.typed_by) or inputs.get(f"{op.typed_by}0")
    declared = op.table.output_dtype
    dtype = names.get(declared, declared) if declared else lead.dtype if lead else "float32"
    if op.table.expr and not op.quantized:
        dtypes = {tensor.dtype for name, tensor in inputs.items() if name not in op.table.input_dtypes}
        if len(dtypes) > 1:
            raise KregError(f"{op.name}: its inputs must have one type, not {' and '.join(sorted(dtypes))}")
    given = [name for name in op.table.outputs if name in described or name not in op.table.optional]
    if missing := [name for name in given if name not in described]:
        raise EntryError.at(f"{op.where}.shape", f"gives no shape for the output {missing[0]}")
    outputs = {
        name: value if isinstance(value, Tensor) else Tensor(_shape(op, value), dtype, quant=quant)
        for name, value in op.flatten({name: described[name] for name in given}).items()
    }
    if op.table.updates:
        _check_update(op, inputs[op.table.updates], next(iter(outputs.values())), described)
    return {name: replace(tensor, const=False) for name, tensor in outputs.items()}


def _check_update(op: Op, before: Tensor, after: Tensor, described: Mapping[str, Any]) -> None:
    if "changed" not in described:
        raise EntryError.at(f"{op.where}.shape", 'must give "changed", a subscript for the part that the op updates')
    if (before.shape, before.dtype) != (after.shape, after.dtype):
        raise EntryError.at(f"{op.where}.shape", f"must give the output the shape and type of {op.table.updates}")


def _shape(op: Op, value: Any) -> Shape:
    try:
        return tuple(map(whole, value))
    except (TypeError, ValueError):
        raise EntryError.at(f"{op.where}.shape", f"gives {value!r}, which is not a tuple of whole numbers") from None


def scope(op: Op, problem: Problem) -> dict[str, Any]:
    tensors = problem.tensors
    lead = tensors.get(op.typed_by) or tensors[f"{op.typed_by}0"]
    quant = next((tensor.quant for tensor in problem.outputs.values()), None)
    sizes = _describe(op, problem.attrs | op.group(problem.inputs) | {"output_quant": quant})
    facts = {"problem": problem, "dtype": lead.dtype, "precision": problem.precision, "epilogue": problem.epilogue}
    return facts | problem.attrs | sizes | op.group(tensors)


def with_epilogue(problem: Problem, steps: Sequence[Step], operands: Mapping[str, Tensor]) -> Problem:
    output, *others = problem.outputs.values()
    if others or problem.quantized or not DTYPES[output.dtype].is_float:
        raise Unsupported(f"{problem.op}: only an op with one float output can take an epilogue")
    for name, tensor in operands.items():
        if name in problem.tensors or broadcast_shapes(tensor.shape, output.shape) != output.shape:
            raise Unsupported(f"{problem.op}: the epilogue's operand {name} must be new and broadcast to {output}")
    return replace(problem, inputs=problem.inputs | dict(operands), epilogue=(*problem.epilogue, *steps))
