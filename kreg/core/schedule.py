"""Everything needed to run a whole graph, as plain data."""

from dataclasses import dataclass, field

from kreg.core.case import Arrays
from kreg.core.plan import Image, Plan
from kreg.core.problem import Config, Problem, Tensor


@dataclass(frozen=True)
class Place:
    """A range of bytes in one of a schedule's arenas."""

    arena: int
    offset: int
    nbytes: int


Location = Place | str  # a string names a constant


@dataclass(frozen=True)
class Stage:
    """One plan, bound. `buffers` locates all of the plan's buffers but the packed ones, which are the stage's own."""

    name: str
    problem: Problem
    kernel: str
    config: Config
    plan: Plan
    buffers: dict[str, Location]

    @property
    def launches(self) -> int:
        return sum(not launch.once for launch in self.plan.launches)

    @property
    def read_each_call(self) -> set[str]:
        """The constants that are still needed once the stage has packed its weights."""
        used = {arg for launch in self.plan.launches if not launch.once for arg in launch.args}
        return {location for name, location in self.buffers.items() if isinstance(location, str) and name in used}


@dataclass(frozen=True)
class Port:
    """An input or output. Callers see `dtype`; the device holds `tensor.dtype`, which a precision may narrow."""

    tensor: Tensor
    dtype: str
    location: Location | None  # None: an input that nothing reads


@dataclass(frozen=True)
class Schedule:
    stages: tuple[Stage, ...]
    arenas: tuple[int, ...]  # their sizes in bytes
    constants: Arrays  # in the types that the stages read
    inputs: dict[str, Port]
    outputs: dict[str, Port]
    largest_live_set: int  # in bytes: no assignment of these buffers to arenas can be smaller
    images: dict[int, Image] = field(default_factory=dict)  # the arenas that are 2-D images

    @property
    def launches(self) -> int:
        return sum(stage.launches for stage in self.stages)

    @property
    def activation_bytes(self) -> int:
        return sum(self.arenas)

    @property
    def divided_arenas(self) -> set[int]:
        """Those that need sub-buffers. In the others every place is at the start, so the arena itself will do."""
        ports = [port.location for port in (*self.inputs.values(), *self.outputs.values())]
        locations = [*ports, *(location for stage in self.stages for location in stage.buffers.values())]
        return {place.arena for place in locations if isinstance(place, Place) and place.offset}

    @property
    def resident_constants(self) -> set[str]:
        return {name for stage in self.stages for name in stage.read_each_call}

    @property
    def weight_bytes(self) -> int:
        packed = sum(buffer.nbytes for stage in self.stages for buffer in stage.plan.buffers if buffer.role == "packed")
        return packed + sum(self.constants[name].nbytes for name in self.resident_constants)

    @property
    def peak_bytes(self) -> int:
        """Counts the raw weights that one stage holds while it packs them."""
        resident = self.resident_constants
        passing = (
            sum(self.constants[name].nbytes for name in set(stage.buffers.values()) - resident if isinstance(name, str))
            for stage in self.stages
        )
        return self.activation_bytes + self.weight_bytes + max(passing, default=0)
