"""Serves one page, made anew for each request, and nothing else."""

import contextlib
import ipaddress
import socket
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

from kreg.core.errors import KregError


def is_loopback(host: str | None) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host or "").is_loopback
    return host == "localhost"


class PageServer(ThreadingHTTPServer):
    def __init__(self, host: str, port: int, page: Callable[[], bytes]) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.host, self.page = host, page
        try:
            super().__init__((host, port), _Handler)
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", error)
            raise KregError(f"cannot serve on {host}, port {port}: {cause}; give another --host or --port") from None

    @property
    def url(self) -> str:
        return f"http://{f'[{self.host}]' if ':' in self.host else self.host}:{self.server_address[1]}/"


class _Handler(BaseHTTPRequestHandler):
    server: PageServer

    def do_GET(self) -> None:
        if not self._rightly_addressed():
            self.send_error(HTTPStatus.FORBIDDEN)
        elif self.path.partition("?")[0] != "/":
            self.send_error(HTTPStatus.NOT_FOUND)
        else:
            self._send_page()

    def _rightly_addressed(self) -> bool:
        """A web page elsewhere could reach loopback through a name of its own, and read the sources."""
        with contextlib.suppress(ValueError):
            return not is_loopback(self.server.host) or is_loopback(urlsplit(f"//{self.headers['Host']}").hostname)
        return False

    def _send_page(self) -> None:
        try:
            body = self.server.page()
        except KregError as error:
            self.send_error(HTTPStatus.INTERNAL_SERVER_ERROR, explain=str(error))
            return
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        with contextlib.suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not worth a line each."""
