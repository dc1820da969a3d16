from dataclasses import asdict

import click

from kreg.cli.output import json_option, print_json, print_table
from kreg.core.errors import KregError
from kreg.runtime.devices import fault, install_advice, list_devices


@click.command()
@json_option
def command(as_json: bool) -> None:
    faults = {device: fault(device) for device in list_devices()}
    default = next((device for device, cause in faults.items() if not cause), None)
    if as_json:
        rows = [
            asdict(d) | {"works": not cause, "fault": cause, "default": d == default} for d, cause in faults.items()
        ]
        print_json({"devices": rows})
    elif faults:
        print_table(
            ["device", "platform", "kind", "units", "memory", "status"],
            [
                (d.name, d.platform, d.kind, d.compute_units, f"{d.global_memory / 2**30:.1f} GiB", status)
                for d, cause in faults.items()
                for status in [cause or ("default" if d == default else "works")]
            ],
        )
    if default is None:
        raise KregError(f"no working OpenCL device. {install_advice()}")
