"""What TensorFlow supplies to an entry that gives no `ref` and leaves out its `inputs` or `attrs`."""

from typing import Any

from kreg.core.errors import KregError
from kreg.frameworks import oracle


def signature(name: str) -> dict[str, Any] | None:
    """None without TensorFlow, or for an op that it lacks; asking for the reference then says which."""
    try:
        definition = oracle.definition(name)
    except KregError:
        return None
    return {
        "inputs": [argument.name for argument in definition.inputs],
        "attrs": {attr.name: attr.default for attr in definition.attrs if attr.default is not None},
    }
