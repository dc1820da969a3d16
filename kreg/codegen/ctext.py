"""Small pieces of OpenCL C text."""

import math
import re
from collections.abc import Sequence

from kreg.core.problem import Shape
from kreg.core.size import Size, same


def vector(ctype: str, width: int) -> str:
    return ctype if width == 1 else f"{ctype}{width}"


def lane(value: str, index: int, width: int) -> str:
    return value if width == 1 else f"{value}.s{index:x}"


def literal(value: bool | int | float) -> str:
    if not isinstance(value, float):
        return str(value if isinstance(value, Size) else int(value))
    if math.isnan(value):
        return "NAN"
    return f"{'-' if value < 0 else ''}INFINITY" if math.isinf(value) else f"{value!r}f"


def unsigned(size: int) -> str:
    return f"(uint){size}" if isinstance(size, Size) else f"{size}u"


def grouped(text: object) -> str:
    """Parenthesised, unless it is a single word."""
    return str(text) if re.fullmatch(r"[\w.]+", str(text)) else f"({text})"


def may_exceed_one(size: int) -> bool:
    return isinstance(size, Size) or size > 1


def size_arguments(names: Sequence[str], code: str) -> dict[str, str]:
    """The parameters that a function needs for the open sizes in its code, and the arguments for them."""
    return {f"int {name}": name for name in names if re.search(rf"\b{name}\b", code)}


def strided_index(index: str, shape: Shape, strides: Sequence[int]) -> str:
    """Maps a flat index over `shape` to an offset under `strides`, with as few divisions as it can."""
    merged: list[tuple[int, int]] = []
    for extent, stride in zip(shape, strides, strict=True):
        if same(extent, 1):
            continue
        if merged and same(merged[-1][1], extent * stride):
            merged[-1] = (merged[-1][0] * extent, stride)
        else:
            merged.append((extent, stride))
    terms = []
    for axis, (extent, stride) in enumerate(merged):
        inner = math.prod(later for later, _ in merged[axis + 1 :])
        if not same(stride, 0):
            coordinate = grouped(index) + f" / {inner}" * may_exceed_one(inner) + f" % {extent}" * (axis > 0)
            terms.append(coordinate + f" * {stride}" * (not same(stride, 1)))
    return " + ".join(terms) or "0"


def without_comments(source: str) -> str:
    return re.sub(r"//.*|/\*(?s:.*?)\*/", "", source)


def tidy(source: str) -> str:
    """Indents by brace depth and drops surplus blank lines, which template control flow leaves behind."""
    lines: list[str] = []
    depth, previous = 0, ""
    for line in map(str.strip, source.splitlines()):
        if not line:
            if lines and lines[-1] and not depth:
                lines.append("")
            continue
        code = re.sub(r'"(?:\\.|[^"\\])*"|//.*', "", line).strip()
        continues = bool(previous) and previous[-1] not in ";{}" and not code.startswith(("{", "__kernel"))
        lines.append("    " * max(depth - code.startswith("}") + continues, 0) + line)
        depth += code.count("{") - code.count("}")
        if code and not code.startswith("#"):
            previous = code
    return "\n".join(lines).strip() + "\n"
