"""Finds out which devices work, and picks one."""

import os
import platform
from collections.abc import Callable
from dataclasses import replace

from kreg.core.device import Device
from kreg.core.digest import digest
from kreg.core.errors import KregError
from kreg.core.plan import Buffer, Launch, Plan, Program
from kreg.core.process import Child
from kreg.runtime.drivers import handles
from kreg.runtime.executable import Executable
from kreg.runtime.session import Session
from kreg.store.blobs import BlobCache

_PROBE = Plan(
    (Program("__kernel void probe(__global int *y) { y[0] = 42; }"),),
    (Buffer("y", "output", "int32", 1),),
    (Launch(0, "probe", ("y",), (1,), (1,)),),
)


def install_advice() -> str:
    options = ["your GPU vendor's driver", "PoCL for the CPU (`apt-get install pocl-opencl-icd`)"]
    if platform.machine() == "x86_64":
        options.append("Intel's CPU runtime (`pip install \".[cpu]\"` in kreg's checkout: 900 MB, Intel's licence)")
    return "Install one of: " + "; ".join(options) + "."


def list_devices() -> list[Device]:
    """Best first: GPUs, then the most compute units, and a vendor's runtime before PoCL."""
    order = {"gpu": 0, "accelerator": 1, "cpu": 2}
    return sorted(handles(), key=lambda device: (order[device.kind], -device.compute_units, is_pocl(device)))


def is_pocl(device: Device) -> bool:
    return device.platform == "Portable Computing Language"


def _run_probe(device: Device) -> None:
    session = Session.open(device)
    executable = Executable(session, _PROBE)
    executable.enqueue()
    if session.download(executable.buffers["y"], "int32", (1,))[0] != 42:
        raise KregError("a trivial kernel gave a wrong result")


def _build(device: Device, plan: Plan) -> None:
    Session.open(device).build(plan)


def _failure(key: str, attempt: Callable[..., None], *args: object) -> str | None:
    """Tries something that may crash a driver, in a child process. Success is remembered under `key`."""
    cache = BlobCache("binaries")
    if cache.get(key):
        return None
    child = Child()
    try:
        child.call(attempt, *args, limit=120)
    except (KregError, RuntimeError) as error:
        return str(error).strip().splitlines()[-1]
    finally:
        child.close()
    cache.put(key, b"works")
    return None


def fault(device: Device) -> str | None:
    """Why the device cannot run kernels, or None. Some drivers list a device and then fail every build."""
    return _failure(digest("probe", device), _run_probe, device)


def refusal_to_build(device: Device, plan: Plan, family: str) -> str | None:
    """Why the driver will not build the plan. One plan that builds speaks for its whole `family`."""
    return _failure(digest("builds", device, family), _build, device, plan) if device.hardware in handles() else None


def standing_in_for(target: Device, text: str | None = None) -> Device:
    """The target, with the device that `text` picks to run its kernels."""
    hardware = pick_device(text)
    return replace(target, stand_in=hardware, alignment=max(target.alignment, hardware.alignment))


def pick_device(text: str | None = None) -> Device:
    """The best working device whose name or platform contains `text` (default: KREG_DEVICE)."""
    wanted = (text or os.environ.get("KREG_DEVICE", "")).lower()
    devices = list_devices()
    if not devices:
        raise KregError(f"no OpenCL device was found. {install_advice()}")
    # A platform's name goes first: PoCL's device on an Intel processor has "Intel" in its name too.
    matches = [device for device in devices if wanted in f"{device.platform}{' pocl' * is_pocl(device)}".lower()]
    matches += [device for device in devices if wanted in str(device).lower() or wanted == device.kind]
    if not matches:
        raise KregError(f'no device matches "{wanted}"; there are: {"; ".join(map(str, devices))}')
    faults = []
    for device in dict.fromkeys(matches):
        if not (cause := fault(device)):
            return device
        faults.append(f"{device}: {cause}")
    raise KregError(f"no working device. {'; '.join(faults)}. {install_advice()}")
