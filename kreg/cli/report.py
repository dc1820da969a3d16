from functools import partial
from itertools import pairwise
from pathlib import Path

import click

from kreg.core.files import write_atomically
from kreg.report.page import limits_if_here, render
from kreg.report.server import PageServer, is_loopback
from kreg.store.records import Records

_DEFAULT_FILE = "kreg-report.html"


@click.command()
@click.argument("run_names", nargs=-1, metavar="[RUN]...")
@click.option("-o", "--output", type=click.Path(path_type=Path), help=f"Not to ./{_DEFAULT_FILE}.")
@click.option("--serve", is_flag=True, help="Show it over HTTP; reloading the page takes in new runs.")
@click.option("--host", default="127.0.0.1", metavar="ADDRESS", show_default=True)
@click.option("--port", type=click.IntRange(0, 65535), default=8765, show_default=True, help="0 takes a free one.")
@click.option("--remeasure", is_flag=True, help="Measure the devices' limits again.")
def command(
    run_names: tuple[str, ...], output: Path | None, serve: bool, host: str, port: int, remeasure: bool
) -> None:
    """Write one self-contained HTML report of the recorded runs, or of those named, which it compares."""
    store = Records()

    def page(refresh: bool = False) -> bytes:
        named = {run.id: run for run in map(store.run, run_names or ["last"])}
        runs = [named[number] for number in sorted(named)] if run_names else store.runs()
        return render(store, runs, partial(limits_if_here, refresh=refresh), list(pairwise(named.values())))

    first = page(remeasure)
    if output or not serve:
        path = (output / _DEFAULT_FILE if output.is_dir() else output) if output else Path(_DEFAULT_FILE)
        write_atomically(path.resolve(), first)
        click.echo(f"wrote {path}")
    if serve:
        with PageServer(host, port, page) as server:
            if not is_loopback(host):
                click.echo(f"kreg: anyone who can reach {host} can read the report and its sources", err=True)
            click.echo(f"serving {server.url} (Ctrl-C stops)")
            server.serve_forever()
