import logging
import os
from dataclasses import asdict

import click

from kreg.cli.output import json_option, print_json, print_table
from kreg.core.device import Device
from kreg.core.errors import KregError
from kreg.runtime.devices import fault, install_advice, list_devices, named_devices
from kreg.runtime.profiles import profiles
from kreg.runtime.remote.address import is_address, phones

_FEATURES = ("half", "images", "sub_groups", "dot_product", "int64")


@click.command()
@click.option("--device", "device_text", metavar="TEXT", help="Only such devices, or those at ssh://HOST or adb://.")
@click.option("--adb", "with_phones", is_flag=True, help="Also list the devices of every phone that adb sees.")
@click.option("--targets", is_flag=True, help="List the profiles that --target takes instead.")
@json_option
def command(device_text: str | None, with_phones: bool, targets: bool, as_json: bool) -> None:
    if targets:
        _print_profiles(as_json)
        return
    chosen = device_text or is_address(os.environ.get("KREG_DEVICE"))
    devices = (named_devices(device_text) if chosen else list_devices()) + (_on_phones() if with_phones else [])
    faults = {device: fault(device) for device in devices}
    default = next((device for device, cause in faults.items() if not cause), None)
    if as_json:
        rows = [
            asdict(d) | {"works": not cause, "fault": cause, "default": d == default} for d, cause in faults.items()
        ]
        print_json({"devices": rows})
    elif faults:
        remote = any(device.address for device in faults)
        print_table(
            ["device", "platform", "kind", "units", "memory", "status", *["address"] * remote],
            [
                (d.name, d.platform, d.kind, d.compute_units, memory, status, *[d.address] * remote)
                for d, cause in faults.items()
                for memory in [f"{d.global_memory / 2**30:.1f} GiB"]
                for status in [cause or ("default" if d == default else "works")]
            ],
        )
    if default is None:
        raise KregError(f"no working OpenCL device. {install_advice()}")


def _on_phones() -> list[Device]:
    """A phone that cannot be used is reported, and does not hide the others."""
    log, devices = logging.getLogger("kreg"), []
    if not (seen := phones()):
        log.warning("adb sees no phone; connect one, and turn on its USB debugging")
    for address, state in seen.items():
        try:
            if state != "device":
                raise KregError(f"{address} is {state}; unlock it, and allow USB debugging")
            devices += list_devices(address)
        except KregError as error:
            log.warning("%s", error)
    return devices


def _print_profiles(as_json: bool) -> None:
    if as_json:
        print_json({"targets": [asdict(device) for device in profiles().values()]})
        return
    print_table(
        ["target", "work-group", "local memory", "has"],
        [
            (name, d.max_work_group, f"{d.local_memory >> 10} KB", ", ".join(f for f in _FEATURES if getattr(d, f)))
            for name, d in profiles().items()
        ],
    )
