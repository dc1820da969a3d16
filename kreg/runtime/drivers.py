"""Loads pyopencl with every driver visible, and describes the devices."""

import contextlib
import importlib.metadata
import os
import platform
import re
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from kreg.core.device import Device


def _register_drivers() -> None:
    """Must run before the ICD loader first looks for drivers."""
    # Intel's wheel ships an .icd file with a path from its build machine, so the library is named directly.
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        files = importlib.metadata.files("intel-opencl-rt") or []
        listed = [entry for entry in os.environ.get("OCL_ICD_FILENAMES", "").split(":") if entry]
        found = [os.path.normpath(file.locate()) for file in files if file.name == "libintelocl.so"]
        os.environ["OCL_ICD_FILENAMES"] = ":".join(dict.fromkeys([*listed, *found[:1]]))
    # kreg keeps its own checksummed cache, and pyopencl's needs a writable home folder.
    os.environ.setdefault("PYOPENCL_NO_CACHE", "1")


_register_drivers()

import pyopencl as cl  # noqa: E402
from pyopencl import invoker  # noqa: E402

# With its disk cache off, pyopencl generates the same Python module again for every kernel object.
if _generate := getattr(invoker, "_generate_enqueue_and_set_args_module", None):
    invoker._generate_enqueue_and_set_args_module = lru_cache(maxsize=1024)(_generate)

_VENDORS = {"nvidia": "nvidia", "advanced micro": "amd", "amd": "amd", "intel": "intel", "qualcomm": "qualcomm"}
_VENDORS |= {"apple": "apple", "arm": "arm"}


@cache
def _host_flags() -> frozenset[str]:
    with contextlib.suppress(OSError):
        return frozenset(Path("/proc/cpuinfo").read_text().split())
    return frozenset()


def _host_arch() -> str:
    if platform.machine().lower() in ("aarch64", "arm64"):
        return "neon"
    return "avx512" if "avx512f" in _host_flags() else "avx2" if "avx2" in _host_flags() else ""


def describe(handle: Any) -> Device:
    kind = "gpu" if handle.type & cl.device_type.GPU else "cpu" if handle.type & cl.device_type.CPU else "accelerator"
    if "oclgrind" in handle.platform.name.lower():
        kind = "accelerator"  # it claims every type
    extensions = tuple(sorted(handle.extensions.split()))
    if kind == "cpu" and "avx512_vnni" in _host_flags():
        extensions += ("cpu_avx512_vnni",)
    sm = 0
    if "cl_nv_device_attribute_query" in extensions and "nvidia" in handle.platform.name.lower():
        sm = 10 * handle.compute_capability_major_nv + handle.compute_capability_minor_nv
    arch = f"sm_{sm}" if sm else _host_arch() if kind == "cpu" else ""
    vendor = handle.vendor.lower()
    return Device(
        name=re.sub(r"\s+", " ", handle.name).strip(),
        platform=handle.platform.name.strip(),
        driver=f"{handle.driver_version} / {handle.platform.version}".strip(),
        kind=kind,
        vendor=next((short for word, short in _VENDORS.items() if word in vendor), vendor),
        arch=arch,
        compute_units=handle.max_compute_units,
        max_work_group=handle.max_work_group_size,
        local_memory=handle.local_mem_size,
        global_memory=handle.global_mem_size,
        max_buffer=handle.max_mem_alloc_size,
        vector_width={"avx512": 16, "avx2": 8, "neon": 4}.get(arch, max(handle.native_vector_width_float, 1)),
        sm=sm,
        extensions=extensions,
    )


@cache
def handles() -> dict[Device, Any]:
    """Every device that the drivers list. Identical ones, and a driver listed twice, appear once."""
    found: dict[Device, Any] = {}
    with contextlib.suppress(cl.Error):
        for driver in cl.get_platforms():
            with contextlib.suppress(cl.Error):
                for handle in driver.get_devices():
                    found.setdefault(describe(handle), handle)
    return found
