"""What the API's calls share: a registry, a device, and a bounded cache of built programs."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from kreg.core.dtypes import PRECISIONS
from kreg.core.errors import KregError
from kreg.graph.net import Net
from kreg.graph.planner import Options, plan_net
from kreg.registry import Registry, load_registry
from kreg.runtime.calls import CallerQueue, DeviceCall, HostCall, is_on_device
from kreg.runtime.devices import pick_device
from kreg.runtime.session import Session
from kreg.store.results import Results
from kreg.tune.selection import Selector

Files = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None
Call = HostCall | DeviceCall
Entry = tuple[Call, Callable[[list[Any]], Any]]  # a call, and what arranges its results

MAX_CALLS = 256
_MAX_QUEUES = 16
_IMPORTED_BY = os.getpid()


def require_own_process() -> None:
    if os.getpid() != _IMPORTED_BY:
        raise KregError('OpenCL does not survive a fork; start processes with multiprocessing.get_context("spawn")')


class Engine:
    def __init__(self, files: tuple[Path, ...], device: str | None, precision: str) -> None:
        self.files, self.device_text, self.precision = files, device, precision
        self.lock = threading.RLock()  # held while anything is planned or built
        self.calls: OrderedDict[Hashable, Entry] = OrderedDict()
        self._queues: OrderedDict[Any, CallerQueue] = OrderedDict()

    @cached_property
    def registry(self) -> Registry:
        return load_registry(self.files)

    @cached_property
    def session(self) -> Session:
        require_own_process()
        return Session.open(pick_device(self.device_text))

    @cached_property
    def _results(self) -> Results:
        return Results()

    def selector(self, session: Session | None = None) -> Selector:
        """A fresh one sees the latest winners."""
        return Selector(self.registry, (session or self.session).device, self._results)

    def find(self, key: Hashable) -> Entry | None:
        try:
            self.calls.move_to_end(key)
        except KeyError:
            return None
        return self.calls.get(key)

    def build(self, key: Hashable, net: Net, arrays: Sequence[Any], arrange: Callable[..., Any], fuse: bool) -> Entry:
        """`arrays` are examples of the net's inputs. The first that is on a device decides where the net runs."""
        require_own_process()
        with self.lock:
            if entry := self.find(key):
                return entry
            resident = next(filter(is_on_device, arrays), None)
            caller = None if resident is None else self._caller(resident.queue)
            session = caller.session if caller else self.session
            options = Options(self.precision, fuse, separate_ports=True)
            schedule = plan_net(self.selector(session), net, options).schedule
            self._make_room(session.device.global_memory // 4 - schedule.peak_bytes)
            repack = any(net.tensors[name].const for name in net.inputs.values())
            call = DeviceCall(caller, schedule, arrays) if caller else HostCall(session, schedule, repack)
            self.calls[key] = entry = call, arrange
            return entry

    def _make_room(self, allowed_bytes: int) -> None:
        """Drops the least recently used."""
        held = sum(call.nbytes for call, _ in self.calls.copy().values())
        while self.calls and (len(self.calls) >= MAX_CALLS or held > allowed_bytes):
            held -= self.calls.popitem(last=False)[1][0].nbytes

    def _caller(self, queue: Any) -> CallerQueue:
        caller = self._queues[queue] = self._queues.get(queue) or CallerQueue(queue)
        self._queues.move_to_end(queue)
        if len(self._queues) > _MAX_QUEUES:
            self._queues.popitem(last=False)
        caller.trim()
        return caller


def engine_for(registry: Files = None, device: str | None = None, precision: str = "fp32") -> Engine:
    """Equal choices share one engine, until a registry file changes."""
    if precision not in PRECISIONS:
        raise KregError(f'the precision "{precision}" is not one of {", ".join(PRECISIONS)}')
    if not isinstance(device, str | None):
        raise KregError(f"device must be part of a platform's or device's name, not {device!r}")
    named = [registry] if isinstance(registry, str | os.PathLike) else list(registry or ())
    local = [path for path in [Path("registry.toml")] if path.is_file()]
    files = tuple(Path(file).absolute() for file in named or local)
    versions = tuple(file.stat().st_mtime_ns if file.is_file() else 0 for file in files)
    return _engine(files, versions, device or os.environ.get("KREG_DEVICE"), precision, os.environ.get("KREG_HOME"))


@lru_cache(maxsize=8)
def _engine(files: tuple[Path, ...], versions: object, device: str | None, precision: str, home: object) -> Engine:
    return Engine(files, device, precision)
