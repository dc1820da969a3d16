"""What a user asks of a capture, whatever the model's format."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Request:
    """Each format has a `capture(request, registry, writer)` that runs the model and fills a PackWriter."""

    model: Path
    inputs: tuple[str, ...] = ()  # each NAME=FILE|SHAPE|VALUE, as typed
    batch: int | None = None
    outputs: tuple[str, ...] = ()  # capture what feeds these, not the model's own outputs
    model_fn: str | None = None  # file.py:function, which builds the model that a checkpoint's weights belong to
    gradients: bool = False
    allow_code: bool = False  # whether Python stored in the model may run
