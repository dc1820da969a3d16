"""Holds an output to its expected values, and says what is wrong with it."""

import numpy as np

from kreg.check.expected import Expected, Tolerance
from kreg.core.case import Array
from kreg.core.dtypes import DTYPES

_CHUNK = 1 << 15  # elements; the temporaries stay in cache


def shares_used(actual: Array, expected: Expected, tolerance: Tolerance) -> Array:
    """Each element's error as a share of its allowance: above 1 is wrong."""
    actual, value = actual.reshape(-1), expected.value.reshape(-1)
    dtype = DTYPES[actual.dtype.name]
    overridden = tolerance.rtol is not None or tolerance.atol is not None
    if not dtype.is_float and not overridden:
        return np.where(actual == value, np.float32(0), np.float32(np.inf))
    error = None if expected.error is None else expected.error.reshape(-1)
    factor = min(tolerance.factor, expected.max_factor)
    relative = 2 * dtype.roundoff
    absolute = expected.floor + (dtype.smallest_normal if dtype.name == "float16" else 0)
    if overridden:
        error, relative, absolute = None, tolerance.rtol or 0.0, tolerance.atol or 0.0
    elif tolerance.normwise and error is not None:
        absolute += factor * float(np.max(error, where=np.isfinite(error), initial=0))
        error = None
    shares = np.empty(actual.size, np.float32)
    with np.errstate(all="ignore"):
        for start in range(0, actual.size, _CHUNK):
            part = slice(start, start + _CHUNK)
            got, want = actual[part].astype(np.float64), value[part]
            allowance = np.abs(want) * relative + absolute
            if error is not None:
                allowance += factor * error[part]
            share = np.abs(got - want) / allowance
            if not np.isfinite(share.sum()):
                overflows = np.isinf(got) & (np.abs(want) + allowance >= dtype.largest) & (got * want > 0)
                agree = (got == want) | (np.isnan(got) & np.isnan(want)) | overflows
                share = np.where(agree, 0, np.where(np.isnan(share), np.inf, share))
            shares[part] = share
    return shares


def describe(name: str, actual: Array, expected: Expected, shares: Array) -> str:
    shape = expected.value.shape
    wrong, worst = (shares > 1).reshape(shape), int(shares.argmax())
    where = [int(index) for index in np.unravel_index(worst, shape)]
    message = (
        f"wrong values: {int(wrong.sum())} of {wrong.size} elements of {name} differ; the worst is {name}{where}: "
        f"expected {float(expected.value.flat[worst]):.9g}, got {float(actual.flat[worst]):.9g}"
    )
    if np.isfinite(shares[worst]):
        message += f" ({shares[worst]:.3g} times the allowance)"
    return f"{message}; {clusters(wrong)}"


def clusters(wrong: Array) -> str:
    """Names the axes along which the wrong elements are confined."""
    notes = []
    for axis, extent in enumerate(wrong.shape):
        hit = np.flatnonzero(wrong.any(axis=tuple(other for other in range(wrong.ndim) if other != axis)))
        if hit.size <= min(4, extent - 1):
            notes.append(f"axis {axis} at {', '.join(map(str, hit))} of {extent}")
        elif hit.size and hit[-1] - hit[0] < 0.75 * extent - 1:
            notes.append(f"axis {axis} in {hit[0]}..{hit[-1]} of {extent}")
    return f"they cluster on {' and '.join(notes)}" if notes else "they are spread throughout"
