"""How each reduction combines values, as OpenCL C that suits scalars and vectors alike."""

from collections.abc import Callable
from dataclasses import dataclass

from kreg.codegen.ctext import vector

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


@dataclass(frozen=True)
class Leaders:
    """Each lane's extreme float so far, and its position. Positions only grow, so a tie needs no comparison."""

    load: Callable[[str, int, bool], str]
    largest: bool

    def start(self, width: int, k: str) -> str:
        return f"{vector('float', width)} best = {'-' * self.largest}INFINITY; {vector('uint', width)} best_at = {k};"

    def take(self, width: int, index: str, aligned: bool, k: str) -> str:
        beats, better = (">", "fmax") if self.largest else ("<", "fmin")
        return (
            f"const {vector('float', width)} value = {self.load(index, width, aligned)};\n"
            f"best_at = value {beats} best ? ({vector('uint', width)})({k}) : best_at;\n"
            f"best = {better}(best, value);"
        )

    def folded(self, width: int) -> str:
        return f"key{width}(best, best_at)"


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
