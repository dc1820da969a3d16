"""Runs a model on LiteRT's reference kernels. They abort on some bad models, so they get a process of their own."""

import contextlib
import copy
import re
from typing import Any

from kreg.core.case import Array
from kreg.core.dtypes import DTYPES
from kreg.core.errors import KregError
from kreg.core.process import Child, Died
from kreg.frameworks.tflite.model import LiteModel, indices

_UNKNOWN_OPERATOR = re.compile(r"builtin opcode '(\w+)'|unresolved custom op: ([\w:-]+)")


def reference_interpreter(content: bytes) -> Any:
    """LiteRT's optimised kernels round differently, and its delegates leave intermediate tensors unwritten."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    resolver = OpResolverType.BUILTIN_REF
    return Interpreter(
        model_content=content, experimental_op_resolver_type=resolver, experimental_preserve_all_tensors=True
    )


def run_here(content: bytes, inputs: dict[int, Array], wanted: list[int]) -> dict[int, Array]:
    try:
        interpreter = reference_interpreter(content)
        for detail in interpreter.get_input_details():
            if tuple(detail["shape"]) != inputs[detail["index"]].shape:
                interpreter.resize_tensor_input(detail["index"], inputs[detail["index"]].shape)
        interpreter.allocate_tensors()
        for index, array in inputs.items():
            interpreter.set_tensor(index, array)
        interpreter.invoke()
    except (RuntimeError, ValueError) as error:
        raise KregError(" ".join(str(error).split())) from None
    arrays = {}
    for index in wanted:
        with contextlib.suppress(ValueError):  # LiteRT has no data for it
            arrays[index] = interpreter.get_tensor(index)
    return arrays


def run(model: LiteModel, inputs: dict[int, Array]) -> tuple[dict[int, Array], list[str]]:
    """Every tensor that can be had, and the kinds of operator that LiteRT lacks. What depends on those is not run."""
    lacking: list[str] = []
    with contextlib.closing(Child()) as child:
        while True:
            runnable = _without(model, lacking)
            try:
                return child.call(run_here, runnable.to_bytes(), inputs, _readable(runnable)), lacking
            except Died as error:
                raise KregError(f"LiteRT's reference kernels stopped on this model and input: {error}") from None
            except KregError as error:
                if not (kinds := _unknown_kinds(runnable, str(error)) - set(lacking)):
                    raise KregError(f"LiteRT cannot run this model: {error}") from None
                lacking += sorted(kinds)


def _unknown_kinds(model: LiteModel, message: str) -> set[str]:
    if "Flex" in message:  # TensorFlow's own ops, which need a delegate
        return {kind for kind in map(model.kind, model.graph.operators) if kind.startswith("Flex")}
    return {builtin or custom for builtin, custom in _UNKNOWN_OPERATOR.findall(message)}


def _without(model: LiteModel, kinds: list[str]) -> LiteModel:
    root, graph = copy.copy(model.root), copy.copy(model.graph)
    root.subgraphs = [graph, *root.subgraphs[1:]]
    graph.operators, lost = [], set[int]()
    for operator in model.graph.operators:
        if model.kind(operator) in kinds or lost.intersection(indices(operator.inputs)):
            lost.update(indices(operator.outputs))
        else:
            graph.operators.append(operator)
    # LiteRT resolves even the codes that no operator uses.
    used = {operator.opcodeIndex for subgraph in root.subgraphs for operator in subgraph.operators or ()}
    root.operatorCodes = [code if index in used else type(code)() for index, code in enumerate(root.operatorCodes)]
    graph.outputs = [index for index in indices(graph.outputs) if index not in lost]
    return LiteModel(root)


def _readable(model: LiteModel) -> list[int]:
    used = {*indices(model.graph.inputs), *indices(model.graph.outputs)}
    for operator in model.graph.operators:
        used.update(indices(operator.inputs), indices(operator.outputs))
    return [i for i in sorted(used - {-1}) if model.dtype(i) in DTYPES and not model.graph.tensors[i].sparsity]
