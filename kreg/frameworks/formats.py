"""Tells what kind of model a path names, and which files make it up. Needs no framework."""

import glob
import os
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from kreg.core.errors import KregError, suggestion
from kreg.core.files import read_text

Kind = Literal["checkpoint", "weights", "frozen", "saved_model", "keras", "tflite", "onnx", "gguf"]
_MODEL_SUFFIXES = (".keras", ".h5", ".hdf5", ".pb", ".tflite", ".onnx", ".gguf")
_CHECKPOINT_PART = re.compile(r"\.(meta|index|data-\d+-of-\d+)$")
_KNOWN = "a Keras file, a SavedModel, a checkpoint, a frozen .pb, a .tflite, .onnx or .gguf file, or a pack"


class UnreadableModel(KregError):
    """Its message names the file."""


@dataclass(frozen=True)
class ModelFiles:
    kind: Kind  # "checkpoint" has a graph; "weights" has none
    path: Path  # for checkpoints, the prefix
    files: tuple[Path, ...]

    @property
    def is_tensorflow(self) -> bool:
        return self.kind not in ("tflite", "onnx", "gguf")


def identify(path: Path) -> ModelFiles:
    if path.is_dir():
        return _in_folder(path)
    prefix = Path(_CHECKPOINT_PART.sub("", str(path)))
    if prefix != path or not path.exists():
        if source := _checkpoint(prefix):
            return source
        nearby = [sibling.name for sibling in path.parent.iterdir()] if path.parent.is_dir() else []
        raise KregError(f"{path}: there is no such model{suggestion(path.name, nearby)}")
    if path.name in ("saved_model.pb", "saved_model.pbtxt") or path.name == "checkpoint":
        return _in_folder(path.parent)
    with path.open("rb") as file:
        head = file.read(64)
    if head.startswith(b"version https://git-lfs"):
        raise KregError(f"{path}: is a Git LFS pointer, not the model; run `git lfs pull`")
    if not head:
        raise KregError(f"{path}: is empty")
    suffix = path.suffix.lower()
    if head.startswith(b"GGUF") or suffix == ".gguf":
        return ModelFiles("gguf", path, (path,))
    if head[4:8] == b"TFL3" or suffix == ".tflite":
        return ModelFiles("tflite", path, (path,))
    if suffix == ".onnx":
        return ModelFiles("onnx", path, (path,))
    if head.startswith(b"\x89HDF") or suffix in (".h5", ".hdf5", ".keras") or _is_keras_zip(path):
        return ModelFiles("keras", path, (path,))
    if suffix in (".pb", ".pbtxt", ".graphdef") or head.startswith(b"\n"):
        return ModelFiles("frozen", path, (path,))
    if source := _checkpoint(path):  # the oldest checkpoints keep their weights in the prefix itself
        return source
    raise KregError(f"{path}: is not a model that kreg reads; give {_KNOWN}")


def _is_keras_zip(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return "config.json" in archive.namelist()
    except (OSError, zipfile.BadZipFile):
        return False


def _siblings(prefix: Path, pattern: str) -> list[Path]:
    return sorted(prefix.parent.glob(glob.escape(prefix.name) + pattern))


def _checkpoint(prefix: Path) -> ModelFiles | None:
    meta, index, data = _siblings(prefix, ".meta"), _siblings(prefix, ".index"), _siblings(prefix, ".data-*-of-*")
    if meta and not index and prefix.is_file():
        return ModelFiles("checkpoint", prefix, (*meta, prefix))
    if not (meta or index or data):
        return None
    if not (index and data):
        missing = ".data-00000-of-00001" if index else ".index"
        raise KregError(f"{prefix}{missing} is missing; a checkpoint needs its .index and .data files side by side")
    # A trainer that saves often may write the graph only once.
    meta = meta or _siblings(Path(re.sub(r"-\d+$", "", str(prefix))), "*.meta")[-1:]
    return ModelFiles("checkpoint" if meta else "weights", prefix, (*meta, *index, *data))


def _in_folder(folder: Path) -> ModelFiles:
    if graphs := sorted(folder.glob("saved_model.pb*")):
        return ModelFiles("saved_model", folder, (*graphs, *sorted(folder.glob("variables/*"))))
    if (folder / "config.json").is_file() and (folder / "model.weights.h5").is_file():
        return ModelFiles("keras", folder, (folder / "config.json", folder / "model.weights.h5"))
    prefixes = {Path(_CHECKPOINT_PART.sub("", str(file))) for file in folder.iterdir() if file.suffix == ".index"}
    prefixes = prefixes or {file.with_suffix("") for file in folder.glob("*.meta")}
    if prefixes and (source := _checkpoint(_latest(folder, prefixes))):
        return source
    models = [file for file in sorted(folder.iterdir()) if file.suffix.lower() in _MODEL_SUFFIXES]
    models += [graph.parent for graph in sorted(folder.glob("*/saved_model.pb"))]
    if len(models) == 1:
        return identify(models[0])
    if models:
        raise KregError(f"{folder}: holds several models; name one of {', '.join(model.name for model in models)}")
    raise KregError(f"{folder}: holds no model; give {_KNOWN}")


def _latest(folder: Path, prefixes: set[Path]) -> Path:
    """The one that the `checkpoint` file names, wherever it was written; else the one with the highest step."""
    state = folder / "checkpoint"
    text = read_text(state) if state.is_file() else ""
    named = re.search(r'^\s*model_checkpoint_path:\s*"(?:.*[/\\])?(.+)"', text, re.MULTILINE)
    if named and folder / named[1] in prefixes:
        return folder / named[1]
    return max(prefixes, key=lambda prefix: ([int(step) for step in re.findall(r"\d+", prefix.name)], prefix.name))


def readable(name: str) -> str:
    """A file's name as text that can be stored, even where its bytes are not UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")
