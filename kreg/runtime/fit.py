"""Holds a plan to a device's limits, without building it."""

import math
import re
from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np

from kreg.core.device import Device
from kreg.core.errors import DoesNotFit
from kreg.core.layout import LANES
from kreg.core.plan import Launch, Plan, Scalar

_WIDTHS = r"(?:2|3|4|8|16)?"
# What a source may use, how that is spelt, and whether a device has it.
_FEATURES: tuple[tuple[str, str, Callable[[Device], bool]], ...] = (
    ("64-bit integers", rf"\bu?long{_WIDTHS}\b|\b(?:convert|as)_u?long", lambda device: device.int64),
    ("double precision", rf"\b(?:convert_|as_)?double{_WIDTHS}\b", lambda device: device.double),
    ("half arithmetic", r"\bcl_khr_fp16\b|\bhalf(?:2|3|4|8|16)\b|\bconvert_half", lambda d: d.half or d.sm > 0),
    ("images", r"\bimage[123]d\w*_t\b", lambda device: device.images),
    ("sub-groups", r"\b(?:get_|intel_|qcom_)?sub_group_\w+\s*\(", lambda device: device.sub_groups),
    ("Khronos's dot products", r"\bdot_(?:4x8packed|acc_sat)\w*\s*\(", lambda device: device.dot_product == "khr"),
    ("Arm's dot products", r"\barm_dot\w*\s*\(", lambda d: "cl_arm_integer_dot_product_int8" in d.extensions),
    ("Qualcomm's dot products", r"\bqcom_u?dot8\w*\s*\(", lambda d: "cl_qcom_dot_product8" in d.extensions),
)
_BYTES = {"char": 1, "short": 2, "half": 2, "int": 4, "float": 4, "long": 8, "double": 8}
_TABLE = re.compile(rf"\b(?:__)?constant\s+(?:const\s+)?u?({'|'.join(_BYTES)})(\d*)\s+\w+((?:\s*\[\s*\d+\s*\])+)")
_NOT_CODE = re.compile(r'//.*|/\*(?s:.*?)\*/|"(?:\\.|[^"\\\n])*"')


def misfit(plan: Plan, device: Device) -> DoesNotFit | None:
    """The first of the device's limits that the plan breaks.

    The source is only searched, and code under `#if` is left out. Only a driver knows a kernel's local memory.
    """
    return launch_misfit(plan, device) or next(map(DoesNotFit, _source_faults(plan, device)), None)


def launch_misfit(plan: Plan, device: Device) -> DoesNotFit | None:
    """The same for sizes alone. On a real device the compiler judges the rest, and often takes more than it says."""
    for launch in plan.launches:
        if launch.local and not device.takes_group(*launch.local):
            limits = f"{device.max_work_group} items"
            if math.prod(launch.local) <= device.max_work_group:
                limits = f"{device.max_work_items} along its dimensions"
            return DoesNotFit(f"{launch.entry} has a work-group of {launch.local}; the device allows {limits}")
    return next(map(DoesNotFit, _image_faults(plan, device)), None)


def _image_faults(plan: Plan, device: Device) -> Iterator[str]:
    sizes = {buffer.name: buffer.size for buffer in plan.buffers}
    views = [str(launch.args[position]) for launch in plan.launches for position in launch.as_images]
    images = [buffer for buffer in plan.buffers if buffer.image]
    if (views or images) and not device.images:
        yield "it needs images, which the device lacks"
    for buffer in images:
        (width, height), most = buffer.image, f"{device.max_image_width} x {device.max_image_height}"
        if width > device.max_image_width or height > device.max_image_height:
            yield f"{buffer.name} is an image of {width} x {height} pixels; the device allows {most}"
    for name in views:
        if (pixels := sizes[name] // LANES) > device.max_image_buffer:
            yield f"{name} is a 1-D image of {pixels:,} pixels; the device allows {device.max_image_buffer:,}"


def _source_faults(plan: Plan, device: Device) -> Iterator[str]:
    for launch in plan.launches:
        code = _unconditional(plan.programs[launch.program].source)
        yield from _argument_faults(launch, code, device)
        for feature, spelling, present in _FEATURES:
            if not present(device) and (use := _first(spelling, code)):
                yield f"{launch.entry} uses {feature} ({use.rstrip('( ')}), which the device lacks"
        if (tables := _table_bytes(code)) > device.constant_memory:
            yield f"{launch.entry} has {tables:,} bytes of constants; the device allows {device.constant_memory:,}"


def _argument_faults(launch: Launch, code: str, device: Device) -> Iterator[str]:
    by_value = [arg for arg in launch.args if isinstance(arg, Scalar) and arg.dtype != "local"]
    pointers = len(launch.args) - len(by_value)
    total = pointers * device.address_bits // 8 + sum(np.dtype(arg.dtype).itemsize for arg in by_value)
    if total > device.max_argument_bytes:
        taken = f"{len(launch.args)} arguments in {total} bytes"
        yield f"{launch.entry} takes {taken}; the device allows {device.max_argument_bytes} bytes"
    parameters = _first(rf"\b{re.escape(launch.entry)}\s*\([^{{;]*", code)
    counted = (
        ("__constant arguments", r"\b(?:__)?constant\b", device.max_constant_args),
        ("images to read", r"\b(?:__)?read_only\b", device.max_read_images),
        ("images to write", r"\b(?:__)?write_only\b", device.max_write_images),
    )
    for what, spelling, most in counted:
        if (count := len(re.findall(spelling, parameters))) > most:
            yield f"{launch.entry} takes {count} {what}; the device allows {most}"


@lru_cache(maxsize=256)
def _first(pattern: str, code: str) -> str:
    return match[0] if (match := re.search(pattern, code)) else ""


@lru_cache(maxsize=64)
def _table_bytes(code: str) -> int:
    return sum(
        _BYTES[kind] * (4 if lanes == "3" else int(lanes or 1)) * math.prod(map(int, re.findall(r"\d+", extents)))
        for kind, lanes, extents in _TABLE.findall(code)
    )


@lru_cache(maxsize=64)
def _unconditional(source: str) -> str:
    """Without comments, strings, and whatever a preprocessor condition may remove."""
    depth, kept = 0, []
    for line in _NOT_CODE.sub(" ", source).splitlines():
        directive = _first(r"^\s*#\s*\w+", line).replace("#", "").strip()
        depth += directive.startswith("if")
        if not depth:
            kept.append(line)
        depth -= directive == "endif"
    return "\n".join(kept)
