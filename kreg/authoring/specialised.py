"""Writes an existing kernel out for one problem, as a starter in a form that cannot follow every shape."""

import itertools
import math
import re
from typing import Any

from kreg.codegen import lower
from kreg.core.device import Device
from kreg.core.errors import KregError
from kreg.core.expr import cdiv
from kreg.core.plan import Plan, Scalar
from kreg.core.problem import Problem, Tensor
from kreg.registry import Kernel, Op, Registry

_CONFIGS_TRIED = 24
_FIXED_GROUP = re.compile(r"__attribute__\s*\(\(reqd_work_group_size\(.*?\)\)\)\s*")
_COOPERATES = re.compile(r"__local\b|\bbarrier\(|get_(local|group|num)_|get_global_size")


def same_tensors(op: Op, problem: Problem) -> list[str]:
    """A `when` for the problems with lists as long as this one's, and with the same optional tensors."""
    given = op.group(problem.tensors)
    lengths = [f"len({name}) == {len(given[name])}" for name in op.table.lists if name in given]
    return lengths + [name if given[name] else f"not {name}" for name in op.table.optional]


def rules(op: Op, problem: Problem) -> list[str]:
    """A `when` that holds for this problem alone. No rule reads a tensor that another problem may lack."""
    given, found = op.group(problem.inputs), same_tensors(op, problem)
    for name in op.inputs:
        value = given.get(name)
        if isinstance(value, list):
            found += [f"len({name}) <= {at} or ({_is(f'{name}{at}', item)})" for at, item in enumerate(value)]
        elif value:
            found.append(f"not {name} or ({_is(name, value)})" if name in op.table.optional else _is(name, value))
    return found + [f"{name} == {value!r}" for name, value in problem.attrs.items()]


def _is(name: str, tensor: Tensor) -> str:
    return f"{name}.shape == {tensor.shape} and {name}.dtype == {tensor.dtype!r}"


def simplest_plan(registry: Registry, kernel: Kernel, problem: Problem, device: Device) -> Plan:
    """Few launches, independent work-items and short source read best."""
    configs = itertools.islice(kernel.space(registry.scope(problem, device)).configs(), _CONFIGS_TRIED)
    plans = [lower(registry, kernel, problem, config, device) for config in configs]
    if plans[0].host:
        raise KregError(f"{kernel} runs on the host, so it cannot start an OpenCL kernel; use --numba")
    return min(plans, key=lambda p: (len(p.launches), _cooperates(p), len(p.programs[0].source)))


def _cooperates(plan: Plan) -> bool:
    return bool(_COOPERATES.search(plan.programs[0].source))


def as_opencl(plan: Plan) -> tuple[str, dict[str, Any]]:
    """The source, and the keys that launch it."""
    source, keys = plan.programs[0].source, dict[str, Any]()
    tunable = not _cooperates(plan) and all(len(launch.items) == 1 for launch in plan.launches)
    # A kernel whose items fill whole groups may have left out its guard.
    if tunable:
        source = _FIXED_GROUP.sub("", source)
        common = math.gcd(*(launch.items[0] for launch in plan.launches))
        sizes = [size for size in (64, 128, 256, 16, 4, 1) if common % size == 0]
        keys = {"tune": {"WG": sizes}, "require": ["WG <= device.max_work_group"]}
    keys["launch"] = [
        {
            "entry": launch.entry,
            "args": [f"{arg.dtype}({arg.value!r})" if isinstance(arg, Scalar) else arg for arg in launch.args],
            "items": list(launch.items),
        }
        | ({"local": ["WG"] if tunable else list(launch.local)} if launch.local else {})
        for launch in plan.launches
    ]
    if extra := [buffer for buffer in plan.buffers if buffer.role in ("scratch", "packed")]:
        keys["scratch"] = {buffer.name: cdiv(buffer.nbytes, 4) for buffer in extra}
    return source, keys | ({"options": plan.programs[0].options} if plan.programs[0].options else {})


def as_one_loop(plan: Plan, kernel: Kernel) -> tuple[str, str, int]:
    """The helper functions, the body for the work-item numbered `item`, and how many items there are."""
    source = _FIXED_GROUP.sub("", plan.programs[0].source)
    match = re.fullmatch(r"(.*?)(?:__attribute__\S+ )?__kernel void\s+\w+\((.*?)\)\s*\{\n?(.*)\}\s*", source, re.DOTALL)
    spare = any(buffer.role in ("scratch", "packed") for buffer in plan.buffers)
    if not match or source.count("__kernel") != 1 or len(plan.launches) != 1 or spare or _cooperates(plan):
        raise KregError(f"{kernel} is more than one loop, so it gives no loopy starter; use --mako, --cl or --numba")
    (launch,), (preamble, parameters, body) = plan.launches, match.groups()
    body = re.sub(r"\bitem\b", "own_item", body)
    for axis, extent in enumerate(launch.items):
        index = f"(item / {math.prod(launch.items[:axis])} % {extent})" if len(launch.items) > 1 else "item"
        body = body.replace(f"get_global_id({axis})", index)
    typed = zip(parameters.split(","), launch.args, strict=True)
    scalars = [f"    const {text.strip()} = {arg.value!r};\n" for text, arg in typed if isinstance(arg, Scalar)]
    return preamble.strip(), "".join(scalars) + body.rstrip(), math.prod(launch.items)
