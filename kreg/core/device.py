"""A device's capabilities, with no live handle."""

from dataclasses import dataclass
from functools import cached_property

from kreg.core.digest import digest


@dataclass(frozen=True)
class Device:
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

    @cached_property
    def key(self) -> str:
        """The device model and runtime. Tunings outlive a driver update; binaries do not."""
        return digest(self.name, self.platform, self.compute_units, length=16)

    def __str__(self) -> str:
        return f"{self.name} ({self.platform})"
