"""ssh:// and adb:// addresses, and the commands that reach them."""

import os
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass

from kreg.core.errors import KregError

# No part may start with a dash or hold a character that a shell reads, since ssh's ProxyCommand passes them to one.
_WORD = r"[A-Za-z0-9_][A-Za-z0-9_.+-]*"
_HOST = rf"(?:{_WORD}|\[[0-9A-Fa-f:.]+\])"
_TEXT = r"(?:/(?P<text>.*))?"
_PATTERNS = {
    "ssh": rf"(?:(?P<user>{_WORD}(?:@{_WORD})?)@)?(?P<host>{_HOST})(?::(?P<port>[0-9]{{1,5}}))?{_TEXT}",
    "adb": rf"(?P<host>{_HOST}(?::{_WORD})?)?{_TEXT}",
}
_FORMS = "ssh://[USER@]HOST[:PORT][/TEXT] or adb://[SERIAL][/TEXT]"
_PACKAGES = {"ssh": "openssh-client", "adb": "adb"}
_ADB_SECONDS = 60


def is_address(text: str | None) -> bool:
    return "://" in (text or "")


@dataclass(frozen=True)
class Address:
    scheme: str
    host: str  # for adb a serial number, or "" for the only phone
    user: str = ""
    port: str = ""
    text: str = ""  # picks among the machine's devices

    @staticmethod
    def parse(whole: str) -> "Address":
        scheme, _, rest = whole.partition("://")
        match = re.fullmatch(pattern, rest) if (pattern := _PATTERNS.get(scheme.lower())) else None
        if not match or not 0 < int(match.groupdict().get("port") or 22) < 65536:
            raise KregError(f"{whole!r} is not a device's address; write {_FORMS}")
        return Address(scheme.lower(), **match.groupdict(""))

    def __str__(self) -> str:
        return f"{self.scheme}://{self._login}{':' * bool(self.port)}{self.port}"

    @property
    def _login(self) -> str:
        return f"{self.user}@{self.host}" if self.user else self.host

    def command(self, script: str) -> list[str]:
        """Runs one line of POSIX shell there, whatever the login shell is. No terminal touches its streams."""
        line = f"sh -c {shlex.quote(script)}"
        if self.scheme == "adb":
            return [*_program("adb"), *(["-s", self.host] if self.host else []), "shell", "-T", line]
        port = ["-p", self.port] if self.port else []
        return [*_program("ssh"), "-T", *port, "--", re.sub(r"[][]", "", self._login), line]


def _program(name: str) -> list[str]:
    variable = f"KREG_{name.upper()}"
    try:
        words = shlex.split(os.environ.get(variable, "")) or [name]
    except ValueError as error:
        raise KregError(f"{variable} is not a command: {error}") from None
    if not shutil.which(words[0]):
        remedy = f"install it (`apt-get install {_PACKAGES[name]}`), or name the command in {variable}"
        raise KregError(f'there is no "{words[0]}" command; {remedy}')
    return words


def phones() -> dict[Address, str]:
    """Those that adb sees, each with its state: "device" when it is ready."""
    command = [*_program("adb"), "devices"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_ADB_SECONDS, stdin=subprocess.DEVNULL)
    except subprocess.TimeoutExpired:
        raise KregError(f"`adb devices` did not answer within {_ADB_SECONDS} s") from None
    if done.returncode:
        raise KregError(f"`adb devices` failed: {done.stderr.strip()}")
    rows = re.findall(r"^(\S+)\t(.+?)\s*$", done.stdout, re.MULTILINE)
    return {Address("adb", serial): state for serial, state in rows}
