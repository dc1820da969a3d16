"""The coordinator's side: who is there, who holds which tensors, and who gets the next job.

All of it runs on one event loop, so it needs no locks. Jobs go to chosen workers by `Client.run`, not as Dask tasks:
a task pinned to a worker waits for ever once that worker is gone, and scattered data is lost with its only holder.
"""

import asyncio
import logging
import time
import uuid
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from kreg import __version__
from kreg.cluster.messages import LEASE_SECONDS, Order, WorkerReply
from kreg.cluster.worker import dispatch
from kreg.core.device import Device
from kreg.core.errors import KregError
from kreg.core.trial import Trial

_POLL_SECONDS = 1.0
_PING_SECONDS = 5.0
_CHUNK = 32 << 20
_MOST_LOSSES = 3  # a job under which this many workers vanish is taken to be the cause
_log = logging.getLogger("kreg")


class _Lost(Exception):
    """The worker went away before it answered."""


@dataclass(eq=False)
class _Node:
    address: str
    slots: dict[str, int] = field(default_factory=dict)  # by Device.key
    busy: Counter[str] = field(default_factory=Counter)
    uploads: dict[str, asyncio.Task[None]] = field(default_factory=dict)  # by workload, finished or not
    calls: set[asyncio.Future[Any]] = field(default_factory=set)
    greeted: asyncio.Event = field(default_factory=asyncio.Event)
    lost: bool = False


class Farm:
    def __init__(self, client: Any, patience: float = LEASE_SECONDS) -> None:
        self.session, self._client, self._patience = uuid.uuid4().hex, client, patience
        self.devices: dict[str, Device] = {}  # each model that a worker has offered
        self._nodes: dict[str, _Node] = {}
        self._changed = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        self._failure: str | None = None
        self._last_fault = ""

    async def open(self) -> None:
        await self.refresh()
        self._start(self._watch())

    async def refresh(self) -> None:
        """Returns once every worker that has joined so far has said what it offers."""
        await self._poll()
        for node in list(self._nodes.values()):
            await node.greeted.wait()

    async def close(self) -> None:
        await self._tell(list(self._nodes.values()), "release", self.session)
        for task in list(self._tasks):
            task.cancel()

    def slots(self, device: str) -> int:
        return sum(node.slots.get(device, 0) for node in self._nodes.values())

    async def carry_out(self, order: Order, workload: Callable[[], bytes]) -> WorkerReply:
        """Runs the order on a device of its model, and again on another if that one goes away."""
        losses, doubted = 0, False
        while losses < _MOST_LOSSES:
            node = await self._claim(order)
            try:
                await self._deliver(node, order.workload, workload)
                reply: WorkerReply = await self._call(node, "run", order)
            except _Lost:
                losses += 1
                continue
            finally:
                node.busy[order.device] -= 1
                self._changed.set()
            if reply.outcome == "no workload":
                node.uploads.pop(order.workload, None)
            elif reply.outcome == "broken":
                _log.warning("no longer using %s: %s", node.address, reply.cause)
                self._last_fault = f" ({reply.cause})"
                node.slots.pop(order.device, None)
            elif reply.outcome == "done" and (doubted or not _killed_from_outside(reply)):
                return reply
            else:
                doubted = True
                await asyncio.sleep(_POLL_SECONDS)  # its worker is probably next
        cause = f"crash: {losses} workers went away while running it; does it take the machine down?"
        return WorkerReply("done", [Trial("crash", cause)] * len(order.jobs))

    async def cancel(self, device: str, stop_waiting: Callable[[], None]) -> None:
        working = [node for node in self._nodes.values() if node.busy[device]]
        stop_waiting()
        await self._tell(working, "cancel", self.session, device)

    async def _claim(self, order: Order) -> _Node:
        """The least busy worker with a free slot; among equals, one that holds the tensors."""
        alone_since = None
        while not self._failure:
            able = [node for node in self._nodes.values() if order.device in node.slots]
            if free := [node for node in able if node.busy[order.device] < node.slots[order.device]]:
                node = min(free, key=lambda node: (node.busy.total(), order.workload not in node.uploads))
                node.busy[order.device] += 1
                return node
            alone_since = None if able else alone_since or time.monotonic()
            if alone_since and time.monotonic() - alone_since > self._patience:
                cause = f"no worker has offered {self.devices[order.device]} for {self._patience:g} s{self._last_fault}"
                raise KregError(f"{cause}; finished trials are kept, so start one and run the command again")
            self._changed.clear()
            await self._changed.wait()
        raise KregError(self._failure)

    async def _deliver(self, node: _Node, key: str, workload: Callable[[], bytes]) -> None:
        async def upload() -> None:
            if not await self._call(node, "holds", key):
                data = await asyncio.to_thread(workload)
                for index, start in enumerate(range(0, len(data), _CHUNK)):
                    chunk, last = data[start : start + _CHUNK], start + _CHUNK >= len(data)
                    await self._call(node, "store", self.session, key, index, last, chunk)

        if key not in node.uploads:
            node.uploads[key] = self._start(upload())
        await asyncio.shield(node.uploads[key])

    async def _call(self, node: _Node, method: str, *args: Any) -> Any:
        if node.lost or self._client.scheduler is None:
            self._lose(node)
            raise _Lost
        call = asyncio.ensure_future(self._client.run(dispatch, method, args, workers=[node.address]))
        node.calls.add(call)
        try:
            await asyncio.wait([call])
            return call.result()[node.address]
        except (OSError, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and not call.cancelled():
                raise
            self._lose(node)
            raise _Lost from None
        except Exception as error:
            raise KregError(f"the worker {node.address} failed: {type(error).__name__}: {error}") from None
        finally:
            call.cancel()
            node.calls.discard(call)

    async def _tell(self, nodes: list[_Node], method: str, *args: Any) -> None:
        """Without waiting long, or minding failure."""
        if calls := [self._start(self._call(node, method, *args)) for node in nodes if node.slots]:
            await asyncio.wait(calls, timeout=2 * _POLL_SECONDS)

    def _start(self, work: Any) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda done: done.cancelled() or done.exception())  # whoever awaits it reports it
        return task

    def _lose(self, node: _Node) -> None:
        if node.lost:
            return
        if node.slots:
            _log.warning("lost the worker %s; its unfinished jobs go to the others", node.address)
        node.lost = True
        node.greeted.set()
        del self._nodes[node.address]
        for call in node.calls:
            call.cancel()
        self._changed.set()

    async def _poll(self) -> None:
        try:
            addresses = await self._addresses()
        except Exception:
            self._failure = "the scheduler went away; finished trials are kept, so run the command again"
            addresses = {}
        for node in [node for address, node in self._nodes.items() if address not in addresses]:
            self._lose(node)
        for address in addresses.keys() - self._nodes.keys():
            self._nodes[address] = _Node(address)
            self._start(self._attend(self._nodes[address]))
        self._changed.set()

    async def _addresses(self) -> Any:
        asking = self._start(asyncio.wait_for(self._client.nthreads(), LEASE_SECONDS))
        # Dask would go on trying to reconnect, but a scheduler that comes back has no workers.
        while self._client.status == "running" and not asking.done():
            await asyncio.wait([asking], timeout=_POLL_SECONDS)
        return asking.result()  # raises if it is not done

    async def _watch(self) -> None:
        while not self._failure:
            await asyncio.sleep(_POLL_SECONDS)
            await self._poll()

    async def _attend(self, node: _Node) -> None:
        """Learns a worker's devices. Asking again renews our lease there, and shows up a worker that has frozen."""
        try:
            offer = await asyncio.wait_for(self._call(node, "offer", self.session), LEASE_SECONDS)
            if offer.version != __version__:
                raise KregError(f"the worker {node.address} has kreg {offer.version}, and this is {__version__}")
            node.slots = {device.key: count for device, count in offer.slots.items()}
            self.devices = {device.key: device for device in offer.slots} | self.devices
            node.greeted.set()
            self._changed.set()
            while True:
                await asyncio.sleep(_PING_SECONDS)
                await asyncio.wait_for(self._call(node, "offer", self.session), LEASE_SECONDS)
        except KregError as error:
            _log.warning("%s; it is not used", error)
            node.slots = {}
        except (_Lost, TimeoutError):
            self._lose(node)
        finally:
            node.greeted.set()


def _killed_from_outside(reply: WorkerReply) -> bool:
    return any(trial.cause == "killed" for trial in reply.trials)
