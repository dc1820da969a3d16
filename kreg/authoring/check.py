"""`kreg check`: everything that can be found wrong with a registry without running a kernel."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field

from kreg.authoring.declare import tensorflow_ops
from kreg.authoring.definitions import disagreements
from kreg.cases.edge import edge_cases
from kreg.codegen import lower
from kreg.core.device import Device
from kreg.core.dtypes import PRECISIONS
from kreg.core.errors import KregError, suggestion
from kreg.core.files import is_shipped
from kreg.frameworks import oracle
from kreg.frameworks.process import has_tensorflow
from kreg.importers.mappings import SECTIONS, OpMapping
from kreg.passes.rules import rule_faults
from kreg.registry import Kernel, Op, Registry
from kreg.registry.catalog import EVERY_EXPR_OP
from kreg.runtime.devices import pick_device
from kreg.runtime.fit import misfit


@dataclass
class Findings:
    ops: int = 0
    kernels: int = 0
    held_to_tensorflow: int = 0
    faults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @contextlib.contextmanager
    def noting(self) -> Iterator[None]:
        """A KregError ends the block, as one fault."""
        try:
            yield
        except KregError as error:
            if str(error) not in self.faults:
                self.faults.append(str(error))


def is_own(entry: Op | Kernel) -> bool:
    """Whether it comes from a user's file, not from a built-in family."""
    return not is_shipped(entry.folder)


def check_registry(registry: Registry, target: Device | None = None) -> Findings:
    """With a `target`, sources are generated as for that device, and held to its limits."""
    found = Findings()
    for op in (*registry.ops.values(), *registry.quantized_ops.values()):
        found.ops += 1
        with found.noting():
            _check_op(registry, op, found)
    if not has_tensorflow():
        found.notes.append("TensorFlow is not installed, so no entry was held to its definitions")
    for name, kernels in list(registry.declared_kernels.items()):
        if name != EVERY_EXPR_OP and not registry.forms(name):
            found.faults += [
                f'{k.where}: unknown op "{name}"{suggestion(name, registry.ops)}' for k in kernels.values()
            ]
    sound = []
    for kernel in (kernel for name in registry.names for kernel in registry.kernels(name)):
        found.kernels += 1
        with found.noting():
            _check_kernel(registry, kernel)
            op = registry.op(kernel.op, kernel.table.quantized)
            if (is_own(kernel) or is_own(op)) and not any(fault.startswith(op.where) for fault in found.faults):
                sound.append(kernel)
    _generate(registry, sound, found, target)
    with found.noting():
        found.faults += rule_faults(registry)
    for section in SECTIONS:
        for name in registry.sections[section]:
            with found.noting():
                OpMapping(registry, name, section)
    return found


def _check_op(registry: Registry, op: Op, found: Findings) -> None:
    op.validate()
    for hook in op.hooks:
        _ = hook.parameters
    if not any(kernel.table.quantized == op.quantized for kernel in registry.kernels(op.name)):
        found.faults.append(f"{op.where}: has no kernel; add an `expr`, or run `kreg new {op.name}`")
    if op.quantized or not has_tensorflow():
        return
    if op.ref and op.name not in tensorflow_ops():
        if is_own(op):
            found.notes.append(f"{op.where}: TensorFlow has no such op, so its `ref` alone defines it")
        return
    try:
        definition = oracle.definition(op.name)
    except KregError as error:
        raise KregError(f"{op.where}: {error}") from None
    if op.table.contraction and op.ref and is_shipped(op.ref.path):
        found.notes.append(f'{op.where}: is tested against its own notation; ref = "tensorflow" tests the notation too')
        return
    found.held_to_tensorflow += 1
    found.faults += disagreements(op, definition)


def _check_kernel(registry: Registry, kernel: Kernel) -> None:
    kernel.validate()
    op = registry.op(kernel.op, kernel.table.quantized)
    for attr in kernel.table.handles:
        if attr not in op.attrs and is_own(kernel):
            raise KregError(f'{kernel.where}.handles: {op.name} has no attribute "{attr}"{suggestion(attr, op.attrs)}')
    if hidden := [name for name in kernel.tunables if name in (*op.inputs, *op.table.outputs, *op.attrs)]:
        raise KregError(f'{kernel.where}.tune: "{hidden[0]}" hides a tensor or attribute of {op.name}; rename it')


def _generate(registry: Registry, kernels: list[Kernel], found: Findings, target: Device | None) -> None:
    """Generates each kernel's source for one problem, which tries every name in its rules and its template."""
    try:
        device = (target or pick_device()) if kernels else None
    except KregError as error:
        found.notes.append(f"no source was generated: {error}")
        return
    for kernel in kernels:
        assert device
        with found.noting():
            if not _generated(registry, kernel, device, must_fit=target is not None):
                found.notes.append(f"{kernel.where}: applies to no generated problem on {device}")


def _generated(registry: Registry, kernel: Kernel, device: Device, must_fit: bool) -> bool:
    precision = next((name for name, dtype in PRECISIONS.items() if dtype in kernel.dtypes), "fp32")
    for case in edge_cases(registry, kernel, device, precision)[:1]:
        scope = registry.scope(case.problem, device)
        for rule in kernel.prefer:
            rule(scope)
        plan = lower(registry, kernel, case.problem, kernel.search_space(scope).first() or {}, device)
        if must_fit and (broken := misfit(plan, device)):
            raise KregError(f"{kernel.where}: does not fit {device.name}: {broken}")
        return True
    return False
