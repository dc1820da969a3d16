"""Packs: a model's graph and the tensors of one run of it, as a zip of JSON and raw arrays."""

import contextlib
import hashlib
import math
import secrets
import threading
import time
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import TracebackType
from typing import Any

import msgspec
import numpy as np

from kreg.core.case import Array
from kreg.core.dtypes import numpy_dtype
from kreg.core.errors import KregError
from kreg.core.problem import Quant, Tensor

FORMAT = 1
_INDEX = "pack.json"
_PARTIAL = ".pack-part"
# Notes that say what a recording has lost. Packs hold these very words, so they cannot change.
FROZEN_PATH = "branches and loops that depend on the data are fixed as these inputs took them"
FROZEN_SIZES = "sizes and parameters that depend on the data are fixed as these inputs made them"
FROZEN_DRAWS = "random ops: one seeded draw of each is stored as a constant"
FROZEN_STATE = "the model's state is stored as it was before the first call"
_DAMAGE = (OSError, KeyError, ValueError, TypeError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class Node:
    """One op, in TensorFlow's terms whatever the model's format."""

    name: str
    op: str
    inputs: dict[str, str | list[str]]  # TensorFlow's argument name to tensor name, in the op's own order
    outputs: list[str]
    attrs: dict[str, Any] = field(default_factory=dict)  # without those that the inputs imply, such as T and N
    defaulted: list[str] = field(default_factory=list)  # the attributes that are at TensorFlow's default


@dataclass
class Index:
    """Nodes are in running order. A tensor that could not be captured, such as a string, is not in `tensors`."""

    nodes: list[Node] = field(default_factory=list)
    tensors: dict[str, Tensor] = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)  # the model's name for it, to tensor name
    outputs: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # what capture had to assume
    files: dict[str, str] = field(default_factory=dict)  # tensor name to zip member; equal arrays share one
    model: str = ""
    gradients: bool = False  # whether the nodes include a backward pass
    format: int = FORMAT
    resizable: bool | None = None  # whether only the first axes change with the batch size; None if nobody looked
    by_reference: list[str] = field(default_factory=list)  # tensors that the framework did not give


class Pack:
    """An open pack. Arrays are read when asked for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.Lock()
        try:
            self._zip = zipfile.ZipFile(path)
            index = self._zip.read(_INDEX)
            version = msgspec.json.decode(index)["format"]
            if version > FORMAT:
                raise KregError(f"{path}: pack format {version} is newer than this kreg reads; upgrade kreg")
            self.graph = msgspec.json.decode(index, type=Index)
            _check_index(self.graph, self._zip)
        except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
            raise KregError(f"{path}: cannot be read: {error.strerror}") from None
        except (*_DAMAGE, msgspec.MsgspecError) as error:
            raise KregError(f"{path}: not a readable pack ({error}); capture the model again") from None

    @property
    def batch(self) -> int:
        """The first size of the first input."""
        tensors = self.graph.tensors
        shapes = [tensors[name].shape for name in self.graph.inputs.values() if name in tensors]
        return next((shape[0] for shape in shapes if shape), 1)

    def array(self, name: str) -> Array:
        tensor = self.graph.tensors[name]
        try:
            with self._lock:
                data = self._zip.read(self.graph.files[name])
            return np.frombuffer(data, numpy_dtype(tensor.dtype)).reshape(tensor.shape)
        except _DAMAGE as error:
            raise KregError(f"{self.path}: tensor {name} is damaged ({error}); capture the model again") from None

    def verify(self) -> None:
        """Holds every array to its checksum now, rather than when it is first read."""
        try:
            with self._lock:
                damaged = self._zip.testzip()
        except _DAMAGE as error:
            damaged = str(error)
        if damaged:
            raise KregError(f"{self.path}: is damaged ({damaged}); capture the model again")


def _check_index(graph: Index, archive: zipfile.ZipFile) -> None:
    """Nothing later has to doubt a shape or a type."""
    for name, tensor in graph.tensors.items():
        dtype = numpy_dtype(tensor.dtype)
        if dtype.hasobject or dtype.name != tensor.dtype or min(tensor.shape, default=0) < 0:
            raise ValueError(f"the tensor {name} has an impossible type or shape")
        if archive.getinfo(graph.files[name]).file_size != math.prod(tensor.shape) * dtype.itemsize:
            raise ValueError(f"the size of the tensor {name} does not match its shape")


def is_pack(path: Path) -> bool:
    if path.suffix == ".pack":
        return True
    try:
        with zipfile.ZipFile(path) as archive:
            return _INDEX in archive.namelist()
    except _DAMAGE:
        return False


class PackWriter:
    """Streams arrays to disk. Fill in `graph` inside the `with` block; the file appears only if it ends well."""

    def __init__(self, path: Path, compress: bool = False) -> None:
        self.graph = Index()
        self._path = path
        self._partial = path.with_name(f".{path.name[:40]}.{secrets.token_hex(6)}{_PARTIAL}")
        self._method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
        self._members: set[str] = set()
        with self._reporting():
            path.parent.mkdir(parents=True, exist_ok=True)
            _remove_leftovers(path.parent)
            self._zip = zipfile.ZipFile(self._partial, "w")

    def add(self, name: str, array: Array, const: bool = False, quant: Quant | None = None) -> None:
        data = array.tobytes()
        member = hashlib.sha256(data).hexdigest()[:24]
        if member not in self._members:
            self._members.add(member)
            with self._reporting():
                self._zip.writestr(zipfile.ZipInfo(member), data, self._method)
        self.graph.tensors[name] = Tensor(array.shape, array.dtype.name, const, quant)
        self.graph.files[name] = member

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise KregError(f"{self._path}: cannot be written: {error.strerror or error}") from None

    def __enter__(self) -> "PackWriter":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        try:
            with self._reporting():
                with self._zip:
                    self._zip.writestr(zipfile.ZipInfo(_INDEX), msgspec.json.encode(self.graph), zipfile.ZIP_DEFLATED)
                if error is None:
                    self._partial.replace(self._path)
        finally:
            self._partial.unlink(missing_ok=True)


def _remove_leftovers(folder: Path) -> None:
    """A capture that was killed cannot remove its own partial file."""
    for path in folder.glob(f".*{_PARTIAL}"):
        with contextlib.suppress(OSError):
            if path.stat().st_mtime < time.time() - 3600:
                path.unlink()
