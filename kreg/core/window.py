"""TensorFlow's sliding-window arithmetic."""

from collections.abc import Sequence
from dataclasses import dataclass

from kreg.core.errors import KregError


@dataclass(frozen=True)
class Window:
    """A window's walk along one spatial axis."""

    size: int
    taps: int
    stride: int
    dilation: int
    before: int  # padding
    after: int

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def out(self) -> int:
        return (self.size + self.before + self.after - self.span + self.stride) // self.stride

    @property
    def padded(self) -> bool:
        """Whether any tap falls outside the input."""
        return self.before > 0 or (self.out - 1) * self.stride + self.span > self.size


def window(size: int, taps: int, stride: int, dilation: int, padding: str, explicit: Sequence[int] = ()) -> Window:
    if min(taps, stride, dilation) < 1:
        raise KregError(f"window size, stride and dilation must be positive, not {taps}, {stride} and {dilation}")
    if padding == "SAME":
        total = max((-(-size // stride) - 1) * stride + (taps - 1) * dilation + 1 - size, 0)
        before, after = total // 2, total - total // 2
    elif padding == "VALID":
        before = after = 0
    elif padding == "EXPLICIT" and len(explicit) == 2 and min(explicit) >= 0:
        before, after = explicit
    elif padding == "EXPLICIT":
        raise KregError("EXPLICIT padding needs eight explicit_paddings, none negative")
    else:
        raise KregError(f'padding is "{padding}"; it must be SAME, VALID or EXPLICIT')
    result = Window(size, taps, stride, dilation, before, after)
    if result.out < 0:
        raise KregError(f"a window of {result.span} does not fit an input of {size + before + after}")
    return result
