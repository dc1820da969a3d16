"""Where a cluster is, and whether it is safe to talk to. Workers run the code that they are sent."""

import importlib.util
import ipaddress
import logging
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from kreg.core.errors import KregError

LOCAL = "local"
LOOPBACK = "127.0.0.1"
DEFAULT_PORT = 8786
CONNECT_SECONDS = 10
_TLS_FLAGS = "--tls-ca-file, --tls-cert and --tls-key"


def is_loopback(host: str) -> bool:
    """By its spelling alone: a name that resolves to loopback today may not tomorrow."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True)
class ClusterAccess:
    """A scheduler's address as the user gave it, with the means to reach it."""

    text: str
    ca_file: str | None = None
    cert: str | None = None
    key: str | None = None
    insecure: bool = False

    def endpoint(self) -> tuple[str, str, int]:
        """The protocol, host and port. Refuses plain TCP beyond loopback, unless the user opted out."""
        has_tls = bool(self.ca_file or self.cert or self.key)
        try:
            parts = urlsplit(self.text if "://" in self.text else f"{'tls' if has_tls else 'tcp'}://{self.text}")
            protocol, host, port = parts.scheme, parts.hostname, parts.port or DEFAULT_PORT
            if not host or protocol not in ("tcp", "tls") or parts.path.strip("/") or "@" in parts.netloc:
                raise ValueError
        except ValueError:
            raise KregError(f'"{self.text}" is not a scheduler\'s address, such as tls://HOST:8786') from None
        if protocol == "tcp" and has_tls:
            raise KregError(f"{self.text} is not encrypted; with {_TLS_FLAGS}, write tls:// in place of tcp://")
        if protocol == "tcp" and not (is_loopback(host) or self.insecure):
            raise KregError(
                f"{self.text} is beyond loopback, and workers run the code that they are sent: "
                f"use tls:// with {_TLS_FLAGS}, or give --insecure on a network that you trust"
            )
        return protocol, host, port

    def address(self) -> str:
        protocol, host, port = self.endpoint()
        return f"{protocol}://[{host}]:{port}" if ":" in host else f"{protocol}://{host}:{port}"

    def security(self, role: str) -> Any:
        """Dask's settings for a "client" or a "worker". Files that are not given come from Dask's configuration."""
        from distributed.security import Security

        if self.text == LOCAL or self.endpoint()[0] == "tcp":
            return Security(require_encryption=False)
        given = {"tls_ca_file": self.ca_file, f"tls_{role}_cert": self.cert, f"tls_{role}_key": self.key}
        files = {name: file for name, file in given.items() if file}
        for file in files.values():
            if not Path(file).is_file():
                raise KregError(f"{file}: there is no such file")
        security = Security(require_encryption=True, **files)
        try:
            if security.get_connection_args(role)["ssl_context"] is None:
                raise KregError(f"{self.text} needs {_TLS_FLAGS}")
        except (ssl.SSLError, OSError) as error:
            raise KregError(f"{_TLS_FLAGS} must name PEM files, and the key must match: {error}") from None
        return security

    def unreachable(self, error: BaseException) -> KregError:
        while error.__cause__:
            error = error.__cause__
        if isinstance(error, ssl.SSLError):
            return KregError(f"the TLS handshake with {self.address()} failed; check {_TLS_FLAGS}: {error}")
        remedy = "is `dask scheduler` running there, with the same protocol and certificate authority?"
        return KregError(f"no scheduler answers at {self.address()}; {remedy}")


def prepare_dask() -> None:
    """Call before using Dask: it says how to install it, and turns off what kreg does not use."""
    if not importlib.util.find_spec("distributed"):
        raise KregError('a cluster needs Dask: run `pip install ".[cluster]"` in kreg\'s checkout')
    import dask
    import distributed  # noqa: F401  (it sets up its loggers on import)

    dask.config.set(
        {
            # Every Dask server also opens an HTTP port, which has no authentication. It gets no pages.
            "distributed.worker.http.routes": [],
            "distributed.scheduler.http.routes": [],
            # Sampling threads would disturb timings, and NVML a GPU's.
            "distributed.worker.profile.enabled": False,
            "distributed.admin.system-monitor.gil.enabled": False,
            "distributed.admin.tick.interval": "500ms",
            "distributed.diagnostics.nvml": False,
        }
    )
    # A lost worker is routine here, and kreg reports it in one line.
    for name in ("distributed", "tornado", *logging.root.manager.loggerDict):
        if name.partition(".")[0] in ("distributed", "tornado"):
            logging.getLogger(name).setLevel(logging.CRITICAL + 1)
