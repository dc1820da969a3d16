"""The files that `--input` takes: NumPy arrays, images and sound."""

import io
import re
import wave
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.files import write_atomically

_DAMAGE = (OSError, ValueError, EOFError, SyntaxError, zipfile.BadZipFile, zlib.error)


def kind_of(path: Path) -> str:
    """One of "numpy", "wav" and "image", by the file's first bytes."""
    try:
        with path.open("rb") as file:
            head = file.read(12)
    except OSError as error:
        raise KregError(f"{path}: cannot be read: {error.strerror}") from None
    if head.startswith((b"\x93NUMPY", b"PK")) or path.suffix.lower() in (".npy", ".npz"):
        return "numpy"
    return "wav" if head[8:] == b"WAVE" or path.suffix.lower() == ".wav" else "image"


def read_arrays(path: Path) -> dict[str, Array]:
    """The arrays of an .npz by name, or the one array of an .npy under ""."""
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            arrays = {"": loaded}
        else:
            with loaded:
                arrays = {name: np.asarray(loaded[name]) for name in loaded.files}
    except _DAMAGE as error:
        cause = "it is damaged, or holds Python objects" if isinstance(error, ValueError) else error
        raise KregError(f"{path}: not a readable NumPy file ({cause}); save plain arrays with numpy.save") from None
    if not arrays:
        raise KregError(f"{path}: holds no array")
    return arrays


def read_image(path: Path, height: int | None, width: int | None, channels: int | None) -> Array:
    """Height x width x channels, from 0 to 255. None keeps the file's own extent."""
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
        if image.mode.startswith(("I", "F")):  # Pillow would clip deep images, not scale them
            deep = np.asarray(image, np.float64)
            image = Image.fromarray(np.clip(deep * 255 / (deep.max() or 1), 0, 255).round().astype(np.uint8))
        channels = channels or (1 if image.mode in ("1", "L") else 3)
        image = image.convert({1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}[channels])
        image = image.resize((width or image.width, height or image.height), Image.Resampling.BILINEAR)
    except (*_DAMAGE, Image.DecompressionBombError) as error:
        raise KregError(f"{path}: not a readable .npy, .npz, image or WAV file ({error})") from None
    return np.asarray(image).reshape(image.height, image.width, channels)


def read_wav(path: Path) -> Array:
    """Frames x channels, from -1 to 1."""
    try:
        with wave.open(str(path)) as file:
            width, channels = file.getsampwidth(), file.getnchannels()
            data = file.readframes(file.getnframes())
        whole = len(data) - len(data) % (width * channels)
        samples = np.frombuffer(data[:whole], np.uint8).reshape(-1, width)
        if not samples.size or width > 4:
            raise ValueError("it has no samples of up to 32 bits")
    except (*_DAMAGE, RuntimeError, wave.Error) as error:
        raise KregError(f"{path}: not a readable WAV file ({error or 'it is cut short'}); save it as PCM") from None
    widened = np.zeros((len(samples), 4), np.uint8)
    widened[:, 4 - width :] = samples ^ 0x80 if width == 1 else samples  # only 8-bit samples are unsigned
    return (widened.view("<i4") / 2**31).astype(np.float32).reshape(-1, channels)


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """As an .npz, under any names. One that would be a path outside the archive has its dots and slashes replaced."""
    with io.BytesIO() as buffer:
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, array in arrays.items():
                member = re.sub(r"^/|(?:^|(?<=/))\.\.(?=/|$)|\\|\0", "_", name)
                while f"{member}.npy" in archive.namelist() or (member != name and member in arrays):
                    member += "_"
                with archive.open(f"{member}.npy", "w", force_zip64=True) as file:
                    np.save(file, array.astype(np.float32) if array.dtype.name == "bfloat16" else array)
        write_atomically(path, buffer.getvalue())
