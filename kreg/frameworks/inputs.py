"""Turns `--input NAME=FILE|SHAPE|VALUE` into arrays, and makes up those that are not given."""

import json
import logging
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.digest import seed_of
from kreg.core.dtypes import numpy_dtype
from kreg.core.errors import KregError, suggestion
from kreg.core.problem import Quant, Shape, Tensor
from kreg.frameworks import media, synthetic
from kreg.frameworks.request import Request

_SHAPE = re.compile(r"[\[(]?\s*(\d{1,18}\s*(?:[x,]\s*\d{1,18}\s*)*),?\s*[\])]?")
_MAX_ELEMENTS = 2**31
_MAX_CHANNELS = 4  # of something that is taken for a picture


@dataclass(frozen=True)
class Slot:
    """A model's input. All but the first three fields are hints for when the user gives no data."""

    name: str
    shape: tuple[int | None, ...] | None  # None for a size, or a rank, that the model leaves open
    dtype: str = "float32"
    quant: Quant | None = None
    aliases: tuple[str, ...] = ()
    span: tuple[float, float] | None = None  # the least and greatest value that make sense
    value: Any = None  # a value that every element should have
    batch: int = 1
    extent: int = 64  # for open sizes other than the batch
    like: Shape = ()  # a shape whose sizes to take where this one's are open
    encoding: str = ""  # for a string that holds a file: WAV, JPEG, PNG or BMP
    axes: tuple[str, ...] = ()  # the model's names for its open sizes; those of one name are equal

    def tensor(self, array: Array) -> Tensor:
        return Tensor(array.shape, array.dtype.name, quant=self.quant)

    def takes(self, shape: Shape, first_axis: int = 0) -> bool:
        """Whether the shape fits, from an axis on."""
        declared = shape if self.shape is None else self.shape
        pairs = zip(declared[first_axis:], shape[first_axis:], strict=False)
        return len(declared) == len(shape) and all(known in (None, size) for known, size in pairs)

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    @property
    def channel_axis(self) -> int | None:
        """Where the colours are, if this looks like a batch of pictures or like one picture."""
        shape = self.shape or ()
        axes = (len(shape) - 1, len(shape) - 3) if len(shape) in (3, 4) else ()
        known = [axis for axis in axes if (shape[axis] or math.inf) <= _MAX_CHANNELS]
        return next(iter(known or [axis for axis in axes if shape[axis] is None]), None)

    def __str__(self) -> str:
        return "any shape" if self.shape is None else _spell(self.shape)


@dataclass
class Feed:
    arrays: dict[str, Array] = field(default_factory=dict)  # by slot name
    notes: list[str] = field(default_factory=list)  # what was assumed

    def logged(self) -> dict[str, Array]:
        for note in self.notes:
            logging.getLogger(__name__).info(note)
        return self.arrays


def _spell(shape: Sequence[int | None]) -> str:
    return "x".join("?" if size is None else str(size) for size in shape) or "scalar"


def as_mask(slot: Slot) -> Slot:
    """An attention mask gets ones."""
    name = slot.name.lower()
    return replace(slot, value=1) if "mask" in name and (not slot.is_float or "attention" in name) else slot


def split(item: str) -> tuple[str, str]:
    """The name, which may be left out, and the rest."""
    name, equals, text = item.partition("=")
    if not equals or (_file(item) and not _file(text)):
        return "", item
    return name.strip(), text.strip()


def _file(text: str) -> Path | None:
    try:
        path = Path(text).expanduser()
        return path if path.is_file() else None
    except (OSError, RuntimeError, ValueError):  # too long for a path, an unknown user, a zero byte
        return None


def files_named(inputs: Sequence[str]) -> list[Path]:
    return [path for item in inputs if (path := _file(split(item)[1]))]


def find_slot(slots: Sequence[Slot], name: str) -> Slot | None:
    bare = name.removesuffix(":0")
    exact = (slot for slot in slots if slot.name == name)
    loose = (slot for slot in slots if bare in [known.removesuffix(":0") for known in (slot.name, *slot.aliases)])
    return next(exact, None) or next(loose, None)


def given(slots: Sequence[Slot], inputs: Sequence[str]) -> dict[str, str]:
    """Slot name to what the user wrote for it."""
    texts: dict[str, str] = {}
    listing = ", ".join(f"{slot.name} ({slot})" for slot in slots) or "none"
    for item in inputs:
        name, text = split(item)
        path, data = _file(text), [slot for slot in slots if slot.value is None]
        if name:
            names = [name]
        elif len(data) == 1:
            names = [data[0].name]
        elif path and media.kind_of(path) == "numpy" and "" not in (arrays := media.read_arrays(path)):
            names = list(arrays)
        else:
            raise KregError(f'--input "{item}": say which input, as in NAME={item}; the inputs are: {listing}')
        for name in names:
            if not (slot := find_slot(slots, name)):
                hint = suggestion(name, [slot.name for slot in slots])
                raise KregError(f'--input "{item}": the model has no input "{name}"{hint}; its inputs are: {listing}')
            if slot.name in texts:
                raise KregError(f'--input "{item}": {slot.name} is given twice')
            texts[slot.name] = text
    return texts


def feed(slots: Sequence[Slot], request: Request) -> Feed:
    """An array for every slot, of its type and of a shape that it takes."""
    texts, result = given(slots, request.inputs), Feed()
    for slot in slots:
        if slot.name in texts:
            try:
                result.arrays[slot.name] = _from_text(slot, texts[slot.name], request.batch, result.notes)
            except KregError as error:
                raise KregError(f"--input {slot.name}={texts[slot.name]}: {error}") from None
    for slot in slots:
        if slot.name not in texts:
            shape = _open_sizes(slot, request.batch, list(result.arrays.values()))
            shape = _agreeing(slot, shape, [(each, result.arrays.get(each.name)) for each in slots])
            result.arrays[slot.name] = _made_up(slot, shape, result.notes)
    result.arrays = {slot.name: result.arrays[slot.name] for slot in slots}
    batches = {array.shape[0] for array in result.arrays.values() if array.ndim}
    if request.batch and batches and request.batch not in batches:
        raise KregError(
            f"{request.model}: its inputs have the fixed batch size {max(batches)}, so --batch {request.batch} "
            "cannot apply; leave out --batch, or export the model with an open batch size"
        )
    return result


def _open_sizes(slot: Slot, batch: int | None, others: Sequence[Array]) -> Shape:
    """Open sizes follow an input of the same rank, so that ids and their mask agree."""
    if slot.shape is None:
        if slot.value is not None or slot.dtype == "string":
            return ()
        if slot.like:
            return (batch or slot.like[0], *slot.like[1:])
        raise KregError(
            f"the model does not say what shape {slot.name} has; add --input {slot.name}=FILE or =1x64x64x3"
        )
    if not slot.shape:
        return ()
    sizes = [slot.batch, *[slot.extent] * (len(slot.shape) - 1)]
    if len(slot.shape) == 3 and slot.shape[:2] == (None, None) and slot.shape[2] == 3:
        sizes[0] = slot.extent  # one picture, with no batch axis
    if len(slot.shape) == 4 and slot.channel_axis is not None:
        sizes[slot.channel_axis] = 3
    for other in reversed(others):
        if other.ndim == len(slot.shape):
            sizes = list(other.shape)
        elif other.ndim > 1:
            sizes[0] = other.shape[0]
    sizes = list(slot.like) or sizes
    sizes[0] = batch or sizes[0]
    return tuple(assumed if known is None else known for known, assumed in zip(slot.shape, sizes, strict=False))


def _agreeing(slot: Slot, shape: Shape, others: Sequence[tuple[Slot, Array | None]]) -> Shape:
    """Open sizes that the model gives one name are equal."""
    sizes = dict(reversed(list(zip(slot.axes, shape, strict=False))))
    for other, array in others:
        sizes |= {} if array is None else dict(zip(other.axes, array.shape, strict=False))
    names = slot.axes or [""] * len(shape)
    return tuple(sizes[name] if name else size for name, size in zip(names, shape, strict=True))


def _span(slot: Slot, is_picture: bool) -> tuple[float, float]:
    if slot.span:
        return slot.span
    if slot.is_float:
        return (0, 1) if is_picture else (-1, 1)
    if slot.quant or slot.dtype in ("int8", "uint8"):
        return max(np.iinfo(slot.dtype).min, -(2**15)), min(np.iinfo(slot.dtype).max, 2**15 - 1)
    return (0, 255) if is_picture and slot.dtype != "bool" else (0, 1)  # the only safe indices into an unknown table


def _made_up(slot: Slot, shape: Shape, notes: list[str]) -> Array:
    if math.prod(shape) >= _MAX_ELEMENTS:
        raise KregError(
            f"{slot.name} would have {math.prod(shape):,} elements, which is too many; give a smaller shape"
        )
    rng = np.random.default_rng(seed_of("input", slot.name))
    about = f"{slot.name}: assumed {_spell(shape)} {slot.dtype}"
    if slot.value is not None:
        notes.append(f"{slot.name}: assumed {str(slot.value).lower()}")
        return np.full(shape, slot.value, numpy_dtype(slot.dtype))
    if slot.dtype == "string":
        if not slot.encoding:
            raise KregError(f"{slot.name} is a string, which cannot be made up; add --input {slot.name}=FILE")
        notes.append(f"{slot.name}: assumed a made-up {slot.encoding} file")
        sound = slot.encoding == "WAV"
        data = synthetic.sound_file(rng) if sound else synthetic.image_file(rng, slot.extent, slot.encoding)
        return _strings(data, shape)
    axis = replace(slot, shape=shape).channel_axis if len(shape) == 4 and min(shape) else None
    low, high = _span(slot, axis is not None)
    values: Array
    if axis is not None:
        batch, height, width = (size for index, size in enumerate(shape) if index != axis)
        values = np.moveaxis(synthetic.picture(rng, (batch, height, width, shape[axis])), 3, axis) * (high - low) + low
    else:
        values = rng.uniform(low, high, shape) if slot.is_float else rng.integers(int(low), int(high) + 1, shape)
    notes.append(f"{about}, {'seeded values' if axis is None else 'a made-up picture'} from {low:g} to {high:g}")
    return np.asarray(values if slot.is_float else np.rint(values), numpy_dtype(slot.dtype), order="C")


def _strings(data: bytes, shape: Shape) -> Array:
    array = np.empty(shape, object)
    array.fill(data)  # np.full would drop trailing zero bytes
    return array


def _from_text(slot: Slot, text: str, batch: int | None, notes: list[str]) -> Array:
    path = _file(text)
    if slot.dtype == "string":
        return _strings(path.read_bytes() if path else text.encode(), _open_sizes(slot, batch, []))
    if path:
        return _fitted(slot, _from_file(slot, path, notes), batch, notes)
    if shape := _as_shape(slot, text):
        shape = _fitted_shape(slot, shape)
        if min(shape) < 1:
            raise KregError("sizes must be positive")
        rebatched = batch and (slot.shape is None or slot.shape[0] is None)
        return _made_up(slot, (batch, *shape[1:]) if batch and rebatched else shape, notes)
    try:
        value = np.array(json.loads(text.lower() if "," not in text or text[0] == "[" else f"[{text}]"))
    except (ValueError, RecursionError):
        raise KregError("no such file; nor is it a shape such as 1x32x32x3, or a value such as 0.5 or [1,2]") from None
    value = _converted(slot, value)
    if value.ndim == 0:
        return np.full(_open_sizes(replace(slot, value=value), batch, []), value)
    return _fitted(slot, value, batch, notes)


def _as_shape(slot: Slot, text: str) -> Shape | None:
    """With commas, the text is a list of values where the input has room for just that many."""
    if not (match := _SHAPE.fullmatch(text)):
        return None
    sizes = tuple(map(int, re.findall(r"\d+", match[1])))
    if "x" in text or text.rstrip(")").endswith(","):
        return sizes
    if slot.shape is None:
        return None if len(sizes) == 1 or text.startswith("[") else sizes
    is_row = len(slot.shape) < 2 or (len(slot.shape) == 2 and (len(sizes) != 2 or slot.shape[1] == 2 != sizes[1]))
    return None if len(sizes) == 1 or is_row else sizes


def _from_file(slot: Slot, path: Path, notes: list[str]) -> Array:
    kind = media.kind_of(path)
    if kind == "numpy":
        arrays = media.read_arrays(path)
        names = [name for name in arrays if len(arrays) == 1 or find_slot([slot], name)]
        if not names:
            raise KregError(f'has no array named "{slot.name}", only {", ".join(arrays)}')
        return _converted(slot, arrays[names[0]])
    return _sound(slot, path, notes) if kind == "wav" else _image(slot, path, notes)


def _image(slot: Slot, path: Path, notes: list[str]) -> Array:
    shape = slot.shape or (None,) * 4
    axis = replace(slot, shape=shape).channel_axis
    if axis is None:
        media.read_image(path, 1, 1, 1)  # a file that is no picture either gets that said first
        raise KregError(f"is a picture, but the input is {slot}; give an .npy file")
    axis -= len(shape) - 3
    height, width = (size for index, size in enumerate(shape[-3:]) if index != axis)
    pixels = np.moveaxis(media.read_image(path, height, width, shape[-3:][axis]), 2, axis)
    low, high = _span(slot, is_picture=True)
    notes.append(f"{slot.name}: {path.name} read as {_spell(pixels.shape)}, with pixels from {low:g} to {high:g}")
    values = pixels * ((high - low) / 255) + low
    values = (values if slot.is_float else np.rint(values)).astype(numpy_dtype(slot.dtype))
    return values[None] if len(shape) == 4 else values


def _sound(slot: Slot, path: Path, notes: list[str]) -> Array:
    samples = media.read_wav(path).mean(axis=1)
    shape = slot.shape or (None, None)
    long_axes = [index for index, size in enumerate(shape) if (size or 1) > 1]
    open_axes = [index for index, size in enumerate(shape) if size is None]
    if len(long_axes) > 1 or not (long_axes or open_axes):
        raise KregError(f"is sound, but the input is {slot}; compute the model's features and give an .npy file")
    axis = (long_axes or open_axes)[-1]
    length = shape[axis] or len(samples)
    if length != len(samples):
        notes.append(f"{slot.name}: {path.name} has {len(samples)} samples, cut or padded to {length}")
    samples = np.pad(samples[:length], (0, max(length - len(samples), 0)))
    if not slot.is_float and not slot.quant:
        samples = np.rint(samples * min(np.iinfo(slot.dtype).max, 32767))
    return _converted(slot, samples.reshape([length if index == axis else 1 for index in range(len(shape))]))


def _converted(slot: Slot, array: Array) -> Array:
    """Changes the type only where no value is lost; real numbers for a quantised input are quantised."""
    if array.dtype.kind not in "biuf":
        raise KregError(f"holds {array.dtype} values, but the input is {slot.dtype}")
    dtype = numpy_dtype(slot.dtype)
    if slot.quant and array.dtype.kind == "f" and not slot.is_float:
        steps = np.rint(np.nan_to_num(array) / slot.quant.scale[0]) + slot.quant.zero_point[0]
        return np.asarray(np.clip(steps, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    if not slot.is_float and not np.array_equal(converted, array):
        raise KregError(f"has values that the input's type, {slot.dtype}, cannot hold")
    return converted


def _fitted_shape(slot: Slot, shape: Shape) -> Shape:
    """Adds a missing batch axis or single channel."""
    if slot.shape is None:
        return shape
    for candidate in (shape, (1, *shape), (*shape, 1), (1, *shape, 1)):
        pairs = zip(slot.shape, candidate, strict=False)
        if len(candidate) == len(slot.shape) and all(known in (None, size) for known, size in pairs):
            return candidate
    raise KregError(f"has the shape {_spell(shape)}, but the input is {slot}")


def _fitted(slot: Slot, array: Array, batch: int | None, notes: list[str]) -> Array:
    """Repeats or cuts the examples to fill the batch."""
    if not array.size:
        if slot.shape is None or not slot.takes(array.shape):
            raise KregError("holds no values")
        return array
    if slot.shape is None or len(slot.shape) < 2:
        return array.reshape(_fitted_shape(slot, array.shape))
    try:
        array = array.reshape(_fitted_shape(replace(slot, shape=(None, *slot.shape[1:])), array.shape))
    except KregError:
        raise KregError(f"has the shape {_spell(array.shape)}, but the input is {slot}") from None
    wanted = slot.shape[0] or batch or (slot.batch if slot.batch > 1 else len(array))
    if wanted != len(array):
        notes.append(f"{slot.name}: {len(array)} examples {'cut' if wanted < len(array) else 'repeated'} to {wanted}")
    return np.ascontiguousarray(array[np.arange(wanted) % len(array)])
