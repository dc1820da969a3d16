"""What --target names: a device that is known by its limits, and need not be here."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from kreg.core.device import Device
from kreg.core.errors import KregError, suggestion
from kreg.core.files import read_text
from kreg.runtime.description import device_from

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
# The least that OpenCL 1.2 allows, for the full profile and for the embedded one.
_LEAST = {
    "compute_units": (1, 1),
    "max_work_group": (1, 1),
    "local_memory": (32 << 10, 1 << 10),
    "max_buffer": (128 << 20, 1 << 20),
    "constant_memory": (64 << 10, 1 << 10),
    "max_constant_args": (8, 4),
    "max_argument_bytes": (1024, 256),
    "int64": (True, False),
    "inf_nan": (True, False),
    "round_to_nearest": (True, False),
}
_LEAST_WITH_IMAGES = {
    "max_image_width": (8192, 2048),
    "max_image_height": (8192, 2048),
    "max_image_buffer": (65536, 2048),
    "max_read_images": (128, 8),
    "max_write_images": (8, 1),
}
_SIZES = ("compute_units", "max_work_group", "global_memory", "max_buffer", "alignment", "address_bits")


@cache
def profiles() -> dict[str, Device]:
    """The shipped ones, by name."""
    tables = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    return {name: _profile(name, figures) for name, figures in tables.items()}


def _profile(name: str, figures: dict[str, Any]) -> Device:
    pairs = _LEAST | (_LEAST_WITH_IMAGES if figures.get("images") else {})
    figures = {field: pair[figures.get("embedded", False)] for field, pair in pairs.items()} | figures
    about = {"name": name, "platform": "profile", "kind": "gpu", "global_memory": figures["max_buffer"]}
    return device_from(about | figures)


def read_target(text: str) -> Device:
    """`text` is a shipped profile's name, "portable", or a file that `selftest --describe` printed."""
    named = profiles() | {"portable": PORTABLE}
    if text in named:
        return named[text]
    remedy = "give a name from `kreg devices --targets`, or a file with what `selftest --describe` prints"
    if not Path(text).is_file():
        raise KregError(f"--target {text}: there is no such profile or file{suggestion(text, named)}; {remedy}")
    try:
        fields = msgspec.json.decode(read_text(Path(text)), type=dict)
        if msgspec.convert(fields.pop("format", FORMAT), int) > FORMAT:
            raise KregError(f"{text}: its format is newer than this kreg reads; upgrade kreg")
        device = device_from(fields | {"address": "", "stand_in": None})
    except (msgspec.MsgspecError, RecursionError) as error:
        raise KregError(f"{text}: not a device's description ({error}); {remedy}") from None
    if wrong := [name for name in _SIZES if getattr(device, name) < 1]:
        raise KregError(f"{text}: {wrong[0]} must be positive; {remedy}")
    if len(device.max_work_items) < 3 or min(device.max_work_items) < 1:
        raise KregError(f"{text}: max_work_items must be three positive sizes; {remedy}")
    if device.kind not in ("gpu", "cpu", "accelerator") or device.vector_width not in (1, 2, 4, 8, 16):
        raise KregError(f"{text}: kind must be gpu, cpu or accelerator, and vector_width 1, 2, 4, 8 or 16")
    return device
