"""Pieces of OpenCL C for the kernels that are bound by memory."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from kreg.codegen.accessors import Accessor
from kreg.core.problem import Shape


def reshaped(accessor: Accessor, shape: Shape) -> Accessor:
    """The same buffer, seen in another shape."""
    return accessor._but(tensor=replace(accessor.tensor, shape=shape))


def widest(limit: int, extent: int) -> int:
    """The widest vector of at most `limit` elements that fits in `extent`."""
    return min(limit, 1 << max(extent, 1).bit_length() - 1)


def fold_lanes(ctype: str, name: str, value: str, width: int, combine: Callable[[str, str], str]) -> str:
    """Statements that declare `name` as the lanes of the vector `value`, combined by halves."""
    lines = []
    if width == 16:
        # Lane by lane, since Oclgrind takes a swizzle of the upper eight for uninitialised.
        upper = ", ".join(f"{value}.s{lane:x}" for lane in range(8, 16))
        lines.append(f"const {ctype}8 {name}_upper = ({ctype}8)({upper});")
        lines.append(f"const {ctype}8 {name}8 = {combine(f'{value}.lo', f'{name}_upper')};")
        value, width = f"{name}8", 8
    while width > 2:
        width //= 2
        lines.append(f"const {ctype}{width} {name}{width} = {combine(f'{value}.lo', f'{value}.hi')};")
        value = f"{name}{width}"
    return "\n".join([*lines, f"{ctype} {name} = {combine(f'{value}.lo', f'{value}.hi') if width == 2 else value};"])


def power_of_two(count: int) -> int:
    """The smallest one that is at least `count`."""
    return 1 << max(count - 1, 0).bit_length()


def tree(values: Sequence[str], combine: Callable[[str, str], str]) -> str:
    """Combines pairwise, which keeps the chain of dependent operations short."""
    half = len(values) // 2
    return combine(tree(values[:half], combine), tree(values[half:], combine)) if half else values[0]
