"""Tuning trials and winners."""

import contextlib
import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from kreg.core.device import Device
from kreg.core.problem import Config, Problem
from kreg.core.trial import Status, Trial
from kreg.store.database import Database

_SCHEMA = """
CREATE TABLE IF NOT EXISTS trials (
    device TEXT, problem TEXT, plan TEXT, op TEXT, kernel TEXT, config TEXT, driver TEXT,
    status TEXT, message TEXT, us REAL, spread REAL, used REAL, time REAL,
    PRIMARY KEY (device, problem, plan, kernel));
CREATE TABLE IF NOT EXISTS winners (
    device TEXT, problem TEXT, kernel TEXT, op TEXT, spec TEXT, config TEXT, plan TEXT, us REAL, best INTEGER,
    device_name TEXT, time REAL,
    PRIMARY KEY (device, problem, kernel))
"""
# Rows salvaged from a damaged file can hold anything; those that do not decode are left out.
_GARBLED = (ValueError, TypeError, msgspec.MsgspecError)
_TrialRow = tuple[str, str, str, Status, str, float | None, float | None, float | None]
_WinnerRow = tuple[str, str, str, str, float, int, str]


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


class Results:
    def __init__(self) -> None:
        self.database = Database(_SCHEMA)

    def add_trial(self, device: Device, problem: Problem, stored: StoredTrial) -> None:
        trial = stored.trial
        row = (device.key, problem.key, stored.plan, problem.op, stored.kernel, json.dumps(stored.config))
        outcome = (device.driver, trial.status, trial.message, trial.us, trial.spread, trial.used, time.time())
        self.database.write(("INSERT OR REPLACE INTO trials VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?)", row + outcome))

    def trials(self, device: Device, problem: Problem) -> list[StoredTrial]:
        """Those made with this driver version, oldest first."""
        rows = self.database.read(
            "SELECT kernel, config, plan, status, message, us, spread, used FROM trials"
            " WHERE device = ? AND problem = ? AND driver = ? ORDER BY time",
            *(device.key, problem.key, device.driver),
        )
        found = []
        for row in rows:
            with contextlib.suppress(*_GARBLED):
                kernel, config, plan, *outcome = msgspec.convert(row, _TrialRow)
                found.append(StoredTrial(kernel, _config(config), plan, Trial(*outcome)))
        return found

    def set_winners(self, device: Device, winners: Sequence[Winner]) -> None:
        statements: list[tuple[str, Sequence[object]]] = []
        for winner in winners:
            problem = winner.problem
            key = (device.key, problem.key)
            if winner.best:
                statements.append(("UPDATE winners SET best = 0 WHERE device = ? AND problem = ?", key))
            row = (*key, winner.kernel, problem.op, problem.to_json(), json.dumps(winner.config), winner.plan)
            rest = (winner.us, winner.best, str(device), time.time())
            statements.append(("INSERT OR REPLACE INTO winners VALUES (?,?,?,?,?,?,?,?,?,?,?)", row + rest))
        self.database.write(*statements)

    def drop_winner(self, device: Device, problem: Problem, plan: str) -> None:
        key = (device.key, problem.key, plan)
        self.database.write(("DELETE FROM winners WHERE device = ? AND problem = ? AND plan = ?", key))

    def winners(self, device: Device | None, op: str | None = None) -> list[Winner]:
        """None stands for every device, or every op."""
        rows = self.database.read(
            "SELECT spec, kernel, config, plan, us, best, device_name FROM winners"
            " WHERE device = coalesce(?, device) AND op = coalesce(?, op) ORDER BY op, problem, us",
            *(device and device.key, op),
        )
        found = []
        for row in rows:
            with contextlib.suppress(*_GARBLED):
                spec, kernel, config, plan, us, best, name = msgspec.convert(row, _WinnerRow)
                found.append(Winner(Problem.from_json(spec), kernel, _config(config), plan, us, bool(best), name))
        return found


def _config(text: str) -> Config:
    return msgspec.json.decode(text, type=dict[str, bool | int | float | str])
