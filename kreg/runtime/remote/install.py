"""Starts the agent on a target, first putting it there if need be."""

import importlib.util
import logging
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from kreg.core.digest import digest
from kreg.core.errors import KregError
from kreg.runtime.description import C_FOLDER
from kreg.runtime.remote.address import Address
from kreg.runtime.remote.link import Link, LinkLost, NoAgent
from kreg.runtime.remote.protocol import GREETING
from kreg.store.blobs import BlobCache

FLAGS = ("-std=c99", "-O2")
_HOMES = {"ssh": "$HOME/.cache/kreg", "adb": "/data/local/tmp/kreg"}
# A processor, as `uname -m` or Android names it: the target for zig, and for the NDK.
_TARGETS = {
    r"aarch64|arm64.*": ("aarch64-linux-gnu.2.17", "aarch64-linux-android24"),
    r"arm.*": ("arm-linux-gnueabihf.2.17", "armv7a-linux-androideabi24"),
    r"x86_64": ("x86_64-linux-gnu.2.17", "x86_64-linux-android24"),
}
_SECONDS = 600  # for a compiler on a slow board, or for zig's first build of its C library


@cache
def source() -> str:
    """The agent as one C file."""
    seen: set[str] = set()

    def expanded(name: str) -> str:
        if name in seen:
            return ""
        seen.add(name)
        text = next(C_FOLDER.rglob(name)).read_text(encoding="utf-8")
        return re.sub(r'^#include "(.+)"$', lambda match: expanded(match[1]), text, flags=re.MULTILINE)

    files = sorted(path.name for path in C_FOLDER.rglob("*.c"))
    return "#define _GNU_SOURCE\n#define _FILE_OFFSET_BITS 64\n" + "".join(map(expanded, files))


def _script(address: Address, *steps: str) -> list[str]:
    """Steps run in the agent's private folder, with its path in $a. `environment` holds the owner's settings."""
    opening = (
        f'umask 077; d="${{KREG_HOME:-{_HOMES[address.scheme]}}}/agent"',
        'mkdir -p "$d" && [ -O "$d" ] && chmod 700 "$d" && cd "$d" || { echo "$d is not private" >&2; exit 1; }',
        "[ -f environment ] && { set -a; . ./environment; set +a; }",
        f'a="./agent-{digest(source(), length=16)}-$(uname -m)"',
        f'works() {{ [ "$($KREG_WRAPPER "$1" --version 2>/dev/null)" = "{GREETING}" ]; }}',
    )
    return address.command("; ".join((*opening, *steps)))


def connect(address: Address) -> Link:
    command = _script(
        address,
        'works "$a" && exec $KREG_WRAPPER "$a" store',
        "p=$(getprop ro.product.cpu.abi 2>/dev/null); b=$(getconf LONG_BIT 2>/dev/null)",
        'for c in cc gcc clang ""; do command -v "$c" >/dev/null && break; done',
        'echo; echo "kreg-absent,$(uname -s),$(uname -m),$b,$p,$c,"',
    )
    try:
        return Link(command, str(address))
    except NoAgent as error:
        if not (absent := re.search(r"^kreg-absent,(.*),", error.output, re.MULTILINE)):
            raise
    _install(address, *absent[1].split(","))
    return Link(command, str(address))


def _install(address: Address, system: str, machine: str, bits: str, android_abi: str, compiler: str) -> None:
    logging.getLogger("kreg").info("putting the agent on %s", address)
    failure = f"{address} has no C compiler"
    if compiler in ("cc", "gcc", "clang"):
        build = f'{compiler} {" ".join(FLAGS)} -o "$t" "$t.c" -ldl'
        if not (cause := _put(address, source().encode(), "$t.c", build)):
            return
        failure = f"{compiler} on {address} cannot build the agent ({cause})"
    # A 64-bit kernel under 32-bit programs is the usual set-up on a Raspberry Pi.
    processor = android_abi or ("arm" if (machine, bits) == ("aarch64", "32") else machine)
    targets = next((pair for pattern, pair in _TARGETS.items() if re.fullmatch(pattern, processor)), None)
    if system != "Linux" or not targets:
        raise KregError(f"{failure}, and kreg cannot cross-compile for {system} on {processor}; install one there")
    is_android = bool(android_abi) or address.scheme == "adb"
    cross = _ndk(targets[1], failure) if is_android else _zig(targets[0], failure)
    if cause := _put(address, _cross_compiled(cross), "$t", 'chmod 700 "$t"'):
        raise KregError(f"the agent does not start on {address}: {cause}; install a C compiler there")


def _put(address: Address, content: bytes, file: str, step: str) -> str:
    """Copies the content to `file`, and runs the step that makes the agent $t of it. Returns any failure."""
    whole = f'[ $(wc -c < "{file}") -eq {len(content)} ]'
    command = _script(
        address,
        't="./new-$$"; trap "rm -f $t $t.c" EXIT',
        f'cat > "{file}" && {whole} && {step} && $KREG_WRAPPER "$t" --version >&2 && works "$t" && mv -f "$t" "$a"',
        'echo "kreg-status $?"',
    )
    try:
        done = subprocess.run(command, input=content, capture_output=True, timeout=_SECONDS)
    except subprocess.TimeoutExpired:
        raise LinkLost(f"{address} did not take the agent within {_SECONDS} s") from None
    complaint = " ".join(done.stderr.decode(errors="replace").strip().splitlines()[-3:])
    if b"kreg-status" not in done.stdout:
        raise LinkLost(f"the link to {address} was lost: {complaint or 'the connection closed'}")
    return "" if b"kreg-status 0" in done.stdout else complaint or "it was not copied whole"


def _zig(target: str, failure: str) -> list[str]:
    if not importlib.util.find_spec("ziglang"):
        raise KregError(f'{failure}. Install one there, or run `pip install ".[remote]"` in kreg\'s checkout')
    return [sys.executable, "-m", "ziglang", "cc", "-target", target]


def _ndk(target: str, failure: str) -> list[str]:
    named = [os.environ.get(name) for name in ("ANDROID_NDK_HOME", "ANDROID_NDK_ROOT", "ANDROID_NDK")]
    sdks = filter(None, map(os.environ.get, ("ANDROID_HOME", "ANDROID_SDK_ROOT")))
    newest_first = sorted((ndk for sdk in sdks for ndk in Path(sdk).glob("ndk/*")), reverse=True)
    roots = [*map(Path, filter(None, named)), *newest_first]
    clang = next((found for root in roots for found in root.glob("toolchains/llvm/prebuilt/*/bin/clang")), None)
    if not clang:
        raise KregError(f"{failure}. Install the Android NDK on this machine, and set ANDROID_NDK_HOME to its folder")
    return [str(clang), f"--target={target}"]


def _cross_compiled(compiler: Sequence[str]) -> bytes:
    blobs, key = BlobCache("binaries"), digest("agent", compiler, FLAGS, source())
    if binary := blobs.get(key):
        return binary
    with tempfile.TemporaryDirectory() as folder:
        text, program = Path(folder, "agent.c"), Path(folder, "agent")
        text.write_text(source(), encoding="utf-8")
        command = [*compiler, *FLAGS, "-s", "-o", str(program), str(text), "-ldl"]
        done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        if done.returncode:
            raise KregError(f"`{' '.join(compiler)}` cannot build the agent: {done.stderr.strip()[-1000:]}")
        blobs.put(key, binary := program.read_bytes())
    return binary
