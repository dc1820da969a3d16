"""What a real model's data says about the test itself: a wrong reference, or values that prove nothing."""

import numpy as np

from kreg.check.compare import describe, shares_used
from kreg.check.workload import Expected, Tolerance, Workload
from kreg.core.case import Array, Case
from kreg.registry import Op

_DECAYED = 1e-10
# The framework has rounding errors and approximations of its own, and may land on the other side of a step.
_OF_PEAK = 1e-4
_OF_VALUE = {2: 2e-2}  # by element size
_STRAYS = 1e-3


def reference_fault(op: Op, case: Case, workload: Workload) -> str | None:
    """How the op's `ref` disagrees with the outputs that the framework computed, if it does."""
    if not (op.ref and case.captured_outputs) or case.expected_outputs or case.problem.epilogue:
        return None
    for name, theirs in case.captured_outputs().items():
        if (ours := workload.expected.get(name)) is None:
            continue
        # The roles are swapped: the framework's values are the expected ones here.
        with np.errstate(all="ignore"):
            actual = ours.value.astype(theirs.dtype)
        expected = Expected(theirs.astype(np.float64) if ours.value.dtype.kind == "f" else theirs)
        shares = shares_used(actual, expected, _leeway(case, theirs, ours))
        if np.count_nonzero(shares > 1) > _STRAYS * shares.size:
            found = describe(name, actual, expected, shares).removeprefix("wrong values: ")
            return f"wrong reference: {op.ref.where} disagrees with what the model computed at {case.source}: {found}"
    return None


def _leeway(case: Case, theirs: Array, ours: Expected) -> Tolerance:
    if ours.value.dtype.kind != "f":
        return Tolerance(atol=1) if case.problem.quantized else Tolerance()
    peak = float(np.abs(ours.value).max(where=np.isfinite(ours.value), initial=0))
    share = _OF_VALUE.get(theirs.itemsize, _OF_PEAK)
    return Tolerance(rtol=share, atol=share * peak + 4 * ours.norm + ours.floor)


def vacuity(workload: Workload) -> str:
    """Why a pass on this data would say little; nothing if it would not."""
    floats = {name: found.value for name, found in workload.expected.items() if found.value.dtype.kind == "f"}
    if not floats or not all(value.size for value in floats.values()):
        return ""
    peak = max(max(float(value.max()), -float(value.min())) for value in floats.values())
    if not peak < _DECAYED or not workload.inputs:
        return ""
    state = f"have decayed to {peak:.1g} or less" if peak else "are all zero"
    return f"vacuous data: the expected values {state}, so this case proves little; use trained weights and real inputs"
