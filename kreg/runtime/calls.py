"""Calls a schedule on the caller's pyopencl arrays, on the caller's own queue."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from kreg.core.case import Arrays
from kreg.core.dtypes import numpy_dtype
from kreg.core.errors import KregError
from kreg.core.schedule import Place, Schedule
from kreg.runtime.drivers import cl
from kreg.runtime.joining import RUNS_BEFORE_JOINING, is_worth_joining, try_joining
from kreg.runtime.pipeline import Pipeline
from kreg.runtime.session import Session

# isort: split
# The drivers module must load pyopencl first.
import pyopencl.array
from pyopencl.array import Array as DeviceArray
from pyopencl.tools import ImmediateAllocator, MemoryPool


def to_device(queue: Any, array: Any) -> Any:
    return array if isinstance(array, DeviceArray) else pyopencl.array.to_device(queue, array)


def _is_on_device(value: Any) -> bool:
    return isinstance(value, DeviceArray)


class CallerQueue:
    """A caller's queue, with a pool for results: a fresh allocation would cost more than most kernels."""

    def __init__(self, queue: Any) -> None:
        if queue is None:
            raise KregError("the pyopencl array has no queue; give it one with .with_queue(queue)")
        if queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
            raise KregError("the pyopencl array's queue is out of order; give it an in-order one with .with_queue()")
        self.session = Session(queue)
        self.pool = MemoryPool(ImmediateAllocator(queue))

    def trim(self) -> None:
        if self.pool.managed_bytes - self.pool.active_bytes > self.session.device.global_memory // 8:
            self.pool.free_held()


class DeviceCall:
    """Takes arrays of either kind, as `examples` are, and gives pyopencl arrays without waiting for them.

    The schedule must keep its ports apart. Whatever can be worked out once is, since a call has microseconds.
    """

    def __init__(self, caller: CallerQueue, schedule: Schedule, examples: Sequence[Any]) -> None:
        session = self._session = caller.session
        self._queue, self._pool, self._lock = session.queue, caller.pool, threading.Lock()
        ports = [*schedule.inputs.values(), *schedule.outputs.values()]
        if any(port.tensor.dtype != port.dtype for port in ports):
            raise KregError("pyopencl arrays are not converted to a narrower precision; make them float16 instead")
        for array in filter(_is_on_device, examples):
            if array.context != session.context:
                raise KregError("the pyopencl arrays belong to different contexts")
            if not array.flags.c_contiguous:
                raise KregError(f"a pyopencl array of shape {array.shape} is not contiguous in row-major order")
        places = {port.location for port in ports if isinstance(port.location, Place)}
        self._pipeline = pipeline = Pipeline(session, schedule, borrowed=places)
        self.nbytes = schedule.peak_bytes - sum(place.nbytes for place in places)
        self._inputs = [
            (port.location, pipeline.users(port.location) if isinstance(port.location, Place) else [])
            for port in schedule.inputs.values()
        ]
        self._outputs, taken = [], {location for location, _ in self._inputs}
        for port in schedule.outputs.values():
            tensor, location = port.tensor, port.location
            # An output that is an input, a constant or another output must be copied.
            users = pipeline.users(location) if isinstance(location, Place) and location not in taken else None
            strides = tuple(stride * tensor.itemsize for stride in tensor.strides)
            layout = (tensor.shape, numpy_dtype(tensor.dtype), strides, tensor.size, tensor.size * tensor.itemsize)
            self._outputs.append((location, users, layout))
            taken.add(location)
        self._copies = any(users is None for _, users, _ in self._outputs)
        self._runs, self.is_joined = 0, False
        self._joins_at = RUNS_BEFORE_JOINING if is_worth_joining(session.device, schedule) else None

    def __call__(self, arrays: Sequence[Any]) -> list[Any]:
        with self._lock:
            results = self._run(arrays)
            self._runs += 1
            if self._runs == self._joins_at:
                self._join(arrays, results)
        return results

    def _join(self, arrays: Sequence[Any], results: list[Any]) -> None:
        def fetched(outputs: list[Any]) -> Arrays:
            return {str(index): output.get() for index, output in enumerate(outputs)}

        def run_again() -> Arrays:
            return fetched(self._run(arrays, spoil=True))

        self.is_joined = try_joining(self._pipeline, self._pipeline.schedule, run_again, fetched(results))

    def _run(self, arrays: Sequence[Any], spoil: bool = False) -> list[Any]:
        queue, buffers, results = self._queue, {}, []
        for array, (location, users) in zip(arrays, self._inputs, strict=True):
            usual = type(array) is DeviceArray and array.queue is queue and array.size and not array.offset
            buffers[location] = buffer = array.base_data if usual else self._buffer(array)
            for executable, name in users:
                executable.bind(name, buffer)
        for location, bound, (shape, dtype, strides, size, nbytes) in self._outputs:
            buffer = self._pool(nbytes or 4)
            if spoil:  # the pool's memory may hold an earlier result
                self._session.fill(buffer, 0xFFFFFFFF, 0, nbytes // 4 * 4 or 4)
            if bound is not None:
                buffers[location] = buffer
                for executable, name in bound:
                    executable.bind(name, buffer)
            results.append(
                DeviceArray(
                    None, shape, dtype, data=buffer, strides=strides,
                    _fast=True, _size=size, _context=self._session.context, _queue=queue,
                )
            )  # fmt: skip
        event = self._pipeline.enqueue_with_event()
        if self._copies or not (self._runs and event):
            event = self._conclude(buffers, results)
        for result in results:
            result.events = [event]
        return results

    def _buffer(self, array: Any) -> Any:
        """For an array that is on the host, empty, on another queue, or part of a larger one."""
        if not _is_on_device(array):
            buffer = self._pool(array.nbytes or 4)
            self._session.upload(buffer, np.asarray(array))
            return buffer
        if array.context != self._session.context:
            raise KregError("the pyopencl arrays belong to different contexts")
        if array.queue != self._queue:
            array.finish()
            if array.queue is not None:
                array.queue.finish()
        if array.size and not array.offset:
            return array.base_data
        buffer = self._pool(array.nbytes or 4)
        if array.size:
            cl.enqueue_copy(self._queue, buffer, array.base_data, byte_count=array.nbytes, src_offset=array.offset)
        return buffer

    def _conclude(self, buffers: dict[Any, Any], results: list[Any]) -> Any:
        for (location, users, _), result in zip(self._outputs, results, strict=True):
            if users is None and isinstance(location, str):
                self._session.upload(result.base_data, self._pipeline.schedule.constants[location])
            elif users is None and result.size:
                cl.enqueue_copy(self._queue, result.base_data, buffers[location], byte_count=result.nbytes)
        if not self._runs:
            self._session.finish()
            self._pipeline.save_binaries()
        return cl.enqueue_marker(self._queue)
