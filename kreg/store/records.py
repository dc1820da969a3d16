"""Recorded runs: what was asked, on what, with which sources, and every result."""

import contextlib
import fcntl
import secrets
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from kreg.core.device import Device
from kreg.core.digest import digest
from kreg.core.errors import KregError, suggestion
from kreg.core.plan import Plan
from kreg.core.problem import Problem
from kreg.core.trial import ErrorMap, Status
from kreg.store.database import Database, Statement, insertion

FORMAT = 1
T = TypeVar("T")
Kind = Literal["test", "trial", "winner", "bench", "layer"]
_KEYS = "(SELECT value FROM json_each(?))"


class Run(Struct):
    command: str
    arguments: list[str]  # as typed
    options: dict[str, Any]  # as parsed
    folder: str  # what relative paths in them start from
    device: Device
    versions: dict[str, str]
    started: float
    seed: int = 0
    name: str | None = None
    host: str | None = None
    model: str | None = None  # a digest of the model's tensors
    seconds: float = 0.0
    exit: int | None = None  # None until it finishes
    id: int = 0


class Record(Struct, omit_defaults=True):
    kind: Kind
    op: str
    kernel: str
    case: str
    status: Status
    origin: str = "edge"
    message: str = ""
    warning: str = ""
    config: dict[str, Any] | None = None
    used: float | None = None
    us: float | None = None
    spread: float | None = None
    default_us: float | None = None
    count: int = 1
    flops: float | None = None
    nbytes: int | None = None
    counters: dict[str, float] | None = None
    error_map: ErrorMap | None = None
    reproduce: str = ""
    time: float = 0.0
    # What a replay needs. `problem` and `plan` are keys of stored sources.
    problem: str = ""
    plan: str = ""
    tolerance: dict[str, Any] = {}
    fill: str = ""
    seed: int = 0
    source: str = ""
    sanitize: bool = False
    run: int = 0
    number: int = 0

    @property
    def id(self) -> str:
        return f"{self.run}.{self.number}"

    @property
    def failed(self) -> bool:
        return self.status not in ("pass", "skip")


def _decoded(bodies: Iterable[Any], kind: type[T]) -> Iterator[T]:
    """Rows restored from a damaged file can hold anything; those are left out."""
    decoder = msgspec.json.Decoder(kind)
    for body in bodies:
        try:
            yield decoder.decode(body)
        except (ValueError, TypeError, msgspec.MsgspecError):
            continue


def _listed(keys: Iterable[str]) -> str:
    return msgspec.json.encode(list(keys)).decode()


class Records:
    def __init__(self) -> None:
        self.database = Database()
        self._claims: dict[int, IO[bytes]] = {}

    def begin(self, run: Run) -> None:
        """Gives the run its id, which stays 0 if it could not be stored, and claims it."""
        token = secrets.token_hex(8)
        held = None if run.exit is not None else self._lock(token)  # before another process can see the run
        self.database.write(insertion("runs", token=token, format=FORMAT, body=msgspec.json.encode(run)))
        rows = [] if self.database.unsaved else self.database.read("SELECT id FROM runs WHERE token = ?", token)
        run.id = rows[0][0] if rows else 0
        if held:
            self._claims[run.id] = held

    def claim(self, run: Run) -> bool:
        """Takes over an interrupted run. False if a process is still at it, or has finished it by now."""
        if not (held := self._lock(self._token(run))):
            return False
        self._claims[run.id] = held
        if any(other.id == run.id and other.exit is None for other in self.runs()):
            return True
        self.release(run)
        return False

    def release(self, run: Run) -> None:
        if held := self._claims.pop(run.id, None):
            with held, contextlib.suppress(OSError):
                if run.exit is not None:
                    Path(held.name).unlink()

    def is_running(self, run: Run) -> bool:
        try:
            with self._lock_file(self._token(run)).open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def _token(self, run: Run) -> str:
        return "".join(str(token) for (token,) in self.database.read("SELECT token FROM runs WHERE id = ?", run.id))

    def _lock_file(self, token: str) -> Path:
        return self.database.path.with_name("running") / digest(token, length=16)

    def _lock(self, token: str) -> IO[bytes] | None:
        """The system frees the lock however its process ends, so a run that holds none was interrupted."""
        path = self._lock_file(token)
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            path.parent.mkdir(exist_ok=True)
            file = stack.enter_context(path.open("ab"))
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            stack.pop_all()
            return file
        return None

    def append(self, run: Run, records: Sequence[Record] = (), sources: Iterable[Plan | Problem] = ()) -> None:
        """One transaction: the run as it now stands, more of its records, and the sources that they name."""
        statements: list[Statement] = [("UPDATE runs SET body = ? WHERE id = ?", (msgspec.json.encode(run), run.id))]
        for record in records:
            row = {"run": run.id, "number": record.number, "kind": record.kind, "status": record.status}
            statements.append(insertion("records", **row, body=msgspec.json.encode(record)))
        texts: dict[str, str] = {}
        for source in self._unstored({source.key: source for source in sources}).values():
            if isinstance(source, Plan):
                # Many plans share a program, so a stored plan names its programs' texts by key.
                texts |= {digest(program.source): program.source for program in source.programs}
                named = tuple(replace(program, source=digest(program.source)) for program in source.programs)
                texts[source.key] = replace(source, programs=named).to_json()
            else:
                texts[source.key] = source.to_json()
        for key, text in self._unstored(texts).items():
            statements.append(insertion("sources", key=key, data=zlib.compress(text.encode())))
        self.database.write(*statements)

    def _unstored(self, by_key: Mapping[str, T]) -> dict[str, T]:
        rows = self.database.read(f"SELECT key FROM sources WHERE key IN {_KEYS}", _listed(by_key))
        stored = {key for (key,) in rows}
        return {key: value for key, value in by_key.items() if key not in stored}

    def runs(self) -> list[Run]:
        """Oldest first."""
        found = []
        for number, version, body in self.database.read("SELECT id, format, body FROM runs ORDER BY id"):
            if isinstance(version, int) and version > FORMAT:
                raise KregError(f"run {number} has format {version}, and this kreg reads up to {FORMAT}; upgrade kreg")
            found += [msgspec.structs.replace(run, id=number) for run in _decoded([body], Run)]
        return found

    def run(self, text: str) -> Run:
        """By number, by name (the latest of that name), or "last"."""
        runs = self.runs()
        if not runs:
            raise KregError("no run is recorded yet; `kreg test`, `kreg tune` and `kreg bench` record theirs")
        matches = [run for run in runs if text in (str(run.id), run.name, "last")]
        if not matches:
            hint = suggestion(text, [run.name for run in runs if run.name]) or "; `kreg runs` lists them"
            raise KregError(f'there is no run "{text}"{hint}')
        return matches[-1]

    def find(self, text: str) -> tuple[Run, list[Record]]:
        """A run with all of its records, or, for RUN.NUMBER, with just that one."""
        name, _, number = text.rpartition(".")
        if not (name and number.isdecimal() and len(number) < 18) or any(run.name == text for run in self.runs()):
            run = self.run(text)
            return run, self.records(run)
        run = self.run(name)
        rows = self.database.read("SELECT body FROM records WHERE run = ? AND number = ?", run.id, int(number))
        if not (records := list(_decoded((body for (body,) in rows), Record))):
            raise KregError(f"run {run.id} has no result {number}; `kreg runs {run.id}` lists its results")
        return run, records

    def records(self, run: Run, kind: Kind | None = None) -> list[Record]:
        query = "SELECT body FROM records WHERE run = ? AND kind = coalesce(?, kind) ORDER BY number"
        return list(_decoded((body for (body,) in self.database.read(query, run.id, kind)), Record))

    def tallies(self) -> dict[int, Counter[str]]:
        """For each run, how many results have each status, and how many "trials" there were."""
        tallies: dict[int, Counter[str]] = defaultdict(Counter)
        query = "SELECT run, kind, status, count(*) FROM records GROUP BY run, kind, status"
        for run, kind, status, count in self.database.read(query):
            tallies[run]["trials" if kind == "trial" else str(status)] += count
        return tallies

    def discard(self, records: Iterable[Record]) -> None:
        self.database.write(*(("DELETE FROM records WHERE run = ? AND number = ?", (r.run, r.number)) for r in records))

    def delete(self, run: Run) -> None:
        """Its sources stay: other runs, perhaps under way, may share them."""
        if self.is_running(run):
            raise KregError(f"run {run.id} is still going; wait for it, or stop it, before deleting it")
        key, lock = (run.id,), self._lock_file(self._token(run))
        self.database.write(("DELETE FROM records WHERE run = ?", key), ("DELETE FROM runs WHERE id = ?", key))
        self.database.must_have_saved(f"run {run.id} was not deleted")
        lock.unlink(missing_ok=True)

    def _texts(self, keys: Iterable[str]) -> dict[str, str]:
        texts = {}
        for key, data in self.database.read(f"SELECT key, data FROM sources WHERE key IN {_KEYS}", _listed(keys)):
            with contextlib.suppress(ValueError, TypeError, zlib.error):
                texts[key] = zlib.decompress(data).decode()
        return texts

    def plans(self, keys: Iterable[str]) -> dict[str, Plan]:
        """Without those that are missing or damaged."""
        stored = {key: Plan.from_json(text) for key, text in self._texts(keys).items()}
        texts = self._texts({program.source for plan in stored.values() for program in plan.programs})
        return {
            key: replace(plan, programs=tuple(replace(named, source=texts[named.source]) for named in plan.programs))
            for key, plan in stored.items()
            if all(named.source in texts for named in plan.programs)
        }

    def plan(self, key: str) -> Plan:
        return self._the(self.plans([key]), key)

    def problem(self, key: str) -> Problem:
        return Problem.from_json(self._the(self._texts([key]), key))

    def _the(self, found: Mapping[str, T], key: str) -> T:
        if key not in found:
            raise KregError(f"{self.database.path}: the recorded source {key} is missing or damaged")
        return found[key]
