"""Tells which plans need the same builds."""

from collections.abc import Hashable

from kreg.core.plan import Plan, Scalar


def binaries_of(plan: Plan) -> Hashable:
    """Equal for two plans if, once one is built, the other needs no compiler."""
    return plan.programs, tuple((launch.program, launch.local) for launch in plan.launches)


def takes_sizes(plan: Plan) -> bool:
    """Whether the plan's binaries might serve other shapes too."""
    return not plan.programs or any(isinstance(arg, Scalar) for launch in plan.launches for arg in launch.args)
