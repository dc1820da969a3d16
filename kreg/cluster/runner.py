"""A Runner for each device model of a cluster."""

import asyncio
import concurrent.futures
import contextlib
import hashlib
import logging
import os
import pickle
import threading
import time
import weakref
from collections.abc import Coroutine, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from kreg.check.runner import Cancelled
from kreg.check.verify import Job
from kreg.cluster.access import CONNECT_SECONDS, LOCAL, ClusterAccess, prepare_dask
from kreg.cluster.farm import Farm
from kreg.cluster.messages import LEASE_SECONDS, Order
from kreg.cluster.service import greet, local_scheduler, offering
from kreg.cluster.worker import DeviceWorker, listed, working_devices
from kreg.core.device import Device
from kreg.core.errors import KregError
from kreg.core.shared import Shared
from kreg.core.trial import Trial
from kreg.runtime.devices import matching

T = TypeVar("T")
_keys: weakref.WeakKeyDictionary[Shared[Any], str] = weakref.WeakKeyDictionary()


def _pickled(workload: Shared[Any]) -> bytes:
    return pickle.dumps(workload.value, protocol=5)


def _key(workload: Shared[Any]) -> str:
    """By content, so that every kernel of an op, and a later command, finds the tensors already there."""
    if workload not in _keys:
        _keys[workload] = hashlib.sha256(_pickled(workload)).hexdigest()
    return _keys[workload]


class _Loop:
    """An event loop in a thread of its own, for callers that block."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True, name="cluster").start()

    def start(self, work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)


class ClusterRunner:
    def __init__(self, farm: Farm, loop: _Loop, device: Device, timeout: float, slots: int) -> None:
        self.device, self.timeout, self.slots = device, timeout, slots
        self._farm, self._loop = farm, loop
        self._lock = threading.Lock()
        self._waiting: set[concurrent.futures.Future[Any]] = set()
        self._closed = False

    def check(self, job: Job) -> Trial:
        return self._send("check", [job])[0]

    def measure(self, job: Job, best_us: float | None = None) -> Trial:
        return self._send("measure", [job], best_us)[0]

    def compare(self, jobs: Sequence[Job], seconds: float) -> list[Trial]:
        return self._send("compare", jobs, seconds)

    def cancel(self) -> None:
        with self._lock:
            waiting, self._waiting = self._waiting, set()

        def stop_waiting() -> None:
            for future in waiting:
                future.cancel()

        if waiting:
            self._loop.start(self._farm.cancel(self.device.key, stop_waiting)).result()

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self.cancel()

    def _send(self, method: Any, jobs: Sequence[Job], argument: Any = None) -> list[Trial]:
        workload, nothing = jobs[0].workload, Shared[Any](None)
        bare = tuple(replace(job, workload=nothing) for job in jobs)
        order = Order(self._farm.session, self.device.key, self.timeout, method, bare, _key(workload), argument)
        with self._lock:
            if self._closed:
                raise Cancelled
            future = self._loop.start(self._farm.carry_out(order, lambda: _pickled(workload)))
            self._waiting.add(future)
        try:
            reply = future.result()
        except concurrent.futures.CancelledError:
            raise Cancelled from None
        finally:
            with self._lock:
                self._waiting.discard(future)
        if folder := jobs[0].save_to:
            folder.mkdir(parents=True, exist_ok=True)
            for name, data in reply.files.items():
                (folder / name.rpartition("/")[2]).write_bytes(data)
        return reply.trials


@contextlib.contextmanager
def cluster_runners(
    access: ClusterAccess, device_text: str | None, timeout: float, patience: float = LEASE_SECONDS
) -> Iterator[list[ClusterRunner]]:
    """One for each matching device model. `patience` is how long a model may be left without a worker."""
    prepare_dask()
    device_worker = DeviceWorker(working_devices([device_text])) if access.text == LOCAL else None
    loop, stack = _Loop(), contextlib.AsyncExitStack()
    runners: list[ClusterRunner] = []
    try:
        farm = loop.start(_connect(stack, access, device_worker, patience)).result()
        offered = loop.start(_await_devices(farm, access, device_text)).result()
        runners = [ClusterRunner(farm, loop, device, timeout, slots) for device, slots in offered.items()]
        yield runners
    finally:
        for runner in runners:
            runner.close()
        with contextlib.suppress(TimeoutError, OSError):
            loop.start(stack.aclose()).result(CONNECT_SECONDS)
        loop.stop()


async def _connect(
    stack: contextlib.AsyncExitStack, access: ClusterAccess, device_worker: DeviceWorker | None, patience: float
) -> Farm:
    from distributed import Client

    if device_worker:
        access = await stack.enter_async_context(local_scheduler())
        await stack.enter_async_context(offering(access, device_worker))
    await greet(access, "client")
    security = access.security("client")
    client = Client(access.address(), security=security, asynchronous=True, set_as_default=False, timeout=LEASE_SECONDS)
    farm = Farm(await stack.enter_async_context(client), patience)
    stack.push_async_callback(farm.close)
    await farm.open()
    return farm


async def _await_devices(farm: Farm, access: ClusterAccess, text: str | None) -> dict[Device, int]:
    """Workers that were started a moment ago may still be on their way."""
    give_up = time.monotonic() + CONNECT_SECONDS
    while True:
        present = sorted((device for device in farm.devices.values() if farm.slots(device.key)), key=str)
        if found := matching(present, text or os.environ.get("KREG_DEVICE", "")):
            for device in found:
                logging.getLogger("kreg").info("%s: %d jobs at a time", device, farm.slots(device.key))
            return {device: farm.slots(device.key) for device in found}
        if time.monotonic() > give_up and present:
            raise KregError(f"no worker's device matches --device or KREG_DEVICE; there are: {listed(present)}")
        if time.monotonic() > give_up:
            raise KregError(f"no worker offers a device; start one with `kreg worker {access.text}`")
        await asyncio.sleep(0.25)
        await farm.refresh()
