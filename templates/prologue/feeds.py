"""Rows of a product's A that are computed as they are loaded. gemm/view.py has the interface."""

from dataclasses import dataclass
from typing import Any

from kreg.codegen.ctext import literal, vector
from kreg.core.window import Window

# As C for a scalar or a vector `v`. A NaN stays one.
ACTIVATIONS = {
    "none": "v",
    "relu": "v < 0.0f ? 0.0f : v",
    "relu6": "v < 0.0f ? 0.0f : v > 6.0f ? 6.0f : v",
    "hard_swish": "v * clamp(v * (1.0f / 6.0f) + 0.5f, 0.0f, 1.0f)",
}


def _call(sources: list[Any], width: int, place: dict[str, str], lines: list[str], activation: str) -> str:
    """`lines` leave the value in v. `place` maps the function's other parameters to their arguments."""
    floats, body = vector("float", width), "\n".join([*lines, f"return {ACTIVATIONS[activation]};"])
    parameters = ", ".join([*(source.parameter for source in sources), *place])
    name = sources[0].helper(f"__attribute__((always_inline)) {floats}", f"feed{width}", parameters, body)
    return f"{name}({', '.join([*map(str, sources), *place.values()])})"


@dataclass(frozen=True)
class ScaledFeed:
    """activation(norm(a) * scale + shift), where each `rows` rows of A have one row of the scale."""

    k: int
    rows: int
    norm: str
    epsilon: float
    activation: str
    work = 1

    def sources(self, plan: Any) -> list[Any]:
        return [plan.tensors[name] for name in ("a", "scale", "shift") if name in plan.tensors]

    def inverse_deviation(self, sum_of_squares: str) -> str:
        return f"rsqrt({sum_of_squares} * {literal(1 / self.k)} + {literal(float(self.epsilon))})"

    def load(self, plan: Any, m: str, k: str, width: int, aligned: bool, moments: str = "") -> str:
        a, scale, *shift = sources = self.sources(plan)
        at = f"(uint)m / {self.rows} * {self.k} + k" if scale.size > self.k else "k"
        lines = [f"{vector('float', width)} v = {a.load(f'm * {self.k} + k', width, aligned)};"]
        lines += ["v = (v - moments.x) * moments.y;"] * bool(moments)
        lines += [f"v = v * {' + '.join(one.load(at, width, aligned) for one in (scale, *shift))};"]
        place = {"int m": m, "int k": k} | ({"float2 moments": moments} if moments else {})
        return _call(sources, width, place, lines, self.activation)


@dataclass(frozen=True)
class DepthwiseFeed:
    """activation(depthwise convolution + bias)"""

    channels: int
    rows: Window
    cols: Window
    activation: str
    norm = "none"

    @property
    def work(self) -> int:
        return 2 * self.rows.taps * self.cols.taps

    def sources(self, plan: Any) -> list[Any]:
        return [plan.tensors[name] for name in ("x", "w", "bias")]

    def load(self, plan: Any, m: str, k: str, width: int, aligned: bool, moments: str = "") -> str:
        image, w, bias = sources = self.sources(plan)
        rows, cols, channels = self.rows, self.cols, self.channels
        lines = [
            f"const int top = (int)((uint)m / {cols.out} % {rows.out}) * {rows.stride} - {rows.before};",
            f"const int left = (int)((uint)m % {cols.out}) * {cols.stride} - {cols.before};",
            f"const int row = (int)((uint)m / {rows.out * cols.out}) * {rows.size} + top;",
            f"const int origin = (row * {cols.size} + left) * {channels} + k;",
            f"{vector('float', width)} v = {bias.load('k', width, aligned)};",
        ]
        for tap in range(rows.taps * cols.taps):
            down, across = tap // cols.taps * rows.dilation, tap % cols.taps * cols.dilation
            tests = [f"(uint)(top + {down}) < {rows.size}"] * rows.padded
            tests += [f"(uint)(left + {across}) < {cols.size}"] * cols.padded
            at = f"origin + {(down * cols.size + across) * channels}"
            value = image.load(at, width, aligned, " && ".join(tests) or None)
            lines.append(f"v += {value} * {w.load(f'k + {tap * channels}', width, aligned)};")
        return _call(sources, width, {"int m": m, "int k": k}, lines, self.activation)
