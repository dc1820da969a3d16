"""What the shared options stand for: a scope, a device and a runner, each made when first used."""

import contextlib
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

from kreg.check.runner import DEFAULT_TIMEOUT, LocalRunner, Runner
from kreg.core.case import Case
from kreg.core.device import Device
from kreg.core.problem import Config, freeze
from kreg.records.scope import Scope
from kreg.runtime.devices import pick_device, standing_in_for
from kreg.runtime.profiles import read_target
from kreg.store.results import Results
from kreg.tune.selection import Selector


@dataclass
class CommonOptions(Scope):
    device_text: str | None = None
    target: str | None = None
    timeout: float = DEFAULT_TIMEOUT
    as_json: bool = False
    dry_run: bool = False

    @staticmethod
    def of(options: Mapping[str, Any]) -> "CommonOptions":
        return CommonOptions(
            **{field.name: freeze(options[field.name]) for field in fields(CommonOptions) if field.name in options}
        )

    @cached_property
    def device(self) -> Device:
        """With --target, the device that --device picks stands in for it."""
        target = self.target and read_target(self.target)
        return standing_in_for(target, self.device_text) if target else pick_device(self.device_text)

    def without_running(self) -> "CommonOptions":
        """For a command that only chooses kernels, and so needs no device to stand in for a --target."""
        return self.on(read_target(self.target)) if self.target else self

    @cached_property
    def results(self) -> Results:
        return Results()

    @cached_property
    def selector(self) -> Selector:
        return Selector(self.registry, self.device, self.results)

    @contextlib.contextmanager
    def runner(self) -> Iterator[Runner]:
        with contextlib.closing(LocalRunner(self.device, self.timeout)) as runner:
            yield runner

    def on(self, device: Device) -> "CommonOptions":
        """The same options for a given device. What has been loaded so far is shared."""
        other = CommonOptions()
        vars(other).update(vars(self), device=device, selector=Selector(self.registry, device, self.results))
        return other

    def timed_cases(self, patterns: Sequence[str], everything: bool, kernel: str) -> list[Case]:
        return self.cases_to_time(self.selector, patterns, everything, kernel)

    def as_arguments(self, config: Config | None = None) -> str:
        """The flags that give these same cases again, and `config` for them."""
        settings = {name: ",".join(values) for name, values in (self.settings or {}).items()} | dict(config or {})
        values = {
            "--registry": self.registries,
            "--model": [self.model],
            "--input": self.inputs,
            "--output": self.outputs,
            "--model-fn": [self.model_fn],
            "--shapes": [self.shapes],
            "--batch": [",".join(map(str, self.batches))],
            "--precision": [self.precision.replace("fp32", "")],
            "--device": [self.device_text or os.environ.get("KREG_DEVICE")],
            "--target": [self.target],
            "--timeout": [self.timeout != DEFAULT_TIMEOUT and f"{self.timeout:g}"],
            "--references": [self.references_folder],
            "--set": [f"{name}={value}" for name, value in settings.items()],
        }
        words = [word for flag, items in values.items() for item in items if item for word in (flag, str(item))]
        switches = {"--gradients": self.gradients, "--allow-code": self.allow_code, "--no-fuse": self.no_fuse}
        return shlex.join(words + [flag for flag, given in switches.items() if given])
