"""Rewrites the tables of docs/ops.md from the built-in registry: python scripts/ops_page.py"""

from collections.abc import Iterable
from pathlib import Path

from kreg.core.dtypes import DTYPES, FLOATS
from kreg.registry import Op, Registry, load_registry

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/ops.md"
MARKER = "<!-- scripts/ops_page.py writes everything below this line. -->"


def types(dtypes: Iterable[str]) -> str:
    names = [name for name in DTYPES if name in set(dtypes)]
    if set(FLOATS) <= set(names):
        names = ["float", *(name for name in names if name not in FLOATS)]
    return ", ".join(names)


def kernels(registry: Registry, op: Op) -> str:
    """Kernel names, with the types of each that takes fewer than its op."""
    own = [kernel for kernel in registry.kernels(op.name) if kernel.table.quantized == op.quantized]
    narrower = {kernel.name: f" ({types(kernel.dtypes)})" for kernel in own if set(op.dtypes) - set(kernel.dtypes)}
    return ", ".join(f"`{kernel.name}`{narrower.get(kernel.name, '')}" for kernel in own)


def row(registry: Registry, op: Op) -> str:
    name = op.name + (f" ({', '.join(op.table.aliases)})" if op.table.aliases else "")
    inputs, outputs = (", ".join(f"`{tensor}`" for tensor in names) for names in (op.inputs, op.table.outputs))
    tensors = f"{inputs} → {outputs}".strip()
    return f"| {name} | {tensors} | {types(op.dtypes)} | {kernels(registry, op)} |"


def page() -> str:
    registry = load_registry([ROOT / "registry.toml"])
    families: dict[str, list[Op]] = {}
    for op in (*registry.ops.values(), *registry.quantized_ops.values()):
        families.setdefault(op.folder.name, []).append(op)
    lines = [PAGE.read_text(encoding="utf-8").partition(MARKER)[0] + MARKER]
    for family, ops in sorted(families.items()):
        lines += [
            "",
            f"### {family}",
            "",
            "| Op (other names) | Tensors | Types | Kernels |",
            "| --- | --- | --- | --- |",
        ]
        lines += [row(registry, op) for op in sorted(ops, key=lambda op: op.name)]
    if as_stored := sorted(registry.as_stored & registry.ops.keys()):
        lines += ["", f"These ops take quantised tensors through their ordinary kernels: {', '.join(as_stored)}."]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
