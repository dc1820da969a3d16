"""ResNet-50 v1.5 with seeded weights, described once for every library."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from kreg.core.case import Array

EPSILON = 1e-5
SIZE = 224
_STAGES = ((64, 3), (128, 4), (256, 6), (512, 3))  # width and number of blocks


@dataclass(frozen=True, eq=False)
class Conv:
    """A convolution with batch norm. The filter is HWIO, and every side is padded by half of it."""

    name: str
    filter: Array
    stride: int
    scale: Array
    offset: Array
    mean: Array
    variance: Array

    @property
    def pad(self) -> int:
        return self.filter.shape[0] // 2

    def folded(self) -> tuple[Array, Array]:
        gain = self.scale / np.sqrt(self.variance + np.float32(EPSILON))
        return self.filter * gain, self.offset - self.mean * gain


class Library(Protocol):
    def conv(self, x: Any, conv: Conv, relu: bool, residual: Any = None) -> Any: ...

    def pool(self, x: Any) -> Any:
        """3x3 max pooling at stride 2, padded by 1."""

    def classify(self, x: Any, weights: Array, bias: Array) -> Any:
        """The mean over height and width, through a dense layer."""


class ResNet50:
    """He-scaled filters, and a small gain at the end of each block, keep activations near 1 at every depth."""

    def __init__(self) -> None:
        self._rng = np.random.default_rng(50)
        self.stem = self._conv("stem", 7, 3, 64, 2)
        self.blocks: list[tuple[Conv | None, Conv, Conv, Conv]] = []
        channels = 64
        for stage, (width, count) in enumerate(_STAGES, 1):
            for block in range(count):
                name, stride = f"stage{stage}/block{block + 1}", 2 if stage > 1 and not block else 1
                shortcut = None if block else self._conv(f"{name}/shortcut", 1, channels, 4 * width, stride, 0.7)
                reduce = self._conv(f"{name}/reduce", 1, channels, width, 1)
                spatial = self._conv(f"{name}/spatial", 3, width, width, stride)
                self.blocks.append(
                    (shortcut, reduce, spatial, self._conv(f"{name}/expand", 1, width, 4 * width, 1, 0.25))
                )
                channels = 4 * width
        self.weights, self.bias = self._normal((channels, 1000), channels**-0.5), self._normal((1000,), 0.1)

    def _normal(self, shape: tuple[int, ...], deviation: float) -> Array:
        return self._rng.standard_normal(shape, np.float32) * np.float32(deviation)

    def _conv(self, name: str, size: int, inputs: int, outputs: int, stride: int, gain: float = 1.0) -> Conv:
        weights = self._normal((size, size, inputs, outputs), (2 / (size * size * inputs)) ** 0.5)
        scale, offset, mean, spread = (self._normal((outputs,), 0.1) for _ in range(4))
        return Conv(name, weights, stride, (1 + scale) * np.float32(gain), offset, mean, np.exp(spread))

    def __call__(self, library: Library, images: Any) -> Any:
        x = library.pool(library.conv(images, self.stem, relu=True))
        for shortcut, reduce, spatial, expand in self.blocks:
            residual = library.conv(x, shortcut, relu=False) if shortcut else x
            inner = library.conv(library.conv(x, reduce, relu=True), spatial, relu=True)
            x = library.conv(inner, expand, relu=True, residual=residual)
        return library.classify(x, self.weights, self.bias)
