"""Faster forms of C's functions, for the devices and result types on which they are accurate enough."""

from dataclasses import dataclass

from kreg.codegen.ctext import lane, vector
from kreg.core.device import Device

_LOGISTIC = "/ (1.0f + exp("  # nothing cancels in it, so approximations keep their relative accuracy

# A CPU's own exp is a call, around which every vector register is saved. This is within 3 units in the last place.
_INLINE_EXP = """x = x < -87.0f ? -87.0f : x;
x = x > 88.8f ? 88.8f : x;
// Adding 1.5 * 2^23 rounds to a whole number n, and leaves the exponent of 2^(n - 1) in the low bits.
const {ints} bits = as_{ints}(x * M_LOG2E_F + (12582912.0f + 126.0f));
const {floats} n = convert_{floats}(bits - (0x4b400000 + 126)), r = x - n * 0.693359375f + n * 2.12194442e-4f;
const {floats} high = 0.33335274f + r * (0.083796196f + r * 0.016580567f);
const {floats} twice = 2.0f + r * (1.9999994f + r * (0.99998295f + r * high));
return twice * as_{floats}(bits << 23);"""


@dataclass(frozen=True)
class QuickMath:
    """For a kernel whose result is stored as `result`. Functions are defined in `helpers`."""

    helpers: dict[str, str]
    device: Device
    result: str

    @property
    def _approximates(self) -> bool:
        """NVIDIA's instructions are good to 18 bits or more, wherever a float16 can hold what they give."""
        return bool(self.device.sm) and self.result == "float16"

    def exp(self, width: int) -> str:
        """The function's name. It may give 0 for results under 2^-125."""
        if self._approximates:
            return self._instruction("ex2", "x * M_LOG2E_F", width)
        if self.device.kind == "cpu" and width > 1:
            body = _INLINE_EXP.format(floats=vector("float", width), ints=vector("int", width))
            return self._define("inline_exp", width, body)
        return "exp"

    def rewrite(self, expr: str, width: int) -> str:
        if _LOGISTIC not in expr:
            return expr
        divide = f"* {self._instruction('rcp', 'x', width)}" if self._approximates else "/ "
        return expr.replace(_LOGISTIC, f"{divide}(1.0f + {self.exp(width)}(")

    def _instruction(self, name: str, operand: str, width: int) -> str:
        one = self._define(
            f"quick_{name}", 1, f'asm("{name}.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"({operand}));\nreturn x;'
        )
        lanes = ", ".join(f"{one}({lane('x', at, width)})" for at in range(width))
        return one if width == 1 else self._define(f"{one}_x", width, f"return (float{width})({lanes});")

    def _define(self, stem: str, width: int, body: str) -> str:
        name, floats = vector(stem, width), vector("float", width)
        self.helpers.setdefault(
            name, f"static inline __attribute__((always_inline)) {floats} {name}({floats} x) {{\n{body}\n}}"
        )
        return name
