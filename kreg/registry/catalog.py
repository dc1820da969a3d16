"""The loaded registry: look-up of ops, and which kernels apply to a problem."""

import fnmatch
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from kreg.core.device import Device
from kreg.core.dtypes import ARITHMETICS
from kreg.core.errors import KregError, Unsupported, suggestion
from kreg.core.layout import Layout
from kreg.core.problem import Problem, Quant, Step, Tensor
from kreg.core.size import FixedSizeNeeded, example
from kreg.registry import problems
from kreg.registry.entries import Kernel, Op

EVERY_EXPR_OP = "*"


class Registry:
    def __init__(self) -> None:
        self.files: list[Path] = []
        self.ops: dict[str, Op] = {}
        self.quantized_ops: dict[str, Op] = {}  # what an op means when its tensors are quantised
        self.layouts: dict[str, Layout] = {}
        self.as_stored: set[str] = set()  # ops whose ordinary entry serves quantised tensors too
        self.declared_kernels: dict[str, dict[str, Kernel]] = defaultdict(dict)
        # Section, then entry name, to (raw table, its file's folder, its place for error messages).
        self.sections: dict[str, dict[str, tuple[dict[str, Any], Path, str]]] = defaultdict(dict)
        self._kernels: dict[str, list[Kernel]] = {}
        self._scope_of = lru_cache(4096)(lambda problem: problems.scope(self.op_of(problem), problem))

    def add_kernel(self, kernel: Kernel) -> None:
        self.declared_kernels[kernel.op][kernel.name] = kernel
        self._kernels.clear()

    def drop_kernels(self, op: str, quantized: bool) -> None:
        kept = {name: k for name, k in self.declared_kernels[op].items() if k.table.quantized != quantized}
        self.declared_kernels[op] = kept
        self._kernels.clear()

    @property
    def names(self) -> list[str]:
        return sorted(self.ops | self.quantized_ops)

    def find(self, name: str, quantized: bool = False) -> Op | None:
        """By name or alias, in any letter case."""
        ops = self.quantized_ops if quantized else self.ops
        if name in ops:
            return ops[name]
        wanted = name.lower()
        by_name = (op for op in ops.values() if op.name.lower() == wanted)
        by_alias = (op for op in ops.values() if wanted in map(str.lower, op.table.aliases))
        return next(by_name, None) or next(by_alias, None)

    def op(self, name: str, quantized: bool = False) -> Op:
        if op := self.find(name, quantized):
            return op
        if quantized and (plain := self.find(name)) and plain.name in self.as_stored:
            return plain
        if quantized:
            raise Unsupported(f"the registry has no quantised form of {name}")
        raise Unsupported(f'the registry has no op "{name}"{suggestion(name, self.ops)}')

    def forms(self, name: str) -> list[Op]:
        """An op's ordinary and quantised forms, as far as it has them."""
        return [ops[name] for ops in (self.ops, self.quantized_ops) if name in ops]

    def op_of(self, problem: Problem) -> Op:
        return self.op(problem.op, problem.quantized)

    def select(self, patterns: Iterable[str]) -> list[str]:
        """The names of the ops that match names, aliases or globs."""
        chosen: list[str] = []
        for pattern in patterns:
            op = self.find(pattern) or self.find(pattern, quantized=True)
            matches = [op.name] if op else [n for n in self.names if fnmatch.fnmatchcase(n.lower(), pattern.lower())]
            if not matches:
                hint = suggestion(pattern, self.names) or "; `kreg list` shows them all"
                raise KregError(f'no op matches "{pattern}"{hint}')
            chosen += matches
        return list(dict.fromkeys(chosen))

    def kernels(self, name: str, pattern: str = "*") -> list[Kernel]:
        if name not in self._kernels:
            op, shared = self.ops.get(name), {}
            for kernel in self.declared_kernels[EVERY_EXPR_OP].values() if op and op.table.expr else ():
                assert op
                table = msgspec.structs.replace(kernel.table, dtypes=op.dtypes)
                shared[kernel.name] = Kernel(
                    name, kernel.name, table, kernel.folder, kernel.where, kernel.written, kernel.known_layouts
                )
            self._kernels[name] = list((shared | self.declared_kernels[name]).values())
        if pattern == "*":
            return list(self._kernels[name])
        return [kernel for kernel in self._kernels[name] if fnmatch.fnmatchcase(kernel.name, pattern)]

    def kernel(self, op: str, name: str) -> Kernel | None:
        return next((kernel for kernel in self.kernels(op) if kernel.name == name), None)

    def problem(
        self,
        name: str,
        inputs: Mapping[str, Any],
        attrs: Mapping[str, Any] | None = None,
        *,
        outputs: Mapping[str, Tensor] | None = None,
        output_quant: Quant | None = None,
        tf32: bool = False,
    ) -> Problem:
        """Validates a request. `inputs` maps kernel names to a Tensor, or to a list of them.

        `outputs` is needed only by an op that has no shape function. Raises Unsupported if the entry does not
        handle the request, and KregError if it is invalid.
        """
        tensors = [item for value in inputs.values() for item in (value if isinstance(value, list) else [value])]
        op = self.op(name, bool(output_quant) or any(tensor.quant for tensor in tensors))
        return problems.build(op, inputs, attrs or {}, outputs, output_quant, tf32)

    def at_precision(self, problem: Problem, precision: str) -> Problem:
        """Sets the attributes that the op ties to the precision, and lets a float16 problem be computed in half.

        That needs a precision that allows it, and a kernel of the op that can.
        """
        if attrs := self.op_of(problem).table.at_precision.get(precision):
            problem = replace(problem, attrs=problem.attrs | attrs)
        asked = precision in ARITHMETICS[1:] and problem.precision == "fp16" and not problem.quantized
        offered = asked and any(kernel.table.arithmetic != ("float",) for kernel in self.kernels(problem.op))
        return replace(problem, arithmetic=precision) if offered else problem

    def with_epilogue(self, problem: Problem, steps: Iterable[Step], operands: Mapping[str, Tensor]) -> Problem:
        """Appends `expr` ops to a problem. `operands` are the extra inputs that the steps name."""
        checked = []
        for step in steps:
            op = self.op(step.op)
            if not op.table.expr or op.table.output_dtype or len(step.operands) != len(op.inputs):
                raise Unsupported(f"{op.name} with {len(step.operands)} operands cannot be part of an epilogue")
            checked.append(Step(op.name, step.operands, problems.canonical_attrs(op, step.attrs)))
        return problems.with_epilogue(problem, checked, operands)

    def scope(self, problem: Problem, device: Device | None = None) -> dict[str, Any]:
        """The names that expressions, hooks and templates see: attributes, tensors and named sizes."""
        return self._scope_of(problem) | ({"device": device} if device else {})

    def refusal(self, kernel: Kernel, problem: Problem, device: Device) -> str | None:
        """Why the kernel may not run this problem, or None if it may. Its rules set conditions on open sizes."""
        try:
            return self._refusal(kernel, problem, device)
        except FixedSizeNeeded as error:
            return str(error)

    def _refusal(self, kernel: Kernel, problem: Problem, device: Device) -> str | None:
        op = self.op_of(problem)
        if kernel.table.quantized != op.quantized:
            return "it is for quantised tensors" if kernel.table.quantized else "the tensors are quantised"
        scope = self.scope(problem, device)
        if scope["dtype"] not in kernel.dtypes:
            return f"it does not take {scope['dtype']}"
        if not device.int64 and any(tensor.dtype == "int64" for tensor in problem.tensors.values()):
            return "the device has no 64-bit integers"
        if misfit := kernel.arithmetic_misfit(problem.precision, device) or kernel.open_misfit(problem, scope):
            return misfit
        for attr, usual in op.assumed.items():
            if problem.attrs[attr] != usual and not kernel.handles(op, attr):
                return f"it does not handle {attr} = {problem.attrs[attr]}"
        if unmet := next((rule for rule in kernel.when if not rule(scope)), None):
            return f"it needs {unmet}"
        if misfit := kernel.contraction_misfit(problem) or kernel.storage.refusal(problem, device):
            return misfit
        return "no configuration meets its `require` rules" if kernel.space(scope).first() is None else None

    def applicable(self, problem: Problem, device: Device, pattern: str = "*") -> list[Kernel]:
        return [kernel for kernel in self.kernels(problem.op, pattern) if not self.refusal(kernel, problem, device)]

    def preferred(self, problem: Problem, device: Device, pattern: str = "*") -> list[Kernel]:
        """The kernels worth tuning here, highest priority first: all dense ones that apply, if none is preferred."""
        return self.preferred_among(self.applicable(problem, device, pattern), problem, device)

    def preferred_among(self, legal: list[Kernel], problem: Problem, device: Device) -> list[Kernel]:
        scope = self.scope(example(problem) if problem.open_sizes else problem, device)
        liked = [kernel for kernel in legal if all(rule(scope) for rule in kernel.prefer)]
        dense = [kernel for kernel in legal if not kernel.storage]
        return sorted(liked or dense or legal, key=lambda kernel: -kernel.table.priority)
