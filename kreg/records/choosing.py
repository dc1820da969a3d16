"""Narrows a list of tests: by -k, by --set, and by what an interrupted run had finished."""

import fnmatch
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from kreg.cases.keywords import keyword_matcher
from kreg.check.suite import Test
from kreg.core.device import Device
from kreg.core.digest import digest
from kreg.core.errors import KregError
from kreg.core.trial import Trial
from kreg.registry import Registry
from kreg.registry.pins import pinned_tunables
from kreg.store.records import Record
from kreg.tune.selection import Selector


def matching(tests: Sequence[Test], expression: str) -> list[Test]:
    matches = keyword_matcher(expression)

    def name(test: Test) -> str:
        case = f"{test.case.name} {test.case.origin} {test.case.source}" if test.case else ""
        return f"{test.kernel or test.op} {case}"

    return [test for test in tests if matches(name(test))]


def pinned(tests: Sequence[Test], pins: Mapping[str, Sequence[str]], registry: Registry, device: Device) -> list[Test]:
    """Runs each case with every given value. The kernels keep their own lists, which shape their cases."""
    found = []
    for test in tests:
        if not (test.kernel and test.case and pins.keys() & test.kernel.tunables.keys()) or test.verdict or test.draw:
            found.append(test)
            continue
        space = test.kernel.space(registry.scope(test.case.problem, device))
        space = replace(space, tunables=pinned_tunables(test.kernel, pins))
        names = [name for name in pins if name in space.tunables]
        base = test.config or space.first() or {}
        combinations = replace(space, tunables={name: space.tunables[name] for name in names}, rules=())
        for values in combinations.configs():
            config = {**base, **values}
            narrowed = replace(space, tunables={**space.tunables, **{name: [values[name]] for name in names}})
            if (allowed := config if space.allows(config) else narrowed.first()) is not None:
                found.append(replace(test, config=allowed, pinned=True))
            else:
                found.append(replace(test, verdict=Trial("skip", "its `require` rules forbid what --set gives")))
    return found


def left_to_run(earlier: Sequence[Record], tests: list[Test], selector: Selector) -> tuple[list[Record], list[Test]]:
    """The earlier records that still hold, because the same plan would run, and the tests that have none."""
    if not earlier:
        return [], tests
    finished: dict[str, list[Record]] = defaultdict(list)
    for record in earlier:
        if record.status not in ("skip", "timeout"):
            finished[digest(record.op, record.kernel, record.case, record.plan, record.sanitize)].append(record)
    begun = {(record.op, record.kernel, record.case) for record in earlier}
    kept, left = [], []
    for test in tests:
        records = []
        if test.kernel and test.case and not test.verdict and (test.op, test.kernel.name, test.case.name) in begun:
            records = finished[digest(test.op, test.kernel.name, test.case.name, _plan(test, selector), test.sanitize)]
        if records:
            kept.append(records.pop(0))
        else:
            left.append(test)
    return kept, left


def _plan(test: Test, selector: Selector) -> str | None:
    assert test.kernel and test.case
    try:
        return selector.for_testing.choose(test.case.problem, test.kernel, test.config).plan.key
    except KregError:
        return None


def named(op: str, patterns: Sequence[str], device: str = "", device_text: str | None = None) -> bool:
    """Whether a stored result is of one of these ops (any, if none is given) and from such a device."""
    device = device.lower().replace("portable computing language", "portable computing language pocl")
    on_device = (device_text or "").lower() in device
    return on_device and any(fnmatch.fnmatchcase(op.lower(), pattern.lower()) for pattern in patterns or ["*"])
