"""Picks the generator for a kernel's kind of source."""

from dataclasses import replace

from kreg.codegen import generated, host, raw, templates
from kreg.codegen.builder import PlanBuilder
from kreg.core.device import Device
from kreg.core.dtypes import NARROW_FLOATS
from kreg.core.errors import BuildError, KregError
from kreg.core.files import TEMPLATES
from kreg.core.plan import Plan
from kreg.core.problem import Config, Problem
from kreg.registry import Kernel, Registry

_GENERATORS = {"mako": templates.generate, "raw": raw.generate, "python": generated.generate, "host": host.generate}
_WIDE = "unrounded"
_RELAYOUT = TEMPLATES / "relayout/copy.cl.mako"


def lower(registry: Registry, kernel: Kernel, problem: Problem, config: Config, device: Device) -> Plan:
    """Raises KregError if the source cannot be generated."""
    builder = _builder(registry, kernel, problem, config, device)
    declared, output = builder.problem, next(iter(problem.outputs))
    if problem.views and (declared is not problem or not templates.takes_views(kernel)):
        raise BuildError(f"{kernel.where}: needs each tensor in a buffer of its own")
    if not any(tensor.size for tensor in problem.outputs.values()):
        return builder.finish()
    _GENERATORS[kernel.kind](builder, kernel, config)
    for name in builder.unpadded[:]:
        templates.render(builder, TEMPLATES / "lib/clear_padding.cl.mako", kernel.folder, {"TARGET": name})
    unfinished = bool(problem.epilogue) and not builder.fused
    if output in builder.layouts and (unfinished or declared is not problem):
        # An image cannot be changed in place, and an epilogue must not reach the padding.
        builder.divert_output(_WIDE, problem if unfinished else replace(problem, epilogue=()))
        templates.render(builder, _RELAYOUT, kernel.folder, {"SOURCE": _WIDE})
        return builder.finish()
    if unfinished:
        templates.render(builder, TEMPLATES / "lib/epilogue.cl.mako", kernel.folder, {})
    if declared is not problem:
        builder.divert_output(_WIDE, replace(problem, epilogue=()))
        templates.render(builder, TEMPLATES / "lib/narrow.cl.mako", kernel.folder, {"WIDE": _WIDE})
    return builder.finish()


def _builder(registry: Registry, kernel: Kernel, problem: Problem, config: Config, device: Device) -> PlanBuilder:
    layouts = kernel.storage.of(problem, config)
    # A template that has layouts stores through its accessors, which round to any type.
    declared = problem if layouts and kernel.kind == "mako" else _as_declared(registry, problem)
    return PlanBuilder(registry, declared, device, kernel.where, layouts)


def _as_declared(registry: Registry, problem: Problem) -> Problem:
    """A model at a narrow precision stores every result so, even that of an op whose kernels always write float32."""
    name, output = next(iter(problem.outputs.items()))
    if registry.op_of(problem).table.output_dtype != "float32" or output.dtype not in NARROW_FLOATS:
        return problem
    return replace(problem, outputs={**problem.outputs, name: replace(output, dtype="float32")})


def locate(message: str, registry: Registry, kernel: Kernel, problem: Problem, config: Config, device: Device) -> str:
    """Adds the template's own lines to a compiler's or sanitizer's message about the rendered source.

    Plans hold no paths or line maps, so that their keys survive a move. The template is rendered again instead.
    """
    if kernel.kind != "mako" or "\nrendered line " in message:
        return message
    try:
        return templates.locate(message, _builder(registry, kernel, problem, config, device), kernel, config)
    except KregError:
        return message
