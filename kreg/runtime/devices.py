"""Finds out which devices work, and picks one."""

import contextlib
import math
import os
import platform
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from kreg.core.device import Device
from kreg.core.digest import digest
from kreg.core.errors import KregError
from kreg.core.plan import Buffer, Launch, Plan, Program
from kreg.core.process import Child, Died
from kreg.runtime.drivers import handles
from kreg.runtime.executable import Executable
from kreg.runtime.remote.address import Address, is_address
from kreg.runtime.remote.install import connect
from kreg.runtime.remote.link import LinkLost
from kreg.runtime.remote.session import devices_behind
from kreg.runtime.session import Session
from kreg.store.blobs import BlobCache

_RUSTICL_ADVICE = "Mesa's Rusticl lists a GPU only if RUSTICL_ENABLE names its driver, such as v3d or panfrost"
_ON_TARGET = "so set that in the file `environment` in the agent's folder"
_PROBE_ITEMS, _PROBE_TERMS = 4096, 2048
_PROBE_SOURCE = f"""
__kernel void probe(__global int *y) {{
    int sum = 0;
    for (int i = 0; i < {_PROBE_TERMS}; i++) sum += y[{_PROBE_ITEMS} + i % 64] * (i & 1);
    y[get_global_id(0)] = sum;
}}"""
_PROBE = Plan(
    (Program(_PROBE_SOURCE),),
    (Buffer("y", "output", "int32", _PROBE_ITEMS + 64),),
    (Launch(0, "probe", ("y",), (_PROBE_ITEMS,), None),),
)
_PROBE_LIMIT = 120.0
_SLOW_RATE = 2.5e8  # multiply-adds a second
_CASE_SECONDS = 0.05  # a tenth of what Panfrost's watchdog allows, since real kernels are slower than the probe


def install_advice() -> str:
    options = ["your GPU vendor's driver", "PoCL for the CPU (`apt-get install pocl-opencl-icd`)"]
    if platform.machine() == "x86_64":
        options.append("Intel's CPU runtime (`pip install \".[cpu]\"` in kreg's checkout: 900 MB, Intel's licence)")
    folder = Path(os.environ.get("OCL_ICD_VENDORS") or "/etc/OpenCL/vendors")
    has_rusticl = "rusticl" in folder.name or any(folder.glob("*rusticl*"))
    return f"{_RUSTICL_ADVICE}. " * has_rusticl + "Install one of: " + "; ".join(options) + "."


def list_devices(address: Address | None = None) -> list[Device]:
    """Those of this machine, or of another. GPUs first, then the most compute units, and PoCL last among equals."""
    order = {"gpu": 0, "accelerator": 1, "cpu": 2}
    devices = _devices_at(address) if address else handles()
    return sorted(devices, key=lambda device: (order[device.kind], -device.compute_units, is_pocl(device)))


def _devices_at(address: Address) -> list[Device]:
    with contextlib.closing(connect(address)) as link:
        if devices := devices_behind(link):
            return list(dict.fromkeys(devices))
    raise KregError(f"{address} has OpenCL, but it lists no device. If it has Mesa: {_RUSTICL_ADVICE}, {_ON_TARGET}")


def matching(devices: Sequence[Device], text: str) -> list[Device]:
    """Those whose platform has the text, or else whose name has: PoCL names its device after the processor's maker."""
    if is_address(text):
        address = Address.parse(text)
        return matching([device for device in devices if device.address == str(address)], address.text)
    wanted = text.lower()
    by_platform = [device for device in devices if wanted in f"{device.platform}{' pocl' * is_pocl(device)}".lower()]
    return by_platform or [device for device in devices if wanted in str(device).lower() or wanted == device.kind]


def named_devices(text: str | None = None) -> list[Device]:
    """Those that --device, or else KREG_DEVICE, names, best first. There is at least one."""
    text = text or os.environ.get("KREG_DEVICE", "")
    if not (devices := list_devices(Address.parse(text) if is_address(text) else None)):
        raise KregError(f"no OpenCL device was found. {install_advice()}")
    if not (matches := matching(devices, text)):
        raise KregError(f'no device matches "{text}"; there are: {"; ".join(map(str, devices))}')
    return matches


def find_again(device: Device) -> Device | None:
    """The device of an earlier run as it is now, if it is still there."""
    then = device.hardware
    present = list_devices(Address.parse(then.address) if then.address else None)
    now = next((found for found in present if found.key == then.key), None)
    return replace(device, stand_in=now) if now and device.stand_in else now


def is_pocl(device: Device) -> bool:
    return device.platform == "Portable Computing Language"


def _run_probe(device: Device) -> int:
    """Returns the device's `most_work`. A processor in this machine has no watchdog, and may only be busy."""
    session = Session.open(device)
    executable, seconds = Executable(session, _PROBE), math.inf
    session.fill(executable.buffers["y"], 1, 0, _PROBE.buffers[0].nbytes)
    for _ in range(5):
        executable.run_within(_PROBE_LIMIT)
        seconds = min(seconds, Session.slowest_launch)
    if session.download(executable.buffers["y"], "int32", (1,))[0] != _PROBE_TERMS // 2:
        raise KregError("a trivial kernel gave a wrong result")
    rate = _PROBE_ITEMS * _PROBE_TERMS / max(seconds, 1e-9)
    is_slow = rate < _SLOW_RATE and (device.kind == "gpu" or device.address)
    return 2 ** int(math.log2(rate * _CASE_SECONDS)) if is_slow else 0


def _build(device: Device, plan: Plan) -> None:
    Session.open(device).build(plan)


def _failure(key: str, attempt: Callable[..., int | None], *args: object) -> str | None:
    """Tries something that may crash a driver, in a child process. Its result is remembered under `key`."""
    cache = BlobCache("binaries")
    if cache.get(key):
        return None
    child = Child()
    try:
        result = child.call(attempt, *args, limit=_PROBE_LIMIT)
    except LinkLost:
        raise
    except Died as error:
        return "; ".join(str(error).splitlines())
    except (KregError, RuntimeError) as error:
        return str(error).strip().splitlines()[-1]
    finally:
        child.close()
    cache.put(key, str(result).encode())
    return None


def fault(device: Device) -> str | None:
    """Why the device cannot run kernels, or None. Some drivers list a device and then fail every build."""
    return _failure(digest("pace", device), _run_probe, device)


def with_pace(device: Device) -> Device:
    """A working device, with the `most_work` that its probe found."""
    found = BlobCache("binaries").get(digest("pace", device))
    return replace(device, most_work=int(found or 0))


def refusal_to_build(device: Device, plan: Plan, family: str) -> str | None:
    """Why the driver will not build the plan. One plan that builds speaks for its whole `family`."""
    with contextlib.suppress(LinkLost):  # only a cluster's worker may be able to reach it
        if device.hardware.address or device.hardware in handles():
            return _failure(digest("builds", device, family), _build, device, plan)
    return None


def standing_in_for(target: Device, text: str | None = None) -> Device:
    """The target, with the device that `text` picks to run its kernels."""
    hardware = pick_device(text)
    return replace(
        target, stand_in=hardware, alignment=max(target.alignment, hardware.alignment), most_work=hardware.most_work
    )


def pick_device(text: str | None = None) -> Device:
    """The best working device that `text` names (default: KREG_DEVICE)."""
    faults = []
    for device in named_devices(text):
        if not (cause := fault(device)):
            return with_pace(device)
        faults.append(f"{device}: {cause}")
    raise KregError(f"no working device. {'; '.join(faults)}. {install_advice()}")
