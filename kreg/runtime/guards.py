"""Device buffers with a guard zone on each side."""

import numpy as np

from kreg.core.case import Array
from kreg.core.dtypes import dtype_named
from kreg.core.expr import round_up
from kreg.core.plan import Buffer
from kreg.runtime.session import Session

GUARD_BYTES = 32768  # also a multiple of every device's sub-buffer alignment


class GuardedBuffer:
    """`inner` is what the kernel gets."""

    def __init__(self, session: Session, spec: Buffer) -> None:
        self.session, self.spec = session, spec
        self._total = round_up(spec.nbytes, 4) + 2 * GUARD_BYTES
        self._outer = session.allocate(self._total)
        self.inner = self._outer.get_sub_region(GUARD_BYTES, max(spec.nbytes, 1))
        self.word = 0

    def poison(self, half_word: int) -> None:
        """Fills the buffer and its guards with a 16-bit pattern."""
        self.word = half_word * 0x10001
        self.session.fill(self._outer, self.word, 0, self._total)

    def write(self, array: Array) -> None:
        self.session.upload(self._outer, array, GUARD_BYTES)

    def read(self) -> Array:
        return self.session.download(self._outer, self.spec.dtype, (self.spec.size,), GUARD_BYTES)

    def stray_writes(self) -> Array:
        """The element indices outside the buffer that no longer hold the poison."""
        pattern = np.full(GUARD_BYTES // 4 + 1, self.word, np.uint32).view(np.uint8)
        itemsize, changed = dtype_named(self.spec.dtype).itemsize, []
        for start in (-GUARD_BYTES, self.spec.nbytes):
            zone = self.session.download(self._outer, "uint8", (GUARD_BYTES,), GUARD_BYTES + start)
            changed.append((np.flatnonzero(zone != pattern[start % 4 :][:GUARD_BYTES]) + start) // itemsize)
        stray = np.concatenate(changed)
        return np.unique(stray) if stray.size else stray
