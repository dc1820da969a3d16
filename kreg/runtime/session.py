"""A context and queue on one device, with its built programs."""

import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from cachetools import LRUCache

from kreg.core.case import Array
from kreg.core.device import Device
from kreg.core.digest import digest
from kreg.core.dtypes import numpy_dtype
from kreg.core.errors import BuildError, DoesNotFit, KregError, RewriteRefused, suggestion
from kreg.core.layout import LANES
from kreg.core.plan import CHANNEL_TYPES, Buffer, Image, Plan, Program, Scalar
from kreg.core.problem import Shape
from kreg.core.process import deadline
from kreg.runtime.drivers import cl, describe, handles
from kreg.runtime.fence import fenced_memory
from kreg.runtime.launches import launch_with_event, prepare_launch, work_group_limit
from kreg.runtime.timing import Stopwatch
from kreg.store.blobs import BlobCache

DriverError = cl.Error
Call = tuple[Any, tuple[int, ...], tuple[int, ...] | None]  # a kernel, its global size and its work-group
_PROGRAMS_KEPT = 64


@dataclass
class Built:
    key: str
    handle: Any
    saved: bool


class Session:
    """Its memory and kernels are pyopencl's objects, unless the device is on another machine."""

    slowest_launch: ClassVar[float] = 0.0  # seconds, in this process's latest `run`

    def __init__(self, queue: Any, device: Device | None = None) -> None:
        # Intel's runtime invalidates a context whose last handle is dropped, even while a queue uses it.
        self.queue, self.context = queue, queue and queue.context
        self.device = device or describe(queue.device)
        self.compiled = 0  # programs built from source so far
        # PoCL finishes compiling a kernel at its first launch.
        self.compiles_lazily = self.device.hardware.platform == "Portable Computing Language"
        self._hold: _Hold | None = None
        self._binaries = BlobCache("binaries")
        self._programs: LRUCache[str, Built] = LRUCache(_PROGRAMS_KEPT)

    @staticmethod
    def open(device: Device) -> "Session":
        if device.hardware.address:
            from kreg.runtime.remote.session import AgentSession

            return AgentSession(device)
        if device.hardware not in handles():
            raise KregError(f"the device {device.hardware} is no longer there")
        context = cl.Context([handles()[device.hardware]])
        return Session(cl.CommandQueue(context), device)

    @staticmethod
    def latest_slowest_launch() -> float:
        return Session.slowest_launch

    @property
    def alive(self) -> bool:
        """False once the link to another machine is lost. Open a new session then."""
        return True

    def build(self, plan: Plan) -> list[Built]:
        """The plan's programs: from memory, from the binary cache, or from source."""
        built, hardware = [], self.device.hardware
        for index, program in enumerate(plan.programs):
            if self.device.stand_in and not self.device.denormals:
                program = replace(program, options=(*program.options, "-cl-denorms-are-zero"))
            groups = [launch.local for launch in plan.launches if launch.program == index]
            key = digest(program, groups, hardware.name, hardware.platform, hardware.driver)
            if key not in self._programs:
                self._programs[key] = self._obtain(key, program)
            built.append(self._programs[key])
        return built

    def save(self, built: Built) -> None:
        """Call after the first launch, when the binary is complete."""
        if not built.saved:
            built.saved = True
            self._store(built)

    def _store(self, built: Built) -> None:
        self._binaries.put(built.key, _binary(built.handle))

    def _obtain(self, key: str, program: Program) -> Built:
        if binary := self._binaries.get(key):
            try:
                return Built(key, self._link(program, [self.queue.device], [binary]), True)
            except BuildError:
                self._binaries.discard(key)
        return Built(key, self._compile(program), False)

    def _compile(self, program: Program) -> Any:
        self.compiled += 1
        handle = self._link(program, program.source)
        if not program.rewrites:
            return handle
        binary = _binary(handle)
        for old, new in program.rewrites:
            if old.encode() not in binary:
                raise refused_rewrite(f'its binary has no "{old}"')
            binary = binary.replace(old.encode(), new.encode())
        try:
            return self._link(program, [self.queue.device], [binary])
        except BuildError as error:
            raise refused_rewrite(str(error)) from None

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

    def kernel(self, built: Built, entry: str, arguments: Sequence[Any]) -> Any:
        """Each argument is a Scalar, or memory. The kernel's `set_arg(index, memory)` changes one later."""
        try:
            kernel = cl.Kernel(built.handle, entry)
        except cl.Error:
            raise missing_kernel(entry, built.handle.get_info(cl.program_info.KERNEL_NAMES)) from None
        if kernel.num_args != len(arguments):
            raise miscounted_arguments(entry, kernel.num_args, len(arguments))
        for index, argument in enumerate(arguments):
            try:
                kernel.set_arg(index, _by_value(argument) if isinstance(argument, Scalar) else argument)
            except cl.Error as error:
                raise refused_argument(entry, index, argument, error) from None
        return kernel

    def set_values(self, arguments: Iterable[tuple[Any, int]], scalar: Scalar) -> None:
        """Each argument is a kernel and an index."""
        value = _by_value(scalar)
        for kernel, index in arguments:
            kernel._set_arg_buf(index, value)  # `set_arg` takes 15 us to rule out the other kinds

    def demands(self, kernel: Any) -> tuple[int, int]:
        """The bytes of local memory that the kernel needs, and the most work-items that it can have in a group."""
        local_memory = kernel.get_work_group_info(cl.kernel_work_group_info.LOCAL_MEM_SIZE, self.queue.device)
        return local_memory, work_group_limit(kernel, self.queue.device)

    def launcher(self, kernel: Any, items: Sequence[int], local: Sequence[int] | None) -> Callable[[], object]:
        """A function that queues the kernel with the arguments that it has at that time."""
        return prepare_launch(self.queue, kernel, items, local)

    def run(self, calls: Sequence[Call], seconds: float) -> None:
        """Launches each in turn, and gives it `seconds`."""
        Session.slowest_launch = 0.0
        for kernel, items, local in calls:
            event = launch_with_event(self.queue, kernel, items, local)
            if self.compiles_lazily:
                self.queue.flush()
                while event.command_execution_status > cl.command_execution_status.RUNNING:
                    time.sleep(0.0005)
            began = time.perf_counter()
            with deadline(seconds, f"the kernel {kernel.function_name}"):
                event.wait()
            Session.slowest_launch = max(Session.slowest_launch, time.perf_counter() - began)

    def allocate(self, nbytes: int, fenced: bool = False) -> Any:
        """A `fenced` buffer is host memory with nothing else near it, so that a far read or write crashes."""
        if nbytes > (limit := self.device.hardware.max_buffer):
            raise KregError(f"a buffer of {nbytes:,} bytes is needed, and {self.device.hardware} allows {limit:,}")
        return self._buffer(max(nbytes, 4), fenced)

    def allocate_for(self, spec: Buffer | Image) -> Any:
        """A buffer, or a 2-D image where `spec` is one."""
        extent = spec.image if isinstance(spec, Buffer) else (spec.width, spec.height)
        return self._image(spec.dtype, tuple(max(side, 1) for side in extent)) if extent else self.allocate(spec.nbytes)

    def image_over(self, buffer: Any, spec: Buffer) -> Any:
        """A 1-D image that shares the buffer's memory."""
        return self._image(spec.dtype, (max(spec.size // LANES, 1),), buffer)

    def _buffer(self, nbytes: int, fenced: bool) -> Any:
        if fenced and (memory := fenced_memory(nbytes)) is not None:
            return cl.Buffer(self.context, cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR, hostbuf=memory)
        return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, nbytes)

    def image_in(self, rows: Array, spec: Buffer) -> Any:
        """A 2-D image in a matrix of host memory, whose rows may be longer than its own."""
        flags = cl.mem_flags.USE_HOST_PTR
        return self._create_image(spec.dtype, spec.image, flags, pitches=rows.strides[:1], hostbuf=rows)

    def _image(self, dtype: str, extent: tuple[int, ...], buffer: Any = None) -> Any:
        return self._create_image(dtype, extent, 0, buffer=buffer)

    def _create_image(self, dtype: str, extent: tuple[int, ...], flags: int, **where: Any) -> Any:
        pixel = cl.ImageFormat(cl.channel_order.RGBA, CHANNEL_TYPES[dtype])
        try:
            return cl.create_image(self.context, cl.mem_flags.READ_WRITE | flags, pixel, extent, **where)
        except cl.Error as error:
            raise refused_image(dtype, extent, error) from None

    def region(self, buffer: Any, offset: int, nbytes: int) -> Any:
        """A sub-buffer. `offset` is a multiple of the device's alignment."""
        return buffer.get_sub_region(offset, max(nbytes, 1))

    def upload(self, buffer: Any, array: Array, offset: int = 0, extent: tuple[int, ...] = ()) -> None:
        """For an image, `extent` is the width and height to write, from its origin; the default is all of it."""
        if array.size:
            cl.enqueue_copy(self.queue, buffer, as_bytes(array), **_place(buffer, extent, dst_offset=offset))

    def download(self, buffer: Any, dtype: str, shape: Shape, offset: int = 0, extent: tuple[int, ...] = ()) -> Array:
        array = np.empty(shape, numpy_dtype(dtype))
        if array.size:
            cl.enqueue_copy(self.queue, as_bytes(array), buffer, **_place(buffer, extent, src_offset=offset))
        return array

    def copy(self, target: Any, source: Any, nbytes: int, target_offset: int = 0, source_offset: int = 0) -> None:
        """Queues a copy between buffers."""
        if nbytes:
            offsets = {"dst_offset": target_offset, "src_offset": source_offset}
            cl.enqueue_copy(self.queue, target, source, byte_count=nbytes, **offsets)

    def fill(self, buffer: Any, word: int, offset: int, nbytes: int) -> None:
        """Repeats a 32-bit word; `offset` and `nbytes` are multiples of 4."""
        cl.enqueue_fill_buffer(self.queue, buffer, np.uint32(word), offset, nbytes)

    def flush(self) -> None:
        self.queue.flush()

    def finish(self) -> None:
        self.queue.finish()

    def stopwatch(self, enqueue: Callable[[], object]) -> Stopwatch:
        """For work on this queue. A CPU device has no queue to line calls up in without taking a core from them."""
        if self.device.hardware.kind != "gpu":
            return self._stopwatch(enqueue)
        self._hold = self._hold or _Hold(self)
        return self._stopwatch(enqueue, self._hold)

    def _stopwatch(self, enqueue: Callable[[], object], hold: Callable[[float], object] | None = None) -> Stopwatch:
        return Stopwatch(enqueue, self.finish, hold)


class _Hold:
    """Keeps a queue busy for a given time, with one work-item's chain of dependent operations."""

    _SOURCE = "__kernel void hold(__global uint *v, int n) { uint x = *v; while (n--) x = x * x + 1; *v = x; }"
    _CALIBRATION = 200_000

    def __init__(self, session: Session) -> None:
        self._session, self._buffer = session, session.allocate(4)
        [built] = session.build(Plan((Program(self._SOURCE),), (), ()))
        self._kernel = session.kernel(built, "hold", [self._buffer, Scalar("int32", 0)])
        self._launch = session.launcher(self._kernel, (1,), (1,))
        self._per_second = float(self._CALIBRATION)
        watch = session._stopwatch(lambda: self(1.0))
        self._per_second = self._CALIBRATION / (min(watch.sample(), watch.sample()) * 1e-6)

    def __call__(self, seconds: float) -> None:
        self._session.set_values([(self._kernel, 1)], Scalar("int32", int(seconds * self._per_second)))
        self._launch()
        self._session.flush()


def as_bytes(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def missing_kernel(entry: str, names: str) -> BuildError:
    return BuildError(f'the source has no kernel named "{entry}"{suggestion(entry, names.split(";"))}')


def miscounted_arguments(entry: str, taken: int, given: int) -> BuildError:
    return BuildError(f"{entry} takes {taken} arguments; its launch gives {given}")


def refused_argument(entry: str, index: int, argument: object, cause: object) -> BuildError:
    what = argument if isinstance(argument, Scalar) else "a tensor"
    return BuildError(f"{entry} cannot take {what} as argument {index + 1}: {cause}")


def refused_image(dtype: str, extent: tuple[int, ...], cause: object) -> DoesNotFit:
    return DoesNotFit(f"the device refuses an image of {' x '.join(map(str, extent))} {dtype} pixels: {cause}")


def refused_rewrite(cause: str) -> RewriteRefused:
    return RewriteRefused(f"this driver does not take the rewritten binary: {cause}")


def _by_value(scalar: Scalar) -> Any:
    return cl.LocalMemory(int(scalar.value)) if scalar.dtype == "local" else np.dtype(scalar.dtype).type(scalar.value)


def _place(memory: Any, extent: tuple[int, ...], **offset: int) -> dict[str, Any]:
    return {"origin": (0, 0), "region": extent or memory.shape} if isinstance(memory, cl.Image) else offset


def _binary(handle: Any) -> bytes:
    return bytes(handle.get_info(cl.program_info.BINARIES)[0])
