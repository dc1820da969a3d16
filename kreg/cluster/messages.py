"""What a coordinator and its workers tell each other. Both sides must be the same version of kreg."""

from dataclasses import dataclass, field
from typing import Any, Literal

from kreg.check.verify import Job
from kreg.core.device import Device
from kreg.core.trial import Trial

LEASE_SECONDS = 60.0  # a side that is silent for this long is given up


@dataclass(frozen=True)
class Offer:
    version: str
    slots: dict[Device, int]


@dataclass(frozen=True)
class Order:
    """One call of a Runner. The jobs come without their workload, which the worker holds under `workload`."""

    session: str  # names the coordinator's run
    device: str  # a Device.key
    timeout: float
    method: Literal["check", "measure", "compare"]
    jobs: tuple[Job, ...]
    workload: str
    argument: Any = None  # the method's second one


@dataclass(frozen=True)
class WorkerReply:
    outcome: Literal["done", "no workload", "stopped", "broken"]
    trials: list[Trial] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)  # what a job with `save_to` wrote
    cause: str = ""
