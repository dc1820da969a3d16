"""How each reduction combines values, as OpenCL C that suits scalars and vectors alike."""

from collections.abc import Callable
from dataclasses import dataclass

_LIMITS = {
    "float": ("-INFINITY", "INFINITY"),
    "int": ("INT_MIN", "INT_MAX"),
    "long": ("LONG_MIN", "LONG_MAX"),
    "char": ("SCHAR_MIN", "SCHAR_MAX"),
    "uchar": ("0", "UCHAR_MAX"),
}


@dataclass(frozen=True)
class Fold:
    ctype: str
    identity: str
    combine: Callable[[str, str], str]
    preamble: str = ""  # what `combine` needs defined

    @property
    def dtype(self) -> str:
        return {"float": "float32", "int": "int32", "long": "int64"}[self.ctype]


def total(ctype: str) -> Fold:
    return Fold(ctype, "0", "({} + {})".format)


def extreme(ctype: str, storage: str, largest: bool) -> Fold:
    identity = _LIMITS[ctype if ctype == "float" else storage][0 if largest else 1]
    if ctype != "float":
        return Fold(ctype, identity, ("max({}, {})" if largest else "min({}, {})").format)
    # fmax and fmin would drop a NaN.
    name, comparison = ("LARGER", ">") if largest else ("SMALLER", "<")
    macro = f"#define {name}(a, b) ((a) {comparison} (b) || isnan(a) ? (a) : (b))"
    return Fold(ctype, identity, f"{name}({{}}, {{}})".format, macro)


def of_op(op: str, ctype: str, storage: str) -> Fold:
    if op in ("Max", "Min"):
        return extreme(ctype, storage, largest=op == "Max")
    others = {
        "Prod": Fold(ctype, "1", "({} * {})".format),
        "All": Fold(ctype, "1", "({} & {})".format),
        "Any": Fold(ctype, "0", "({} | {})".format),
    }
    return others.get(op, total(ctype))
