import asyncio

import click

from kreg.cli.cluster import access_options
from kreg.cluster.access import LOCAL, ClusterAccess, prepare_dask
from kreg.core.errors import KregError


@click.command()
@click.argument("address")
@click.option(
    "--device", "device_texts", multiple=True, metavar="TEXT", help="Only such devices, or those at an address."
)
@click.option("--slots", type=click.IntRange(1, 256), metavar="N", help="Jobs that compile at once, for each device.")
@click.option("--port", type=click.IntRange(1, 65535), help="Where the scheduler reaches this worker. Default: any.")
@access_options
def command(
    address: str,
    device_texts: tuple[str, ...],
    slots: int | None,
    port: int | None,
    tls_ca_file: str | None,
    tls_cert: str | None,
    tls_key: str | None,
    insecure: bool,
) -> None:
    from kreg.cluster.service import serve
    from kreg.cluster.worker import DeviceWorker, listed, working_devices

    if address == LOCAL:
        raise KregError("`--cluster local` starts its own worker; `kreg worker` takes a scheduler's address")
    access = ClusterAccess(address, tls_ca_file, tls_cert, tls_key, insecure)
    scheduler = access.address()
    prepare_dask()
    devices = working_devices(device_texts)

    def on_joined(own: str) -> None:
        click.echo(f"kreg: {own} joined {scheduler}, offering {listed(devices)}", err=True)

    device_worker = DeviceWorker(devices, slots)
    asyncio.run(serve(access, device_worker, port, on_joined))
    click.echo(f"kreg: the scheduler went away, after {device_worker.finished} jobs here", err=True)
