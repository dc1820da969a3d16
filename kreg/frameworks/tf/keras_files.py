"""Reads Keras 2 and Keras 3 files, without running code that they hold unless the user allows it."""

import builtins
import importlib
import json
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py

from kreg.core.errors import KregError
from kreg.frameworks.tf.trace import brief

_TRUSTED_MODULE = re.compile(
    r"builtins|keras_(hub|cv|nlp)(\.\w+)*|(tf_)?keras(\.src)?"
    r"(\.(layers|models|engine|ops|activations|initializers|regularizers|constraints|applications|legacy|backend"
    r"|dtype_policies|mixed_precision|quantizers|optimizers|losses|metrics)(\.\w+)*)?"
)
# Keras 2 turns a call of any TensorFlow function into a layer; these only compute.
_TRUSTED_FUNCTION = re.compile(
    r"(compat\.v1\.)?((math|nn|linalg|image|signal|random|dtypes|__operators__)\.\w+"
    r"|(?!load_|py_|numpy_|import_|enable_|disable_|.*_file|.*function)[a-z][a-z0-9_]*)"
)
_APPLICATION_LAYERS = {"convnext": ("LayerScale", "StochasticDepth"), "inception_resnet_v2": ("CustomScaleLayer",)}


def load(path: Path, allow_code: bool) -> Any:
    version, config = _description(path)
    if not allow_code and (culprit := next(_code_in(config), None)):
        raise KregError(f"{culprit}, which could run any Python code; if you trust the file, add --allow-code")
    package = "keras" if version.startswith("3") else "tf_keras"
    try:
        keras = importlib.import_module(package)
    except ImportError:
        raise KregError(f"a Keras {version} file needs `pip install {package.replace('_', '-')}`") from None
    known = {
        name: getattr(importlib.import_module(f"{package}.src.applications.{module}"), name)
        for module, names in _APPLICATION_LAYERS.items()
        for name in names
    }
    try:
        return keras.models.load_model(str(path), custom_objects=known, compile=False, safe_mode=not allow_code)
    except Exception as error:
        cause = error
        while isinstance(cause.__context__, Exception) and "could not be deserialized" in str(cause):
            cause = cause.__context__
        raise KregError(
            f"Keras cannot load it ({brief(cause)}); if it has layers of your own, add --model-fn FILE.py:FUNCTION"
        ) from None


def _description(path: Path) -> tuple[str, Any]:
    """The Keras version that wrote the file, and the model's configuration."""
    try:
        if path.is_dir():
            return "3", json.loads((path / "config.json").read_bytes())
        if h5py.is_hdf5(path):
            with h5py.File(path, "r") as file:
                if "model_config" not in file.attrs:
                    raise KregError("it holds only weights; add --model-fn FILE.py:FUNCTION to build the model")
                version = file.attrs.get("keras_version", "2")
                return version.decode() if isinstance(version, bytes) else version, json.loads(
                    file.attrs["model_config"]
                )
        with zipfile.ZipFile(path) as archive:
            return json.loads(archive.read("metadata.json"))["keras_version"], json.loads(archive.read("config.json"))
    except (OSError, KeyError, ValueError, zipfile.BadZipFile) as error:
        raise KregError(f"it is damaged, or is not a Keras model ({brief(error)})") from None


def _code_in(config: Any) -> Iterator[str]:
    if isinstance(config, dict):
        kind, module, inner = config.get("class_name"), config.get("module"), config.get("config")
        inner = inner if isinstance(inner, dict) else {}
        if kind in ("Lambda", "__lambda__", "TorchModuleWrapper", "TFSMLayer", "JaxLayer", "FlaxLayer"):
            yield f"it has the {kind} layer {inner.get('name', '')}".rstrip()
        if kind == "TFOpLambda" and not _TRUSTED_FUNCTION.fullmatch(str(inner.get("function"))):
            yield f"it calls tf.{inner.get('function')}"
        if kind and module and not _TRUSTED_MODULE.fullmatch(str(module)):
            yield f"its {kind} comes from the module {module}"
        if module == "builtins" and {str(kind), str(config.get("config"))} & set(dir(builtins)):
            yield "it calls one of Python's built-in functions"
        config = list(config.values())
    for item in config if isinstance(config, list) else ():
        yield from _code_in(item)
