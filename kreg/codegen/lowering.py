"""Picks the generator for a kernel's kind of source."""

from kreg.codegen import generated, host, raw, templates
from kreg.codegen.builder import PlanBuilder
from kreg.core.device import Device
from kreg.core.errors import KregError
from kreg.core.files import TEMPLATES
from kreg.core.plan import Plan
from kreg.core.problem import Config, Problem
from kreg.registry import Kernel, Registry

_GENERATORS = {"mako": templates.generate, "raw": raw.generate, "python": generated.generate, "host": host.generate}


def lower(registry: Registry, kernel: Kernel, problem: Problem, config: Config, device: Device) -> Plan:
    """Raises KregError if the source cannot be generated."""
    builder = PlanBuilder(registry, problem, device, kernel.where)
    if not any(tensor.size for tensor in problem.outputs.values()):
        return builder.finish()
    _GENERATORS[kernel.kind](builder, kernel, config)
    if problem.epilogue and not builder.fused:
        templates.render(builder, TEMPLATES / "lib/epilogue.cl.mako", kernel.folder, {})
    return builder.finish()


def locate(message: str, registry: Registry, kernel: Kernel, problem: Problem, config: Config, device: Device) -> str:
    """Adds the template's own lines to a compiler's or sanitizer's message about the rendered source.

    Plans hold no paths or line maps, so that their keys survive a move. The template is rendered again instead.
    """
    if kernel.kind != "mako" or "\nrendered line " in message:
        return message
    try:
        return templates.locate(message, PlanBuilder(registry, problem, device, kernel.where), kernel, config)
    except KregError:
        return message
