"""Seeded stand-ins for inputs that the user does not give."""

import io
import wave

import numpy as np

from kreg.core.case import Array
from kreg.core.problem import Shape


def picture(rng: np.random.Generator, shape: Shape) -> Array:
    """Patches at every scale, from 0 to 1, as batch x height x width x channels.

    A trained network's first layers average white noise away, which would leave the later ones nearly constant.
    """
    batch, height, width, channels = shape
    total = np.zeros(shape, np.float32)
    for level in range(max(height, width, 2).bit_length()):
        rows, columns = np.arange(height) >> level, np.arange(width) >> level
        cells = (batch, (height >> level) + 1, (width >> level) + 1)
        patches = rng.standard_normal((*cells, 1), np.float32) + 0.5 * rng.standard_normal((*cells, channels))
        total += patches[:, rows][:, :, columns]
    if total.size < 2:
        return rng.random(shape)
    return (total - total.min()) / np.ptp(total)


def sound_file(rng: np.random.Generator, rate: int = 16000) -> bytes:
    """One second of a rising tone in noise, as a 16-bit WAV file."""
    time = np.arange(rate) / rate
    samples = 0.4 * np.sin(2 * np.pi * (200 + 900 * time) * time) * np.hanning(rate) + rng.normal(0, 0.02, rate)
    with io.BytesIO() as buffer:
        with wave.open(buffer, "wb") as file:
            file.setparams((1, 2, rate, 0, "NONE", ""))
            file.writeframes((samples * 32767).astype("<i2").tobytes())
        return buffer.getvalue()


def image_file(rng: np.random.Generator, side: int, encoding: str) -> bytes:
    from PIL import Image

    with io.BytesIO() as buffer:
        Image.fromarray((picture(rng, (1, side, side, 3))[0] * 255).astype(np.uint8)).save(buffer, encoding)
        return buffer.getvalue()
