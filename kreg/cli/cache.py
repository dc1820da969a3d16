import click

from kreg.cli.output import json_option, print_json, print_table
from kreg.core.files import cache_dir
from kreg.store import blobs


@click.command()
@click.argument("action", type=click.Choice(["show", "clear"]), default="show")
@click.option("--clear", is_flag=True, help="The same as `kreg cache clear`.")
@click.option("--limit", type=click.IntRange(0), metavar="MB", help="Trim to this size now, oldest first.")
@json_option
def command(action: str, clear: bool, limit: int | None, as_json: bool) -> None:
    """Show, trim or clear the caches. Trials and winners are not caches, and stay.

    Every command that adds to them trims them to KREG_CACHE_LIMIT_MB.
    """
    if clear or action == "clear":
        blobs.shrink(-1)
    if limit is not None:
        blobs.shrink(limit << 20)
    sizes = {kind: [size for _, size, _ in blobs.entries(kind)] for kind in blobs.KINDS}
    if as_json:
        rows = [{"kind": k, "files": len(s), "bytes": sum(s), "path": str(cache_dir(k))} for k, s in sizes.items()]
        print_json({"caches": rows, "limit_bytes": blobs.limit_bytes()})
        return
    print_table(
        ["cache", "files", "size", "folder"],
        [(kind, len(found), f"{sum(found) / 2**20:.1f} MB", cache_dir(kind)) for kind, found in sizes.items()],
    )
    click.echo(f"limit: {blobs.limit_bytes() >> 20} MB")
