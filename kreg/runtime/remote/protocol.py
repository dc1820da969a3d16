"""The numbers and layouts of c/agent/protocol.h, which describes the protocol."""

import hashlib
import re
import struct

from kreg.core.case import Array
from kreg.runtime.description import C_FOLDER

_HEADER = (C_FOLDER / "agent/protocol.h").read_text(encoding="utf-8")
CONSTANTS = {name: int(value) for name, value in re.findall(r"^#define (\w+) (\d+)", _HEADER, re.MULTILINE)}
COMMANDS = {name: number for number, name in enumerate(re.findall(r"COMMAND\(([A-Z]+), \d+\)", _HEADER))}
GREETING = f"kreg-agent {CONSTANTS['PROTOCOL_VERSION']}"
DIGEST_BYTES = CONSTANTS["DIGEST_BYTES"]
ANSWER_HEADER = struct.Struct("<IiQ")
PACKET_HEADER = struct.Struct("<BI")


def encode(command: str, *numbers: int, data: bytes | memoryview = b"") -> bytes:
    header = (CONSTANTS["PROTOCOL_VERSION"], COMMANDS[command], len(numbers), len(data))
    return struct.pack(f"<HHIQ{len(numbers)}Q", *header, *numbers) + data


def digest_of(data: Array) -> bytes:
    return hashlib.blake2b(data.data, digest_size=DIGEST_BYTES).digest()
