"""A device's capabilities, with no live handle."""

import math
import operator
from dataclasses import dataclass, field
from functools import cached_property

from kreg.core.digest import digest


@dataclass(frozen=True)
class Device:
    """Sizes are in bytes. The defaults are what OpenCL 1.2's full profile promises."""

    name: str
    platform: str
    driver: str
    kind: str  # "gpu", "cpu" or "accelerator"
    vendor: str  # "nvidia", "amd", "intel", "arm", "qualcomm", "apple" or the driver's own word
    arch: str  # "sm_90", "avx512", "avx2", "neon" or ""
    compute_units: int
    max_work_group: int
    local_memory: int
    global_memory: int
    max_buffer: int
    vector_width: int  # floats in a native vector
    sm: int = 0  # NVIDIA's compute capability times ten; 0 elsewhere
    extensions: tuple[str, ...] = ()

    # A GPU's design: "mali", "adreno", "powervr", "videocore", "vivante", "apple", "intel", "amd", "nvidia" or "".
    family: str = ""
    opencl_c: int = 120  # the newest language version: 120, 200 or 300
    embedded: bool = False  # the embedded profile
    address_bits: int = 64
    max_work_items: tuple[int, ...] = ()  # in a work-group, along each of three dimensions; default: max_work_group
    dedicated_local_memory: bool = True  # False: local memory is only a part of global memory
    constant_memory: int = 65536
    max_constant_args: int = 8
    max_argument_bytes: int = 1024  # of all of a kernel's arguments together
    alignment: int = 128  # a sub-buffer starts at a multiple of this
    int64: bool = True
    double: bool = False

    # How float32 behaves.
    denormals: bool = False
    inf_nan: bool = True
    round_to_nearest: bool = True
    fma: bool = False  # False: fma() is emulated, and far slower than mad()
    exact_division: bool = False  # it takes -cl-fp32-correctly-rounded-divide-sqrt

    half: bool = False  # cl_khr_fp16: arithmetic, and read_imageh. Every device has vload_half.
    half_denormals: bool = False

    images: bool = False
    max_image_width: int = 0  # of an image2d_t, in pixels
    max_image_height: int = 0
    max_image_buffer: int = 0  # pixels of an image1d_buffer_t
    image_pitch_alignment: int = 0  # in pixels, for an image2d_t over a buffer; 0 if there are none
    max_read_images: int = 0  # among one kernel's arguments
    max_write_images: int = 0

    sub_groups: bool = False
    sub_group_sizes: tuple[int, ...] = ()  # those that a kernel may ask for, where the driver says
    dot_product: str = ""  # whose built-in multiplies four bytes by four: "khr", "arm", "qcom", "nvidia" or ""

    address: str = ""  # "ssh://..." or "adb://..." for a device on another machine
    cores: int = field(default=0, compare=False)  # that machine's processors
    stand_in: "Device | None" = None  # under --target: the real device that runs this one's kernels
    # On a very slow device, the most multiply-adds that a generated test case should have; 0 elsewhere.
    most_work: int = field(default=0, compare=False)

    def __post_init__(self) -> None:
        if not self.max_work_items:
            object.__setattr__(self, "max_work_items", (self.max_work_group,) * 3)

    @cached_property
    def model_key(self) -> str:
        """The device model and runtime. Tunings outlive a driver update; binaries do not."""
        return digest(self.name, self.platform, self.compute_units, length=16)

    @cached_property
    def key(self) -> str:
        """What results are stored under. Those of a stand-in never count as the model's own."""
        return digest(self.model_key, self.stand_in.key, length=16) if self.stand_in else self.model_key

    @property
    def hardware(self) -> "Device":
        """The device that kernels really run on."""
        return self.stand_in or self

    def takes_group(self, *local: int) -> bool:
        """Whether a work-group may have these extents."""
        return all(map(operator.le, local, self.max_work_items)) and math.prod(local) <= self.max_work_group

    def __str__(self) -> str:
        return f"{self.name} ({self.platform})" + (f" on the stand-in {self.stand_in}" if self.stand_in else "")
