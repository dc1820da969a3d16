"""A worker's side: its devices, the tensors it has been sent, and the functions that a coordinator calls on it."""

import asyncio
import os
import pickle
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from operator import itemgetter
from pathlib import Path
from typing import Any

from cachetools import LRUCache

from kreg import __version__
from kreg.check.runner import Cancelled, LocalRunner, Runner, default_slots
from kreg.cluster.messages import LEASE_SECONDS, Offer, Order, WorkerReply
from kreg.core.device import Device
from kreg.core.errors import KregError
from kreg.core.shared import Shared
from kreg.runtime.devices import fault, install_advice, named_devices, with_pace
from kreg.runtime.turns import Turns

_LARGE = 1 << 20  # a workload of this size holds a file descriptor
_MOST_LARGE = 200


def working_devices(texts: Sequence[str | None] = ()) -> list[Device]:
    """Those that each --device names, on this machine or at an address."""
    named = dict.fromkeys(device for text in texts or [None] for device in named_devices(text))
    devices = [with_pace(device) for device in named if "oclgrind" not in device.platform.lower() and not fault(device)]
    if not devices:
        raise KregError(f"there is no working OpenCL device. {install_advice()}")
    if len({device.key for device in devices}) < len(devices):
        raise KregError(f"a worker offers one device of each model; start one for each of: {listed(devices)}")
    return devices


def listed(devices: Sequence[Device]) -> str:
    return "; ".join(map(str, devices))


def _local_runner(device: Device, timeout: float, slots: int) -> Runner:
    return LocalRunner(device, timeout, slots, turns=Turns(device))


@dataclass
class _Session:
    expiry: asyncio.TimerHandle
    runners: dict[tuple[str, float], Runner] = field(default_factory=dict)
    chunks: dict[str, list[bytes]] = field(default_factory=lambda: defaultdict(list))
    cancellations: dict[str, int] = field(default_factory=lambda: defaultdict(int))


class DeviceWorker:
    """Its methods run on the worker's event loop; kernels run in child processes, as they do without a cluster."""

    def __init__(
        self,
        devices: Sequence[Device],
        slots: int | None = None,
        make_runner: Callable[[Device, float, int], Runner] = _local_runner,
    ) -> None:
        self.slots = {device: slots or default_slots(device) for device in devices}
        self.received = self.finished = 0  # workloads, and jobs
        self._devices, self._make_runner = {device.key: device for device in devices}, make_runner
        self._threads = {device.key: ThreadPoolExecutor(count) for device, count in self.slots.items()}
        self._sessions: dict[str, _Session] = {}
        self._capacity = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 4
        self._workloads: LRUCache[str, tuple[Shared[Any], int]] = LRUCache(self._capacity, itemgetter(1))

    async def offer(self, session: str) -> Offer:
        self._renew(session)
        return Offer(__version__, self.slots)

    async def holds(self, key: str) -> bool:
        return key in self._workloads

    async def store(self, session: str, key: str, index: int, last: bool, chunk: bytes) -> None:
        chunks = self._renew(session).chunks
        chunks[key][index:] = [chunk]
        if not last or len(parts := chunks.pop(key)) != index + 1:
            return
        workload = await asyncio.to_thread(lambda: Shared(pickle.loads(b"".join(parts))))
        size = sum(map(len, parts))
        weight = max(size, self._capacity // _MOST_LARGE) if size > _LARGE else size
        # However large they are, there is room for one workload for each slot.
        self._workloads[key] = workload, min(weight, self._capacity // sum(self.slots.values()))
        self.received += 1

    async def run(self, order: Order) -> WorkerReply:
        if order.workload not in self._workloads:
            return WorkerReply("no workload")
        session, device = self._renew(order.session), self._devices[order.device]
        if (device.key, order.timeout) not in session.runners:
            session.runners[device.key, order.timeout] = self._make_runner(device, order.timeout, self.slots[device])
        runner, workload = session.runners[device.key, order.timeout], self._workloads[order.workload][0]
        cancellations = session.cancellations[device.key]

        def unless_cancelled() -> WorkerReply:
            stale = session.cancellations[device.key] != cancellations
            return WorkerReply("stopped") if stale else _carry_out(runner, order, workload)

        reply = await asyncio.wrap_future(self._threads[device.key].submit(unless_cancelled))
        self.finished += reply.outcome == "done"
        return reply

    async def cancel(self, session: str, device: str) -> None:
        state = self._renew(session)
        state.cancellations[device] += 1
        for (key, _), runner in state.runners.items():
            if key == device:
                runner.cancel()

    async def release(self, session: str) -> None:
        self._end(session)

    def close(self) -> None:
        for session in list(self._sessions):
            self._end(session)

    def _renew(self, session: str) -> _Session:
        """A coordinator that was killed never says goodbye, so its processes end with its lease."""
        expiry = asyncio.get_running_loop().call_later(LEASE_SECONDS, self._end, session)
        if session in self._sessions:
            self._sessions[session].expiry.cancel()
        state = self._sessions.setdefault(session, _Session(expiry))
        state.expiry = expiry
        return state

    def _end(self, session: str) -> None:
        if state := self._sessions.pop(session, None):
            state.expiry.cancel()
            for runner in state.runners.values():
                runner.close()


def _carry_out(runner: Runner, order: Order, workload: Shared[Any]) -> WorkerReply:
    jobs = [replace(job, workload=workload) for job in order.jobs]
    try:
        if order.method == "compare":
            return WorkerReply("done", runner.compare(jobs, order.argument))
        if order.method == "measure":
            return WorkerReply("done", [runner.measure(jobs[0], order.argument)])
        if not jobs[0].save_to:
            return WorkerReply("done", [runner.check(jobs[0])])
        with tempfile.TemporaryDirectory() as folder:
            trial = runner.check(replace(jobs[0], save_to=Path(folder)))
            return WorkerReply("done", [trial], {path.name: path.read_bytes() for path in Path(folder).iterdir()})
    except Cancelled:
        return WorkerReply("stopped")
    except (KregError, OSError) as error:
        return WorkerReply("broken", cause=str(error))


async def dispatch(method: str, args: tuple[Any, ...], dask_worker: Any) -> Any:
    """Dask runs this on a worker. One that `kreg worker` did not start offers all of its machine's devices."""
    if not hasattr(dask_worker, "kreg_worker"):
        devices = await asyncio.to_thread(working_devices)
        if not hasattr(dask_worker, "kreg_worker"):
            dask_worker.kreg_worker = DeviceWorker(devices)
    return await getattr(dask_worker.kreg_worker, method)(*args)
