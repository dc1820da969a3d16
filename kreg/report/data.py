"""Gathers the records into the plain data that the page's script draws."""

import base64
import gzip
import logging
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import msgspec

from kreg import __version__
from kreg.core.device import Device
from kreg.core.plan import Plan, Scalar
from kreg.records.compare import compare
from kreg.records.limits import Roofs
from kreg.report.standing import standing
from kreg.store.records import Record, Records, Run

MAX_RESULTS = 300_000  # older runs are listed without their results
PLANS_IN_A_CHUNK = 256  # compressed together, since neighbours are alike; the page unpacks one chunk at a time
_TEXTS = ("kind", "op", "kernel", "case", "origin", "status", "message", "warning", "source", "reproduce")
_NUMBERS = ("run", "number", "count", "used", "us", "default_us", "flops", "nbytes")
log = logging.getLogger("kreg")


def gather(
    store: Records,
    runs: Sequence[Run],
    limits_of: Callable[[Device], Roofs | None],
    compared: Sequence[tuple[Run, Run]] = (),
) -> tuple[dict[str, Any], list[str]]:
    """The page's data, and the chunks of its sources."""
    loaded = _load(store, runs)
    records = [record for _, found in loaded for record in found]
    devices = {run.device.key: run.device for run in runs}
    timed = {run.device for run, found in loaded if any(record.us and record.nbytes for record in found)}
    limits = {device: limits_of(device) for device in timed}
    plans = {key: index for index, key in enumerate(dict.fromkeys(record.plan for record in records if record.plan))}
    verdicts, tallies = standing(store, loaded), store.tallies()
    texts = {name: [getattr(record, name) for record in records] for name in _TEXTS}
    texts["config"] = [" ".join(f"{k}={v}" for k, v in (record.config or {}).items()) for record in records]
    texts["fate"] = [verdicts.failures.get(record.id, "") for record in records]
    numbers = {name: [_rounded(getattr(record, name)) for record in records] for name in _NUMBERS}
    numbers["plan"] = [plans.get(record.plan) for record in records]
    numbers["standingPass"] = [int(record.id in verdicts.passes) for record in records]
    by_run, places = {run.id: found for run, found in loaded}, {record.id: at for at, record in enumerate(records)}
    data = {
        "version": __version__,
        "devices": [{"name": d.name, "platform": d.platform, "units": d.compute_units} for d in devices.values()],
        "runs": [
            _run(run, tallies[run.id])
            | {"device": list(devices).index(run.device.key), "roofs": limits.get(run.device)}
            for run in runs
        ],
        "failedRuns": verdicts.failed_runs,
        "comparisons": [_comparison(a, b, by_run, places) for a, b in compared],
        "texts": {name: _interned(values) for name, values in texts.items()},
        "numbers": numbers,
        "errorMaps": {record.id: asdict(record.error_map) for record in records if record.error_map},
        "counters": {record.id: record.counters for record in records if record.counters},
        "chunkSize": PLANS_IN_A_CHUNK,
    }
    keys = list(plans)
    return data, [_chunk(store, keys[at : at + PLANS_IN_A_CHUNK]) for at in range(0, len(keys), PLANS_IN_A_CHUNK)]


def _comparison(a: Run, b: Run, records: Mapping[int, list[Record]], places: Mapping[str, int]) -> dict[str, Any]:
    """What `kreg compare` lists, then the timings that stayed within the noise. Results go by their places."""
    found = compare(records.get(a.id, []), records.get(b.id, []), a.device == b.device)
    rows = {
        change.after.id: {"before": change.before and places[change.before.id], "after": places[change.after.id]}
        | {"change": change.kind, "regression": change.regression, "noise": change.noise}
        for change in found.changes
    }
    for before, after in found.pairs:
        if before.us and after.us:
            rows.setdefault(after.id, {"before": places[before.id], "after": places[after.id]})
    counts = {"shared": found.shared, "onlyBefore": found.only_before, "onlyAfter": found.only_after}
    return {"before": a.id, "after": b.id, "rows": list(rows.values()), **counts}


def _load(store: Records, runs: Sequence[Run]) -> list[tuple[Run, list[Record]]]:
    loaded: list[tuple[Run, list[Record]]] = []
    for run in reversed(runs):
        if sum(len(records) for _, records in loaded) >= MAX_RESULTS:
            log.info("the report has the results of the latest %d runs; name runs to see others", len(loaded))
            break
        loaded.append((run, store.records(run)))
    return loaded[::-1]


def _rounded(value: Any) -> Any:
    return float(f"{value:.5g}") if isinstance(value, float) else value


def _interned(values: Sequence[str]) -> dict[str, Any]:
    places = {value: index for index, value in enumerate(dict.fromkeys(values))}
    return {"values": list(places), "indices": [places[value] for value in values]}


def _run(run: Run, counts: dict[str, int]) -> dict[str, Any]:
    about = {key: getattr(run, key) for key in ("id", "name", "command", "started", "seconds", "exit", "host")}
    typed = shlex.join(["kreg", run.command, *run.arguments])
    return about | {
        "typed": typed,
        "driver": run.device.driver,
        "precision": run.options.get("precision"),
        "counts": dict(counts),
    }


def _chunk(store: Records, keys: Sequence[str]) -> str:
    plans = store.plans(keys)
    listings = [_listing(plans[key]) if key in plans else "// The recorded source is missing." for key in keys]
    return base64.b64encode(gzip.compress(msgspec.json.encode(listings), compresslevel=5, mtime=0)).decode()


def _listing(plan: Plan) -> str:
    lines = []
    for launch in plan.launches:
        args = ", ".join(str(arg.value) if isinstance(arg, Scalar) else arg for arg in launch.args)
        lines.append(f"// launch {launch.entry}({args}): items {launch.items}, local {launch.local}")
    for program in plan.programs:
        lines += [f"// options: {' '.join(program.options)}"] * bool(program.options) + ["", program.source]
    return "\n".join(lines)
