"""Schedules as the rows of the C tables that library/src/plan.h declares, and the data files that they refer to."""

import re
import zlib
from collections.abc import Hashable, Iterable
from itertools import zip_longest

import numpy as np

from kreg.core.case import Array
from kreg.core.dtypes import dtype_named
from kreg.core.layout import LANES
from kreg.core.plan import CHANNEL_TYPES, Buffer, Launch, Program, Scalar
from kreg.core.schedule import Location, Place, Port, Schedule, Stage
from kreg.core.size import Size, example
from kreg.export.subject import SizedSchedule, Subject, size_name
from kreg.runtime import weights

Pixels = tuple[int, ...]  # an image's channel type, width and height; zeros for a buffer


def string(text: str) -> str:
    """A C literal. Question marks are escaped as well, since C99 has trigraphs."""
    plain = re.compile(r'[^"\\?]')
    letters = (chr(byte) if 32 <= byte < 127 and plain.match(chr(byte)) else f"\\{byte:03o}" for byte in text.encode())
    return f'"{"".join(letters)}"'


def _row(*values: object) -> str:
    return f"{{{', '.join(map(str, values))}}}"


def _array(kind: str, values: Iterable[object]) -> str:
    items = list(values)
    return f"(const {kind}[]){_row(*items)}" if items else "NULL"


def _in_c(size: object) -> str:
    return re.sub(r"\b(min|max)\(", r"kreg_\1(", re.sub(size_name(r"(\d+)"), r"given[\1]", str(size)))


class ModelTables:
    """The schedules share their arenas, programs and weights, and those packed weights that they pack alike."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.buffers: list[str] = []
        self.programs: list[str] = []
        self.launches: list[str] = []
        self.layer_names: list[str] = []
        self.schedules: list[str] = []
        self.evaluations: list[tuple[list[str], list[str]]] = []  # each schedule's conditions and numbers, in C
        self.sources: dict[str, str] = {}  # by their paths in the data folder
        self.weights = bytearray()
        self.weight_bytes = 0  # on the device, once they are packed
        self._program_of: dict[Program, int] = {}
        self._stored: dict[Hashable, tuple[int, int, Array]] = {}  # a constant's offset and checksum, and itself
        self._weight_of: dict[Hashable, int] = {}
        self._packed: dict[Hashable, dict[str, int]] = {}
        needs = zip_longest(*(_by_size(sized.schedule).values() for sized in subject.schedules), fillvalue=0)
        capacities = [max(sizes) for sizes in needs]
        self.activation_bytes = sum(capacities)
        for capacity in capacities:
            self._add_buffer("OWN", capacity)
        for sized in subject.schedules:
            self._add_schedule(sized)
        sides = {"input": subject.at_maxima.inputs, "output": subject.at_maxima.outputs}
        self.tensors = {side: [_tensor(*item) for item in ports.items()] for side, ports in sides.items()}
        self.sizes = [_row(string(name), maximum) for name, maximum in subject.maxima.items()]
        self.cases = [
            _row(_array("size_t", test.sizes), _array("double", (test.allowances[key] for key in sides["output"])))
            for test in subject.tests
        ]

    def _add_schedule(self, sized: SizedSchedule) -> None:
        self._schedule = schedule = sized.schedule
        ports = [*schedule.inputs.values(), *schedule.outputs.values()]
        self._resident = schedule.resident_constants | {port.location for port in ports}
        self._divided = schedule.divided_arenas
        self._regions: dict[Place, int] = {}
        self._numbers = ["0", *(str(extent) for port in ports for extent in port.tensor.shape)]
        self._arenas = {arena: index for index, arena in enumerate(_by_size(schedule))}
        for arena, image in schedule.images.items():
            pixels = (CHANNEL_TYPES[image.dtype], image.width, image.height)
            self._arenas[arena] = self._add_buffer("OWN", image.nbytes, pixels=pixels)
            self.activation_bytes += image.nbytes
        first_launch = len(self.launches)
        for stage in schedule.stages:
            self._add_stage(stage)
        span = (f"evaluate_{len(self.schedules)}", first_launch, len(self.launches))
        self.schedules.append(_row(*span, _array("kreg_port", map(self._port, ports))))
        self.evaluations.append((list(map(_in_c, sized.conditions)), list(map(_in_c, self._numbers))))

    def _number(self, size: object) -> int:
        """The index among the schedule's numbers of a size that is open; else 0."""
        if not isinstance(size, Size):
            return 0
        if size.text not in self._numbers:
            self._numbers.append(size.text)
        return self._numbers.index(size.text)

    def _add_buffer(
        self, storage: str, nbytes: int, offset: int = 0, parent: int = 0, checksum: int = 0, pixels: Pixels = (0, 0, 0)
    ) -> int:
        self.buffers.append(_row(f"KREG_{storage}", nbytes, offset, parent, f"{checksum:#x}u", *pixels))
        return len(self.buffers) - 1

    def _buffer(self, location: Location, pixels: Pixels = (0, 0, 0)) -> int:
        if isinstance(location, str):
            return self._weight(location, pixels)
        arena = self._arenas[location.arena]
        if location.arena in self._divided and location not in self._regions:
            self._regions[location] = self._add_buffer("REGION", location.nbytes, location.offset, arena)
        return self._regions.get(location, arena)

    def _constant(self, name: str) -> Hashable:
        array, key = weights.shared(self._schedule.constants[name])
        if key not in self._stored:
            data = array.tobytes()
            self._stored[key] = len(self.weights), zlib.crc32(data), array
            self.weights += data
        return key

    def _weight(self, name: str, pixels: Pixels) -> int:
        key, storage = self._constant(name), "WEIGHT" if name in self._resident else "RAW"
        if (key, storage, pixels) not in self._weight_of:
            offset, checksum, array = self._stored[key]
            self._weight_of[key, storage, pixels] = self._add_buffer(storage, array.nbytes, offset, 0, checksum, pixels)
            self.weight_bytes += array.nbytes if storage == "WEIGHT" else 0
        return self._weight_of[key, storage, pixels]

    def _program(self, program: Program, stage: Stage) -> int:
        if program not in self._program_of:
            index = self._program_of[program] = len(self.programs)
            stem = re.sub(r"\W", "_", f"{stage.problem.op}_{stage.kernel}", flags=re.ASCII)[:100]
            file = f"kernels/{index:03}_{stem}.cl"
            self.sources[file] = program.source
            rewrites = _array("char *const", [*(string(text) for pair in program.rewrites for text in pair), "NULL"])
            self.programs.append(_row(string(file), string(" ".join(program.options)), rewrites))
        return self._program_of[program]

    def _add_stage(self, stage: Stage) -> None:
        specs = {spec.name: spec for spec in stage.plan.buffers}
        buffers = {name: self._buffer(place, _pixels(specs[name])) for name, place in stage.buffers.items()}
        constants = {name: self._constant(place) for name, place in stage.buffers.items() if isinstance(place, str)}
        packing = weights.packing_key(example(stage.plan), constants) or object()
        is_packed = packing in self._packed
        if not is_packed:
            own = [spec for name, spec in specs.items() if name not in buffers]
            self._packed[packing] = {x.name: self._add_buffer("OWN", x.nbytes, pixels=_pixels(x)) for x in own}
            self.weight_bytes += sum(spec.nbytes for spec in own)
        buffers |= self._packed[packing]
        for launch in stage.plan.launches:
            if not (launch.once and is_packed):
                program = self._program(stage.plan.programs[launch.program], stage)
                viewed = {position: specs[str(launch.args[position])] for position in launch.as_images}
                views = {position: self._add_view(buffers[spec.name], spec) for position, spec in viewed.items()}
                self.launches.append(self._launch(example(launch) if launch.once else launch, program, buffers, views))
        self.layer_names.append(string(f"{stage.problem.op}.{stage.kernel} {stage.name}"))

    def _launch(self, launch: Launch, program: int, buffers: dict[str, int], views: dict[int, int]) -> str:
        arguments = (
            _row("KREG_BUFFER", views.get(position, buffers[arg]), _row(0))
            if isinstance(arg, str)
            else self._scalar(arg)
            for position, arg in enumerate(launch.args)
        )
        head = (len(self.layer_names), program, string(launch.entry), int(launch.once), len(launch.items))
        sizes = (_row(*example(launch.items)), _row(*launch.local or [0]), _row(*map(self._number, launch.items)))
        return _row(*head, *sizes, len(launch.args), "\n     " + _array("kreg_argument", arguments))

    def _scalar(self, scalar: Scalar) -> str:
        number = self._number(scalar.value)
        if scalar.dtype == "local":
            return _row("KREG_OPEN_LOCAL" if number else "KREG_LOCAL", number or int(scalar.value), _row(0))
        data = np.dtype(scalar.dtype).type(example(scalar.value)).tobytes()
        if number:
            return _row(
                "KREG_OPEN_FLOAT" if scalar.dtype == "float32" else "KREG_OPEN_INTEGER", number, _row(len(data))
            )
        return _row("KREG_VALUE", len(data), _row(*data))

    def _add_view(self, parent: int, spec: Buffer) -> int:
        pixels = (CHANNEL_TYPES[spec.dtype], max(spec.size // LANES, 1), 0)
        return self._add_buffer("REGION", spec.nbytes, parent=parent, pixels=pixels)

    def _port(self, port: Port) -> str:
        return _row("KREG_NONE" if port.location is None else self._buffer(port.location), _dtype(port.tensor.dtype))


def _by_size(schedule: Schedule) -> dict[int, int]:
    """The arenas that are not images, with their sizes, largest first."""
    arenas = [item for item in enumerate(schedule.arenas) if item[0] not in schedule.images]
    return dict(sorted(arenas, key=lambda item: -item[1]))


def _pixels(spec: Buffer) -> Pixels:
    return (CHANNEL_TYPES[spec.dtype], *spec.image) if spec.image else (0, 0, 0)


def _dtype(name: str) -> str:
    return f"KREG_{name.upper()}"


def _tensor(name: str, port: Port) -> str:
    tensor, quant = port.tensor, port.tensor.quant
    scale, zero = (quant.scale[0], quant.zero_point[0]) if quant and len(quant.scale) == 1 else (0.0, 0)
    sizes = (tensor.rank, _array("size_t", tensor.shape), tensor.size, tensor.size * dtype_named(port.dtype).itemsize)
    return _row(string(name), _dtype(port.dtype), *sizes, f"{float(scale)!r}f", zero)
