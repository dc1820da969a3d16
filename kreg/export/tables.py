"""A schedule as the rows of the C tables that library/src/plan.h declares, and the data files that they refer to."""

import re
import zlib
from collections.abc import Iterable
from itertools import starmap

import numpy as np

from kreg.core.dtypes import dtype_named
from kreg.core.layout import LANES
from kreg.core.plan import CHANNEL_TYPES, Buffer, Launch, Program, Scalar
from kreg.core.schedule import Location, Place, Port, Schedule, Stage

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


class ModelTables:
    def __init__(self, schedule: Schedule) -> None:
        self._schedule, self._resident = schedule, schedule.resident_constants
        self._resident |= {port.location for port in schedule.outputs.values() if isinstance(port.location, str)}
        self._buffer_of: dict[Location, int] = {}
        self._program_of: dict[Program, int] = {}
        self.buffers: list[str] = []
        self.programs: list[str] = []
        self.launches: list[str] = []
        self.sources: dict[str, str] = {}  # by their paths in the data folder
        self.weights = bytearray()
        self._divided = schedule.divided_arenas
        for index, size in enumerate(schedule.arenas):
            image = schedule.images.get(index)
            pixels = (CHANNEL_TYPES[image.dtype], image.width, image.height) if image else (0, 0, 0)
            self._add_buffer("OWN", size, pixels=pixels)
        for index, stage in enumerate(schedule.stages):
            self._add_stage(index, stage)
        self.layer_names = [string(f"{stage.problem.op}.{stage.kernel} {stage.name}") for stage in schedule.stages]
        sides = {"input": schedule.inputs, "output": schedule.outputs}
        self.tensors = {side: [_tensor(*item) for item in ports.items()] for side, ports in sides.items()}
        self.ports = {side: [self._port(port) for port in ports.values()] for side, ports in sides.items()}

    def _add_buffer(
        self, storage: str, nbytes: int, offset: int = 0, parent: int = 0, checksum: int = 0, pixels: Pixels = (0, 0, 0)
    ) -> int:
        self.buffers.append(_row(f"KREG_{storage}", nbytes, offset, parent, f"{checksum:#x}u", *pixels))
        return len(self.buffers) - 1

    def _buffer(self, location: Location, pixels: Pixels = (0, 0, 0)) -> int:
        if location in self._buffer_of:
            return self._buffer_of[location]
        if isinstance(location, Place):
            if location.arena not in self._divided:
                return location.arena
            index = self._add_buffer("REGION", location.nbytes, location.offset, location.arena)
        else:
            data = self._schedule.constants[location].tobytes()
            storage = "WEIGHT" if location in self._resident else "RAW"
            index = self._add_buffer(storage, len(data), len(self.weights), 0, zlib.crc32(data), pixels)
            self.weights += data
        self._buffer_of[location] = index
        return index

    def _program(self, program: Program, stage: Stage) -> int:
        if program not in self._program_of:
            index = self._program_of[program] = len(self.programs)
            stem = re.sub(r"\W", "_", f"{stage.problem.op}_{stage.kernel}", flags=re.ASCII)[:100]
            file = f"kernels/{index:03}_{stem}.cl"
            self.sources[file] = program.source
            rewrites = _array("char *const", [*(string(text) for pair in program.rewrites for text in pair), "NULL"])
            self.programs.append(_row(string(file), string(" ".join(program.options)), rewrites))
        return self._program_of[program]

    def _add_stage(self, index: int, stage: Stage) -> None:
        specs = {spec.name: spec for spec in stage.plan.buffers}
        buffers = {}
        for name, spec in specs.items():
            if name in stage.buffers:
                buffers[name] = self._buffer(stage.buffers[name], _pixels(spec))
            else:
                buffers[name] = self._add_buffer("OWN", spec.nbytes, pixels=_pixels(spec))
        for launch in stage.plan.launches:
            program = self._program(stage.plan.programs[launch.program], stage)
            viewed = {position: specs[str(launch.args[position])] for position in launch.as_images}
            views = {position: self._add_view(buffers[spec.name], spec) for position, spec in viewed.items()}
            self.launches.append(_launch(launch, index, program, buffers, views))

    def _add_view(self, parent: int, spec: Buffer) -> int:
        pixels = (CHANNEL_TYPES[spec.dtype], max(spec.size // LANES, 1), 0)
        return self._add_buffer("REGION", spec.nbytes, parent=parent, pixels=pixels)

    def _port(self, port: Port) -> str:
        return _row("KREG_NONE" if port.location is None else self._buffer(port.location), _dtype(port.tensor.dtype))


def _pixels(spec: Buffer) -> Pixels:
    return (CHANNEL_TYPES[spec.dtype], *spec.image) if spec.image else (0, 0, 0)


def _dtype(name: str) -> str:
    return f"KREG_{name.upper()}"


def _tensor(name: str, port: Port) -> str:
    tensor, quant = port.tensor, port.tensor.quant
    scale, zero = (quant.scale[0], quant.zero_point[0]) if quant and len(quant.scale) == 1 else (0.0, 0)
    sizes = (tensor.rank, _array("size_t", tensor.shape), tensor.size, tensor.size * dtype_named(port.dtype).itemsize)
    return _row(string(name), _dtype(port.dtype), *sizes, f"{float(scale)!r}f", zero)


def _launch(launch: Launch, layer: int, program: int, buffers: dict[str, int], views: dict[int, int]) -> str:
    def argument(position: int, arg: str | Scalar) -> str:
        if isinstance(arg, str):
            return _row("KREG_BUFFER", views.get(position, buffers[arg]), _row(0))
        if arg.dtype == "local":
            return _row("KREG_LOCAL", int(arg.value), _row(0))
        data = np.dtype(arg.dtype).type(arg.value).tobytes()
        return _row("KREG_VALUE", len(data), _row(*data))

    sizes = (len(launch.items), _row(*launch.items), _row(*launch.local or [0]))
    arguments = "\n     " + _array("kreg_argument", starmap(argument, enumerate(launch.args)))
    return _row(layer, program, string(launch.entry), int(launch.once), *sizes, len(launch.args), arguments)
