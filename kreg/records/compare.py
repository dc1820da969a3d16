"""What changed between two runs, in verdicts and in speed."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from kreg.store.records import Record

DEFAULT_THRESHOLD = 0.10
Kind = Literal["broke", "slower", "fixed", "faster", "changed", "drifted"]
_ORDER: tuple[Kind, ...] = ("broke", "slower", "fixed", "faster", "changed", "drifted")
_Key = tuple[str, str, str]


@dataclass(frozen=True)
class Change:
    kind: Kind
    before: Record | None
    after: Record
    noise: float | None = None  # the change in time, as a share, that would have meant nothing

    @property
    def regression(self) -> bool:
        return self.kind in ("broke", "slower")

    @property
    def ratio(self) -> float | None:
        return self.after.us / self.before.us if self.before and self.before.us and self.after.us else None


@dataclass(frozen=True)
class Comparison:
    changes: list[Change]
    pairs: list[tuple[Record, Record]]  # every result that both runs have, changed or not
    only_before: int
    only_after: int

    @property
    def shared(self) -> int:
        return len(self.pairs)


def _by_key(records: Sequence[Record]) -> dict[_Key, Record]:
    """A timed result is about its problem, whichever kernel won. Of repeated tests, the worst counts."""
    found: dict[_Key, Record] = {}
    for record in sorted(records, key=lambda record: (record.failed, record.status == "pass")):
        if record.kind != "trial":
            whose = record.kernel if record.kind == "test" else record.source if record.kind == "layer" else ""
            found[record.op, whose, record.case] = record
    return found


def compare(
    before: Sequence[Record], after: Sequence[Record], same_driver: bool, threshold: float = DEFAULT_THRESHOLD
) -> Comparison:
    """`same_driver`: both ran on one device and driver, so that equal plans are equal code."""
    old, new = _by_key(before), _by_key(after)
    pairs = [(old[key], record) for key, record in new.items() if key in old]
    unchanged = {b.number for a, b in pairs if same_driver and a.plan == b.plan}
    # How far the same code moved is the noise between these two runs, which no single run's spread shows.
    moves = [abs(math.log(b.us / a.us)) for a, b in pairs if a.us and b.us and b.number in unchanged]
    between = math.expm1(2 * statistics.median(moves)) if moves else 0.0
    changes = []
    for a, b in pairs:
        if a.status != b.status:
            fixed = a.failed and b.status == "pass"
            changes.append(Change("broke" if b.failed and not a.failed else "fixed" if fixed else "changed", a, b))
        elif a.us and b.us:
            same_code = b.number in unchanged
            noise = max(threshold, 2 * ((a.spread or 0) + (b.spread or 0)), 0.0 if same_code else between)
            if max(a.us, b.us) / min(a.us, b.us) > 1 + noise:
                changes.append(Change("drifted" if same_code else "slower" if b.us > a.us else "faster", a, b, noise))
    # Editing a kernel's tunables gives it other cases, so a failure may have no counterpart.
    failed_before = {key[:2] for key, record in old.items() if record.failed}
    tested_before = {key[:2] for key in old}
    unmatched = {key: record for key, record in new.items() if key not in old}
    for key, record in unmatched.items():
        if record.failed and key[:2] not in failed_before and (pairs or key[:2] in tested_before):
            changes.append(Change("broke", None, record))
    changes.sort(key=lambda change: _ORDER.index(change.kind))
    return Comparison(changes, pairs, len(old) - len(pairs), len(unmatched))
