"""Where the packed weights lie. All of a device's kernels share one packing, so that a model holds its weights once.

Rows of blocks become the columns of panels. A panel is a list of records, one for each span of weights, and every
field of a record is an array over the panel's 32 columns:

    | scales | offsets | multipliers | offset multipliers | chunk | chunk | ... |

A chunk is 32 codes of each column, in as many 32-bit words as a code has bits. Byte b of word t holds the low four
bits of codes 4t + b and 16 + 4t + b. Fifth and sixth bits follow in words of their own; 8-bit codes are plain bytes.
"""

from dataclasses import dataclass

from kreg.core.expr import cdiv

from .formats import CHUNK, BlockFormat

PANEL = 32


@dataclass(frozen=True)
class Packing:
    """Places and sizes are in bytes."""

    block: BlockFormat
    n: int
    k: int
    is_gated: bool  # the second half of each panel then holds the rows of `up` that go with its first half

    @property
    def outputs(self) -> int:
        """Of one panel."""
        return PANEL // 2 if self.is_gated else PANEL

    @property
    def panels(self) -> int:
        return cdiv(self.n, self.outputs)

    @property
    def chunks(self) -> int:
        """Of one column."""
        return self.k // CHUNK

    @property
    def record_chunks(self) -> int:
        return self.block.span // CHUNK

    @property
    def halves(self) -> int:
        """The scales in a chunk."""
        return 2 if (self.block.group or self.block.length) < CHUNK else 1

    @property
    def groups(self) -> int:
        """The multipliers of a column in a record."""
        return self.block.span // self.block.group if self.block.group else 0

    @property
    def offsets_at(self) -> int:
        return PANEL * self.block.span // self.block.length * self.block.scale_size

    @property
    def multipliers_at(self) -> int:
        return self.offsets_at * (1 + self.block.has_offset)

    @property
    def offset_multipliers_at(self) -> int:
        return self.multipliers_at + PANEL * self.groups

    @property
    def factors(self) -> list[tuple[str, int, int]]:
        """The name of the scale and of any offset, each with its place and that of its multipliers."""
        both = [("scale", 0, self.multipliers_at), ("offset", self.offsets_at, self.offset_multipliers_at)]
        return both[: 1 + self.block.has_offset]

    @property
    def codes_at(self) -> int:
        return self.offset_multipliers_at + PANEL * self.groups * self.block.has_offset

    @property
    def chunk_size(self) -> int:
        return PANEL * self.block.bits * 4

    @property
    def record_size(self) -> int:
        return self.codes_at + self.record_chunks * self.chunk_size

    @property
    def panel_size(self) -> int:
        return self.k // self.block.span * self.record_size

    @property
    def size(self) -> int:
        return self.panels * self.panel_size
