"""A context and queue on one device, with its built programs."""

import warnings
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.device import Device
from kreg.core.digest import digest
from kreg.core.dtypes import numpy_dtype
from kreg.core.errors import BuildError, KregError
from kreg.core.plan import Plan, Program
from kreg.core.problem import Shape
from kreg.runtime.drivers import cl, describe, handles
from kreg.runtime.timing import Stopwatch
from kreg.store.blobs import BlobCache

DriverError = cl.Error
REWRITE_REFUSED = "this driver does not take the rewritten binary"
_PROGRAMS_KEPT = 64


@dataclass
class Built:
    key: str
    handle: Any
    saved: bool


class Session:
    def __init__(self, queue: Any) -> None:
        # Intel's runtime invalidates a context whose last handle is dropped, even while a queue uses it.
        self.queue, self.context = queue, queue.context
        self.device = describe(queue.device)
        self.compiled = 0  # programs built from source so far
        # PoCL finishes compiling a kernel at its first launch.
        self.compiles_lazily = self.device.platform == "Portable Computing Language"
        self._hold: _Hold | None = None
        self._binaries = BlobCache("binaries")
        self._programs: OrderedDict[str, Built] = OrderedDict()

    @staticmethod
    def open(device: Device) -> "Session":
        if device not in handles():
            raise KregError(f"the device {device} is no longer there")
        context = cl.Context([handles()[device]])
        return Session(cl.CommandQueue(context))

    def build(self, plan: Plan) -> list[Built]:
        """The plan's programs: from memory, from the binary cache, or from source."""
        built = []
        for index, program in enumerate(plan.programs):
            groups = [launch.local for launch in plan.launches if launch.program == index]
            key = digest(program, groups, self.device.name, self.device.platform, self.device.driver)
            if key not in self._programs:
                self._programs[key] = self._load(key, program) or Built(key, self._compile(program), False)
                if len(self._programs) > _PROGRAMS_KEPT:
                    self._programs.popitem(last=False)
            self._programs.move_to_end(key)
            built.append(self._programs[key])
        return built

    def save(self, built: Built) -> None:
        """Call after the first launch, when the binary is complete."""
        if not built.saved:
            built.saved = True
            self._binaries.put(built.key, _binary(built.handle))

    def _load(self, key: str, program: Program) -> Built | None:
        if binary := self._binaries.get(key):
            try:
                return Built(key, self._link(program, [self.queue.device], [binary]), True)
            except BuildError:
                self._binaries.discard(key)
        return None

    def _compile(self, program: Program) -> Any:
        self.compiled += 1
        handle = self._link(program, program.source)
        if not program.rewrites:
            return handle
        binary = _binary(handle)
        for old, new in program.rewrites:
            if old.encode() not in binary:
                raise BuildError(f'{REWRITE_REFUSED}: its binary has no "{old}"')
            binary = binary.replace(old.encode(), new.encode())
        try:
            return self._link(program, [self.queue.device], [binary])
        except BuildError as error:
            raise BuildError(f"{REWRITE_REFUSED}: {error}") from None

    def _link(self, program: Program, *content: Any) -> Any:
        # The bare class: pyopencl's wrapper adds its own include path, cache and warnings.
        try:
            handle = cl._cl._Program(self.context, *content)
        except cl.Error as error:
            raise BuildError(str(error)) from None
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                handle._build(options=" ".join(program.options).encode(), devices=[self.queue.device])
        except cl.Error as error:
            log = handle.get_build_info(self.queue.device, cl.program_build_info.LOG)
            raise BuildError(log.strip() or str(error)) from None
        return handle

    def allocate(self, nbytes: int) -> Any:
        if nbytes > self.device.max_buffer:
            limit = self.device.max_buffer
            raise KregError(f"a buffer of {nbytes:,} bytes is needed, and {self.device} allows {limit:,}")
        return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, max(nbytes, 4))

    def upload(self, buffer: Any, array: Array, offset: int = 0) -> None:
        if array.size:
            data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
            cl.enqueue_copy(self.queue, buffer, data, dst_offset=offset)

    def download(self, buffer: Any, dtype: str, shape: Shape, offset: int = 0) -> Array:
        array = np.empty(shape, numpy_dtype(dtype))
        if array.size:
            cl.enqueue_copy(self.queue, array.reshape(-1).view(np.uint8), buffer, src_offset=offset)
        return array

    def fill(self, buffer: Any, word: int, offset: int, nbytes: int) -> None:
        """Repeats a 32-bit word; `offset` and `nbytes` are multiples of 4."""
        cl.enqueue_fill_buffer(self.queue, buffer, np.uint32(word), offset, nbytes)

    def finish(self) -> None:
        self.queue.finish()

    def stopwatch(self, enqueue: Callable[[], object]) -> Stopwatch:
        """For work on this queue. A CPU device has no queue to line calls up in without taking a core from them."""
        if self.device.kind != "gpu":
            return Stopwatch(enqueue, self.finish)
        self._hold = self._hold or _Hold(self)
        return Stopwatch(enqueue, self.finish, self._hold)


class _Hold:
    """Keeps a queue busy for a given time, with one work-item's chain of dependent operations."""

    _SOURCE = "__kernel void hold(__global uint *v, int n) { uint x = *v; while (n--) x = x * x + 1; *v = x; }"
    _CALIBRATION = 200_000

    def __init__(self, session: Session) -> None:
        self._queue, self._buffer = session.queue, session.allocate(4)
        self._kernel = cl.Kernel(session.build(Plan((Program(self._SOURCE),), (), ()))[0].handle, "hold")
        self._kernel.set_arg(0, self._buffer)
        self._per_second = float(self._CALIBRATION)
        watch = Stopwatch(lambda: self(1.0), session.finish)
        self._per_second = self._CALIBRATION / (min(watch.sample(), watch.sample()) * 1e-6)

    def __call__(self, seconds: float) -> None:
        self._kernel.set_arg(1, np.int32(seconds * self._per_second))
        cl.enqueue_nd_range_kernel(self._queue, self._kernel, (1,), (1,))
        self._queue.flush()


def _binary(handle: Any) -> bytes:
    return bytes(handle.get_info(cl.program_info.BINARIES)[0])
