"""Loads the formats that are Python objects: Keras files, and weights with the function that builds their model."""

import inspect
import runpy
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import trackable_object_graph_pb2

from kreg.core.errors import KregError, suggestion
from kreg.frameworks import inputs, media
from kreg.frameworks.formats import ModelFiles
from kreg.frameworks.inputs import Slot
from kreg.frameworks.request import Request
from kreg.frameworks.tf import keras_files
from kreg.frameworks.tf.program import LoadedGraph
from kreg.frameworks.tf.trace import brief

TRAINING = "training"  # `--input training=true` traces a Keras model as it runs in training


def load(source: ModelFiles, request: Request) -> LoadedGraph:
    if source.kind == "weights" and not request.model_fn:
        raise KregError("this checkpoint has weights but no graph; add --model-fn FILE.py:FUNCTION to build the model")
    if source.kind in ("frozen", "saved_model"):
        raise KregError("it has a graph of its own, so leave out --model-fn")
    model = _build(request.model_fn) if request.model_fn else keras_files.load(source.path, request.allow_code)
    slots, function = _trace(model, request)
    if request.model_fn:
        _restore(model, list(function.variables), source)
    program = LoadedGraph.of(function.graph.as_graph_def())
    program.inputs = {tensor.name: slot for tensor, slot in zip(function.inputs, slots, strict=False)}
    if any(inputs.split(item)[0] == TRAINING for item in request.inputs):
        program.inputs[TRAINING] = Slot(TRAINING, (), "bool")
    variables = {id(variable.handle): variable for variable in function.variables}
    for outside, inside in function.graph.captures:
        variable = variables.get(id(outside))
        label = variable.name if variable is not None else inside.op.name
        read = variable.read_value if variable is not None else partial(tf.identity, outside)
        program.weights[inside.op.name] = (label, read)
    results = function.structured_outputs
    names = list(getattr(model, "output_names", None) or [])
    paths = [path for path, _ in _leaves(results)]
    if isinstance(results, dict) or len(names) != len(paths):
        names = [
            "/".join(map(str, path)) if isinstance(results, dict) else f"output_{n}" for n, path in enumerate(paths)
        ]
    program.outputs = {name: tensor.name for name, tensor in zip(names, function.outputs, strict=False)}
    return program


def _leaves(structure: Any) -> list[tuple[tuple[Any, ...], Any]]:
    """In the order of `tf.nest.flatten`, each with its path."""
    found = tf.__internal__.nest.yield_flat_paths(structure)
    return [(path, leaf) for path, leaf in zip(found, tf.nest.flatten(structure), strict=True) if leaf is not None]


def _build(text: str) -> Any:
    file, _, name = text.rpartition(":")
    if not Path(file).is_file():
        raise KregError(f'--model-fn "{text}": must have the form FILE.py:FUNCTION, and the file must exist')
    sys.path.insert(0, str(Path(file).resolve().parent))
    try:
        names = runpy.run_path(file, run_name="kreg_model")
        if name not in names:
            raise KregError(f'--model-fn: {file} has no function "{name}"{suggestion(name, names)}')
        model = names[name]()
    except KregError:
        raise
    except (Exception, SystemExit) as error:
        raise KregError(f"--model-fn {text}: {type(error).__name__}: {brief(error)}") from None
    if not callable(model):
        raise KregError(f"--model-fn {text}: must return a Keras model or a callable tf.Module, not {model!r}")
    return model


def _signature(model: Any, request: Request) -> tuple[list[Slot], Callable[..., Any]]:
    """The model's inputs, and how to arrange them as its arguments."""
    if getattr(model, "inputs", None):
        structure = getattr(model, "_inputs_struct", getattr(model, "_nested_inputs", model.inputs))
        slots = [
            Slot(path[-1] if path and isinstance(path[-1], str) else _layer_name(tensor), *_described(tensor))
            for path, tensor in _leaves(structure)
        ]
        is_single = len(slots) == 1 and not isinstance(structure, dict)
        return slots, lambda *flat: [flat[0] if is_single else tf.nest.pack_sequence_as(structure, list(flat))]
    traced = getattr(model, "input_signature", None) or getattr(model.__call__, "input_signature", None)
    if traced:
        names = list(inspect.signature(model).parameters)
        slots = [Slot(spec.name or name, *_described(spec)) for spec, name in zip(traced, names, strict=False)]
    elif given := [inputs.split(item) for item in request.inputs if inputs.split(item)[0] != TRAINING]:
        slots = [_slot_from(name or "x", text, request) for name, text in given]
    else:
        raise KregError("the model does not declare its inputs; add --input NAME=FILE or NAME=1x64x64x3 for each")
    is_keras = hasattr(model, "call") and len(slots) > 1 and len(_required(model.call)) == 1
    return slots, lambda *flat: [list(flat)] if is_keras else flat


def _required(function: Callable[..., Any]) -> list[str]:
    return [name for name, item in inspect.signature(function).parameters.items() if item.default is item.empty]


def _layer_name(tensor: Any) -> str:
    return tensor.name.partition(":")[0]


def _described(tensor: Any) -> tuple[tuple[int | None, ...] | None, str]:
    shape = tf.TensorShape(tensor.shape)
    return None if shape.rank is None else tuple(shape.as_list()), tf.as_dtype(tensor.dtype).name


def _slot_from(name: str, text: str, request: Request) -> Slot:
    """An undeclared input is what the user gives: float32, unless a file holds integers."""
    dtype = "float32"
    for path in inputs.files_named([text]):
        if media.kind_of(path) == "numpy":
            arrays = media.read_arrays(path)
            found = arrays.get(name, next(iter(arrays.values()))).dtype
            dtype = found.name if found.kind in "bi" else dtype
    array = inputs.feed([Slot(name, None, dtype)], Request(request.model, (f"{name}={text}",))).arrays[name]
    return Slot(name, (None, *array.shape[1:]) if array.ndim else (), dtype)


def _trace(model: Any, request: Request) -> tuple[list[Slot], Any]:
    slots, arrange = _signature(model, request)
    flag = tuple(item for item in request.inputs if inputs.split(item)[0] == TRAINING)
    training = bool(
        inputs.feed([Slot(TRAINING, (), "bool", value=False)], Request(request.model, flag)).arrays[TRAINING]
    )
    takes_flag = hasattr(model, "layers") or TRAINING in inspect.signature(model).parameters
    keywords = {TRAINING: training} if takes_flag else {}

    def call(*flat: Any) -> Any:
        return model(*arrange(*flat), **keywords)

    try:
        specs = [tf.TensorSpec(slot.shape, slot.dtype) for slot in slots]
        return slots, tf.function(call).get_concrete_function(*specs)
    except Exception as error:
        cause = str(error).strip().split("\n\nCall arguments")[0].strip().splitlines()[-1].strip()
        raise KregError(f"the model cannot be traced: {cause[:300]}") from None


def _restore(model: Any, variables: list[Any], source: ModelFiles) -> None:
    """A wrong root key restores nothing, silently; so weights start as NaN, and each must be overwritten."""
    weights = [variable for variable in variables if variable.dtype.is_floating]
    fewest, failure = weights, ""
    for attempt in _ways_to_restore(model, source):
        for variable in weights:
            variable.assign(tf.fill(variable.shape, tf.cast(np.nan, variable.dtype)))
        try:
            attempt()
        except (ValueError, KeyError, OSError, AssertionError, AttributeError, tf.errors.OpError) as error:
            failure = f" ({brief(error)})"
        missed = [variable for variable in weights if tf.reduce_all(tf.math.is_nan(variable))]
        if not missed:
            return
        fewest = min(fewest, missed, key=len)
    raise KregError(
        f"it has no values for {len(fewest)} of the model's {len(weights)} weights, such as {fewest[0].name}{failure}; "
        "--model-fn must build the model that was saved, with the same Keras version"
    )


def _ways_to_restore(model: Any, source: ModelFiles) -> list[Callable[[], object]]:
    path = str(source.path)
    if source.kind == "keras":
        if not hasattr(model, "load_weights"):
            raise KregError("it is a Keras file, so --model-fn must return a Keras model")
        return [partial(model.load_weights, path)]

    def under(keys: tuple[str, ...]) -> None:
        root = model
        for key in reversed(keys):
            root = tf.train.Checkpoint(**{key: root})
        tf.train.Checkpoint(root).read(path).expect_partial()

    try:
        serialized = tf.train.load_checkpoint(path).get_tensor("_CHECKPOINTABLE_OBJECT_GRAPH")
    except (tf.errors.OpError, ValueError, RuntimeError) as error:
        raise KregError(f"it is not a readable object checkpoint ({brief(error)})") from None
    objects = trackable_object_graph_pb2.TrackableObjectGraph.FromString(serialized).nodes
    children = [(child.local_name, objects[child.node_id]) for child in objects[0].children]
    children = [(key, child) for key, child in children if not hasattr(tf.train.Checkpoint, key)]
    roots = [(), *((key,) for key, _ in children)]
    roots += [(key, inner.local_name) for key, child in children for inner in child.children][:32]
    return [partial(under, keys) for keys in roots]
