"""Checksummed caches of things that can be rebuilt. Any doubt about an entry makes it a miss."""

import contextlib
import hashlib
import os
import shutil
from pathlib import Path

from kreg.core.errors import KregError
from kreg.core.files import cache_dir, write_atomically

_MAGIC = b"kreg-blob-1\n"
KINDS = ("binaries", "sources", "oracle", "captures")
DEFAULT_LIMIT_MB = 2048


class BlobCache:
    def __init__(self, kind: str) -> None:
        self.folder = cache_dir(kind)

    def get(self, key: str) -> bytes | None:
        path = self.folder / key
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        data = stored[len(_MAGIC) + 32 :]
        if not stored.startswith(_header(key, data)):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)  # trimming drops the least recently used
        return data

    def put(self, key: str, data: bytes) -> None:
        # A full or read-only disk costs a rebuild later, nothing more.
        with contextlib.suppress(OSError):
            write_atomically(self.folder / key, _header(key, data) + data)

    def discard(self, key: str) -> None:
        with contextlib.suppress(OSError):
            (self.folder / key).unlink()


def _header(key: str, data: bytes) -> bytes:
    # The key is part of the checksum, so that a file under the wrong name is refused too.
    return _MAGIC + hashlib.sha256(key.encode() + data).digest()


def entries(kind: str) -> list[tuple[float, int, Path]]:
    """The time of last use, size and path of each file."""
    found = []
    with contextlib.suppress(OSError):
        for path in cache_dir(kind).iterdir():
            with contextlib.suppress(OSError):
                status = path.stat()
                found.append((status.st_mtime, status.st_size, path))
    return found


def limit_bytes() -> int:
    text = os.environ.get("KREG_CACHE_LIMIT_MB", str(DEFAULT_LIMIT_MB))
    if not text.isdecimal():
        raise KregError(f'KREG_CACHE_LIMIT_MB is "{text}"; it must be a whole number of megabytes')
    return int(text) << 20


def trim(limit: int) -> None:
    """Removes the least recently used files until all caches together fit `limit` bytes."""
    total = 0
    for _, size, path in sorted((entry for kind in KINDS for entry in entries(kind)), reverse=True):
        total += size
        if total > limit:
            with contextlib.suppress(OSError):
                path.unlink()


def clear() -> None:
    for kind in KINDS:
        shutil.rmtree(cache_dir(kind), ignore_errors=True)
