"""Slice, StridedSlice and its gradient."""

from collections.abc import Sequence
from types import EllipsisType
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError
from kreg.core.expr import cdiv
from kreg.core.problem import Shape, Tensor
from kreg.core.sample import Picker, Sample
from kreg.core.size import Size

from .axes import integers, pick_shape
from .moves import Move, dense, gathered, loops_over
from .padding import filled

Index = tuple[int | slice | EllipsisType | None, ...]
_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


def _python_index(names: dict[str, Any]) -> Index:
    """The subscript that the masks encode. Where several are set for one entry, the first below wins."""
    begin = integers(names["begin"], "begin")
    end, strides = (integers(names[name], name, len(begin)) for name in ("end", "strides"))
    index: list[Any] = []
    for entry, (first, last, step) in enumerate(zip(begin, end, strides, strict=True)):
        open_begin, open_end, ellipsis, new_axis, shrink = (names[mask] >> entry & 1 for mask in _MASKS)
        if ellipsis or new_axis:
            index.append(... if ellipsis else None)
        elif step == 0 or (shrink and step < 0):
            raise KregError(f"strides[{entry}] is {step}; it cannot be 0, nor negative on an axis that shrinks")
        else:
            index.append(first if shrink else slice(None if open_begin else first, None if open_end else last, step))
    if index.count(...) > 1:
        raise KregError("ellipsis_mask can have one bit set at most")
    return tuple(index) if ... in index else (*index, ...)


def _taken(item: slice, extent: int) -> tuple[int, int, int]:
    """The first position, the count and the step, by Python's rules. Unlike `range`, it takes open sizes."""
    step = 1 if item.step is None else item.step
    low, high = (0, extent) if step > 0 else (-1, extent - 1)

    def place(bound: int | None, default: int) -> int:
        return default if bound is None else max(bound + extent, low) if bound < 0 else min(bound, high)

    first, stop = place(item.start, low if step > 0 else high), place(item.stop, high if step > 0 else low)
    return first, cdiv(max(stop - first if step > 0 else first - stop, 0), abs(step)), step


def _region(shape: Shape, index: Index) -> tuple[Shape, list[int], int]:
    """The shape, strides and first offset of what a subscript selects."""
    skipped = len(shape) - sum(isinstance(item, int | Size | slice) for item in index)
    if skipped < 0:
        raise KregError(f"the slice has more entries than the shape {list(shape)} has axes")
    at = index.index(...)
    axes = iter(zip(shape, dense(shape), strict=True))
    extents, steps, start = [], [], 0
    for item in (*index[:at], *[slice(None)] * skipped, *index[at + 1 :]):
        extent, stride = (1, 0) if item is None else next(axes)
        if isinstance(item, int | Size):
            if not -extent <= item < extent:
                raise KregError(f"the index {item} is outside an axis of {extent}")
            start += (item + extent if item < 0 else item) * stride
            continue
        first, count, step = _taken(item, extent) if isinstance(item, slice) else (0, 1, 1)
        extents.append(count)
        steps.append(step * stride)
        start += first * stride
    return tuple(extents), steps, start


def _sliced(x: Tensor, index: Index) -> dict[str, Any]:
    extents, steps, start = _region(x.shape, index)
    return {"y": extents, "index": index, "moves": gathered(extents, steps, start)}


def slice_shape(x: Tensor, begin: Sequence[int], size: Sequence[int]) -> dict[str, Any]:
    index = []
    entries = zip(integers(begin, "begin", x.rank, least=0), integers(size, "size", x.rank, least=-1), strict=True)
    for extent, (first, count) in zip(x.shape, entries, strict=True):
        if first + max(count, 0) > extent:
            raise KregError(f"begin {list(begin)} and size {list(size)} reach outside {x}")
        index.append(slice(first, extent if count < 0 else first + count))
    return _sliced(x, (*index, ...))


def strided_shape(**names: Any) -> dict[str, Any]:
    return _sliced(names["x"], _python_index(names))


def reference(x: Array, index: Index) -> Array:
    return x[index]


def gradient_shape(**names: Any) -> dict[str, Any]:
    shape, index = integers(names["shape"], "shape", least=0), _python_index(names)
    extents, steps, start = _region(shape, index)
    if names["dy"].shape != extents:
        raise KregError(f"dy is {names['dy']}, and the slice has the shape {list(extents)}")
    scatter = Move.of("dy", "y", loops_over(extents, dense(extents), steps), write_start=start)
    return {"y": shape, "index": index, "moves": [*filled(shape)["moves"], scatter]}


def gradient(dy: Array, y: Tensor, index: Index) -> Array:
    result = np.zeros(y.shape, dy.dtype)
    result[index] = dy
    return result


def slice_samples(pick: Picker) -> Sample:
    kept = pick_shape(pick)
    margins = [pick.choice(f"margin{axis}", [(0, 0), (1, 0), (4, 4), (0, 3)]) for axis in range(len(kept))]
    to_end = pick.choice("to_end", [False, True])
    size = [-1 if to_end and not after else extent for extent, (_, after) in zip(kept, margins, strict=True)]
    x = tuple(extent + sum(margin) for extent, margin in zip(kept, margins, strict=True))
    return Sample({"x": x}, {"begin": [before for before, _ in margins], "size": size})


def _pick_subscript(pick: Picker) -> tuple[Shape, dict[str, Any]]:
    shape = tuple(extent + 1 for extent in pick_shape(pick, (2, 1, 3, 4)))
    # Begin, end, stride and the masks that are set.
    kinds: list[tuple[int, int, int, tuple[str, ...]]] = [
        (5, 0, 1, ("begin_mask", "end_mask")),
        (1, 10_000, 1, ()),
        (0, -1, 2, ()),
        (0, 0, -1, ("begin_mask", "end_mask")),
        (-2, -10_000, -3, ()),
        (-1, 0, 1, ("shrink_axis_mask",)),
    ]
    entries = [pick.choice(f"entry{axis}", kinds) for axis in range(len(shape))]
    form = pick.choice("form", ["whole", "short", "ellipsis", "new_axis"])
    if form == "ellipsis":
        entries[:-1] = [(0, 0, 1, ("ellipsis_mask",))]
    elif form == "new_axis":
        entries.insert(1, (0, 0, 1, ("new_axis_mask",)))
    elif form == "short":
        del entries[1:]
    begin, end, strides, flags = zip(*entries, strict=True)
    masks = {mask: sum(1 << entry for entry, names in enumerate(flags) if mask in names) for mask in _MASKS}
    return shape, {"begin": begin, "end": end, "strides": strides} | masks


def strided_samples(pick: Picker) -> Sample:
    shape, attrs = _pick_subscript(pick)
    return Sample({"x": shape}, attrs)


def gradient_samples(pick: Picker) -> Sample:
    shape, attrs = _pick_subscript(pick)
    return Sample({"dy": _region(shape, _python_index(attrs))[0]}, attrs | {"shape": shape})
