"""Chooses each layer's kernel together with its tensors' layouts, and adds the conversions that are then needed.

A layer's best kernel alone may not be best in a model, if its neighbours store their tensors in another way. So each
layer offers one choice for each way of storing its tensors, and a search finds the cheapest path through the graph.
"""

import contextlib
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from kreg.check.choice import Choice, Option
from kreg.core.errors import Unsupported, UnusablePlan
from kreg.core.layout import Layout, parse_layout
from kreg.core.plan import Buffer
from kreg.core.problem import Config, Problem, Shape, Tensor
from kreg.graph.graph import Graph, Layer, is_view
from kreg.registry import Kernel
from kreg.registry.storage import DENSE
from kreg.tune.selection import Selector

CONVERSION = "Relayout"
_PATHS_KEPT = 24
# What an untimed choice is taken to cost, over the layer's best one.
_OTHER_KERNEL, _OTHER_STORAGE = 1.5, 1.2
# A nominal device, which need only put untimed layers and conversions in proportion.
_LAUNCH_US, _BYTES_PER_US_AND_UNIT, _FLOPS_PER_BYTE = 5.0, 10_000, 10


@dataclass(frozen=True)
class Format:
    """How one tensor lies in memory. Two are equal if their bytes are."""

    arrangement: Hashable = None
    order: str = field(default=DENSE, compare=False)
    shape: Shape = field(default=(), compare=False)

    @staticmethod
    def of(layout: Layout | None, shape: Shape) -> "Format":
        arrangement = layout.arrangement(shape) if layout else None
        return Format(arrangement, layout.order, shape) if layout and arrangement else Format()

    @staticmethod
    def in_buffer(buffer: Buffer) -> "Format":
        return Format.of(parse_layout(buffer.layout), buffer.shape) if buffer.layout else Format()

    def steps_to(self, other: "Format") -> list[tuple["Format", "Format"]]:
        """A conversion keeps the tensor's shape, so a change of shape goes through the dense order."""
        if self.arrangement and other.arrangement and self.shape != other.shape:
            return [(self, Format()), (Format(), other)]
        return [(self, other)]


@dataclass(frozen=True)
class _Offer:
    options: tuple[Option, ...]  # best first; none stands for the layer's own best choice
    formats: dict[str, Format]  # by kernel name
    us: float


@dataclass(frozen=True)
class _Path:
    us: float
    held: dict[str, tuple[Format, ...]]  # the forms in which each tensor exists, its producer's first; absent: dense
    offer: _Offer | None = None
    before: "_Path | None" = None


@dataclass(frozen=True)
class LaidOut:
    """`graph` is in the model's types and `narrow` in the run's. `choices` has one for each layer that is no view."""

    graph: Graph[Layer]
    narrow: Graph[Layer]
    choices: list[Choice]


def with_layouts(
    selector: Selector, graph: Graph[Layer], narrow: Graph[Layer], best: Mapping[Problem, Choice], pattern: str
) -> LaidOut:
    """`best` has each problem's own best choice. The graph's inputs and outputs stay dense."""
    running = [layer for layer in narrow.layers if not is_view(selector.registry, layer)]
    if not any(buffer.layout for choice in best.values() for buffer in choice.plan.buffers):
        return LaidOut(graph, narrow, [best[layer.problem] for layer in running])
    search = _Search(selector, narrow, best, pattern)
    return _Rewriter(selector, graph, narrow, search.owner).rewrite(search.cheapest(running), best)


def _conversion(selector: Selector, tensor: Tensor, source: Format, target: Format) -> Problem:
    stored = Tensor(source.shape or target.shape, tensor.dtype)
    return selector.registry.problem(CONVERSION, {"x": stored}, {"source": source.order, "target": target.order})


class _Search:
    """Follows the layers in order, keeping the cheapest path to each state of the tensors that are still needed."""

    def __init__(self, selector: Selector, graph: Graph[Layer], best: Mapping[Problem, Choice], pattern: str) -> None:
        self.selector, self.graph = selector, graph
        self.offers = {problem: list(self._offers(problem, choice, pattern)) for problem, choice in best.items()}
        self.owner: dict[str, str] = {}  # a view's name, to that of the tensor whose memory it is
        for layer in graph.layers:
            if is_view(selector.registry, layer):
                source = next(iter(layer.inputs.values()))
                self.owner[layer.output] = self.owner.get(source, source)
        self._conversions: dict[tuple[Tensor, Format, Format], float] = {}

    def _timed(self, problem: Problem) -> dict[str, float]:
        """By kernel name."""
        winners = (winner for winner in self.selector.winners(problem.op) if winner.problem == problem)
        return {winner.kernel: winner.us for winner in winners if self.selector.is_current(winner)}

    def _nominal_us(self, problem: Problem) -> float:
        registry = self.selector.registry
        flops = registry.op_of(problem).flops
        work = sum(tensor.size * tensor.itemsize for tensor in problem.tensors.values())
        work += flops(registry.scope(problem)) / _FLOPS_PER_BYTE if flops else 0
        return _LAUNCH_US + work / (_BYTES_PER_US_AND_UNIT * self.selector.device.compute_units)

    def _offers(self, problem: Problem, best: Choice, pattern: str) -> Iterator[_Offer]:
        def formats(kernel: Kernel, config: Config) -> dict[str, Format]:
            layouts = kernel.storage.of(problem, config)
            return {name: Format.of(layouts.get(name), tensor.shape) for name, tensor in problem.tensors.items()}

        timed = self._timed(problem)
        best_us = timed.get(best.kernel.name) or self._nominal_us(problem)
        own = formats(best.kernel, best.config)
        yield _Offer((), own, best_us)
        alike: dict[tuple[Format, ...], list[Option]] = {}
        for option in self._options(problem, pattern):
            alike.setdefault(tuple(formats(*option[:2]).values()), []).append(option)
        alike.pop(tuple(own.values()), None)
        for options in alike.values():
            kernel, config, basis = options[0]
            us = timed.get(kernel.name) or best_us * (1 if kernel is best.kernel else _OTHER_KERNEL)
            yield _Offer(tuple(options), formats(kernel, config), us * (_OTHER_STORAGE if basis == "given" else 1))

    def _options(self, problem: Problem, pattern: str) -> Iterator[Option]:
        """The selector's, less the layouts not meant for this device; then each with its other storage."""
        selector, registry = self.selector, self.selector.registry
        if not (legal := registry.applicable(problem, selector.device, pattern)):
            legal, pattern = registry.applicable(problem, selector.device), "*"
        if not any(kernel.storage for kernel in legal):
            return
        preferred, options = registry.preferred(problem, selector.device, pattern), []
        with contextlib.suppress(Unsupported):  # a selector may end its options so
            for kernel, config, basis in selector.options(problem, pattern):
                if kernel in legal and (not kernel.storage or kernel in preferred or basis == "tuned"):
                    options.append((kernel, config, basis))
        yield from options
        scope = registry.scope(problem, selector.device)
        for kernel, config, _ in options:
            others = ({**config, **stored} for stored in kernel.storage.choices())
            for other in filter(kernel.space(scope).allows, others):
                if not selector.track_record.failure(kernel, other, problem):
                    yield kernel, other, "given"

    def _conversion_us(self, tensor: Tensor, source: Format, target: Format) -> float:
        if (tensor, source, target) not in self._conversions:
            steps = [_conversion(self.selector, tensor, *step) for step in source.steps_to(target)]
            times = (min(self._timed(step).values(), default=self._nominal_us(step)) for step in steps)
            self._conversions[tensor, source, target] = sum(times)
        return self._conversions[tensor, source, target]

    def _read(self, held: dict[str, tuple[Format, ...]], name: str, tensor: Tensor, wanted: Format) -> float:
        """What it costs to have the tensor as wanted. Notes that in `held`."""
        name = self.owner.get(name, name)
        forms = held.get(name, (Format(),))
        if wanted in forms or name in self.graph.constants:
            return 0.0
        held[name] = (*forms, wanted)
        return self._conversion_us(tensor, forms[0], wanted)

    def cheapest(self, layers: list[Layer]) -> list[_Offer]:
        """An offer for each layer."""
        last_read = {self.owner.get(name, name): at for at, la in enumerate(layers) for name in la.inputs.values()}
        ports = {self.owner.get(name, name) for name in self.graph.outputs.values()}
        paths = [_Path(0.0, {})]
        for at, layer in enumerate(layers):
            reached: dict[Hashable, _Path] = {}
            for path in paths:
                for offer in self.offers[layer.problem]:
                    held, us = dict(path.held), path.us + offer.us
                    for key, name in layer.inputs.items():
                        us += self._read(held, name, layer.problem.inputs[key], offer.formats[key])
                    for key, name in layer.outputs.items():
                        held[name] = (offer.formats[key],)
                        us += self._read(held, name, layer.problem.outputs[key], Format()) if name in ports else 0
                    held = {n: forms for n, forms in held.items() if last_read.get(n, 0) > at and forms != (Format(),)}
                    state = frozenset(held.items())
                    if state not in reached or us < reached[state].us:
                        reached[state] = _Path(us, held, offer, path)
            paths = sorted(reached.values(), key=lambda path: path.us)[:_PATHS_KEPT]
        chosen, path = [], paths[0]
        while path.offer and path.before:
            chosen.append(path.offer)
            path = path.before
        return chosen[::-1]


class _Rewriter:
    """Copies the graph in both of its forms, with a conversion before each reader that needs one."""

    def __init__(self, selector: Selector, graph: Graph[Layer], narrow: Graph[Layer], owner: Mapping[str, str]) -> None:
        self.selector, self.owner = selector, owner
        self.pairs = list(zip(graph.layers, narrow.layers, strict=True))
        self.result = LaidOut(replace(graph.copy([]), rewrites=graph.rewrites), narrow.copy([]), [])
        self.produced: dict[str, tuple[Format, Tensor]] = {}
        self.converted: dict[tuple[str, Format], str] = {}

    def rewrite(self, offers: list[_Offer], best: Mapping[Problem, Choice]) -> LaidOut:
        result, remaining = self.result, iter(offers)
        chosen_for: dict[int, Choice] = {}
        for wide, layer in self.pairs:
            inputs = layer.inputs
            if not is_view(self.selector.registry, layer):
                offer, problem = next(remaining), layer.problem
                if id(offer) not in chosen_for:
                    chosen_for[id(offer)] = self._choice(problem, offer) or best[problem]
                # The driver may have refused what was offered, so the plan itself says what it needs.
                chosen = chosen_for[id(offer)]
                formats = {buffer.name: Format.in_buffer(buffer) for buffer in chosen.plan.buffers}
                inputs = {key: self._as(name, problem.inputs[key], formats[key]) for key, name in inputs.items()}
                self.produced |= {name: (formats[key], problem.outputs[key]) for key, name in layer.outputs.items()}
                result.choices.append(chosen)
            result.graph.layers.append(replace(wide, inputs=inputs))
            result.narrow.layers.append(replace(layer, inputs=inputs))
        for key, name in list(result.graph.outputs.items()):
            if made := self.produced.get(self.owner.get(name, name)):
                result.graph.outputs[key] = result.narrow.outputs[key] = self._as(name, made[1], Format(), port=True)
        return result

    def _choice(self, problem: Problem, offer: _Offer) -> Choice | None:
        with contextlib.suppress(UnusablePlan):
            return self.selector.choose_among(problem, offer.options) if offer.options else None
        return None

    def _as(self, name: str, tensor: Tensor, wanted: Format, port: bool = False) -> str:
        """The name of a tensor with the same values, stored as wanted. A port needs the shape that it has itself."""
        owner, result = self.owner.get(name, name), self.result
        held = self.produced[owner][0] if owner in self.produced else Format()
        if held == wanted or owner in result.graph.constants:
            return name
        own = result.graph.tensors[name]
        for source, target in held.steps_to(wanted):
            known = self.converted.get((owner, target))
            if not known or (port and result.graph.tensors[known] != own):
                self.converted[owner, target] = known = self._convert(name, own, tensor, source, target)
            name = known
        return name

    def _convert(self, name: str, own: Tensor, tensor: Tensor, source: Format, target: Format) -> str:
        result, known = self.result, self.selector.registry.layouts
        label = next((title for title, layout in known.items() if layout.order == target.order), target.order)
        copy = f"{name} as {label}"
        while copy in result.graph.tensors:
            copy += "'"
        for graph, typed in ((result.graph, own), (result.narrow, tensor)):
            graph.tensors[copy] = own
            graph.layers.append(
                Layer(copy, _conversion(self.selector, typed, source, target), {"x": name}, {"y": copy})
            )
        result.choices.append(self.selector.choose(result.narrow.layers[-1].problem))
        return copy
