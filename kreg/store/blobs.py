"""Checksummed caches of things that can be rebuilt. Any doubt about an entry makes it a miss."""

import atexit
import contextlib
import hashlib
import os
import shutil
import time
from collections.abc import Collection
from functools import cache
from pathlib import Path

from kreg.core.errors import KregError
from kreg.core.files import cache_dir, write_atomically

_MAGIC = b"kreg-blob-1\n"
KINDS = ("binaries", "sources", "oracle", "captures")
DEFAULT_LIMIT_MB = 2048
_BLOCK = 4096
_WRITING_SECONDS = 3600  # a partial file that is newer may be one that another process is writing
_STEPS = 32  # a long run trims each time that it has written the limit over this


class BlobCache:
    _written = 0  # bytes, by this process since it last trimmed

    def __init__(self, kind: str) -> None:
        trim_at_exit()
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
        BlobCache._written += max(len(data), _BLOCK)
        with contextlib.suppress(KregError):
            if BlobCache._written > limit_bytes() // _STEPS:
                BlobCache._written = 0
                trim(limit_bytes(), spared=["captures"])  # packs are read as a run goes on

    def discard(self, key: str) -> None:
        with contextlib.suppress(OSError):
            (self.folder / key).unlink()


def _header(key: str, data: bytes) -> bytes:
    # The key is part of the checksum, so that a file under the wrong name is refused too.
    return _MAGIC + hashlib.sha256(key.encode() + data).digest()


def entries(kind: str) -> list[tuple[float, int, Path]]:
    """The time of last use, size on disk and path of each file."""
    found = []
    with contextlib.suppress(OSError):
        for path in cache_dir(kind).iterdir():
            with contextlib.suppress(OSError):
                status = path.stat()
                found.append((status.st_mtime, max(status.st_size, status.st_blocks * 512), path))
    return found


def limit_bytes() -> int:
    text = os.environ.get("KREG_CACHE_LIMIT_MB", str(DEFAULT_LIMIT_MB))
    if not text.isdecimal():
        raise KregError(f'KREG_CACHE_LIMIT_MB is "{text}"; it must be a whole number of megabytes')
    return int(text) << 20


def trim(limit: int, spared: Collection[str] = ()) -> list[OSError]:
    """Removes the least recently used files until all caches together fit `limit` bytes. Returns what went wrong."""
    files = [(*entry, kind in spared) for kind in KINDS for entry in entries(kind)]
    # A file that could never fit must not push all the others out.
    total, errors = sum(size for _, size, _, is_spared in files if is_spared and size <= limit), []
    for used, size, path, is_spared in sorted(files, reverse=True):
        if is_spared or (limit >= 0 and path.suffix.endswith("part") and used > time.time() - _WRITING_SECONDS):
            continue
        total += size if size <= limit else 0
        try:
            if max(total, size) > limit and path.is_dir():
                shutil.rmtree(path)
            elif max(total, size) > limit:
                path.unlink(missing_ok=True)
        except OSError as error:
            errors.append(error)
    return errors


def shrink(limit: int) -> None:
    """Trims because the user asked, so a file that stays is an error. A negative limit empties the caches."""
    if errors := trim(limit):
        first = f"{errors[0].filename}: {errors[0].strerror}"
        raise KregError(f"{len(errors)} cached files cannot be removed ({first}); allow writing to that folder")


@cache
def trim_at_exit() -> None:
    began = time.time() - 2  # some file systems keep times no finer

    def trim_if_grown() -> None:
        with contextlib.suppress(OSError, KregError):
            if any(folder.exists() and folder.stat().st_mtime >= began for folder in map(cache_dir, KINDS)):
                trim(limit_bytes())

    atexit.register(trim_if_grown)
