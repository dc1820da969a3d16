"""Opens a model file: as a graph, or as a pack. What takes a framework's process is cached by content."""

import contextlib
import hashlib
import importlib
import logging
import os
import pickle
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from kreg.capture import tensorflow as tf
from kreg.capture.resizing import is_resizable
from kreg.core.case import Arrays
from kreg.core.digest import digest, python_in
from kreg.core.errors import KregError, suggestion
from kreg.core.files import DATA, cache_dir
from kreg.frameworks.formats import ModelFiles, UnreadableModel, identify, readable
from kreg.frameworks.inputs import files_named
from kreg.frameworks.request import Request
from kreg.graph.graph import ImportedModel
from kreg.registry import Registry, load_registry
from kreg.store.blobs import BlobCache, trim_at_exit
from kreg.store.pack import FORMAT, Pack, PackWriter, is_pack

DEFAULT_PACK = DATA / "digits.pack"
# Raise it when the same model and inputs would give a different pack or graph, so that cached ones are made again.
_REVISION = 4
# The formats whose packs are made through the registry's mappings, and the module that captures each.
_MAPPED = {"tflite": "kreg.capture.tflite", "onnx": "kreg.capture.onnx", "gguf": "kreg.capture.gguf"}
# A cached graph is a pickle of these packages' classes, so it lasts only while they stay the same.
_IMPORTING_CODE = [Path(__file__).parents[1] / name for name in ("graph", "frameworks", "importers/tensorflow")]
_LARGEST_HASHED = 1 << 29  # bytes
_log = logging.getLogger(__name__)


def open_model(
    path: Path | None,
    inputs: Sequence[str] = (),
    registry: Registry | None = None,
    *,
    batch: int | None = None,
    outputs: Sequence[str] = (),
    model_fn: str | None = None,
    gradients: bool = False,
    allow_code: bool = False,
) -> Pack:
    """None is the default model. What capture had to assume is logged."""
    request = Request(path or DEFAULT_PACK, tuple(inputs), batch, tuple(outputs), model_fn, gradients, allow_code)
    return open_logged(request, registry) if path else open_request(request, registry)


def open_logged(request: Request, registry: Registry | None) -> Pack:
    pack = open_request(request, registry)
    for note in pack.graph.notes:
        _log.info(note)
    return pack


def open_models(
    path: Path | None,
    inputs: Sequence[str] = (),
    registry: Registry | None = None,
    *,
    batches: Sequence[int] = (),
    outputs: Sequence[str] = (),
    model_fn: str | None = None,
    gradients: bool = False,
    allow_code: bool = False,
) -> list[Pack]:
    """One pack for each batch size; but a pack is given as it is, and `CaseSupply` resizes its cases."""
    sizes: Sequence[int | None] = batches if batches and path and not is_pack(path) else [None]
    return [
        open_model(
            path,
            inputs,
            registry,
            batch=batch,
            outputs=outputs,
            model_fn=model_fn,
            gradients=gradients,
            allow_code=allow_code,
        )
        for batch in sizes
    ]


def import_model(request: Request, registry: Registry) -> ImportedModel:
    """Only TensorFlow's formats need a framework's process to be read. What had to be assumed is logged."""
    source = identify(request.model)
    _require_tensorflow_for_model_fn(source, request)
    if source.is_tensorflow:
        code = [python_in(folder) for folder in _IMPORTING_CODE]
        cache, key = BlobCache("captures"), digest("graph", code, _key(source, request, Registry()))
        if (data := cache.get(key)) is None:
            cache.put(key, data := tf.import_model(source, request))
        model = pickle.loads(data)
    elif source.kind == "onnx":
        from kreg.frameworks import onnx_model
        from kreg.importers.onnx import import_onnx

        with _naming(request.model):
            model = import_onnx(onnx_model.load(source.path), registry, request.outputs)
    elif source.kind == "gguf":
        from kreg.frameworks.gguf_file import read_gguf
        from kreg.importers.gguf import import_gguf

        with _naming(request.model):
            model = import_gguf(read_gguf(source.path), registry, request.outputs)
    else:
        from kreg.importers.tflite.reading import LiteModel, LiteReader

        with _naming(request.model):
            model = LiteReader(LiteModel.read(source.path), registry).read(request.outputs)
    for note in model.notes:
        _log.info(note)
    return model


def is_recorded_only(model: ImportedModel) -> bool:
    """Whether it begins by decoding a file. Kernels cannot, so it runs from its capture's first numeric tensors."""
    return any(slot.dtype == "string" and slot.encoding for slot in model.required.values())


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except UnreadableModel:
        raise
    except KregError as error:
        raise error.within(str(path)) from None


def _require_tensorflow_for_model_fn(source: ModelFiles, request: Request) -> None:
    if request.model_fn and not source.is_tensorflow:
        raise KregError(f"{request.model}: --model-fn needs a TensorFlow or Keras model")


def open_request(request: Request, registry: Registry | None = None) -> Pack:
    if is_pack(request.model):
        return _as_it_is(request)
    source, registry = identify(request.model), registry or load_registry()
    return _cached(_key(source, request, registry), partial(capture, request, registry=registry))


def open_tensors(path: Path, names: Sequence[str], inputs: Sequence[str] = ()) -> Arrays:
    """Any tensors of a model by name, from one run; they need not feed its outputs, or depend on its inputs."""
    request = Request(path, tuple(inputs))
    if is_pack(path) or not (source := identify(path)).is_tensorflow:
        pack = open_request(request)
    else:
        request = replace(request, outputs=tuple(sorted(set(names))))
        pack = _cached(digest("tensors", _key(source, request, Registry())), partial(tf.fetch, source, request))
    for note in pack.graph.notes:
        _log.info(note)
    known = {name: name for name in pack.graph.tensors} | pack.graph.inputs | pack.graph.outputs
    for name in names:
        if known.get(name) not in pack.graph.tensors:
            raise KregError(f'{path}: has no numeric tensor "{name}"{suggestion(name, pack.graph.tensors)}')
    return {name: pack.array(known[name]) for name in names}


def _cached(key: str, write: Callable[[Path], None]) -> Pack:
    path = cache_dir("captures") / f"{key}.pack"
    with contextlib.suppress(KregError):
        pack = Pack(path)
        pack.verify()
        with contextlib.suppress(OSError):
            os.utime(path)  # trimming drops the least recently used
        return pack
    if _writable(path.parent):
        write(path)
        return Pack(path)
    with tempfile.TemporaryDirectory() as folder:  # an open pack outlives its file
        write(Path(folder) / path.name)
        return Pack(Path(folder) / path.name)


def capture(request: Request, path: Path, registry: Registry, compress: bool = False, to_keep: bool = False) -> None:
    """Runs the model and writes its pack. One `to_keep` also says whether it holds for other batch sizes."""
    source = identify(request.model)
    _require_tensorflow_for_model_fn(source, request)
    _log.info(f"capturing {request.model}")
    trim_at_exit()
    resizable = None
    if source.kind == "gguf":
        resizable = False
    elif to_keep and not request.gradients:
        resizable = is_resizable(registry, import_model(request, registry), request)
    if source.is_tensorflow:
        tf.capture(source, request, path, compress, resizable)
        return
    with PackWriter(path, compress) as writer, _naming(request.model):
        writer.graph.model, writer.graph.resizable = readable(source.path.name), resizable
        writer.graph.gradients = request.gradients
        importlib.import_module(_MAPPED[source.kind]).capture(replace(request, model=source.path), registry, writer)


def _as_it_is(request: Request) -> Pack:
    pack = Pack(request.model)
    asked = {
        "--input": request.inputs,
        "--output": request.outputs,
        "--model-fn": request.model_fn,
        "--gradients": request.gradients and not pack.graph.gradients,
        "--batch": request.batch and request.batch != pack.batch,
    }
    if flag := next((flag for flag, value in asked.items() if value), None):
        subject = "the default model is a pack, which" if request.model == DEFAULT_PACK else f"{request.model}: a pack"
        raise KregError(f"{subject} holds one finished run, so {flag} cannot apply; give --model the model itself")
    return pack


def _writable(folder: Path) -> bool:
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder.is_dir() and os.access(folder, os.W_OK)


def _key(source: ModelFiles, request: Request, registry: Registry) -> str:
    files = [*source.files, *files_named(request.inputs)]
    if source.kind == "onnx":
        files += importlib.import_module("kreg.frameworks.onnx_model").external_files(source.path)
    if request.model_fn and (script := Path(request.model_fn.rpartition(":")[0])).is_file():
        files.append(script)
    mappings = registry.sections.get(source.kind, {})
    for folder in sorted({folder for _, folder, _ in mappings.values()}):
        files += sorted(folder.glob("*.py"))
    options = (
        list(map(readable, request.inputs)),
        request.batch,
        request.outputs,
        request.model_fn,
        request.gradients,
        request.allow_code,
    )
    tables = {name: table for name, (table, _, _) in mappings.items()}
    return digest(FORMAT, _REVISION, source.kind, [_content(file) for file in files if file.is_file()], options, tables)


def _content(path: Path) -> str:
    """A file of gigabytes is known by its place and times, since hashing it would take longer than most commands."""
    if (facts := path.stat()).st_size > _LARGEST_HASHED:
        return f"{facts.st_dev} {facts.st_ino} {facts.st_size} {facts.st_mtime_ns} {facts.st_ctime_ns}"
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
