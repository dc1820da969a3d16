"""Sums of products over labelled axes: what BatchMatMulV2 and Einsum both come to."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from kreg.codegen.ctext import strided_index
from kreg.core.errors import KregError
from kreg.core.problem import Shape, Tensor
from kreg.core.size import common_factor, example, same

from ..gemm.view import Gemm


@dataclass(frozen=True)
class Axis:
    """A label's extent, and its stride in each input and in the output: 0 where a tensor does not vary along it."""

    extent: int
    reads: Shape
    write: int


@dataclass(frozen=True)
class Stacked(Gemm):
    """Matrix products whose batch has several axes, which each tensor may order in its own way."""

    extents: Shape = ()
    a_steps: Shape | None = None  # None once A is restaged
    b_steps: Shape = ()
    y_steps: Shape = ()
    y_pitch: int = 0

    def restaged(self, channels: int) -> Gemm:
        staged: Any = super().restaged(channels)
        return replace(staged, a_steps=None)

    def batch_start(self, batch: str) -> str:
        if self.a_steps is None:
            return super().batch_start(batch)
        return f"{strided_index(batch, self.extents, self.a_steps)} + "

    def b_index(self, k: str, n: str, batch: str = "0") -> str:
        start = strided_index(batch, self.extents, self.b_steps)
        return f"{start} + ({k}) * {self.b_strides[0]} + ({n}) * {self.b_strides[1]}"

    def y_index(self, m: str, n: str, batch: str) -> str:
        return f"{strided_index(batch, self.extents, self.y_steps)} + ({m}) * {self.y_pitch} + {n}"


def describe(tensors: Mapping[str, Tensor], labels: Sequence[Sequence[object]], output: Sequence[object]) -> dict:
    """Named sizes. Integer labels stand for batch axes, which broadcast; others must agree in extent."""
    if len({tensor.dtype for tensor in tensors.values()}) > 1:
        raise KregError(f"its inputs must have one type, not {' and '.join(t.dtype for t in tensors.values())}")
    extents: dict[object, int] = {}
    reads: list[dict[object, int]] = [{} for _ in tensors]
    for tensor, own, strides in zip(tensors.values(), labels, reads, strict=True):
        for label, extent, stride in zip(own, tensor.shape, tensor.strides, strict=True):
            known = extents.setdefault(label, extent)
            if known != extent and not (isinstance(label, int) and 1 in (known, extent)):
                shapes = " and ".join(map(str, tensors.values()))
                raise KregError(f"the shapes {shapes} do not fit: one axis has both {known} and {extent} elements")
            extents[label] = extent if not same(known, extent) and known == 1 else known
            strides[label] = strides.get(label, 0) + (stride if extent != 1 else 0)
    y = Tensor(tuple(extents[label] for label in output))
    writes = dict(zip(output, y.strides, strict=True))

    def axes(chosen: Sequence[object]) -> list[Axis]:
        return _joined([Axis(extents[x], tuple(own.get(x, 0) for own in reads), writes.get(x, 0)) for x in chosen])

    kept, summed = axes(output), axes([label for label in extents if label not in writes])
    terms = math.prod(axis.extent for axis in summed)
    gemm = _as_gemm(list(tensors), kept, summed) if terms and y.size else None
    sizes = {"M": gemm.m, "N": gemm.n, "batches": gemm.batch} if gemm else {}
    return sizes | {"y": y.shape, "operands": tuple(tensors), "kept": kept, "summed": summed, "K": terms, "gemm": gemm}


def _joined(axes: Sequence[Axis]) -> list[Axis]:
    joined: list[Axis] = []
    for axis in axes:
        if axis.extent == 1:
            continue
        following = tuple(stride * axis.extent for stride in axis.reads), axis.write * axis.extent
        if joined and same((joined[-1].reads, joined[-1].write), following):
            axis = replace(axis, extent=joined.pop().extent * axis.extent)
        joined.append(axis)
    return joined


def _as_gemm(names: Sequence[str], kept: Sequence[Axis], summed: Sequence[Axis]) -> Gemm | None:
    """The output's last axis is n, the longest that only the other input has is m, and the rest make the batch."""
    if len(names) != 2 or len(summed) != 1 or not kept or all(kept[-1].reads) or not all(summed[0].reads):
        return None
    *batch, n = kept
    k = summed[0]
    a, b = (1, 0) if n.reads[0] else (0, 1)
    rows = [axis for axis in batch if not axis.reads[b]]
    m = max(rows, key=lambda axis: example(axis.extent), default=Axis(1, (k.extent, k.extent), 0))
    batch = [axis for axis in batch if axis is not m]
    extents = tuple(axis.extent for axis in batch)
    a_steps, b_steps = (tuple(axis.reads[side] for axis in batch) for side in (a, b))
    return Stacked(
        *(names[a], names[b], m.extent, k.extent, n.extent),
        pixel_stride=m.reads[a],
        channel_stride=k.reads[a],
        b_strides=(k.reads[b], n.reads[b]),
        batch=math.prod(extents),
        batch_strides=(common_factor(*a_steps), common_factor(*b_steps)),  # only their alignment is asked for
        extents=extents,
        a_steps=a_steps,
        b_steps=b_steps,
        y_steps=tuple(axis.write for axis in batch),
        y_pitch=m.write,
    )
