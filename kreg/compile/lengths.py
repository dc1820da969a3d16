"""Runs a model at ever new sizes without compiling it again.

The sizes that differ between calls are left open. A schedule then serves every call that meets its conditions, and
another is compiled for a call that meets those of none.
"""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from kreg.compile.caches import KeyValueCaches
from kreg.compile.engine import Engine
from kreg.compile.planner import Options, TensorTooLarge, plan_graph
from kreg.core.case import Array, Arrays
from kreg.core.errors import Unsupported
from kreg.core.problem import Shape
from kreg.core.schedule import Schedule
from kreg.core.size import OpenSizes, at_sizes, evaluator, example
from kreg.graph.graph import ImportedModel
from kreg.graph.ranges import OutOfRange, RangeCheck
from kreg.graph.tracing import bound
from kreg.runtime.remote.link import LinkLost
from kreg.runtime.resizing import ResizablePipeline
from kreg.runtime.session import Session
from kreg.tune.selection import Selector

_MOST_SCHEDULES = 16  # a model that needs more has conditions that hardly any two sizes share
_USUAL_PAST = 256  # tokens; kernels are chosen for this many, however few the caches hold so far
_CALLS_TOO_SLOW = 2
_SHAPES_TIMED = 1024
_SHARE_WORTH_FIXING = 0.25  # of a model's running time
_ACTIVATIONS_SHARE = 8  # past this part of the device's memory, a batch is better split
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Signature:
    """What a schedule is compiled for. Any extent, and the caches' length, may be a Size."""

    sizes: OpenSizes
    shapes: dict[str, Shape]
    flags: dict[str, bool]
    past: Any

    def matcher(self) -> Callable[[Mapping[str, Array], int], dict[str, int] | None]:
        """A function from a call's inputs and the caches' length to the open sizes, if it meets the conditions."""
        own = [self.past, *(extent for shape in self.shapes.values() for extent in shape)]
        sources = {name: list(map(str, own)).index(name) for name in self.sizes.examples}
        ranks = {key: len(shape) for key, shape in self.shapes.items()}
        evaluate, meets = evaluator(own), self.sizes.test()

        def match(inputs: Mapping[str, Array], past: int) -> dict[str, int] | None:
            if {key: array.ndim for key, array in inputs.items()} != ranks or _flags(inputs) != self.flags:
                return None
            extents = [past, *(extent for key in ranks for extent in inputs[key].shape)]
            sizes = {name: extents[index] for name, index in sources.items()}
            return sizes if evaluate(sizes) == extents and meets(sizes) else None

        return match


def _flags(inputs: Mapping[str, Array]) -> dict[str, bool]:
    """They choose branches, so a schedule is compiled for their values."""
    return {key: bool(array.item()) for key, array in inputs.items() if array.dtype == bool and array.size == 1}


class OpenSizeRunner:
    """One call at a time. The engine keeps its schedules under keys that begin with `owner`."""

    def __init__(
        self, engine: Engine, model: ImportedModel, options: Options, owner: object, caches: KeyValueCaches | None
    ) -> None:
        self._engine, self._model, self._options, self._owner, self._caches = engine, model, options, owner, caches
        self._matchers: list[Any] = []  # each is also the key of its schedule
        self._first: dict[str, Shape] = {}
        self._varied: set[tuple[str, int]] = set()  # inputs, and their axes
        self._fixed: set[Hashable] = set()  # the shapes that get programs of their own
        self._seconds: defaultdict[Hashable, float] = defaultdict(float)
        self._calls: Counter[Hashable] = Counter()
        self._compile_seconds, self._attempts = 0.0, 0
        self._is_much_slower = False  # whether a schedule had to do without the kind of kernel that fixed sizes get
        self.fixed_because = ""  # why no size can be open, once that is known

    def __call__(self, inputs: Mapping[str, Array], at_fixed_sizes: Callable[[], Arrays]) -> Arrays:
        """`at_fixed_sizes` runs the call the other way."""
        try:
            return self._run(inputs, at_fixed_sizes)
        except OutOfRange:  # at fixed sizes, a mapping can ask for the values instead of expecting them
            return at_fixed_sizes()

    def _run(self, inputs: Mapping[str, Array], at_fixed_sizes: Callable[[], Arrays]) -> Arrays:
        shapes = {key: array.shape for key, array in inputs.items()}
        identity, began = tuple(shapes.items()), time.perf_counter()
        if identity in self._fixed or self.fixed_because:
            return at_fixed_sizes()
        if (outputs := self._run_compiled(inputs, 0)) is not None:
            self._count(identity, time.perf_counter() - began)
            return outputs
        varied, cause = self._varied | self._differences(shapes), ""
        signature = self._signature(inputs, varied, 0)
        if signature.sizes.examples and self._attempts < _MOST_SCHEDULES:
            try:
                first_outputs = self._compile_and_run(signature, inputs, 0)
            except TensorTooLarge:
                pass
            except Exception as error:  # code that was written for plain numbers may fail in any way
                cause = _cause_of(error)
            else:
                self._varied, self._attempts = varied, self._attempts + 1
                self._compile_seconds = time.perf_counter() - began
                return first_outputs()
        outputs = at_fixed_sizes()  # raises if the inputs are at fault, and then nothing is concluded
        self._first, self._attempts = self._first or shapes, self._attempts + bool(cause)
        self._fixed.add(identity)
        if cause and not self._matchers:
            self.fixed_because = cause
            _log.info("the model is compiled for each new set of shapes: %s", cause)
        return outputs

    def decode(self, inputs: Mapping[str, Array]) -> Arrays:
        """A call that reads and extends the caches."""
        assert self._caches
        with self._caches.extended_by(inputs) as past:
            if (outputs := self._run_compiled(inputs, past)) is not None:
                return outputs
            cause = ""
            for signature in () if self.fixed_because else self._decoding_signatures(inputs, past):
                try:
                    first_outputs = self._compile_and_run(signature, inputs, past)
                except Exception as error:
                    cause = _cause_of(error)
                else:
                    return first_outputs()
            had_open_sizes = bool(self._matchers)
            outputs = self._compile_and_run(self._signature(inputs, set(), past), inputs, past)()
            if cause and not had_open_sizes:
                self.fixed_because = cause
                _log.warning("the model is compiled again for each new token, which is slow: %s", cause)
            return outputs

    def _differences(self, shapes: Mapping[str, Shape]) -> set[tuple[str, int]]:
        return {
            (key, axis)
            for key, shape in shapes.items()
            for axis, (now, first) in enumerate(zip(shape, self._first.get(key, ()), strict=False))
            if now != first
        }

    def _signature(self, inputs: Mapping[str, Array], varied: set[tuple[str, int]], past: Any) -> _Signature:
        """Extents that have been equal so far are one size. Those of 0 and 1 stay fixed, as they broadcast."""
        sizes, shared = past.owner if hasattr(past, "owner") else OpenSizes(), dict[Hashable, Any]()

        def extent(key: str, axis: int, now: int) -> Any:
            history = (now, self._first.get(key, ())[axis : axis + 1])
            if (key, axis) in varied and now > 1 and history not in shared:
                shared[history] = sizes.add(f"open_{len(shared)}", now)
            return shared.get(history, now) if (key, axis) in varied else now

        shapes = {key: tuple(extent(key, *pair) for pair in enumerate(x.shape)) for key, x in inputs.items()}
        return _Signature(sizes, shapes, _flags(inputs), past)

    def _decoding_signatures(self, inputs: Mapping[str, Array], past: int) -> Iterator[_Signature]:
        """First for any length of the caches. Only if that leaves out this call's, for lengths like it."""
        caches, slots = self._caches, self._model.slots
        assert caches
        masks = caches.masks(inputs)
        varied = {
            (key, axis)
            for key, array in inputs.items()
            for axis in range(array.ndim > 1, array.ndim - (key in masks))
            if (declared := slots[key].shape) is None or declared[axis] is None
        }
        usual = max(past, min(_USUAL_PAST, caches.context - caches.added(inputs)))
        for typical in dict.fromkeys([usual, past]):
            signature = self._signature(
                inputs, varied, OpenSizes().add("open_past", typical) if typical > 1 else typical
            )
            length = signature.past + caches.added_in(signature.shapes)
            yield replace(signature, shapes=signature.shapes | {k: (*signature.shapes[k][:-1], length) for k in masks})

    def _run_compiled(self, inputs: Mapping[str, Array], past: int) -> Arrays | None:
        for match in self._matchers:
            if (sizes := match(inputs, past)) is not None:
                if not (entry := self._engine.find((self._owner, match))):
                    self._matchers.remove(match)
                    return None
                entry.call.resize(sizes)
                self._bind_caches(entry.call)
                return _checked(entry.note, sizes, inputs, entry.call(inputs))
        return None

    def _bind_caches(self, pipeline: ResizablePipeline) -> None:
        if self._caches:
            pipeline.bind_state(self._caches.buffers(pipeline))

    def _compile_and_run(self, signature: _Signature, inputs: Mapping[str, Array], past: int) -> Callable[[], Arrays]:
        """The outputs come from a function, so that a failed check is not taken for a failure to compile."""
        engine, caches, slots = self._engine, self._caches, self._model.slots
        specs = {key: replace(slots[key].tensor(x), shape=signature.shapes[key]) for key, x in inputs.items()}
        given = specs | {key: inputs[key] for key in signature.flags}
        graph, checks = bound(engine.registry, self._model, given | (caches.pasts(signature.past) if caches else {}))
        options = self._options
        if caches:
            graph = caches.in_graph(engine.registry, graph, signature.shapes)
            # NumPy would take a tenth of a decoding step to widen the logits.
            given_back = tuple(key for key in graph.outputs if key not in caches.presents)
            options = replace(options, state=tuple(caches.ports), wide_outputs=given_back)
        results: list[tuple[dict[str, int], Arrays]] = []

        def make(selector: Selector, session: Session) -> ResizablePipeline:
            schedule = plan_graph(selector, graph, options).schedule
            if caches:
                caches.check(schedule, session.device)
            elif schedule.activation_bytes > session.device.global_memory // _ACTIVATIONS_SHARE:
                raise TensorTooLarge("its activations take too much memory")
            if (sizes := signature.matcher()(inputs, past)) is None:
                raise Unsupported("the conditions of its schedule leave out this call")
            self._is_much_slower |= not caches and _gives_up_speed(selector, schedule)
            pipeline = ResizablePipeline(session, schedule, sizes, options.state, engine.make_room)
            self._bind_caches(pipeline)
            pipeline.try_out(inputs)
            results.append((sizes, pipeline.read()))
            return pipeline

        call = engine.made(make)
        engine.keep((self._owner, match := signature.matcher()), call, checks)
        self._matchers = [match, *self._matchers[: _MOST_SCHEDULES - 1]]
        ((sizes, outputs),) = results
        return partial(_checked, checks, sizes, inputs, outputs)

    def _count(self, identity: Hashable, seconds: float) -> None:
        """Shapes that take much of the time get programs of their own, once those are likely to pay."""
        if len(self._seconds) >= _SHAPES_TIMED:
            self._seconds.clear()
            self._calls.clear()
        self._seconds[identity] += seconds
        self._calls[identity] += 1
        spent = self._seconds[identity]
        pays = self._calls[identity] >= _CALLS_TOO_SLOW if self._is_much_slower else spent > 2 * self._compile_seconds
        if pays and spent > _SHARE_WORTH_FIXING * sum(self._seconds.values()):
            self._fixed.add(identity)


def _gives_up_speed(selector: Selector, schedule: Schedule) -> bool:
    """Whether fixed sizes would give a product a kernel that takes no open sizes."""
    registry, fixed = selector.registry, example(schedule)
    products = {x.problem: x.kernel for x in fixed.stages if registry.op_of(x.problem).table.error.products}
    for problem, name in products.items():
        best, _, _ = next(selector.options(problem))
        if best.name != name and not best.table.open_sizes:
            return True
    return False


def _checked(
    checks: Mapping[str, RangeCheck], sizes: Mapping[str, int], inputs: Mapping[str, Array], outputs: Arrays
) -> Arrays:
    for key, check in checks.items():
        at_sizes(check, sizes)(inputs[key] if key in inputs else outputs.pop(key))
    return outputs


def _cause_of(error: Exception) -> str:
    """Raises an error that says nothing about the model."""
    if isinstance(error, LinkLost | MemoryError):
        raise error
    return str(error) if isinstance(error, Unsupported) else f"{type(error).__name__}: {error}"
