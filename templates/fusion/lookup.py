"""An embedding's rows by their indices, which count from the end if they are negative, as ONNX's do."""

import math
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.dtypes import FLOATS
from kreg.core.errors import KregError
from kreg.core.problem import Tensor
from kreg.core.sample import Picker, Sample
from kreg.graph.builder import Builder, Value

from .tracing import number


def shape(x: Tensor, indices: Tensor) -> dict[str, Any]:
    if not (x.rank and x.shape[0]) or indices.dtype not in ("int32", "int64"):
        raise KregError(f"needs a table with rows and int32 or int64 indices, not {x} and {indices.dtype}")
    return {"y": (*indices.shape, *x.shape[1:]), "entries": x.shape[0], "length": math.prod(x.shape[1:])}


def reference(x: Array, indices: Array, entries: int) -> Array:
    """An index outside the table gives zeros, as in GatherV2."""
    inside = (indices >= -entries) & (indices < entries)
    return np.where(inside.reshape(inside.shape + (1,) * (x.ndim - 1)), x[np.where(inside, indices, 0)], 0)


def samples(pick: Picker) -> Sample:
    indices = Tensor((2, pick.size("lookups", most=9)), pick.choice("type", ["int32", "int64"]))
    return Sample({"x": (pick.size("entries", most=20), pick.size("length")), "indices": indices})


def rewrite(g: Builder, result: Value, x: Value, indices: Value, extent: Value) -> Value | None:
    """Constant indices were wrapped as the graph was built, and Attention can read through such a GatherV2."""
    fits = x.dtype in FLOATS and x.size and result.attrs["axis"] % x.rank == 0 and number(extent) == x.shape[0]
    return g.Lookup(x, indices) if fits and not indices.const else None
