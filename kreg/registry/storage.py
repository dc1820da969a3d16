"""A kernel's `layouts`: how each of a problem's tensors is stored, and whether a device can store it so."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kreg.core.device import Device
from kreg.core.errors import KregError, suggestion
from kreg.core.expr import Expr
from kreg.core.layout import Layout, parse_layout
from kreg.core.plan import CHANNEL_TYPES
from kreg.core.problem import Config, Problem, Tensor

DENSE = "dense"
EVERY_ACTIVATION = "*"  # the outputs, and the inputs of their rank that are not constant


def find_layout(text: str, known: Mapping[str, Layout], where: str) -> Layout | None:
    """From a name or an order. None means dense."""
    if "->" in text:
        return parse_layout(text, where)
    if text != DENSE and text not in known:
        hint = suggestion(text, known) or f"; declare [layout.{text}], or use one of {', '.join(known)}"
        raise KregError(f'{where}: no layout is named "{text}"{hint}')
    return known.get(text)


class Storage:
    """`named` maps a tensor to a layout, to a tunable whose values are layouts, or to `@` and such an attribute."""

    def __init__(
        self, named: Mapping[str, str], tunables: Mapping[str, Sequence[Any]], known: Mapping[str, Layout], where: str
    ) -> None:
        self.named, self.where = named, f"{where}.layouts"
        self.tunables = {name: tunables[name] for name in named.values() if name in tunables}
        self.known = known
        self.attrs = [value[1:] for value in named.values() if value.startswith("@")]
        self.layouts: dict[str, Layout] = {}
        for tensor, value in named.items():
            for text in map(str, () if value.startswith("@") else self.tunables.get(value, [value])):
                if layout := find_layout(text, known, f"{self.where}.{tensor}"):
                    self.layouts[text] = layout

    def __bool__(self) -> bool:
        return bool(self.named)

    @property
    def needs_images(self) -> bool:
        """Whatever the configuration."""
        return all(
            any((layout := self.layout(name, config)) and layout.image_rank for name in self.named)
            for config in self.choices()
        )

    def choices(self) -> Iterator[Config]:
        """Every setting of the tunables that name layouts."""
        for values in itertools.product(*self.tunables.values()):
            yield dict(zip(self.tunables, values, strict=True))

    def layout(self, name: str, config: Config, problem: Problem | None = None) -> Layout | None:
        value = self.named.get(name, DENSE)
        if problem and value.startswith("@"):
            return find_layout(str(problem.attrs[value[1:]]), self.known, f"{problem.op}: {value[1:]}")
        return self.layouts.get(config[value] if value in self.tunables else value)

    def of(self, problem: Problem, config: Config) -> dict[str, Layout]:
        """The layouts of the tensors that are not dense."""
        keys = {name: self._key(problem, name) for name in problem.tensors} if self else {}
        return {name: layout for name, key in keys.items() if key and (layout := self.layout(key, config, problem))}

    def _key(self, problem: Problem, name: str) -> str | None:
        first, output = next(iter(problem.outputs.items()))
        tensor = problem.tensors[name]
        like_output = tensor.rank == output.rank and not tensor.const
        if any(name in step.operands for step in problem.epilogue) and name not in self.named:
            return self._key(problem, first) if like_output else None
        stem = name.rstrip("0123456789")  # a list x has x0, x1, ...
        keys = [name, *[stem] * (f"{stem}0" in problem.tensors), *[EVERY_ACTIVATION] * like_output]
        return next((key for key in keys if key in self.named), None)

    def misfit(self, problem: Problem, config: Config, device: Device) -> str | None:
        """Why the problem's tensors cannot be stored as this configuration has them."""
        layouts = self.of(problem, config)
        causes = (misfit(name, problem.tensors[name], layout, device) for name, layout in layouts.items())
        images = [name for name, layout in layouts.items() if layout.image_rank]
        read = sum(name in problem.inputs for name in images)
        if cause := next(filter(None, causes), None):
            return cause
        if read > device.max_read_images or len(images) - read > device.max_write_images:
            limits = f"{device.max_read_images} and write {device.max_write_images}"
            return f"it reads {read} images and writes {len(images) - read}; the device can read {limits}"
        return None

    def refusal(self, problem: Problem, device: Device) -> str | None:
        """Why no configuration can store them."""
        causes = [self.misfit(problem, config, device) for config in self.choices()]
        return causes[0] if all(causes) else None


def misfit(name: str, tensor: Tensor, layout: Layout, device: Device) -> str | None:
    if tensor.rank != len(layout.axes):
        return f'{name} has {tensor.rank} axes, and its layout "{layout.order}" is for {len(layout.axes)}'
    if layout.size(tensor.shape) >= 2**31:
        return f"{name} would have {layout.size(tensor.shape):,} elements with its padding, outside 32-bit indexing"
    if not layout.image_rank:
        return None
    if not device.images:
        return "it needs images, and the device has none"
    if tensor.dtype not in CHANNEL_TYPES:
        return f"{name} is {tensor.dtype}, which an image cannot hold"
    pixels = layout.pixels(tensor.shape)
    limits = (device.max_image_width, device.max_image_height) if layout.image_rank == 2 else (device.max_image_buffer,)
    if not all(0 < extent <= limit for extent, limit in zip(pixels, limits, strict=True)):
        size, most = (" x ".join(map(str, extents)) for extents in (pixels, limits))
        return f"{name} would be an image of {size} pixels; the device's image limit is {most}, and none can be empty"
    return None


class Storable(Expr):
    """A rule that joins a kernel's `require`: the configuration's layouts fit the problem and the device."""

    def __init__(self, storage: Storage) -> None:
        super().__init__(f"storable({', '.join(['problem', 'device', *storage.tunables])})", storage.where)
        self._storage = storage
        self.text += f"  # {storage.named} {[layout.order for layout in storage.layouts.values()]}"

    def __call__(self, scope: Mapping[str, Any]) -> bool:
        return not self._storage.misfit(scope["problem"], scope, scope["device"])
