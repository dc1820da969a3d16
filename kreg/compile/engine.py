"""The one path from a graph to a call on a device, and the bounded cache of those calls."""

import os
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, TypeVar

from cachetools import Cache, LRUCache

from kreg.compile.planner import Options, plan_graph
from kreg.compile.streaming import Batches, Batching, Streamer
from kreg.core.case import Array
from kreg.core.device import Device
from kreg.core.dtypes import PRECISIONS
from kreg.core.errors import KregError
from kreg.core.schedule import Schedule
from kreg.graph.arguments import is_on_device
from kreg.graph.graph import Graph, Layer
from kreg.registry import Registry, load_registry
from kreg.runtime.calls import CallerQueue, DeviceCall
from kreg.runtime.devices import pick_device
from kreg.runtime.joining import pipeline_for
from kreg.runtime.pipeline import StageRefused
from kreg.runtime.session import Session
from kreg.store.results import Results
from kreg.tune.selection import Selector

Files = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None
C = TypeVar("C")

MAX_CALLS = 256
_MAX_QUEUES = 16
_IMPORTED_BY = os.getpid()


def require_own_process() -> None:
    if os.getpid() != _IMPORTED_BY:
        raise KregError('OpenCL does not survive a fork; start processes with multiprocessing.get_context("spawn")')


class ArrayCall:
    """Takes and gives NumPy arrays, in the order of the graph's inputs and outputs, a batch at a time."""

    def __init__(self, session: Session, batches: Batches, samples: int, examples: Sequence[Array]) -> None:
        schedule = batches.planned.schedule
        # The graph holds weights of its own, and the pipeline's are shared.
        self._batches = replace(batches, planned=replace(batches.planned, graph=Graph(), layers=(), left_out={}))
        self._pipeline = pipeline_for(session, schedule)
        self._samples, self._lock = samples, threading.Lock()
        self._names, self.nbytes = list(schedule.inputs), schedule.peak_bytes
        inputs = dict(zip(self._names, examples, strict=True))
        self._pipeline.try_out(
            inputs if samples == batches.size else batches.take(inputs, next(batches.indices(samples)))
        )

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        with self._lock:
            inputs = dict(zip(self._names, arrays, strict=True))
            return list(self._batches.run(self._pipeline, inputs, self._samples).values())


@dataclass(frozen=True)
class Entry:
    call: Any  # an ArrayCall, a DeviceCall or a ResizablePipeline
    note: Any  # whatever the caller keeps with it, such as how to arrange the results


class Engine:
    """`registry` and `device` are given, or else opened at first use from files and from part of a name."""

    def __init__(self, registry: Registry | tuple[Path, ...], device: Device | str | None, precision: str) -> None:
        if precision not in PRECISIONS:
            raise KregError(f'the precision "{precision}" is not one of {", ".join(PRECISIONS)}')
        self._registry, self._device, self.precision = registry, device, precision
        self.lock = threading.RLock()  # held while anything is planned or built
        self.calls: LRUCache[Hashable, Entry] = LRUCache(MAX_CALLS)
        self._cache_lock = threading.RLock()
        self._session: Session | None = None
        self._queues: LRUCache[Any, CallerQueue] = LRUCache(_MAX_QUEUES)

    @cached_property
    def registry(self) -> Registry:
        return self._registry if isinstance(self._registry, Registry) else load_registry(self._registry)

    @property
    def session(self) -> Session:
        """Opened again, with nothing built, after the link to a remote device was lost."""
        if not self._session:
            require_own_process()
            self._session = Session.open(
                self._device if isinstance(self._device, Device) else pick_device(self._device)
            )
        return self._session

    @cached_property
    def _results(self) -> Results:
        return Results()

    def find(self, key: Hashable) -> Entry | None:
        with self._cache_lock:
            if self._session and not self._session.alive:
                self._session = None
                self.calls.clear()
            return self.calls.get(key)

    def drop(self, owner: object) -> None:
        """Frees the calls whose keys begin with `owner`."""
        with self._cache_lock:
            for key in [key for key in list(self.calls) if isinstance(key, tuple) and key[0] is owner]:
                self.calls.pop(key, None)

    def build(
        self,
        key: Hashable,
        graph: Graph[Layer],
        arrays: Sequence[Any],
        options: Options,
        note: Any = None,
        batching: Batching | None = None,
    ) -> Entry:
        """`arrays` are examples of the graph's inputs. The first that is on a device decides where the graph runs."""
        require_own_process()
        with self.lock:
            if entry := self.find(key):
                return entry
            resident = next(filter(is_on_device, arrays), None)
            caller = None if resident is None else self._caller(resident.queue)

            def make(selector: Selector, session: Session) -> ArrayCall | DeviceCall:
                return self._call(selector, session, caller, graph, arrays, options, batching or Batching())

            return self.keep(key, self.made(make, caller.session if caller else None), note)

    def made(self, make: Callable[[Selector, Session], C], session: Session | None = None) -> C:
        """Calls `make` until the driver takes every kernel that it chose."""
        require_own_process()
        with self.lock:
            session = session or self.session
            selector = Selector(self.registry, session.device, self._results)  # a fresh one sees the latest winners
            while True:
                try:
                    return make(selector, session)
                except StageRefused as refusal:
                    reject(selector, refusal)

    def keep(self, key: Hashable, call: Any, note: Any = None) -> Entry:
        with self._cache_lock:
            self.calls[key] = entry = Entry(call, note)
        return entry

    def _call(
        self,
        selector: Selector,
        session: Session,
        caller: CallerQueue | None,
        graph: Graph[Layer],
        arrays: Sequence[Any],
        options: Options,
        batching: Batching,
    ) -> ArrayCall | DeviceCall:
        if caller:
            schedule = plan_graph(selector, graph, replace(options, separate_ports=True)).schedule
            self.make_room(session, schedule)
            return DeviceCall(caller, schedule, arrays)
        streamer = Streamer(selector, graph, options, batching)
        samples = streamer.count_samples(dict(zip(graph.inputs, arrays, strict=True)))
        batches = streamer.plan(samples)
        self.make_room(session, batches.planned.schedule)
        return ArrayCall(session, batches, samples, arrays)

    def make_room(self, session: Session, schedule: Schedule) -> None:
        """Drops the least recently used, but the last: the new call may share its weights."""
        allowed = session.device.global_memory // 4 - schedule.peak_bytes
        with self._cache_lock:
            held = sum(
                entry.call.nbytes for entry in [Cache.__getitem__(self.calls, key) for key in self.calls]
            )  # looks without touching the order
            while (
                self.calls
                and held > allowed
                and (len(self.calls) > 1 or held + schedule.peak_bytes > session.device.global_memory)
            ):
                held -= self.calls.popitem()[1].call.nbytes

    def _caller(self, queue: Any) -> CallerQueue:
        caller = self._queues[queue] = self._queues.get(queue) or CallerQueue(queue)
        caller.trim()
        return caller


def reject(selector: Selector, refusal: StageRefused) -> None:
    """Makes the selector go on to the stage's next configuration. Raises the cause if there is none."""
    stage = refusal.stage
    kernel = selector.registry.kernel(stage.problem.op, stage.kernel)
    if kernel is None or selector.track_record.was_refused_now(stage.plan):
        raise refusal.cause.within(f"{stage.name}: {stage.problem.op}.{stage.kernel}") from None
    selector.reject(replace(selector.choose(stage.problem, kernel, stage.config), plan=stage.plan), refusal.cause)


def engine_for(
    registry: Files | Registry = None, device: Device | str | None = None, precision: str = "fp32"
) -> Engine:
    """Equal choices share one engine, until a registry file changes."""
    if not isinstance(device, Device | str | None):
        raise KregError(f"device must be part of a platform's or device's name, not {device!r}")
    rest = (device or os.environ.get("KREG_DEVICE"), precision, os.environ.get("KREG_HOME"))
    if isinstance(registry, Registry):
        return _engine(registry, (), *rest)
    named = [registry] if isinstance(registry, str | os.PathLike) else list(registry or ())
    local = [path for path in [Path("registry.toml")] if path.is_file()]
    files = tuple(Path(file).absolute() for file in named or local)
    return _engine(files, tuple(file.stat().st_mtime_ns if file.is_file() else 0 for file in files), *rest)


@lru_cache(maxsize=8)
def _engine(registry: Any, versions: object, device: Any, precision: str, home: object) -> Engine:
    return Engine(registry, device, precision)
