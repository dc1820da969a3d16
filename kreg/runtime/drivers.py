"""Loads pyopencl with every driver visible, and describes the devices."""

import contextlib
import ctypes
import importlib.metadata
import os
import platform
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

from kreg.core.device import Device
from kreg.runtime.description import answers_from, device_from


def _add_intel_runtime() -> None:
    """Its wheel ships an .icd file with a path from its build machine, so the library is named directly."""
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        files = importlib.metadata.files("intel-opencl-rt") or []
        listed = [entry for entry in os.environ.get("OCL_ICD_FILENAMES", "").split(":") if entry]
        found = [os.path.normpath(file.locate()) for file in files if file.name == "libintelocl.so"]
        os.environ["OCL_ICD_FILENAMES"] = ":".join(dict.fromkeys([*listed, *found[:1]]))


def _register_drivers() -> None:
    """Must run before the ICD loader first looks for drivers."""
    # The loader finds nothing if OCL_ICD_VENDORS names one driver and OCL_ICD_FILENAMES names others.
    if os.environ.get("OCL_ICD_VENDORS", "").endswith((".icd", ".so")):
        os.environ.pop("OCL_ICD_FILENAMES", None)
    else:
        _add_intel_runtime()
    # kreg keeps its own checksummed cache, and pyopencl's needs a writable home folder.
    os.environ.setdefault("PYOPENCL_NO_CACHE", "1")


_register_drivers()

import pyopencl as cl  # noqa: E402
from pyopencl import invoker  # noqa: E402

# With its disk cache off, pyopencl generates the same Python module again for every kernel object.
if _generate := getattr(invoker, "_generate_enqueue_and_set_args_module", None):
    invoker._generate_enqueue_and_set_args_module = lru_cache(maxsize=1024)(_generate)

# OpenCL's own functions, looked up through pyopencl's module to get the ICD loader that it was linked against.
opencl = ctypes.CDLL(cl._cl.__file__)


@cache
def _host_flags() -> frozenset[str]:
    with contextlib.suppress(OSError):
        return frozenset(Path("/proc/cpuinfo").read_text().split())
    return frozenset()


def _host_arch() -> str:
    if platform.machine().lower() in ("aarch64", "arm64") or "neon" in _host_flags():
        return "neon"
    return "avx512" if "avx512f" in _host_flags() else "avx2" if "avx2" in _host_flags() else ""


def _ask(handle: Any, code: int) -> bytes | None:
    query, size = partial(opencl.clGetDeviceInfo, ctypes.c_void_p(handle.int_ptr), code), ctypes.c_size_t()
    if query(ctypes.c_size_t(0), None, ctypes.byref(size)):
        return None
    answer = ctypes.create_string_buffer(size.value)
    return None if size.value and query(size, answer, None) else answer.raw


@cache
def describe(handle: Any) -> Device:
    kind = "gpu" if handle.type & cl.device_type.GPU else "cpu" if handle.type & cl.device_type.CPU else "accelerator"
    if "oclgrind" in handle.platform.name.lower():
        kind = "accelerator"  # it claims every type
    answers = answers_from(partial(_ask, handle)) | {"kind": kind, "arch": _host_arch() if kind == "cpu" else ""}
    if kind == "cpu" and "avx512_vnni" in _host_flags():
        answers["extensions"] += " cpu_avx512_vnni"
    driver = f"{handle.driver_version} / {handle.platform.version}"
    return device_from(answers | {"name": handle.name, "platform": handle.platform.name, "driver": driver})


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
