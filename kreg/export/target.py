"""Devices to export for that are not on this machine."""

from pathlib import Path

import msgspec

from kreg.core.device import Device
from kreg.core.errors import KregError
from kreg.core.files import read_text

FORMAT = 1
# Limits that phone GPUs meet. Drivers for those often allow a heavy kernel fewer work-items than they report.
PORTABLE = Device(
    name="any device",
    platform="OpenCL 1.2",
    driver="",
    kind="gpu",
    vendor="",
    arch="",
    compute_units=4,
    max_work_group=64,
    local_memory=16 << 10,
    global_memory=1 << 30,
    max_buffer=256 << 20,
    vector_width=1,
)
_VENDORS = ("nvidia", "amd", "intel", "qualcomm", "apple", "arm")
_SIZES = ("compute_units", "max_work_group", "global_memory", "max_buffer")


def read_target(text: str) -> Device:
    """ "portable", or a file that `selftest --describe` printed."""
    if text == "portable":
        return PORTABLE
    remedy = "give `portable`, or a file with what `selftest --describe` prints"
    if not Path(text).is_file():
        raise KregError(f"--target {text}: there is no such file; {remedy}")
    try:
        fields = msgspec.json.decode(read_text(Path(text)), type=dict)
        if msgspec.convert(fields.pop("format", FORMAT), int) > FORMAT:
            raise KregError(f"{text}: its format is newer than this kreg reads; upgrade kreg")
        if isinstance(fields.get("extensions"), str):
            fields["extensions"] = sorted(fields["extensions"].split())
        vendor = str(fields.get("vendor", "")).lower().replace("advanced micro", "amd")
        fields["vendor"] = next((short for short in _VENDORS if short in vendor), vendor)
        device = msgspec.convert({"arch": ""} | fields | {"vector_width": fields.get("vector_width") or 1}, Device)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise KregError(f"{text}: not a device's description ({error}); {remedy}") from None
    if wrong := [name for name in _SIZES if getattr(device, name) < 1]:
        raise KregError(f"{text}: {wrong[0]} must be positive; {remedy}")
    if device.kind not in ("gpu", "cpu", "accelerator") or device.vector_width not in (1, 2, 4, 8, 16):
        raise KregError(f"{text}: kind must be gpu, cpu or accelerator, and vector_width 1, 2, 4, 8 or 16")
    return device
