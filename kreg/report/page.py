"""Puts the assets and the data into one HTML file that needs nothing else."""

import base64
import hashlib
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from string import Template

import msgspec

from kreg.core.device import Device
from kreg.core.errors import KregError
from kreg.records.limits import Roofs, device_limits, stored_limits
from kreg.report.data import gather
from kreg.runtime.devices import list_devices
from kreg.store.records import Records, Run

_ASSETS = Path(__file__).parent / "assets"
_SCRIPTS = (
    "dom",
    "data",
    "table",
    "charts",
    "detail",
    "verdicts",
    "comparison",
    "profile",
    "tuning",
    "history",
    "main",
)
log = logging.getLogger("kreg")


def limits_if_here(device: Device, refresh: bool = False) -> Roofs | None:
    """A device of this machine is measured once. Another machine's has limits only if they were stored."""
    if (limits := stored_limits(device)) and limits.measured and not refresh:
        return limits
    if device not in list_devices():
        return limits
    log.info("measuring the limits of %s", device)
    try:
        return device_limits(device, refresh=True)
    except KregError as error:
        log.warning("%s", error)
        return None


def render(
    store: Records,
    runs: Sequence[Run],
    limits_of: Callable[[Device], Roofs | None] = limits_if_here,
    compared: Sequence[tuple[Run, Run]] = (),
) -> bytes:
    """`runs` are oldest first. Each pair in `compared` is a run before a change, and one after it."""
    data, chunks = gather(store, runs, limits_of, compared)
    script = '"use strict";\n' + "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    page = Template(_asset("report.html")).substitute(
        style=_asset("report.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        # With no "<" in it, nothing in the data can end its element.
        data=msgspec.json.encode(data).decode().replace("<", "\\u003c"),
        sources="\n".join(chunks),
    )
    return page.encode()


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")
