"""Tuning trials and winners, and the verdicts that decide which configurations may be chosen."""

import contextlib
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import msgspec

from kreg.core.device import Device
from kreg.core.problem import Config, Problem
from kreg.core.trial import Status, Trial
from kreg.store.database import Database, Statement, insertion

# Rows restored from a damaged file can hold anything; those that do not decode are left out.
_GARBLED = (ValueError, TypeError, msgspec.MsgspecError)
_OUTCOME = ("status", "message", "us", "spread", "used", "cause", "work_group_limit")
_REFUSED = "(status = 'build-error' OR cause = 'does-not-fit')"
T = TypeVar("T")


@dataclass(frozen=True)
class StoredTrial:
    kernel: str
    config: Config
    plan: str  # the plan's key: the trial says nothing about any other plan
    trial: Trial


@dataclass(frozen=True)
class Winner:
    """A kernel's fastest configuration on a problem. `best` marks the fastest kernel."""

    problem: Problem
    kernel: str
    config: Config
    plan: str
    us: float
    best: bool = True
    device: str = field(default="", compare=False)  # its name, once it has been stored


@dataclass(frozen=True)
class Failure:
    """A case that a configuration got wrong. `seal` is a digest of what ran, and of the tolerance."""

    kernel: str
    config: Config
    case: str
    problem: Problem
    seal: str
    trial: Trial


@dataclass(frozen=True)
class Clearance:
    """The problems of the edge cases that a configuration passed. `seal` is a digest of what ran on them."""

    kernel: str
    config: Config
    precision: str
    problems: tuple[Problem, ...]
    seal: str


class Results:
    def __init__(self) -> None:
        self.database = Database()

    def _select(self, decode: Callable[..., T], query: str, *values: object) -> list[T]:
        found = []
        for row in self.database.read(query, *values):
            with contextlib.suppress(*_GARBLED):
                found.append(decode(*row))
        return found

    def add_trial(self, device: Device, problem: Problem, stored: StoredTrial) -> None:
        key = {"device": device.key, "problem": problem.key, "plan": stored.plan, "kernel": stored.kernel}
        about = {"op": problem.op, "config": json.dumps(stored.config), "driver": device.driver, "time": time.time()}
        outcome = {name: getattr(stored.trial, name) for name in _OUTCOME}
        self.database.write(insertion("trials", **key, **about, **outcome))

    def trials(self, device: Device, problem: Problem) -> list[StoredTrial]:
        """Those made with this driver version, oldest first."""
        return self._trials(device, "problem = ?", problem.key)

    def refusals(self, device: Device, op: str) -> list[StoredTrial]:
        """The op's plans that this driver version would not build or launch."""
        return self._trials(device, f"op = ? AND {_REFUSED}", op)

    def _trials(self, device: Device, condition: str, value: str) -> list[StoredTrial]:
        def decode(kernel: str, config: str, plan: str, *outcome: object) -> StoredTrial:
            trial = msgspec.convert(dict(zip(_OUTCOME, outcome, strict=True)), Trial)
            return StoredTrial(kernel, _config(config), plan, replace(trial))

        query = f"SELECT kernel, config, plan, {','.join(_OUTCOME)} FROM trials WHERE device = ? AND driver = ?"
        return self._select(decode, f"{query} AND {condition} ORDER BY time", device.key, device.driver, value)

    def drop_refusal(self, device: Device, op: str, plan: str) -> None:
        where = f"device = ? AND op = ? AND plan = ? AND {_REFUSED}"
        self.database.write((f"DELETE FROM trials WHERE {where}", (device.key, op, plan)))

    def forget(self, device: Device, op: str, kernel: str) -> int:
        """Drops a kernel's trials and failures, and returns how many there were. Its winners stay."""
        where = "WHERE device = ? AND op = ? AND kernel = ?"
        return self.database.write(
            *((f"DELETE FROM {table} {where}", (device.key, op, kernel)) for table in ("trials", "failures"))
        )

    def set_winners(self, device: Device, winners: Sequence[Winner]) -> None:
        """A stand-in's times say nothing about the device that it stands for, so it stores none."""
        statements: list[Statement] = []
        for winner in () if device.stand_in else winners:
            problem = winner.problem
            key = {"device": device.key, "problem": problem.key}
            if winner.best:
                statements.append(("UPDATE winners SET best = 0 WHERE device = ? AND problem = ?", [*key.values()]))
            about = {"op": problem.op, "spec": problem.to_json(), "device_name": str(device), "time": time.time()}
            own = {name: getattr(winner, name) for name in ("kernel", "plan", "us", "best")}
            statements.append(insertion("winners", **key, **about, **own, config=json.dumps(winner.config)))
        self.database.write(*statements)

    def drop_winner(self, device: Device, problem: Problem, plan: str) -> None:
        key = (device.key, problem.key, plan)
        self.database.write(("DELETE FROM winners WHERE device = ? AND problem = ? AND plan = ?", key))

    def winners(self, device: Device | None, op: str | None = None) -> list[Winner]:
        """None stands for every device, or every op."""

        def decode(spec: str, kernel: str, config: str, plan: str, us: float, best: int, name: str) -> Winner:
            return Winner(Problem.from_json(spec), kernel, _config(config), plan, float(us), bool(best), name)

        return self._select(
            decode,
            "SELECT spec, kernel, config, plan, us, best, device_name FROM winners"
            " WHERE device = coalesce(?, device) AND op = coalesce(?, op) ORDER BY op, problem, us",
            *(device and device.model_key, op),
        )

    def add_failure(self, device: Device, failure: Failure) -> None:
        key = _key(device, failure.problem.op, failure.kernel, failure.config)
        about = {"name": failure.case, "spec": failure.problem.to_json(), "seal": failure.seal}
        outcome = {"status": failure.trial.status, "message": failure.trial.message}
        self.database.write(insertion("failures", **key, **about, **outcome))

    def drop_failure(self, device: Device, failure: Failure) -> None:
        key = [*_key(device, failure.problem.op, failure.kernel, failure.config).values(), failure.case]
        where = "device = ? AND op = ? AND kernel = ? AND config = ? AND name = ?"
        self.database.write((f"DELETE FROM failures WHERE {where}", key))

    def failures(self, device: Device, op: str) -> list[Failure]:
        def decode(kernel: str, config: str, case: str, spec: str, seal: str, status: Status, message: str) -> Failure:
            return Failure(kernel, _config(config), case, Problem.from_json(spec), seal, Trial(status, message))

        query = "SELECT kernel, config, name, spec, seal, status, message FROM failures WHERE device = ? AND op = ?"
        return self._select(decode, query, device.key, op)

    def add_clearance(self, device: Device, op: str, clearance: Clearance) -> None:
        key = _key(device, op, clearance.kernel, clearance.config)
        specs = json.dumps([problem.to_json() for problem in clearance.problems])
        self.database.write(
            insertion("clearances", **key, precision=clearance.precision, specs=specs, seal=clearance.seal)
        )

    def clearances(self, device: Device, op: str) -> list[Clearance]:
        def decode(kernel: str, config: str, precision: str, specs: str, seal: str) -> Clearance:
            return Clearance(kernel, _config(config), precision, tuple(map(Problem.from_json, json.loads(specs))), seal)

        query = "SELECT kernel, config, precision, specs, seal FROM clearances WHERE device = ? AND op = ?"
        return self._select(decode, query, device.key, op)


def _key(device: Device, op: str, kernel: str, config: Config) -> dict[str, str]:
    return {"device": device.key, "op": op, "kernel": kernel, "config": json.dumps(dict(config), sort_keys=True)}


def _config(text: str) -> Config:
    return msgspec.json.decode(text, type=dict[str, bool | int | float | str])
