"""Relayout. Its reference is the identity, since a layout is no part of a tensor's value."""

from kreg.core.case import Array
from kreg.core.problem import Shape, Tensor
from kreg.core.sample import Picker, Sample

_PAIRS = [
    ("dense", "slices"),
    ("slices", "dense"),
    ("nc4hw4", "slices_in_rows"),
    ("filter_texels", "nc16hw16"),
    ("nchw", "n h w c -> n h/2 | c w/2 | h%2 w%2"),
    ("n h w c -> n h/2 | c w/2 | h%2 w%2", "n h w c -> c/3 n h w c%3"),
]


def shape(x: Tensor) -> Shape:
    return x.shape


def reference(x: Array) -> Array:
    return x


def samples(pick: Picker) -> Sample:
    source, target = pick.choice("layouts", _PAIRS)
    x = (
        pick.size("batch", most=3),
        pick.size("height", most=9),
        pick.size("width", most=18),
        pick.size("channels", 34),
    )
    return Sample({"x": x}, {"source": source, "target": target})
