"""Runs single ops, and records those that depend on the model's inputs."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework import attr_value_pb2
from tensorflow.python.eager import context, execute
from tensorflow.python.framework import op_def_registry

from kreg.core.case import Array
from kreg.core.digest import seed_of
from kreg.core.errors import KregError
from kreg.frameworks.oracle import Arguments, attr_value, implied_attrs
from kreg.frameworks.roles import plays, roles
from kreg.store.pack import FROZEN_DRAWS, FROZEN_SIZES

_CPU_LIMIT = re.compile("NHWC|NCHW|CPU")
_TABLE_OPS = ("HashTableV2", "MutableHashTableV2", "InitializeTableV2", "LookupTable")


class OpFailed(KregError):
    """An op refused its inputs, perhaps because of a size that was assumed."""

    operands: Sequence["EagerValue"] = ()


@dataclass(eq=False)
class EagerValue:
    tensor: Any
    name: str
    live: bool = False  # whether it depends on the model's inputs
    learned: bool = False  # whether it is, or is computed from, weights
    sized_by_data: bool = False  # whether its shape may depend on the values of the model's inputs

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    @property
    def is_numeric(self) -> bool:
        return self.tensor.dtype.is_bool or (self.tensor.dtype.is_numeric and not self.tensor.dtype.is_quantized)

    @property
    def is_finite(self) -> bool:
        return not self.tensor.dtype.is_floating or bool(np.isfinite(self.array).all())

    @property
    def array(self) -> Array:
        """Read-only; shares the tensor's memory."""
        return np.asarray(self.tensor._numpy())


@dataclass(eq=False)
class EagerStep:
    name: str
    definition: Any  # an OpDef
    attrs: dict[str, Any]  # an AttrValue for each of the definition's attributes
    inputs: list[EagerValue]
    outputs: list[EagerValue]

    @property
    def op(self) -> str:
        return self.definition.name

    def run(self, tensors: Sequence[Any]) -> list[Any]:
        """XLA stands in where TensorFlow's own CPU kernel falls short, as with NCHW and some groups and dilations."""
        try:
            if plays(self.op, "ignores_dilations") and max(self.attrs["dilations"].list.i) > 1:
                return self._run_compiled(tensors)
            try:
                return self._run_plain(tensors)
            except tf.errors.OpError as error:
                if not (isinstance(error, tf.errors.UnimplementedError) or _CPU_LIMIT.search(error.message)):
                    raise
                return self._run_compiled(tensors)
        except (tf.errors.OpError, ValueError, TypeError) as error:
            shapes = ", ".join("x".join(map(str, value.shape)) or "scalar" for value in self.inputs)
            failure = OpFailed(f"{self.name} ({self.op} of {shapes}) failed: {brief(error)}")
            failure.operands = self.inputs
            raise failure from None

    def _run_compiled(self, tensors: Sequence[Any]) -> list[Any]:
        def op(*inputs: Any) -> list[Any]:
            return list(tf.compat.v1.get_default_graph().create_op(self.op, list(inputs), attrs=self.attrs).outputs)

        return tf.function(op, jit_compile=True, autograph=False)(*tensors)

    def _run_plain(self, tensors: Sequence[Any]) -> list[Any]:
        flat = [item for attr in self.definition.attr for item in (attr.name, _eager(self.attrs[attr.name], attr.type))]
        count = sum(length(arg, self.attrs) for arg in self.definition.output_arg)
        return execute.execute(self.op.encode(), count, list(tensors), tuple(flat), context.context()) or []


def length(arg: Any, attrs: Mapping[str, Any]) -> int:
    """How many tensors an op's argument stands for."""
    if arg.number_attr:
        return attrs[arg.number_attr].i
    return len(attrs[arg.type_list_attr].list.type) if arg.type_list_attr else 1


def definition_of(op: str) -> Any:
    if (definition := op_def_registry.get(op)) is None:
        raise KregError(f"the op {op} is not part of this TensorFlow; leave it out with --output or --input")
    return definition


def complete_attrs(definition: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """Graphs from other releases lack newer attributes and carry retired ones."""
    return {attr.name: given.get(attr.name, attr.default_value) for attr in definition.attr}


def attr(**field: Any) -> Any:
    return attr_value_pb2.AttrValue(**field)


def _eager(value: Any, kind: str) -> Any:
    field = {"string": "s", "int": "i", "float": "f", "bool": "b"}.get(
        name := kind.removeprefix("list(").rstrip(")"), name
    )
    items = list(getattr(value.list, field)) if kind.startswith("list") else [getattr(value, field)]
    if field == "shape":
        items = [None if shape.unknown_rank else [dim.size for dim in shape.dim] for shape in items]
    return items if kind.startswith("list") else items[0]


def leaf_name(name: str) -> str:
    return name.removesuffix(":0").replace(":", "_")


def brief(error: BaseException) -> str:
    """TensorFlow's message without its node dumps and stack."""
    lines = [line.strip() for line in str(getattr(error, "message", error)).splitlines() if line.strip()]
    text = (lines or [type(error).__name__])[0].split("}} ")[-1].split(" [Op:")[0]
    return text[:300]


class Trace:
    """Traces that are given the same `names` never use a name twice."""

    def __init__(self, names: Counter[str] | None = None) -> None:
        self.steps: list[EagerStep] = []
        self.notes: dict[str, None] = {}
        self.names: Counter[str] = Counter() if names is None else names

    def note(self, text: str) -> None:
        self.notes[text] = None

    def unique(self, name: str) -> str:
        """A function may be called many times."""
        candidate = name
        while self.names[candidate]:
            candidate = f"{name}.{self.names[name]}"
            self.names[name] += 1
        self.names[candidate] += 1
        return candidate

    def leaf(self, data: Any, name: str, live: bool = False, learned: bool = False) -> EagerValue:
        tensor = tf.convert_to_tensor(data)
        node = self.unique(leaf_name(name))
        return EagerValue(tensor, f"{node}:0", live, learned and tensor.dtype.is_floating)

    def apply(self, name: str, op: str, inputs: list[EagerValue], attrs: Mapping[str, Any]) -> list[EagerValue]:
        definition = definition_of(op)
        step = EagerStep(
            name, definition, complete_attrs(definition, _implied(definition, inputs) | dict(attrs)), inputs, []
        )
        if is_random := plays(op, "random"):
            step.attrs |= {"seed": attr(i=1), "seed2": attr(i=seed_of(step.name))}
            self.note(FROZEN_DRAWS)
        elif (definition.is_stateful and not op.startswith(_TABLE_OPS)) or _calls_out(definition):
            raise KregError(
                f"{name} is a {op}, which may have side effects, so kreg does not run it; "
                f"feed its result with --input {name}=FILE, or stop before it with --output"
            )
        from_data = not (is_random or plays(op, "shape_only"))
        live = from_data and any(value.live for value in inputs)
        learned = from_data and any(value.learned for value in inputs)
        by_data = any(value.sized_by_data for value in inputs)
        if by_data and not from_data:
            self.note(FROZEN_SIZES)
        by_data = live and (by_data or plays(op, "sized_by_data"))
        mode = "training" if step.attrs.get("is_training", attr()).b else "inference"
        for index, tensor in enumerate(step.run([value.tensor for value in inputs])):
            if index in roles()["scratch"][mode].get(op, ()):
                step.outputs.append(EagerValue(tf.zeros_like(tensor), f"{step.name}:{index}"))
            else:
                step.outputs.append(EagerValue(tensor, f"{step.name}:{index}", live, learned, by_data))
        if live:
            self.steps.append(step)
        return step.outputs

    def feeding(self, values: Iterable[EagerValue]) -> list[EagerStep]:
        """The steps that these values depend on, in running order."""
        needed, kept = set(values), []
        for step in reversed(self.steps):
            if any(value.live and value in needed for value in step.outputs):
                kept.append(step)
                needed.update(step.inputs)
        return kept[::-1]


def _implied(definition: Any, inputs: list[EagerValue]) -> dict[str, Any]:
    """The types and the count that an op's inputs imply, for one that stands in for plumbing."""
    pairs = zip(definition.input_arg, inputs, strict=False)
    types = {arg.type_attr: attr(type=x.tensor.dtype.as_datatype_enum) for arg, x in pairs if arg.type_attr}
    return types | {arg.number_attr: attr(i=len(inputs)) for arg in definition.input_arg if arg.number_attr}


def _calls_out(definition: Any) -> bool:
    """Ops that run Python or a function that was not looked into, or that touch files, though marked stateless."""
    touches_files = definition.name in ("ReadFile", "MatchingFiles", "ImmutableConst")
    runs_code = "PyFunc" in definition.name or any("func" in attr.type for attr in definition.attr)
    return touches_files or runs_code or definition.name.startswith("Debug")


def described(definition: Any, attrs: Mapping[str, Any]) -> tuple[dict[str, Any], Arguments]:
    """A node's attributes as plain data, without those that its inputs imply, and how its inputs are named."""
    stated = [each for each in definition.attr if each.name not in implied_attrs(definition)]
    plain = {each.name: attr_value(attrs[each.name]) for each in stated}
    optional = [each for each in stated if each.HasField("default_value")]
    defaulted = [each.name for each in optional if plain[each.name] == attr_value(each.default_value)]
    counts = {
        arg.name: length(arg, attrs) if arg.number_attr or arg.type_list_attr else None for arg in definition.input_arg
    }
    return plain, Arguments(counts, defaulted, definition.is_stateful or _calls_out(definition))
