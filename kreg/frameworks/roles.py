"""What capture knows about TensorFlow's compute ops, from templates/tensorflow/roles.toml."""

import re
from functools import cache
from typing import Any

import tomli

from kreg.core.files import TEMPLATES


@cache
def roles() -> dict[str, Any]:
    return tomli.loads((TEMPLATES / "tensorflow" / "roles.toml").read_text(encoding="utf-8"))


@cache
def plays(op: str, role: str) -> bool:
    return re.fullmatch(roles()[role], op) is not None
