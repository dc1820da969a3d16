"""Plans for Mako templates. docs/templates.md describes what a template can use."""

import io
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from mako.runtime import Context

from kreg.codegen import ctext
from kreg.codegen.accessors import Accessor
from kreg.codegen.builder import PlanBuilder
from kreg.codegen.coordinates import unravel
from kreg.codegen.expressions import Epilogue, apply_expr
from kreg.codegen.includes import expand_includes, split_options
from kreg.codegen.loading import Lookup
from kreg.codegen.quick import QuickMath
from kreg.codegen.tracing import Tracer, annotate, template_error
from kreg.codegen.views import ViewAccessor
from kreg.core.device import Device
from kreg.core.errors import BuildError
from kreg.core.expr import SIZE_FUNCTIONS, cdiv, round_up
from kreg.core.files import read_text
from kreg.core.plan import Program, Role, Scalar
from kreg.core.problem import Config, Shape, Tensor
from kreg.core.size import FixedSizeNeeded, variables
from kreg.registry import Kernel
from kreg.registry.hooks import find_file, load_module
from kreg.registry.storage import find_layout

_FUNCTIONS = {
    function.__name__: function
    for function in (cdiv, round_up, math.prod, ctext.vector, ctext.lane, ctext.literal, ctext.strided_index)
} | {"unravel": unravel, "unsigned": ctext.unsigned}
_FUNCTIONS |= SIZE_FUNCTIONS
_KERNEL = re.compile(r"__kernel void (\w+)\((.*?)\)(.*?)\n\}", re.DOTALL)
VIEWS_MARK = re.compile(r"^<%! VIEWS = True %>", re.MULTILINE)
_WIDE_VECTOR = re.compile(r"(?:float|char|short|int|long)(?:4|8|16)\b")


class Declarations:
    """A template's `plan`: it declares launches and buffers next to the code that uses them."""

    def __init__(self, builder: PlanBuilder, folder: Path) -> None:
        self._builder, self._folder = builder, folder
        self.helpers: dict[str, str] = {}  # C functions that go before the template's own text
        self.rewrites: list[tuple[str, str]] = []
        self.options: list[str] = []
        self.own: list[Accessor] = []  # the scratch and packed buffers
        self.problem, self.device = builder.problem, builder.device
        problem = self.problem
        self.tensors = {
            name: self._accessor(name, tensor, name in problem.outputs) for name, tensor in problem.tensors.items()
        }
        self.outputs = [self.tensors[name] for name in problem.outputs]
        self._quick = QuickMath(self.helpers, self.device, self.outputs[0].dtype)
        self._epilogue = Epilogue(builder, self.tensors, self.helpers) if problem.epilogue else None
        self.outputs[0].finisher = self._epilogue
        # For the template's own functions, to end their parameters and their calls with.
        self.size_parameters = "".join(f", int {name}" for name in problem.open_sizes)
        self.size_arguments = "".join(f", {name}" for name in problem.open_sizes)

    def kernel(
        self,
        entry: str,
        *tensors: Accessor,
        items: Sequence[int],
        local: Sequence[int] | None = None,
        once: bool = False,
        **scalars: int | float,
    ) -> str:
        """Declares a launch and returns its kernel's signature. Other keywords are run-time arguments."""
        passed = {tensor.ptr: tensor for tensor in tensors}
        if self._epilogue and self.outputs[0] in tensors:
            passed |= self._epilogue.operands
        if self.problem.open_sizes and (not once or self._builder.reads_what_varies(passed)):
            scalars = {**scalars, **variables(self.problem)}
        values = [Scalar("float32" if isinstance(value, float) else "int32", value) for value in scalars.values()]
        views = [at for at, tensor in enumerate(passed.values()) if tensor.layout and tensor.layout.image_rank == 1]
        for view in (list(passed.values())[at] for at in views):
            assert view.layout
            self._builder.check_fit(view.ptr, view.tensor, view.layout)
        self._builder.add_launch(entry, [*passed, *values], items, local, once, views)
        parameters = [tensor.parameter for tensor in passed.values()]
        parameters += [f"{'float' if isinstance(value, float) else 'int'} {name}" for name, value in scalars.items()]
        size = ", ".join(map(str, [*local, 1, 1][:3])) if local else ""
        attribute = f"__attribute__((reqd_work_group_size({size})))\n" if size else ""
        return f"{attribute}__kernel void {entry}({', '.join(parameters)})"

    def scratch(self, name: str, size: int | Shape, dtype: str = "float32", layout: str = "dense") -> Accessor:
        """Memory whose contents last for one call."""
        return self._buffer(name, "scratch", size, dtype, layout)

    def packed(self, name: str, size: int | Shape, dtype: str = "float32", layout: str = "dense") -> Accessor:
        """Memory that a launch marked `once` fills from constant inputs."""
        return self._buffer(name, "packed", size, dtype, layout)

    def _buffer(self, name: str, role: Role, size: int | Shape, dtype: str, layout: str) -> Accessor:
        """`layout` is a name or an order."""
        tensor = Tensor(tuple(size) if isinstance(size, tuple | list) else (size,), dtype)
        self._builder.add_buffer(name, role, tensor, find_layout(layout, self._builder.registry.layouts, name))
        self.own.append(self._accessor(name, tensor, True))
        return self.own[-1]

    def existing(self, name: str) -> Accessor:
        """An input, or a buffer with a layout that an earlier program of the plan wrote."""
        buffer = self._builder.buffers[name]
        return self.tensors.get(name) or self._accessor(name, Tensor(buffer.shape, buffer.dtype), False)

    def _accessor(self, name: str, tensor: Tensor, writable: bool) -> Accessor:
        builder = self._builder
        if view := builder.problem.views.get(name):
            return ViewAccessor(name, tensor, writable, self.helpers, builder.device, view)
        return Accessor(name, tensor, writable, self.helpers, builder.device, builder.layouts.get(name))

    def rewrite(self, old: str, new: str) -> None:
        """Replaces text in the built binary before it is loaded."""
        if (old, new) not in self.rewrites:
            self.rewrites.append((old, new))

    def option(self, text: str) -> str:
        """Adds a compiler option."""
        if text not in self.options:
            self.options.append(text)
        return ""

    def module(self, name: str) -> ModuleType:
        """Imports a Python file, found as the registry finds sources."""
        return load_module(find_file(name, self._folder, self._builder.where))

    def expr(self, operands: Sequence[str], width: int = 1) -> str:
        """The op's `expr`, applied to one C expression for each input."""
        problem = self._builder.problem
        op = self._builder.registry.op_of(problem)
        dtypes = [problem.inputs[name].dtype for name in op.inputs]
        result = self.outputs[0].dtype
        return apply_expr(self.helpers, op, problem.attrs, dtypes, result, operands, width, self._quick)

    def exp(self, width: int = 1) -> str:
        """The name of an exponential function that is accurate enough for the output."""
        return self._quick.exp(width)


def takes_views(kernel: Kernel) -> bool:
    """Whether the template promises to reach its tensors only through their accessors."""
    if kernel.kind != "mako" or kernel.storage:
        return False
    return VIEWS_MARK.search(read_text(kernel.path)) is not None


def generate(builder: PlanBuilder, kernel: Kernel, config: Config) -> None:
    render(builder, kernel.path, kernel.folder, config, kernel.table.options)


def render(builder: PlanBuilder, path: Path, folder: Path, config: Mapping[str, Any], options: tuple = ()) -> None:
    text = io.StringIO()
    plan = _run(builder, path, folder, config, text)
    options, folders = split_options(options, folder, builder.where)
    source = expand_includes(_assemble(text.getvalue(), plan, builder.device), path, folders)
    _check_sizes_are_passed(source, builder)
    names_standard = any(option.startswith("-cl-std") for option in options)  # the entry's choice stands
    options += tuple(own for own in plan.options if not (names_standard and own.startswith("-cl-std")))
    builder.add_program(Program(source, options, tuple(plan.rewrites)))
    builder.unpadded += [output.ptr for output in plan.outputs if output.leaves_padding]
    if ragged := next((own for own in plan.own if own.leaves_padding), None):
        cause = f"the stores to {ragged} leave some of its padding unwritten"
        raise BuildError(f"{path}: {cause}; store whole blocks, or give it a shape that needs no padding")


def _check_sizes_are_passed(source: str, builder: PlanBuilder) -> None:
    """A launch that packs constants serves every size."""
    names = builder.problem.open_sizes
    for entry, parameters, body in _KERNEL.findall(ctext.without_comments(source)) if names else ():
        if ctext.size_arguments(names, body).keys() - ctext.size_arguments(names, parameters).keys():
            raise FixedSizeNeeded(f"{builder.where}: {entry} runs once, so it cannot depend on an open size")


def locate(message: str, builder: PlanBuilder, kernel: Kernel, config: Config) -> str:
    tracer = Tracer()
    plan = _run(builder, kernel.path, kernel.folder, config, tracer)
    source = _assemble(tracer.getvalue(), plan, builder.device)
    helpers = sum(bool(line.strip()) for helper in plan.helpers.values() for line in helper.splitlines())
    places = tracer.places(source, len(_split_header(tracer.getvalue())[0]), helpers)
    _, folders = split_options(kernel.table.options, kernel.folder, kernel.where)
    return annotate(message, kernel.path, source, places, expand_includes(source, kernel.path, folders))


def _run(builder: PlanBuilder, path: Path, folder: Path, config: Mapping[str, Any], buffer: object) -> Declarations:
    plan = Declarations(builder, folder)
    op = builder.registry.op_of(builder.problem)
    tensors = op.group(plan.tensors)
    own = {"plan": plan, "kernel": plan.kernel, "inputs": [tensors[name] for name in op.inputs]}
    names = _FUNCTIONS | own | builder.scope | tensors | dict(config)
    try:
        Lookup(folder).get_template(str(path)).render_context(Context(buffer, **names), **names)
    except Exception as error:
        raise template_error(error, path, names) from error
    return plan


def _assemble(body: str, plan: Declarations, device: Device) -> str:
    """Puts the helpers after the header comment."""
    header, rest = _split_header(body)
    source = ctext.tidy("\n\n".join(["\n".join(header), *plan.helpers.values(), "\n".join(rest)]))
    return _hint_vectors(source) if device.kind == "cpu" else source


def _hint_vectors(source: str) -> str:
    """Without the hint, Intel's compiler vectorises across work-items too, which is up to ten times slower."""
    if "vec_type_hint" in source or not _WIDE_VECTOR.search(ctext.without_comments(source)):
        return source
    return re.sub(r"^__kernel ", "__attribute__((vec_type_hint(float4))) __kernel ", source, flags=re.MULTILINE)


def _split_header(body: str) -> tuple[list[str], list[str]]:
    lines = body.strip().splitlines()
    start = next((index for index, line in enumerate(lines) if not line.startswith("//")), len(lines))
    return lines[:start], lines[start:]
