"""The options that name a cluster."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from kreg.check.runner import Runner
    from kreg.cluster.access import ClusterAccess

_ACCESS_OPTIONS = (
    click.option("--tls-ca-file", metavar="FILE", help="The cluster's certificate authority."),
    click.option("--tls-cert", metavar="FILE", help="This machine's certificate."),
    click.option("--tls-key", metavar="FILE", help="This machine's private key."),
    click.option("--insecure", is_flag=True, help="Allow a cluster beyond loopback without TLS."),
)


@dataclass(frozen=True)
class Cluster:
    access: "ClusterAccess"

    @contextlib.contextmanager
    def runners(self, device_text: str | None, timeout: float) -> Iterator[list["Runner"]]:
        """One for each device model whose name or platform contains `device_text`."""
        from kreg.cluster.runner import cluster_runners

        with cluster_runners(self.access, device_text, timeout) as runners:
            yield list(runners)


def access_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_ACCESS_OPTIONS):
        command = option(command)
    return command


def cluster_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds --cluster and the options that secure it, and passes them as one `cluster` argument, or None."""

    @wraps(command)
    def wrapper(*args: Any, cluster: str | None, **options: Any) -> Any:
        means = [options.pop(name) for name in ("tls_ca_file", "tls_cert", "tls_key", "insecure")]
        if cluster is None:
            if any(means):
                raise click.UsageError("--insecure and the --tls options go with --cluster")
            return command(*args, cluster=None, **options)
        from kreg.cluster.access import LOCAL, ClusterAccess

        access = ClusterAccess(cluster, *means)
        if cluster != LOCAL:
            access.endpoint()  # refuses a bad or unsafe address before any other work
        return command(*args, cluster=Cluster(access), **options)

    help_text = "Run on the workers of this Dask scheduler, or on all of this machine's devices."
    return click.option("--cluster", metavar="ADDRESS|local", help=help_text)(access_options(wrapper))
