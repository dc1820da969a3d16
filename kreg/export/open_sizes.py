"""Exports a model for every size up to stated maxima, with as few schedules as its conditions allow."""

import itertools
import logging
import math
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from kreg.compile.planner import Options, plan_graph
from kreg.core.case import Array, Arrays
from kreg.core.errors import KregError, Unsupported, suggestion
from kreg.core.problem import Shape
from kreg.core.schedule import Schedule
from kreg.core.size import OpenSizes, at_sizes, evaluator, is_open
from kreg.export.subject import SelfTestCase, SizedSchedule, Subject, captured_case, size_name
from kreg.frameworks import media
from kreg.frameworks.inputs import Slot, find_slot, given
from kreg.frameworks.request import Request
from kreg.graph.graph import ImportedModel
from kreg.graph.tracing import bound
from kreg.model_check.subjects import open_for_export
from kreg.tune.selection import Selector

Point = tuple[int, ...]  # a value for each open size
_MOST_SCHEDULES = 16
_MOST_REFUSALS = 16  # sizes that the model itself does not take, before the search for those that it does is given up
_MOST_POINTS = 1 << 16  # past this many, only the smallest and largest values of each size are looked at
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class OpenAxes:
    """Axes of inputs that have one extent."""

    name: str
    maximum: int
    places: tuple[tuple[str, int], ...]  # an input's key, and one of its axes

    @staticmethod
    def parse(text: str, slots: Sequence[Slot]) -> "OpenAxes":
        if not (match := re.fullmatch(r"(.+)=([1-9][0-9]{0,8})", text)):
            raise KregError(f'--open-size "{text}": give the axes and their largest size, as in batch=8 or ids@1=512')
        return OpenAxes(match[1], int(match[2]), tuple(p for part in match[1].split(",") for p in _places(part, slots)))


def _places(text: str, slots: Sequence[Slot]) -> list[tuple[str, int]]:
    named: dict[str, list[tuple[str, int]]] = {}
    for slot in slots:
        for axis in [axis for axis, extent in enumerate(slot.shape or ()) if extent is None]:
            for name in {*slot.axes[axis : axis + 1], *["batch"] * (axis == 0), f"{slot.name}@{axis}"} - {""}:
                named.setdefault(name, []).append((slot.name, axis))
    key, _, number = text.rpartition("@")
    if text not in named and (found := find_slot(slots, key)):
        text = f"{found.name}@{number}"
    if text not in named:
        listing = f"its open axes are: {', '.join(sorted(named))}" if named else "all of its sizes are fixed"
        raise KregError(f'--open-size: the model has no open axis "{text}"{suggestion(text, named)}; {listing}')
    return named[text]


def of_open_model(selector: Selector, request: Request, texts: Sequence[str], options: Options) -> Subject:
    usual = open_for_export(selector.registry, request)
    if not usual.model:
        raise KregError(f"{request.model}: runs from a recording, whose sizes are fixed, so --open-size cannot apply")
    slots = [
        replace(usual.model.slots[key], shape=usual.model.slots[key].shape or (None,) * x.ndim)
        for key, x in usual.inputs.items()
    ]
    axes = [OpenAxes.parse(text, slots) for text in texts]
    places = [place for each in axes for place in dict.fromkeys(each.places)]
    if twice := [f"{key}@{axis}" for key, axis in places if places.count((key, axis)) > 1]:
        raise KregError(f"--open-size: {twice[0]} is named twice")
    cover = _Cover(selector, usual.model, usual.inputs, axes, options)
    cover.serve_all()
    tests = [cover.captured_at(point, request) for point in cover.telling_points()]
    schedules = tuple(cover.sized(*each) for each in cover.found)
    return Subject(cover.at_maxima, schedules, tuple(tests), {each.name: each.maximum for each in axes})


def _named(point: Sequence[int]) -> dict[str, int]:
    return {size_name(index): value for index, value in enumerate(point)}


def _values(maximum: int, most: int) -> list[int]:
    return sorted({*range(1, min(most // 2, maximum) + 1), *range(max(maximum - most // 2 + 1, 1), maximum + 1)})


class _Cover:
    """Finds schedules until every size has one. `found` has each, with its conditions and the sizes that it took."""

    def __init__(
        self, selector: Selector, model: ImportedModel, inputs: Arrays, axes: Sequence[OpenAxes], options: Options
    ) -> None:
        self._selector, self._model, self._inputs, self._axes, self._options = selector, model, inputs, axes, options
        self._maxima = tuple(each.maximum for each in axes)
        self._usual = tuple(
            min(inputs[key].shape[axis], each.maximum) for each in axes for key, axis in each.places[:1]
        )
        self.found: list[tuple[Schedule, OpenSizes, list[Point]]] = []
        self._fixed_because = ""

    def _spelled(self, point: Point) -> str:
        return " ".join(f"{each.name}={value}" for each, value in zip(self._axes, point, strict=True))

    def _shapes(self, extents: Sequence[Any]) -> dict[str, Shape]:
        chosen = {place: extent for each, extent in zip(self._axes, extents, strict=True) for place in each.places}
        return {
            key: tuple(chosen.get((key, axis), own) for axis, own in enumerate(array.shape))
            for key, array in self._inputs.items()
        }

    def serve_all(self) -> None:
        is_whole = math.prod(self._maxima) <= _MOST_POINTS
        most = 2 * _MOST_POINTS if is_whole else max(int(_MOST_POINTS ** (1 / len(self._axes))), 4)
        points = sorted(itertools.product(*(_values(maximum, most) for maximum in self._maxima)), reverse=True)
        # Kernels are chosen for the first sizes that a schedule is planned for.
        pending = list(dict.fromkeys([self._usual, *points]))
        refused: dict[Point, str] = {}
        while pending and len(self.found) < _MOST_SCHEDULES and len(refused) < _MOST_REFUSALS:
            try:
                schedule, sizes = self._schedule_for(pending[0], len(self.found) + len(pending) <= _MOST_SCHEDULES)
            except KregError as error:
                cause = re.sub(size_name(r"(\d+)"), lambda match: self._axes[int(match[1])].name, str(error))
                if pending[0] == self._maxima or not self.found:
                    raise KregError(f"the model cannot be exported for {self._spelled(pending[0])}: {cause}") from None
                refused[pending.pop(0)] = cause
                continue
            meets = sizes.test()
            served = dict.fromkeys(point for point in pending if meets(_named(point)))
            self.found.append((schedule, sizes, list(served)))
            pending = [point for point in pending if point not in served]
        if unserved := [*refused, *pending]:
            cause = next(iter(refused.values()), f"the other sizes took all {_MOST_SCHEDULES} schedules")
            share = f"{len(unserved):,} of the {len(points):,} sizes{' that were looked at' * (not is_whole)}"
            _log.warning("the library will refuse %s, such as %s: %s", share, self._spelled(unserved[0]), cause)

    def _schedule_for(self, point: Point, may_be_fixed: bool) -> tuple[Schedule, OpenSizes]:
        """Where few sizes are left, each may have a schedule of its own, and so any op will do."""
        try:
            return self._planned(point, [value > 1 for value in point])  # a 1 broadcasts
        except Exception as error:  # code that was written for plain numbers may fail in any way
            if not may_be_fixed:
                raise (
                    error if isinstance(error, KregError) else Unsupported(f"{type(error).__name__}: {error}")
                ) from None
        return self._planned(point, [False] * len(point))

    def _planned(self, point: Point, opened: Sequence[bool]) -> tuple[Schedule, OpenSizes]:
        sizes = OpenSizes()
        extents = [sizes.add(name, value) for name, value in _named(point).items()]
        for index, value in enumerate(point):
            if not opened[index] and extents[index] == value:  # which becomes a condition
                extents[index] = value
        slots, shapes = self._model.slots, self._shapes(extents)
        specs = {key: replace(slots[key].tensor(array), shape=shapes[key]) for key, array in self._inputs.items()}
        graph, checks = bound(self._selector.registry, self._model, specs)
        if checks:
            raise Unsupported(f"each call must check {next(iter(checks.values())).what}, which the library cannot do")
        schedule = plan_graph(self._selector, graph, self._options).schedule
        _require_exportable(schedule, self.found[0][0] if self.found else schedule)
        if not sizes.test()(_named(point)):
            raise Unsupported("the conditions of its schedule leave out these sizes")
        return schedule, sizes

    @property
    def at_maxima(self) -> Schedule:
        serving = (schedule for schedule, _, served in self.found if self._maxima in served)
        return at_sizes(next(serving), _named(self._maxima))

    def sized(self, schedule: Schedule, sizes: OpenSizes, served: list[Point]) -> SizedSchedule:
        """Further conditions hold sizes that were not looked at to its arenas, and to callers' arrays."""
        needs = evaluator(schedule.arenas)
        capacities = [max(column) for column in zip(*(needs(_named(point)) for point in served), strict=True)]
        largest = self.at_maxima.outputs
        limits = [*zip(schedule.arenas, capacities, strict=True)]
        limits += [(port.tensor.size, largest[key].tensor.size) for key, port in schedule.outputs.items()]
        conditions = [f"{text} {relation} 0" for text, relation in sizes.conditions]
        conditions += [f"{need} <= {room}" for need, room in limits if is_open(need) or need > room]
        return SizedSchedule(replace(schedule, arenas=tuple(capacities)), tuple(dict.fromkeys(conditions)))

    def telling_points(self) -> list[Point]:
        """The usual sizes; each schedule's smallest; and its largest of each size, while the others are small."""
        points = [self._usual]
        for _, _, served in self.found:
            points.append(min(served, key=math.prod))
            points += [
                min(served, key=lambda point: (-point[index], math.prod(point))) for index in range(len(points[0]))
            ]
        return list(dict.fromkeys(points))

    def captured_at(self, point: Point, request: Request) -> SelfTestCase:
        """The usual inputs at other sizes, with the framework's outputs for them."""
        texts = given(list(self._model.slots.values()), request.inputs)
        inputs = {
            key: _resized(self._inputs[key], shape, is_made_up=key not in texts)
            for key, shape in self._shapes(point).items()
            if shape
        }
        with tempfile.TemporaryDirectory() as folder:
            media.write_arrays(file := Path(folder, "inputs.npz"), inputs)
            texts |= dict.fromkeys(inputs, str(file))
            resized = replace(request, inputs=tuple(f"{key}={text}" for key, text in texts.items()), batch=None)
            captured = open_for_export(self._selector.registry, resized)
        return replace(captured_case(captured, self._options.precision), sizes=point)


def _resized(array: Array, shape: Shape, is_made_up: bool) -> Array:
    """The user's data is cut or repeated. Made-up values are drawn again, since equal rows would hide a mix-up."""
    if is_made_up and shape != array.shape:
        return np.random.default_rng(0).choice(array.reshape(-1), shape)
    return array[np.ix_(*(np.arange(new) % old for new, old in zip(shape, array.shape, strict=True)))]


def _require_exportable(schedule: Schedule, first: Schedule) -> None:
    def ranks(of: Schedule) -> list[tuple[str, int]]:
        return [(key, port.tensor.rank) for key, port in (*of.inputs.items(), *of.outputs.items())]

    if ranks(schedule) != ranks(first):
        raise Unsupported("its outputs have other ranks there")
    if empty := [key for key, port in schedule.outputs.items() if port.tensor.size < 1]:
        raise Unsupported(f"its output {empty[0]} is empty there")
    for stage in schedule.stages:
        viewed = {launch.args[at] for launch in stage.plan.launches for at in launch.as_images}
        lasting = [x for x in stage.plan.buffers if x.role == "packed" or x.image or x.name in viewed]
        if is_open([lasting, [launch.local for launch in stage.plan.launches]]):
            raise Unsupported(f"{stage.name} needs a work-group, image or packed buffer whose size is open")
