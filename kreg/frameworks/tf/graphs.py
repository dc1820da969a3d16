"""Loads the formats that store a graph: checkpoints, frozen graphs and SavedModels."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf import message, text_format
from tensorflow.core.framework import graph_pb2, node_def_pb2
from tensorflow.core.protobuf import meta_graph_pb2, saved_model_pb2, trackable_object_graph_pb2

from kreg.core.errors import KregError
from kreg.core.files import read_text
from kreg.frameworks import inputs
from kreg.frameworks.formats import ModelFiles
from kreg.frameworks.inputs import Slot
from kreg.frameworks.request import Request
from kreg.frameworks.tf import endpoints
from kreg.frameworks.tf.program import VARIABLES, LoadedGraph, node_name, shape_of, tensor_name

_INIT_SIGNATURE = "__saved_model_init_op"


def load(source: ModelFiles, request: Request) -> LoadedGraph:
    if source.kind == "frozen":
        program = LoadedGraph.of(_parse(source.path, graph_pb2.GraphDef()))
    elif source.kind == "checkpoint":
        program = _from_meta(_parse(source.files[0], meta_graph_pb2.MetaGraphDef()), source.path, request)
    else:
        metas = _parse(source.files[0], saved_model_pb2.SavedModel()).meta_graphs
        if not metas:
            raise KregError("it holds no graph")
        meta = next((meta for meta in metas if list(meta.meta_info_def.tags) == ["serve"]), metas[0])
        program = _from_meta(meta, source.path / "variables" / "variables", request)
        if not program.outputs and meta.HasField("object_graph_def"):
            _call_saved_function(program, meta.object_graph_def)
    _check_whole(program)
    _find_endpoints(program, request)
    return program


def _parse(path: Path, proto: Any) -> Any:
    try:
        if path.suffix == ".pbtxt":
            return text_format.Parse(read_text(path), proto, allow_unknown_field=True)
        proto.ParseFromString(path.read_bytes())
    except (message.DecodeError, text_format.ParseError):
        raise KregError(f"{path.name} is damaged, or is not a TensorFlow {type(proto).__name__}") from None
    return proto


def _check_whole(program: LoadedGraph) -> None:
    if not program.nodes:
        raise KregError("its graph is empty")
    for node in program.nodes.values():
        if missing := [name for name in map(node_name, node.input) if name not in program.nodes]:
            raise KregError(f'its graph is damaged: {node.name} reads "{missing[0]}", which is not there')


def _from_meta(meta: Any, prefix: Path, request: Request) -> LoadedGraph:
    program = LoadedGraph.of(meta.graph_def)
    program.checkpoint = str(prefix)
    program.restore_ops = [meta.saver_def.restore_op_name] if meta.saver_def.restore_op_name else []
    program.table_ops = list(meta.collection_def["table_initializer"].node_list.value)
    signatures = dict(sorted(meta.signature_def.items()))
    if initializer := signatures.pop(_INIT_SIGNATURE, None):
        program.table_ops += [info.name for info in initializer.outputs.values()]
    if not signatures:
        return program

    def rank(name: str) -> tuple[bool, ...]:
        takes_text = any(info.dtype == tf.string.as_datatype_enum for info in signatures[name].inputs.values())
        return name not in request.outputs, takes_text, name != "serving_default"

    chosen = min(signatures, key=rank)
    if len(signatures) > 1 and chosen not in request.outputs:
        program.notes.append(f"assumed the signature {chosen}; --output picks from {', '.join(signatures)}")
    for name, info in sorted(signatures[chosen].inputs.items()):
        if not info.name:
            raise KregError(f"its input {name} is sparse or ragged, which kreg cannot feed")
        slot = Slot(name, shape_of(info.tensor_shape), tf.as_dtype(info.dtype).name, aliases=(info.name,))
        program.inputs[tensor_name(info.name)] = slot
    program.outputs = {name: info.name for name, info in sorted(signatures[chosen].outputs.items()) if info.name}
    program.signature = chosen
    return program


def _call_saved_function(program: LoadedGraph, objects: Any) -> None:
    """For a module saved with no signature: adds a call of its first traced function to the graph."""
    children = sorted(objects.nodes[0].children, key=lambda child: child.local_name != "__call__")
    traced = [(child.local_name, objects.nodes[child.node_id].function.concrete_functions) for child in children]
    method, names = next(((method, names) for method, names in traced if names), ("", []))
    if not names:
        raise KregError("it has no signature and no traced function; save it with `signatures=`")
    program.notes.append(f"it has no signature; assumed its function {method}")
    function, bound = program.functions[names[0]], objects.concrete_functions[names[0]].bound_inputs
    reader = tf.train.load_checkpoint(program.checkpoint)
    saved = trackable_object_graph_pb2.TrackableObjectGraph.FromString(
        reader.get_tensor("_CHECKPOINTABLE_OBJECT_GRAPH")
    )
    call = node_def_pb2.NodeDef(name="kreg/call", op=names[0])
    arguments = function.signature.input_arg
    for index, argument in enumerate(arguments):
        name = f"kreg/{argument.name}"
        program.nodes[name] = node_def_pb2.NodeDef(name=name, op="Const")
        call.input.append(name)
        if index < len(arguments) - len(bound):
            shapes = function.arg_attr[index].attr["_output_shapes"].list.shape
            dtype = tf.as_dtype(argument.type).name
            program.inputs[f"{name}:0"] = Slot(argument.name, shape_of(shapes[0]) if shapes else None, dtype)
        elif (captured := objects.nodes[identity := bound[index - len(arguments)]]).HasField("variable"):
            key = saved.nodes[identity].attributes[0].checkpoint_key
            program.weights[name] = (captured.variable.name, partial(reader.get_tensor, key))
        else:
            call.input[-1] = captured.constant.operation
    program.nodes[call.name] = call
    program.outputs = {f"output_{index}": f"{call.name}:{index}" for index in range(len(function.ret))}


def _find_endpoints(program: LoadedGraph, request: Request) -> None:
    """--input may name any tensor, which cuts the graph there."""
    named = [inputs.split(item)[0] for item in request.inputs]
    known = list(program.inputs.values())
    cut = [tensor_name(name) for name in named if _in_graph(program, name) and not inputs.find_slot(known, name)]
    chosen = [name for name in request.outputs if name not in program.outputs and _in_graph(program, name)]
    if chosen:
        declared = {name: tensor for name, tensor in program.outputs.items() if name in request.outputs}
        program.outputs = declared | {name: tensor_name(name) for name in chosen}
    elif not program.outputs:
        found = endpoints.inference_outputs(program.nodes, cut)
        if not found and (cut := [*cut, *_unsaved_arrays(program)]):
            found = endpoints.inference_outputs(program.nodes, cut)
        program.outputs = {name: f"{name}:0" for name in found}
        if not program.outputs:
            raise KregError("nothing in its graph depends on an input; name the tensor to feed with --input NAME=SHAPE")
        program.notes.append(f"assumed the output{_listed(list(program.outputs))}; --output chooses others")
    for tensor in dict.fromkeys(
        [*endpoints.sources(program.nodes, program.outputs.values(), {*cut, *program.inputs}), *cut]
    ):
        if tensor not in program.inputs:
            program.inputs[tensor] = endpoints.slot_for(program.nodes, tensor)
    short = [slot.name.rpartition("/")[2] for slot in program.inputs.values()]
    for (tensor, slot), name in zip(list(program.inputs.items()), short, strict=True):
        if short.count(name) == 1:
            program.inputs[tensor] = replace(slot, aliases=(*slot.aliases, name))


def _unsaved_arrays(program: LoadedGraph) -> list[str]:
    """Benchmarks keep their made-up batch in a variable that the checkpoint leaves out."""
    saved = dict(tf.train.list_variables(program.checkpoint)) if program.checkpoint else {}
    unsaved = [node for node in program.nodes.values() if node.op in VARIABLES and node.name not in saved]
    return [f"{node.name}:0" for node in unsaved if len(node.attr["shape"].shape.dim) > 1]


def _in_graph(program: LoadedGraph, name: str) -> bool:
    node, _, index = tensor_name(name).partition(":")
    return node in program.nodes and index.isdecimal() and int(index) < len(endpoints.output_types(program.nodes[node]))


def _listed(names: Sequence[str]) -> str:
    return f"{'s' * (len(names) > 1)} {', '.join(names[:8])}{' and more' * (len(names) > 8)}"
