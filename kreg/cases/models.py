"""Opens a model as a pack."""

from collections.abc import Sequence
from pathlib import Path

from kreg.core.errors import KregError
from kreg.core.files import DATA
from kreg.store.pack import Pack, is_pack

DEFAULT_PACK = DATA / "digits.pack"


def open_model(path: Path | None, inputs: Sequence[str] = ()) -> Pack | None:
    """None is the default model."""
    if path is None:
        return Pack(DEFAULT_PACK) if DEFAULT_PACK.exists() else None
    if not is_pack(path):
        raise KregError(f"{path}: is not a pack")
    return Pack(path)
