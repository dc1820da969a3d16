"""Draws random problems and configurations, and shrinks a failure to a minimal case."""

import contextlib
import itertools
import queue
import random
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import msgspec
from threadpoolctl import threadpool_limits

from kreg.cases.edge import SIMULATED_WORK, point_case
from kreg.cases.explore import Explorer, Point, Recipe
from kreg.cases.fills import SPECIAL_FILLS, fills_for
from kreg.cases.probes import FORMS, VIEWS
from kreg.check.room import too_small
from kreg.check.runner import Cancelled
from kreg.check.settings import Checks
from kreg.check.tester import Result, Test, Tester
from kreg.codegen.templates import takes_views
from kreg.core.device import Device
from kreg.core.digest import seed_of
from kreg.core.dtypes import DTYPES, FLOATS
from kreg.core.errors import KregError
from kreg.core.trial import Trial
from kreg.registry import Kernel, Registry

_FILLS = 3  # for each problem, since a build costs more than a run
_MOST_COST = 1 << 21
_SHRINK_RUNS = 100
_SHRINK_TIMEOUTS = 3


class Spelled(Recipe, frozen=True):
    """The text of --draw."""

    fill: str = "normal"


def _test(explorer: Explorer, point: Point, fill: str, checks: Checks) -> Test:
    kernel = explorer.kernel
    case = point_case(explorer.registry, kernel, point, fill, checks.seed)
    draw = msgspec.json.encode(Spelled(**msgspec.structs.asdict(point.recipe), fill=fill)).decode()
    small = point.work <= SIMULATED_WORK and kernel.kind != "host"
    return Test(kernel.op, kernel, case, point.config, draw=draw, sanitize=checks.sanitize and small)


def drawn_test(registry: Registry, kernel: Kernel, device: Device, precision: str, checks: Checks) -> Test:
    try:
        spelled = msgspec.json.decode(checks.draw or "", type=Spelled)
    except msgspec.MsgspecError as error:
        raise KregError(f"--draw: {error}; copy it whole from the report of a failure") from None
    explorer = Explorer(registry, kernel, device, precision, random.Random(0))
    point = explorer.replay(spelled) if spelled.dtype in DTYPES and spelled.epilogue in ("", VIEWS, *FORMS) else None
    if point is None or spelled.fill not in (*fills_for(registry, point.problem), *SPECIAL_FILLS):
        return Test(kernel.op, kernel, None, verdict=Trial("skip", "--draw gives no case that it applies to"))
    return _test(explorer, point, spelled.fill, checks)


class Fuzzer:
    """Kernels take turns. One that fails drops out."""

    def __init__(self, tester: Tester, kernels: Sequence[Kernel], precision: str, checks: Checks) -> None:
        self.tester, self.checks = tester, checks
        self._waiting: queue.SimpleQueue[Explorer] = queue.SimpleQueue()
        self._results: queue.SimpleQueue[Result | None] = queue.SimpleQueue()
        self._stop = threading.Event()
        self._end = time.monotonic() + (checks.fuzz or 0)
        self._tested: set[Kernel] = set()
        self._kernels = random.Random(checks.seed).sample(list(kernels), len(kernels))
        for kernel in self._kernels:
            rng = random.Random(seed_of(str(kernel), "fuzz", checks.seed))
            explorer = Explorer(tester.registry, kernel, tester.runner.device, precision, rng)
            explorer.any_size = True
            self._waiting.put(explorer)

    def run(self) -> Iterator[Result]:
        threads = min(self.tester.runner.slots, len(self._kernels))
        pool = ThreadPoolExecutor(threads)
        try:
            with threadpool_limits(1):
                futures = [pool.submit(self._work) for _ in range(threads)]
                for _ in futures:
                    yield from iter(self._results.get, None)
            for future in futures:
                future.result()
        finally:
            self._stop.set()
            pool.shutdown(wait=False, cancel_futures=True)
            self.tester.runner.cancel()
        for kernel in (kernel for kernel in self._kernels if kernel not in self._tested):
            yield Result(Test(kernel.op, kernel, None), Trial("skip", "the time for fuzzing ran out before its turn"))

    def _work(self) -> None:
        try:
            with contextlib.suppress(Cancelled, queue.Empty):
                while time.monotonic() < self._end and not self._stop.is_set():
                    explorer = self._waiting.get_nowait()
                    self._tested.add(explorer.kernel)
                    if self._turn(explorer):
                        self._waiting.put(explorer)
        finally:
            self._results.put(None)

    def _turn(self, explorer: Explorer) -> bool:
        """Whether the kernel is still in."""
        kernel, rng = explorer.kernel, explorer.rng
        try:
            point = self._draw(explorer)
        except KregError as error:
            cause = too_small(explorer.registry, kernel, explorer.device, explorer.precision)
            verdict = Trial("skip", cause) if cause else Trial("fail", f"no case: {error}")
            self._results.put(Result(Test(kernel.op, kernel, None), verdict))
            return False
        fills = fills_for(explorer.registry, point.problem)
        fills += SPECIAL_FILLS if self.checks.strict and point.cost <= 1 << 15 else ()
        result = None
        for fill in rng.sample(fills, _FILLS):
            result = self.tester.attempt(_test(explorer, point, fill, self.checks), result)
            if result.trial.failed:
                self._results.put(_Shrinker(self.tester, explorer, self.checks, point, fill, result).shrink())
                return False
            self._results.put(result)
        return True

    def _draw(self, explorer: Explorer) -> Point:
        rng = explorer.rng
        if not (explorer.found or explorer.explore(1)):
            raise KregError("no generated problem meets its `when` and `require` rules")
        drawn = (explorer.step() for _ in range(200))
        fallback = min(explorer.found.values(), key=lambda point: point.cost)
        point = next((point for point in drawn if point and point.cost <= _MOST_COST), fallback)
        for key in list(explorer.found)[:-64]:
            del explorer.found[key]
        if point.draw.dtype in FLOATS and explorer.kernel.kind == "mako" and rng.random() < 0.2:
            return (
                explorer.changed(point, epilogue=rng.choice([*FORMS, *[VIEWS] * takes_views(explorer.kernel)])) or point
            )
        return point


class _Shrinker:
    """Makes one thing simpler at a time, and keeps each change that still fails."""

    def __init__(
        self, tester: Tester, explorer: Explorer, checks: Checks, point: Point, fill: str, failure: Result
    ) -> None:
        self.tester, self.explorer, self.checks = tester, explorer, checks
        self.point, self.fill, self.failure = point, fill, failure
        self._runs = _SHRINK_RUNS  # that may still fail, since each failure costs a new worker
        self._tried = {(point.key, fill)}

    def shrink(self) -> Result:
        before = None
        while before is not self.failure:
            before = self.failure
            self._fails(self.point.recipe, "normal")
            self._fails(msgspec.structs.replace(self.point.recipe, epilogue=""))
            self._fails(msgspec.structs.replace(self.point.recipe, dtype=self.explorer.dtypes[0]))
            for name in self.point.recipe.picks:
                if name in self.point.draw.limits:
                    self._shrink_size(name)
                else:
                    self._fails_with(name, 0)
            for name, values in self.explorer.kernel.tunables.items():
                recipe = self.point.recipe
                self._fails(msgspec.structs.replace(recipe, config=recipe.config | {name: values[0]}))
        return self.failure

    def _shrink_size(self, name: str) -> None:
        failing = self.point.recipe.picks[name]
        assert isinstance(failing, int)
        # Faults at a tile's edge come and go as a size grows, so the edges are tried before bisecting.
        edges = sorted({1, 2, 3, *(tile + step for tile in self.explorer.tiles(self.point.config) for step in (0, 1))})
        passing = 0
        for size in itertools.islice((size for size in edges if size < failing), 16):
            if self._fails_with(name, size):
                failing = size
                break
            passing = size
        while failing - passing > 1:
            middle = (passing + failing) // 2
            passing, failing = (passing, middle) if self._fails_with(name, middle) else (middle, failing)

    def _fails_with(self, name: str, value: int) -> bool:
        recipe = self.point.recipe
        return self._fails(msgspec.structs.replace(recipe, picks=recipe.picks | {name: value}))

    def _fails(self, recipe: Recipe, fill: str | None = None) -> bool:
        point, fill = self.explorer.replay(recipe), fill or self.fill
        if point is None or (point.key, fill) in self._tried or self._runs <= 0:
            return False
        if not all(tensor.size for tensor in point.problem.tensors.values()):
            return False
        self._tried.add((point.key, fill))
        result = self.tester.attempt(_test(self.explorer, point, fill, self.checks))
        if result.trial.failed:
            self._runs -= _SHRINK_RUNS // _SHRINK_TIMEOUTS if result.trial.status == "timeout" else 1
            self.point, self.fill, self.failure = point, fill, result
        return result.trial.failed
