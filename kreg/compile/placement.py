"""Leaves out layers that only move data, by having their neighbours load and store it where it would have gone.

The parts of a concatenation are written straight into the whole, and a slice or a transpose is read from its source.
Every such layer is first taken to go. One that gives some kernel a view that it cannot take, or only slowly, tries
its other way round and then stays, until all is consistent.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from kreg.check.choice import Choice
from kreg.codegen import lower
from kreg.codegen.templates import takes_views
from kreg.compile.layouts import LaidOut
from kreg.core.dtypes import FLOATS, NARROW_FLOATS
from kreg.core.errors import KregError
from kreg.core.files import is_shipped
from kreg.core.plan import Buffer, Plan
from kreg.core.problem import Problem, Tensor
from kreg.core.view import View
from kreg.graph.graph import Layer, is_view
from kreg.runtime.fit import launch_misfit
from kreg.tune.selection import Selector

_VECTOR_BYTES = 16
_FEW_CHANNELS = 4  # an image of so few is read one number at a time, whatever its order


@dataclass(frozen=True)
class _Way:
    """One way to do without a layer: each of `parts` is a view of `whole`. All are names of tensors."""

    whole: str
    parts: tuple[tuple[str, View], ...]


@dataclass(frozen=True)
class _Home:
    tensor: str
    view: View
    layer: int  # that put it there


@dataclass(frozen=True)
class Placed:
    """`choices` has one for each layer that is no view, or None if it is left out."""

    choices: Sequence[Choice | None]
    roots: dict[str, str]  # a tensor's name, to that of the tensor whose buffer it lies in


def placed(selector: Selector, laid_out: LaidOut) -> Placed:
    return _Placer(selector, laid_out).settle()


class _Placer:
    def __init__(self, selector: Selector, laid_out: LaidOut) -> None:
        self.selector, registry, graph = selector, selector.registry, laid_out.narrow
        self.owner: dict[str, str] = {}  # a reshaped tensor's name, to that of the tensor whose memory it is
        for layer in graph.layers:
            if is_view(registry, layer):
                self.owner[layer.output] = self._own(next(iter(layer.inputs.values())))
        self.layers, self.choices = [x for x in graph.layers if not is_view(registry, x)], laid_out.choices
        self.ports = {self._own(name) for name in (*graph.inputs.values(), *graph.outputs.values())}
        updating = (layer for layer in self.layers if registry.op_of(layer.problem).table.updates)
        self.fixed = {*graph.constants, *(name for layer in updating for name in self._names(layer).values())}
        self.ways = {index: ways for index in range(len(self.layers)) if (ways := list(self._ways(index)))}
        self._lowered: dict[tuple[Problem, str], Plan | None] = {}

    def _own(self, name: str) -> str:
        return self.owner.get(name, name)

    def _names(self, layer: Layer) -> dict[str, str]:
        return {key: self._own(name) for key, name in (layer.inputs | layer.outputs).items()}

    def _ways(self, index: int) -> Iterator[_Way]:
        layer, choice, registry = self.layers[index], self.choices[index], self.selector.registry
        problem, names, hook = layer.problem, self._names(layer), registry.op_of(layer.problem).parts
        if not (hook or layer.converts) or problem.open_sizes or problem.epilogue or not is_shipped(choice.kernel.path):
            return
        if self.fixed.intersection(names.values()) or not all(map(_is_plain, choice.plan.buffers)):
            return
        if hook:
            found = hook(registry.scope(problem))
        else:
            narrow, wide = sorted(problem.tensors, key=lambda key: problem.tensors[key].dtype not in NARROW_FLOATS)
            found = [(wide, {narrow: View.whole(problem.tensors[wide].size, problem.tensors[wide].dtype)})]
        for whole, parts in found:
            way = _Way(names[whole], tuple((names[key], view) for key, view in parts.items()))
            is_quick = all(_is_quick(view, problem.tensors[key]) for key, view in parts.items())
            if is_quick and len(own := {name for name, _ in way.parts}) == len(parts) and own.isdisjoint(self.ports):
                yield way

    def settle(self) -> Placed:
        while True:
            (homes, clashes), faults = self._homes(), set[int]()
            choices = [None if at in self.ways else self._choice(at, homes, faults) for at in range(len(self.layers))]
            if not (faults or clashes):
                return Placed(choices, {name: _chain(homes, name)[-1].tensor for name in homes})
            for index in faults or clashes:  # a clash may be with a layer that is about to stay
                self.ways[index].pop(0)
            self.ways = {index: ways for index, ways in self.ways.items() if ways}

    def _homes(self) -> tuple[dict[str, _Home], set[int]]:
        """Later layers come first, so that a concatenation that grows step by step lies in the last one."""
        homes, clashes = dict[str, _Home](), set[int]()
        for index, (way, *_) in reversed(self.ways.items()):
            if any(name in homes for name, _ in way.parts):
                clashes |= set() if self._falls_into_place(way, index, homes) else {index}
            elif any(home.tensor == name for home in _chain(homes, way.whole) for name, _ in way.parts):
                clashes.add(index)
            else:
                homes |= {name: _Home(way.whole, view, index) for name, view in way.parts}
        return homes, clashes

    def _falls_into_place(self, way: _Way, index: int, homes: dict[str, _Home]) -> bool:
        """Whether the parts already lie side by side in some tensor, as they would in the whole. Puts it there."""
        (first, view), sizes = way.parts[0], (math.prod(view.shape) for _, view in way.parts)
        if way.whole in homes or way.whole in self.ports or first not in homes or sum(sizes) != view.size:
            return False
        home, rows = homes[first], view.shape[0] if len(view.shape) == 2 else 1
        pitch, start = home.view.strides[0], home.view.start - view.start
        whole = View.of(start, (rows, view.size // rows), (pitch, 1), home.view.size, home.view.dtype)
        theirs = (homes.get(name) for name, _ in way.parts)
        wanted = ((home.tensor, part.within(whole)) for _, part in way.parts)
        if any(not there or (there.tensor, there.view) != place for there, place in zip(theirs, wanted, strict=True)):
            return False
        homes[way.whole] = _Home(home.tensor, whole, index)
        return True

    def _choice(self, index: int, homes: dict[str, _Home], faults: set[int]) -> Choice:
        """The layer's kernel with its views. Adds to `faults` the layers to blame for any that it cannot have."""
        choice, views, blamed = self.choices[index], dict[str, View](), set[int]()
        for key, name in self._names(self.layers[index]).items():
            if chain := _chain(homes, name):
                view: View | None = chain[0].view
                for home in chain[1:]:
                    view = view and view.within(home.view)
                if view and _is_quick(view, choice.problem.tensors[key]):
                    views[key] = view
                    blamed.add(chain[0].layer)
                else:
                    faults.add(chain[0].layer)
        if not views:
            return choice
        if not (plan := self._lower(choice, replace(choice.problem, views=views))):
            faults |= blamed
        return replace(choice, plan=plan or choice.plan)

    def _lower(self, choice: Choice, problem: Problem) -> Plan | None:
        selector, key = self.selector, (problem, choice.plan.key)
        if key not in self._lowered:
            self._lowered[key] = None
            if takes_views(choice.kernel) and not problem.open_sizes and not any(x.layout for x in choice.plan.buffers):
                try:
                    plan = lower(selector.registry, choice.kernel, problem, choice.config, selector.device)
                except KregError:
                    return None
                refused = launch_misfit(plan, selector.device) or selector.track_record.was_refused_now(plan)
                self._lowered[key] = None if refused or len(plan.launches) > len(choice.plan.launches) else plan
        return self._lowered[key]


def _chain(homes: dict[str, _Home], name: str) -> list[_Home]:
    """The tensor's home, that tensor's home, and so on."""
    chain = []
    while home := homes.get(name):
        chain.append(home)
        name = home.tensor
    return chain


def _is_plain(buffer: Buffer) -> bool:
    return buffer.size > 0 and buffer.dtype in FLOATS and not buffer.layout


def _is_quick(view: View, tensor: Tensor) -> bool:
    """Whether a row can be moved in vectors as wide as in a buffer of its own."""
    row = tensor.shape[-1] if tensor.rank else 1
    if view.run % row:
        return row <= _FEW_CHANNELS and row % 2 == 1
    return view.alignment % math.gcd(_VECTOR_BYTES // tensor.itemsize, row) == 0
