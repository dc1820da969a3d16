"""Device buffers with a guard zone on each side, and poison for the memory that a kernel must not rely on."""

from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.dtypes import dtype_named, numpy_dtype
from kreg.core.errors import KregError, UnusablePlan
from kreg.core.expr import round_up
from kreg.core.plan import Buffer, Launch, Plan, Program, Scalar
from kreg.runtime.executable import Executable
from kreg.runtime.fence import fenced_memory
from kreg.runtime.session import Session, as_bytes

GUARD_BYTES = 16384  # at least; also a multiple of every device's sub-buffer alignment
_OFF_HOST_GUARD_BYTES = 1 << 18  # where there is no fence to stop a write that lands farther away
_SMALL = 1 << 20  # up to this many bytes, a buffer travels together with its guards
_STAIN_SECONDS = 60.0
_STEP = 1 << 22  # bytes compared at a time

_STAIN = """
__kernel void stain(__global uint *sink, uint word, int at) {
    volatile __local uint shared[WORDS];
    volatile uint own[OWN_WORDS];
    for (int i = get_local_id(0); i < WORDS; i += get_local_size(0)) shared[i] = word;
    for (int i = 0; i < OWN_WORDS; i++) own[i] = word;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (shared[at] != own[at]) sink[0] = 0;
}
"""


class GuardedBuffer:
    """`inner` is what the kernel gets."""

    def __init__(self, session: Session, spec: Buffer, outer: Any, front: int) -> None:
        self.session, self.spec = session, spec
        self._outer, self._front, self._end = outer, front, front + spec.nbytes
        self.inner = session.region(outer, front, spec.nbytes) if front else outer
        self._total = spec.nbytes if spec.image else outer.size
        self._word = 0  # the guards' poison
        self._content: Array | None = None  # a run that changes an input fails, so it need not be sent twice
        self._seen: Array | None = None  # the whole of a small buffer, as last fetched

    def load(self, half_word: int, content: Array | None = None) -> None:
        """Fills the guards with a 16-bit pattern, and the buffer too unless it is given content."""
        self._word, total = half_word * 0x10001, self._outer.size
        if content is None:
            self.session.fill(self._outer, self._word, 0, total)
        elif total <= _SMALL:
            image = np.full(total // 4, self._word, np.uint32).view(np.uint8)
            image[self._front : self._end] = as_bytes(content)
            self.session.upload(self._outer, image)
        else:
            tail = self._end // 4 * 4
            if self._front:
                self.session.fill(self._outer, self._word, 0, self._front)
            self.session.fill(self._outer, self._word, tail, total - tail)
            if content is not self._content or tail != self._end or self.spec.role == "output":
                self.session.upload(self._outer, content, self._front)
        self._content = content

    def fetch(self) -> None:
        """Call after a run, before looking at the buffer."""
        total = self._outer.size
        self._seen = self.session.download(self._outer, "uint8", (total,)) if total <= _SMALL else None

    def _range(self, start: int, stop: int) -> Array:
        if self._seen is not None:
            return self._seen[start:stop]
        return self.session.download(self._outer, "uint8", (stop - start,), start)

    def read(self) -> Array:
        return self._range(self._front, self._end).view(numpy_dtype(self.spec.dtype))

    def holds(self, array: Array) -> bool:
        """Bit for bit."""
        data = as_bytes(array)
        return all(
            _equal(self._range(self._front + start, min(self._front + start + _STEP, self._end)), data[start:][:_STEP])
            for start in range(0, data.size, _STEP)
        )

    def poisoned(self, values: Array) -> Array:
        """Marks those of the buffer's elements that still hold the poison."""
        poison = np.full(values.nbytes // 4 + 2, self._word, np.uint32).view(f"u{values.itemsize}")
        return values.view(poison.dtype) == poison[: values.size]

    def stray_writes(self) -> Array:
        """The element indices outside the buffer that no longer hold the poison."""
        changed = []
        for start, stop in ((0, self._front), (self._end // 4 * 4, self._total)):
            zone = self._range(start, stop)
            if (zone.view(np.uint32) != self._word).any():
                poison = np.full(zone.size // 4, self._word, np.uint32).view(np.uint8)
                changed.append(np.flatnonzero(zone != poison) + start - self._front)
        offsets = np.concatenate(changed) if changed else np.zeros(0, int)
        offsets = offsets[(offsets < 0) | (offsets >= self.spec.nbytes)]
        return np.unique(offsets // dtype_named(self.spec.dtype).itemsize) if offsets.size else offsets


class PoisonedImage(GuardedBuffer):
    """An image with no guard zones: in device memory it cannot be a part of a larger one."""

    def load(self, half_word: int, content: Array | None = None) -> None:
        self._word = half_word * 0x10001
        poison = np.full(self._end // 4, self._word, np.uint32) if content is None else content
        self.session.upload(self.inner, poison)

    def fetch(self) -> None:
        self._seen = self.session.download(self.inner, "uint8", (self._end,))


class GuardedImage(PoisonedImage):
    """A CPU's image, in host memory that has poisoned rows above and below it, and a poisoned gap after each row."""

    _GAP, _ROWS = 256, 4  # bytes; rows

    def __init__(self, session: Session, spec: Buffer) -> None:
        width, height = spec.image
        self._row = spec.nbytes // height
        pitch, rows = round_up(self._row + self._GAP, self._GAP), height + 2 * self._ROWS
        memory = fenced_memory(round_up(rows * pitch, 1 << 16))
        memory = np.empty(rows * pitch, np.uint8) if memory is None else memory[: rows * pitch]
        self._rows, self._pixel = memory.view(np.uint32).reshape(rows, -1), self._row // width
        super().__init__(session, spec, session.image_in(self._rows[self._ROWS : -self._ROWS], spec), 0)

    def load(self, half_word: int, content: Array | None = None) -> None:
        self.session.finish()
        self._rows[:] = half_word * 0x10001
        super().load(half_word, content)

    def stray_writes(self) -> Array:
        """The column and row of each pixel outside the image that no longer holds the poison."""
        changed = self._rows != self._word
        changed[self._ROWS : -self._ROWS, : self._row // 4] = False
        rows, columns = np.nonzero(changed.reshape(len(changed), -1, self._pixel // 4).any(axis=2))
        return np.stack([columns, rows - self._ROWS], axis=1)


def _equal(a: Array, b: Array) -> bool:
    whole = a.size // 8 * 8
    return np.array_equal(a[:whole].view(np.uint64), b[:whole].view(np.uint64)) and bytes(a[whole:]) == bytes(b[whole:])


class Guards:
    """Guards the buffers of one plan at a time. Their memory is used again for the next plan."""

    _in_this_process = True

    def __init__(self, session: Session) -> None:
        self.session = session
        self._on_host = session.device.hardware.kind == "cpu"
        small = self._on_host or session.device.hardware.max_buffer < 64 * _OFF_HOST_GUARD_BYTES
        self._guard = GUARD_BYTES if small else _OFF_HOST_GUARD_BYTES
        self._kept: dict[tuple[int, int], Any] = {}  # by position in the plan, and size
        self._stain: Executable | None = None

    @staticmethod
    def of(session: Session) -> "Guards":
        from kreg.runtime.remote.guards import AgentGuards, AgentSession

        return AgentGuards(session) if isinstance(session, AgentSession) else Guards(session)

    def surround(self, plan: Plan) -> dict[str, GuardedBuffer]:
        keys = {b.name: (index, self._total(b)) for index, b in enumerate(plan.buffers) if not b.image}
        self._kept = {key: outer for key, outer in self._kept.items() if key in keys.values() or key[1] <= _SMALL}
        # PoCL makes no image over a sub-buffer, so a buffer under a 1-D image has a guard at its end only.
        viewed = {launch.args[at] for launch in plan.launches for at in launch.as_images}
        return {
            spec.name: self._image(spec)
            if spec.image
            else self._guarded(spec, keys[spec.name], 0 if spec.name in viewed else self._guard)
            for spec in plan.buffers
        }

    def _image(self, spec: Buffer) -> GuardedBuffer:
        if self._on_host and self._in_this_process:
            return GuardedImage(self.session, spec)
        return self._wrap(spec, self.session.allocate_for(spec), 0)

    def _guarded(self, spec: Buffer, key: tuple[int, int], front: int) -> GuardedBuffer:
        if key not in self._kept:
            self._kept[key] = self._allocate(spec, key[1])
        return self._wrap(spec, self._kept[key], front)

    def _wrap(self, spec: Buffer, outer: Any, front: int) -> GuardedBuffer:
        return (PoisonedImage if spec.image else GuardedBuffer)(self.session, spec, outer, front)

    def release(self) -> None:
        self._kept = {}

    def _total(self, spec: Buffer) -> int:
        total = round_up(spec.nbytes + 2 * self._guard, 1 << 16)
        return total if total > _SMALL else 1 << (total - 1).bit_length()

    def _allocate(self, spec: Buffer, total: int) -> Any:
        device = self.session.device.hardware
        if total > device.max_buffer:
            raise KregError(
                f"{spec.name} needs {spec.nbytes:,} bytes and guards; {device} allows {device.max_buffer:,}"
            )
        return self.session.allocate(total, fenced=self._on_host)

    def stain_local_memory(self, half_word: int) -> None:
        """Leaves poison where the next kernel's local arrays, and on a CPU its private ones, are likely to lie."""
        self._stain = self._stain or self._fitting_stain()
        ((kernel, _, _),) = self._stain.calls
        self.session.set_values([(kernel, 1)], Scalar("uint32", half_word * 0x10001))
        self._stain.enqueue()
        self._stain.save_binaries()

    def _fitting_stain(self) -> Executable:
        """Drivers differ in what they add to a kernel's local memory: Mesa 22.3 doubles it."""
        device = self.session.device
        room = min(device.local_memory, device.hardware.local_memory)
        words = min(max(room - 1024, room // 2, 4), 1 << 16) // 4
        group = 1 if self._on_host else min(device.max_work_group, device.max_work_items[0], 64)
        while True:
            try:
                stain = Executable(self.session, self._stain_plan(words, group))
                stain.run_within(_STAIN_SECONDS)
                return stain
            except UnusablePlan as error:
                if words == group == 1:
                    raise RuntimeError(f"kreg's own kernel that poisons local memory cannot run: {error}") from None
                words, group = max(words // 2, 1), max(group // 2, 1)

    def _stain_plan(self, words: int, group: int) -> Plan:
        options = (f"-DWORDS={words}", f"-DOWN_WORDS={4096 if self._on_host else 1}")
        args = ("sink", Scalar("uint32", 0), Scalar("int32", 0))
        launch = Launch(0, "stain", args, (8 * self.session.device.hardware.compute_units * group,), (group,))
        return Plan((Program(_STAIN, options),), (Buffer("sink", "scratch", "uint32", 1),), (launch,))
