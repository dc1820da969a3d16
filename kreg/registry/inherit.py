"""Fills in the keys that an entry leaves out: from `like`, from the entry it replaces, or from its contraction."""

from pathlib import Path
from typing import Any

from kreg.core.files import TEMPLATES
from kreg.registry.contraction import parse_contraction
from kreg.registry.entries import Kernel, Op
from kreg.registry.hooks import Hook

Table = dict[str, Any]
_CONTRACTION = TEMPLATES / "contraction"
_CONTRACTION_KERNEL = {
    "source": f"{_CONTRACTION / 'tiled.py'}:build",
    "tune": {"TILE": [16, 8, 4], "ROWS": [4, 2, 1], "DEPTH": [16, 32, 0]},
    "require": ["TILE * TILE <= device.max_work_group"],
}


def _anchored(text: str, folder: Path, where: str) -> str:
    """A `file.py:function` that means the same in another registry file."""
    hook = Hook.named(text, folder, where)
    return f"{hook.path}:{hook.name}"


def op_keys(base: Op, folder: Path) -> Table:
    """An op's keys as written, for use in a file in `folder`."""
    keys = dict(base.written)
    if folder != base.folder:
        for key in ("shape", "ref", "grad", "samples", "table", "repair", "parts"):
            if ".py:" in keys.get(key, ""):
                keys[key] = _anchored(keys[key], base.folder, f"{base.where}.{key}")
        for key, hook in (("magnitude", base.magnitude), ("margin", base.margin)):
            if hook:
                keys["error"] = keys["error"] | {key: f"{hook.path}:{hook.name}"}
    return keys


def kernel_keys(base: Kernel) -> Table:
    source = f"{base.path}:{base.builder.name}" if base.builder else str(base.path)
    estimate = {"estimate": f"{base.estimate.path}:{base.estimate.name}"} if base.estimate else {}
    return base.written | {"source": source} | estimate


def is_same_op(base: Op, own: Op) -> bool:
    """Whether a new entry restates an op, so that the op's kernels still fit it."""
    if own.table.contraction or (own.table.expr and not base.table.expr):
        return False
    return own.table.inputs is None or list(own.table.inputs) == list(base.inputs)


def restated_op(base: Op, own: Op) -> Table:
    """The new entry's keys, over those of the old one that still hold."""
    keys = op_keys(base, own.folder)
    stale = ["vectorizes", "dtypes", "error"] if own.table.expr and own.table.expr != base.table.expr else []
    if stale or own.table.ref not in (None, base.table.ref):
        stale += ["grad", "parts"]
    if own.shape and not (base.shape and (own.shape.path, own.shape.name) == (base.shape.path, base.shape.name)):
        stale += ["error", "flops", "domain"]  # they use the old function's named sizes
    keys = {key: value for key, value in keys.items() if key not in stale} | own.written
    return keys | ({"attrs": base.table.attrs | own.table.attrs} if base.table.attrs else {})


def held_to_source(base: Kernel, own: Kernel) -> Table:
    """An entry that names a built-in kernel's source keeps that source's rules, and the tunables it leaves out."""
    rules = {
        key: [*_listed(getattr(base.table, key)), *_listed(getattr(own.table, key))] for key in ("when", "require")
    }
    inherited = ("error", "options", "handles", "quantized", "layouts")
    kept = {key: base.written[key] for key in inherited if key in base.written}
    tune = own.table.tune | {name: values for name, values in base.table.tune.items() if name not in own.table.tune}
    return kept | own.written | rules | {"tune": tune}


def _listed(rules: str | tuple[str, ...]) -> tuple[str, ...]:
    return (rules,) if isinstance(rules, str) else rules


def contraction_op(table: Table, where: str) -> Table:
    """The notation gives an op its tensors, shapes, reference, test problems and error model."""
    formula, functions = parse_contraction(table["contraction"], f"{where}.contraction"), _CONTRACTION / "op.py"
    keys = {
        "outputs": [formula.output],
        "dtypes": ["float32"],
        "shape": f"{functions}:shape",
        "ref": f"{functions}:reference",
        "samples": f"{functions}:samples",
        "flops": "2 * points",
        "error": {"magnitude": f"{functions}:magnitude", "terms": "reduction", "ulps": 4 + 2 * len(formula.terms)},
    }
    # Against TensorFlow, inputs go by position, in the order of their first use.
    names = {name: "" if table.get("ref") == "tensorflow" else name for name in formula.inputs}
    return {"inputs": names} | keys | table


def contraction_kernel(table: Table) -> Table:
    if "source" in table or not isinstance(table.get("tune", {}), dict):
        return table
    return _CONTRACTION_KERNEL | table | {"tune": _CONTRACTION_KERNEL["tune"] | table.get("tune", {})}
