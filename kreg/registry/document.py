"""Reads one registry file as people save it, and explains what is not TOML."""

import re
from pathlib import Path
from typing import Any

import tomli

from kreg.core.errors import KregError
from kreg.core.files import read_text

MAX_BYTES = 4 << 20
# A pattern in the offending line, and what it usually means.
_SLIPS = (
    (r"[\u201c\u201d\u2018\u2019]", 'it has curly quotes; use straight ones (")'),
    (r"[\u00a0\u200b\ufeff]", "it has an invisible character, such as a no-break space; type the line again"),
    (r"^(<{7}|={7}|>{7})", "it is left over from a merge conflict"),
    (r"^\s*```", "it is a Markdown fence; delete it"),
    (r"^\s*(//|;)", "comments start with #"),
    (r"=\s*\[?\s*(True|False)\b", "write true and false in lower case"),
    (r'"[^"]*\\[^"]*"', "write paths with /, not \\"),
    (r"=\s*\(", "lists take square brackets"),
    (r"""^\s*\w+\s*:|\{\s*["']?\w+["']?\s*:""", "write key = value, not key: value"),
    (r"^\s*\w+\s*=\s*\[?\s*(?!true|false|inf|nan)[A-Za-z_]", "text needs double quotes around it"),
)


def read_document(path: Path) -> dict[str, Any]:
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise KregError(f"{path}: a registry file is limited to {MAX_BYTES >> 20} MB; split it with `include`")
    text = read_text(path)
    try:
        return tomli.loads(text)
    except (ValueError, RecursionError) as error:
        raise KregError(f"{path}: not valid TOML: {error}{_context(text, str(error))}") from None


def _context(text: str, message: str) -> str:
    place = re.search(r"at line (\d+)", message)
    line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
    if re.search("twice|overwrite|Duplicate", message):
        hint = "an entry, or a key, may appear once in a file"
    else:
        hint = next((hint for pattern, hint in _SLIPS if re.search(pattern, line)), "")
    return f"\n    {line.strip()[:200]}" + (f"\n    ({hint})" if hint else "") if line.strip() else ""
