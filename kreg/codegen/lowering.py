"""Picks the generator for a kernel's kind of source."""

from kreg.codegen import generated, raw, templates
from kreg.codegen.builder import PlanBuilder
from kreg.core.device import Device
from kreg.core.files import TEMPLATES
from kreg.core.plan import Plan
from kreg.core.problem import Config, Problem
from kreg.registry import Kernel, Registry

_GENERATORS = {"mako": templates.generate, "raw": raw.generate, "python": generated.generate}


def lower(registry: Registry, kernel: Kernel, problem: Problem, config: Config, device: Device) -> Plan:
    """Raises KregError if the source cannot be generated."""
    builder = PlanBuilder(registry, problem, device, kernel.where)
    if not any(tensor.size for tensor in problem.outputs.values()):
        return builder.finish()
    _GENERATORS[kernel.kind](builder, kernel, config)
    if problem.epilogue and not builder.fused:
        templates.render(builder, TEMPLATES / "lib/epilogue.cl.mako", kernel.folder, {})
    return builder.finish()
