"""Winners that ship with kreg, so that an untuned first call is fast."""

from functools import cache

import msgspec

from kreg.core.device import Device
from kreg.core.files import TEMPLATES
from kreg.core.problem import Problem
from kreg.store.results import Winner

FOLDER = TEMPLATES / "defaults"


class Header(msgspec.Struct):
    """The first line of a defaults file. Each further line is a Row."""

    device: str
    arch: str
    kind: str
    format: int = 1


class Row(msgspec.Struct):
    op: str
    kernel: str
    config: dict[str, bool | int | float | str]
    us: float
    best: bool
    problem: msgspec.Raw


@cache
def _files() -> list[tuple[Header, list[Row]]]:
    decoder, files = msgspec.json.Decoder(Row), []
    for path in sorted(FOLDER.glob("*.jsonl")):
        header, _, rows = path.read_bytes().partition(b"\n")
        files.append((msgspec.json.decode(header, type=Header), decoder.decode_lines(rows)))
    return files


@cache
def shipped_tiers(device: Device, op: str) -> list[list[Winner]]:
    """Winners from this device model, then from its architecture, then from its kind."""
    tiers: list[list[Winner]] = [[], [], []]
    for header, rows in _files():
        # A name alone is not enough: virtual machines give one name to processors of many generations.
        same_arch = header.arch == device.arch
        matches = (same_arch and header.device == device.name, same_arch and bool(device.arch))
        if header.kind == device.kind:
            tiers[(*matches, True).index(True)] += [
                Winner(Problem.from_json(bytes(row.problem).decode()), row.kernel, row.config, "", row.us, row.best)
                for row in rows
                if row.op == op
            ]
    return tiers


def render_defaults(device: Device, winners: list[Winner]) -> bytes:
    rows = [
        Row(w.problem.op, w.kernel, dict(w.config), round(w.us, 2), w.best, msgspec.Raw(w.problem.to_json()))
        for w in winners
    ]
    return msgspec.json.Encoder().encode_lines([Header(device.name, device.arch, device.kind), *rows])
