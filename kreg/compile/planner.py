"""Turns a graph into a schedule: a plan for each layer, and a place for each tensor."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from kreg.compile.layouts import with_layouts
from kreg.compile.memory import Life, assign, assign_images, assign_open, assign_whole, largest_live_set
from kreg.compile.placement import Placed, placed
from kreg.core.case import Arrays
from kreg.core.errors import KregError, Unsupported
from kreg.core.files import is_shipped
from kreg.core.plan import Buffer, Image
from kreg.core.problem import Problem, Tensor
from kreg.core.schedule import Location, Place, Port, Schedule, Stage
from kreg.core.size import example, is_open
from kreg.graph.evaluator import stored
from kreg.graph.graph import Graph, Layer, is_view
from kreg.graph.tracing import cannot_run
from kreg.passes.fusion import fused
from kreg.passes.in_place import updated_input, with_spare_copies
from kreg.passes.overflow import within_range
from kreg.passes.precision import with_precision
from kreg.registry.problems import MAX_ELEMENTS
from kreg.tune.selection import Choice, Selector

_WIDEST_VECTOR = 128  # bytes


class TensorTooLarge(KregError):
    """A smaller batch may do."""


@dataclass(frozen=True)
class Options:
    precision: str = "fp32"
    fuse: bool = True
    kernel: str = "*"  # kernels whose names match this glob are used wherever one applies
    separate_ports: bool = False  # whether each input and output has an arena to itself, which nothing reuses
    alignment: int | None = None  # of offsets in arenas, in bytes; the default is the device's
    wide_ports: bool = False  # whether float32 inputs and outputs stay so on the device, at any precision
    wide_outputs: tuple[str, ...] = ()  # the keys of outputs that do so in any case
    state: tuple[str, ...] = ()  # the keys of inputs that are updated in place; each has an arena to itself


@dataclass(frozen=True)
class Planned:
    """`graph` is fused, and in the model's own types. `layers` are those of its layers that became stages."""

    graph: Graph
    layers: tuple[Layer, ...]
    schedule: Schedule
    left_out: dict[Layer, Problem] = field(default_factory=dict)  # copies that views replace, at the run's precision


def plan_graph(selector: Selector, graph: Graph, options: Options | None = None) -> Planned:
    """Raises Unsupported, naming every op that has no kernel."""
    options, registry = options or Options(), selector.registry
    for layer in graph.layers:
        if size := next((x.size for x in layer.problem.tensors.values() if x.size > MAX_ELEMENTS), None):
            raise TensorTooLarge(
                f"{layer.name} has a tensor of {example(size):,} elements; 32-bit indexing takes {MAX_ELEMENTS:,}"
            )
    if options.fuse:  # a prologue would take its product away from a kernel that was asked for
        graph = fused(registry, graph, selector.device, options.precision if options.kernel == "*" else "")
    graph = with_spare_copies(registry, graph, options.state)
    wide_outputs = graph.outputs if options.wide_ports else options.wide_outputs
    graph = within_range(registry, graph, options.precision, options.wide_ports, wide_outputs)
    narrow = with_precision(registry, graph, options.precision)
    best = _choose(selector, [layer for layer in narrow.layers if not is_view(registry, layer)], options.kernel)
    laid_out = with_layouts(selector, graph, narrow, best, options.kernel)
    homes = placed(selector, laid_out) if options.fuse else Placed(laid_out.choices, {})
    graph, choices, memory = laid_out.graph, iter(homes.choices), _Memory(laid_out.graph, homes.roots)
    running, left_out = [], {}
    for own, layer in zip(graph.layers, laid_out.narrow.layers, strict=True):
        if is_view(registry, layer):
            memory.add_view(layer)
        elif choice := next(choices):
            memory.add_stage(layer, choice, updated_input(registry, layer))
            running.append(own)
        else:
            left_out[own] = layer.problem
    device = selector.device
    # NVIDIA's driver takes about 11 us longer for each launch on sub-buffers that overlap, and may crash freeing them.
    alignment = None if device.vendor == "nvidia" else options.alignment or max(device.alignment, _WIDEST_VECTOR)
    ports = [*graph.inputs.values(), *graph.outputs.values()] if options.separate_ports else []
    schedule = memory.finish(alignment, device.max_buffer, [*ports, *(graph.inputs[key] for key in options.state)])
    return Planned(graph, tuple(running), schedule, left_out)


def _choose(selector: Selector, layers: list[Layer], pattern: str) -> dict[Problem, Choice]:
    choices: dict[Problem, Choice] = {}
    refused: dict[Problem, str] = {}
    for problem in dict.fromkeys(layer.problem for layer in layers):
        matches = pattern != "*" and selector.registry.applicable(problem, selector.device, pattern)
        try:
            choices[problem] = selector.choose(problem, pattern if matches else "*")
        except Unsupported as error:
            refused[problem] = str(error)
    if refused:
        raise cannot_run([(la.problem.op, la.name, refused[la.problem]) for la in layers if la.problem in refused])
    return choices


class _Memory:
    """Follows the layers in order, noting how long each buffer is needed."""

    def __init__(self, graph: Graph, roots: Mapping[str, str]) -> None:
        self.graph, self.roots = graph, dict(roots)
        self.lives: list[Life] = []
        self.life_of: dict[str, int] = {}  # tensor name to index in `lives`; a view shares its input's
        self.dtypes: dict[int, str] = {}  # what each buffer holds
        self.viewed: set[int] = set()  # the buffers under 1-D images
        self.constants: Arrays = {}
        self.stages: list[tuple[Layer, Choice, dict[str, int | str]]] = []

    def add_view(self, layer: Layer) -> None:
        key, name = next(iter(layer.inputs.items()))
        if name in self.roots:
            self.roots[layer.output] = self.roots[name]
        else:
            self.life_of[layer.output] = self._read(name, layer.problem.inputs[key], layer.name)

    def add_stage(self, layer: Layer, choice: Choice, updated: str | None) -> None:
        now, buffers = len(self.stages), dict[str, int | str]()
        for buffer in choice.plan.buffers:
            name = layer.inputs.get(buffer.name)
            if name in self.graph.constants:
                buffers[buffer.name] = self._constant(name, layer.problem.inputs[buffer.name], buffer)
            elif buffer.view:
                root = self.roots[name or layer.outputs[buffer.name]]
                if root not in self.life_of:
                    self.life_of[root] = self._new(Life(buffer.nbytes, 0 if name else now, now), buffer.dtype)
                buffers[buffer.name] = index = self.life_of[root]
                self.lives[index].last = now
            elif name is not None:
                buffers[buffer.name] = index = self._read(name, layer.problem.inputs[buffer.name], layer.name)
                self.lives[index].last = now
            elif updated and buffer.name in layer.outputs:
                index = self._read(layer.inputs[updated], layer.problem.inputs[updated], layer.name)
                buffers[buffer.name], self.life_of[layer.output], self.lives[index].last = index, index, now
            elif buffer.role != "packed":
                image = Image(buffer.dtype, *buffer.image) if buffer.image else None
                buffers[buffer.name] = index = self._new(Life(buffer.nbytes, now, now, image), buffer.dtype)
                if buffer.name in layer.outputs:
                    self.life_of[layer.outputs[buffer.name]] = index
        viewed = {launch.args[at] for launch in choice.plan.launches for at in launch.as_images}
        for name, where in buffers.items():
            if isinstance(where, int):
                # The built-in kernels never look at an image's size, or past a tensor's far edges.
                self.lives[where].exact |= not is_shipped(choice.kernel.path)
                self.viewed |= {where} if name in viewed else set()
        self.stages.append((layer, choice, buffers))

    def _new(self, life: Life, dtype: str) -> int:
        self.lives.append(life)
        self.dtypes[len(self.lives) - 1] = dtype
        return len(self.lives) - 1

    def _read(self, name: str, tensor: Tensor, reader: str) -> int:
        if name not in self.life_of:  # an input: it is stored as its first reader wants it
            self.life_of[name] = self._new(Life(tensor.size * tensor.itemsize, 0, 0), tensor.dtype)
        held = self.dtypes[self.life_of[name]]
        if held != tensor.dtype:
            raise Unsupported(f"{reader} needs {name} as {tensor.dtype}, and it is computed as {held}; use fp32")
        return self.life_of[name]

    def _constant(self, name: str, tensor: Tensor, buffer: Buffer | None = None) -> str:
        array = self.graph.constants[name]
        if buffer and buffer.layout:
            key = f"{name}:{tensor.dtype}:{tensor}:{buffer.layout}"
            if key not in self.constants:
                self.constants[key] = buffer.pack(stored(array, tensor))
            return key
        key = name if array.dtype.name == tensor.dtype else f"{name}:{tensor.dtype}"
        if key not in self.constants:
            self.constants[key] = stored(array, replace(tensor, shape=array.shape))
        return key

    def finish(self, alignment: int | None, max_buffer: int, alone: Collection[str]) -> Schedule:
        """Without an `alignment`, buffers take turns in whole arenas. The tensors in `alone` share theirs with none."""
        graph = self.graph
        for name in graph.outputs.values():
            if name in graph.constants:
                self._constant(name, graph.tensors[name])
            else:
                index = self.life_of[name] if name in self.life_of else self._read(name, graph.tensors[name], name)
                self.lives[index].last = max(len(self.stages) - 1, 0)
        if largest := max((example(life.nbytes) for life in self.lives if life.nbytes > max_buffer), default=0):
            raise TensorTooLarge(f"a tensor of {largest:,} bytes is needed, and the device allows {max_buffer:,}")
        apart = dict.fromkeys(self.life_of[name] for name in alone if name in self.life_of)
        places, arenas, images = self._assign(apart, alignment, max_buffer)

        def locate(where: int | str) -> Location:
            return where if isinstance(where, str) else places[where]

        def port(name: str) -> Port:
            tensor = graph.tensors[name]
            if name not in self.life_of:
                return Port(tensor, tensor.dtype, name if name in graph.constants else None)
            index = self.life_of[name]
            return Port(replace(tensor, dtype=self.dtypes[index]), tensor.dtype, places[index])

        stages = tuple(
            Stage(layer.name, layer.problem, choice.kernel.name, dict(choice.config), choice.plan, located)
            for layer, choice, buffers in self.stages
            for located in [{name: locate(where) for name, where in buffers.items()}]
        )
        inputs, outputs = ({key: port(name) for key, name in side.items()} for side in (graph.inputs, graph.outputs))
        return Schedule(
            stages, tuple(arenas), self.constants, inputs, outputs, largest_live_set(example(self.lives)), images
        )

    def _assign(
        self, apart: Collection[int], alignment: int | None, max_buffer: int
    ) -> tuple[dict[int, Place], list[int], dict[int, Image]]:
        """Each life's place, the arenas' sizes, and the arenas that are images."""
        places: dict[int, Place] = {}
        arenas: list[int] = []

        def add(indices: list[int], assigned: list[Place], sizes: list[int]) -> None:
            for index, place in zip(indices, assigned, strict=True):
                places[index] = replace(place, arena=place.arena + len(arenas))
            arenas.extend(sizes)

        pictured = [index for index, life in enumerate(self.lives) if life.image]
        viewed = [index for index in sorted(self.viewed) if index not in apart]
        elsewhere = {*apart, *pictured, *viewed}
        shared = [index for index in range(len(self.lives)) if index not in elsewhere]
        lives = [self.lives[index] for index in shared]
        if is_open(lives):
            add(shared, *assign_open(lives))
        else:
            add(shared, *(assign(lives, alignment, max_buffer) if alignment else assign_whole(lives)))
        for index in apart:
            add([index], [Place(0, 0, self.lives[index].nbytes)], [self.lives[index].nbytes])
        add(viewed, *assign_whole([self.lives[index] for index in viewed]))  # PoCL makes no image over a sub-buffer
        assigned, pool = assign_images([self.lives[index] for index in pictured], max_buffer)
        images = dict(enumerate(pool, len(arenas)))
        add(pictured, assigned, [image.nbytes for image in pool])
        return places, arenas, images
