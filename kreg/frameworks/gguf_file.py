"""Reads a GGUF file's settings, and maps its tensors into memory."""

import math
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.dtypes import numpy_dtype
from kreg.core.errors import KregError
from kreg.core.problem import Shape
from kreg.frameworks.formats import UnreadableModel

try:
    import gguf
except ImportError as error:
    raise KregError(f"GGUF files need the gguf package ({error}); run `pip install 'kreg[gguf]'`") from None

_LENGTH = struct.Struct("<Q")
_LIST_HEAD = struct.Struct("<IQ")  # the items' type, and their count
_FETCH_AGAIN = "copy or download it again"


@dataclass(frozen=True)
class StoredTensor:
    kind: str  # GGUF's name for its type, such as F16 or Q4_0
    shape: Shape  # slowest axis first
    array: Array  # for a block type, each row's bytes


@dataclass(frozen=True)
class GgufFile:
    settings: dict[str, Any]  # a list's items are not read, and its value is `list`
    tensors: dict[str, StoredTensor]

    @property
    def architecture(self) -> str:
        return str(self.settings.get("general.architecture", "unnamed"))


class _Reader(gguf.GGUFReader):
    def _get_field_parts(self, orig_offs: int, raw_type: int) -> tuple[int, list, list[int], list]:
        """Steps over lists. The package takes seconds to make arrays of a tokenizer's words."""
        if self.byte_order != "I":
            raise KregError("is big-endian; convert it with `gguf-convert-endian`")
        if raw_type != gguf.GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        data, end = self.data.data, orig_offs + _LIST_HEAD.size
        kind, count = _LIST_HEAD.unpack_from(data, orig_offs)
        if scalar := self.gguf_scalar_to_np.get(gguf.GGUFValueType(kind)):
            end += count * np.dtype(scalar).itemsize
        elif count * _LENGTH.size > len(data):
            raise ValueError(f"it has a list of {count:,} items")
        for _ in range(0 if scalar else count):
            is_text = kind == gguf.GGUFValueType.STRING
            end += _LENGTH.size + _LENGTH.unpack_from(data, end)[0] if is_text else self._get_field_parts(end, kind)[0]
        return end - orig_offs, [], [], [gguf.GGUFValueType.ARRAY]

    def _build_tensors(self, start_offs: int, fields: list) -> None:
        for field in fields:
            *_, sizes, (code,), (offset,) = field.parts
            if code not in gguf.GGML_QUANT_SIZES:
                raise KregError(f"{field.name} has the unknown block type {code}; a newer gguf package may name it")
            weights, nbytes = gguf.GGML_QUANT_SIZES[code]
            end = int(start_offs) + int(offset) + math.prod(sizes.tolist()) * nbytes // weights
            if end > self.data.size:
                cause = f"it has {self.data.size:,} bytes, and {field.name} ends at {end:,}"
                raise KregError(f"is cut short: {cause}; {_FETCH_AGAIN}")
        super()._build_tensors(start_offs, fields)


def read_gguf(path: Path) -> GgufFile:
    """No tensor's values are read until they are used."""
    try:
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise KregError('is not a GGUF file, as it does not begin with "GGUF"')
        reader = _Reader(path)
        settings = {
            key: list if field.types == [gguf.GGUFValueType.ARRAY] else field.contents()
            for key, field in reader.fields.items()
        }
    except KregError as error:
        raise UnreadableModel(f"{path}: {error}") from None
    except OSError as error:
        raise UnreadableModel(f"{path}: cannot be read: {error.strerror}") from None
    except (ValueError, LookupError, OverflowError, RecursionError, struct.error) as error:
        raise UnreadableModel(f"{path}: its header is cut short or damaged ({error}); {_FETCH_AGAIN}") from None
    if settings.get("split.count", 1) not in (0, 1):
        raise UnreadableModel(f"{path}: is one part of a split model; join the parts with `llama-gguf-split --merge`")
    return GgufFile(settings, {tensor.name: _stored(tensor) for tensor in reader.tensors})


def _stored(tensor: Any) -> StoredTensor:
    kind, array = tensor.tensor_type.name, np.asarray(tensor.data)
    shape = tuple(reversed(tensor.shape.tolist()))
    return StoredTensor(kind, shape, array.view(numpy_dtype("bfloat16")) if kind == "BF16" else array)
