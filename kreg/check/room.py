"""Tells a kernel that this device is too small for from one whose rules no problem can meet."""

import contextlib
import random
from dataclasses import fields, replace
from typing import Any

from kreg.cases.explore import Explorer
from kreg.core.device import Device
from kreg.core.errors import KregError
from kreg.registry import Kernel, Registry

# Limits that no real device exceeds by much.
_AMPLE: dict[str, Any] = {
    "max_work_group": 1024,
    "max_work_items": (1024,) * 3,
    "local_memory": 1 << 18,
    "constant_memory": 1 << 20,
    "max_constant_args": 64,
    "max_argument_bytes": 1 << 15,
    "max_buffer": 1 << 34,
    "max_image_width": 1 << 15,
    "max_image_height": 1 << 15,
    "max_image_buffer": 1 << 27,
}


def too_small(registry: Registry, kernel: Kernel, device: Device, precision: str) -> str | None:
    """For a kernel without a case: the rule that this device fails, if an ample one would have a case."""
    limits = {name: max(value, getattr(device, name)) for name, value in _AMPLE.items()}
    features: dict[str, Any] = {field.name: True for field in fields(device) if getattr(device, field.name) is False}
    features["embedded"] = False
    for ample in (replace(device, **limits), replace(device, **limits, **features)):
        with contextlib.suppress(KregError):
            for point in Explorer(registry, kernel, ample, precision, random.Random(0)).explore(1):
                scope = {**registry.scope(point.problem, device), **point.config}
                if unmet := next((rule for rule in (*kernel.when, *kernel.require) if not rule(scope)), None):
                    return f"it does not fit this device: it needs {unmet}"
                if cause := registry.refusal(kernel, point.problem, device):
                    return cause
    return None
