"""Holds an output to its expected values, and says what is wrong with it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from kreg.check.workload import Expected, Noise, Tolerance
from kreg.core.case import Array
from kreg.core.dtypes import DTYPES, DType
from kreg.core.layout import parse_layout
from kreg.core.plan import Buffer
from kreg.core.trial import ErrorMap

SCATTERED = "they are spread throughout"
_NEAR_MISS = 100  # times the allowance
_ALLOWANCE_KEYS = (
    "; this is a near miss: if the kernel is right, set its op's error.magnitude, error.terms and error.ulps, "
    "or its own error.factor (docs/testing.md)"
)
_CHUNK = 1 << 15  # elements; the temporaries stay in cache
_MAP_CELLS = 32
_LOW_BITS = (1 << 13) - 1  # those of a float32 that a 10-bit mantissa lacks


@dataclass(frozen=True)
class Verdict:
    used: float  # the largest share of an allowance that was used: above 1 is wrong
    message: str = ""
    wrong: Array | None = None  # marks the elements to blame, in the output's shape


def judge(name: str, actual: Array, expected: Expected, tolerance: Tolerance) -> Verdict:
    actual = actual.reshape(-1)
    with np.errstate(all="ignore"):
        used = max((float(shares.max()) for shares in _chunks(actual, expected, tolerance)), default=0.0)
        noise = None if tolerance.overridden else expected.noise
        if used > 1:
            shares = shares_used(actual, expected, tolerance)
            kind = "too few bits" if _only_low_bits_differ(actual, expected, shares) else "wrong values"
            message = describe(name, actual, expected, shares, kind)
            if used < _NEAR_MISS and not (expected.exact or tolerance.overridden):
                message += _ALLOWANCE_KEYS
            return Verdict(used, message, (shares > 1).reshape(expected.value.shape))
        return _judge_noise(name, actual, expected, noise, tolerance, used) if noise else Verdict(used)


def shares_used(actual: Array, expected: Expected, tolerance: Tolerance) -> Array:
    """Each element's error as a share of its allowance: above 1 is wrong."""
    with np.errstate(all="ignore"):
        parts = [shares.astype(np.float32) for shares in _chunks(actual.reshape(-1), expected, tolerance)]
    return np.concatenate(parts) if parts else np.zeros(0, np.float32)


def _chunks(actual: Array, expected: Expected, tolerance: Tolerance) -> Iterator[Array]:
    value, dtype = expected.value.reshape(-1), DTYPES[actual.dtype.name]
    error = None if expected.error is None else expected.error.reshape(-1)
    factor = min(tolerance.factor, expected.max_factor)
    # One rounding of the result either way, and one of the expected value if that is held in float32.
    relative = 2 * dtype.roundoff + (DTYPES["float32"].roundoff if value.dtype == np.float32 else 0)
    absolute = factor * expected.floor + (dtype.smallest_normal if dtype.name == "float16" else 0)
    if tolerance.overridden:
        error, relative, absolute = None, tolerance.rtol or 0.0, tolerance.atol or 0.0
    elif tolerance.normwise and error is not None:
        absolute += factor * (expected.norm or float(error.max(where=np.isfinite(error), initial=0)))
    for start in range(0, actual.size, _CHUNK):
        part = slice(start, start + _CHUNK)
        got, want = actual[part], value[part]
        if not (dtype.is_float or tolerance.overridden):
            yield np.where(got == want, np.float32(0), np.float32(np.inf))
            continue
        want = want if dtype.is_float else want.astype(np.float64)
        got = got.astype(want.dtype, copy=False)
        if error is None and np.array_equal(got, want):
            yield np.zeros(got.size, np.float32)
            continue
        allowance = np.abs(want)
        allowance *= relative
        allowance += absolute
        if error is not None:
            allowance += error[part] if factor == 1 else factor * error[part]
        if expected.exact and not tolerance.overridden:
            allowance[want.astype(actual.dtype) == want] = absolute
        shares = np.abs(got - want)
        shares /= allowance
        if not math.isfinite(shares.max()):
            shares[np.isnan(shares)] = np.inf
            shares[_agree(got, want, allowance, dtype, expected.special, tolerance)] = 0
        yield shares


def _agree(got: Array, want: Array, allowance: Array, dtype: DType, special: bool, tolerance: Tolerance) -> Array:
    """The elements that are right although their difference is no finite share of anything."""
    overflows = np.isinf(got) & (np.abs(want) + allowance >= dtype.largest) & (got * want > 0)
    agree = (got == want) | (np.isnan(got) & np.isnan(want)) | overflows
    if special and tolerance.normwise:
        return agree | ~np.isfinite(got)
    return agree | (np.isnan(got) & np.isinf(want)) if special and tolerance.inf_to_nan else agree


def _judge_noise(
    name: str, actual: Array, expected: Expected, noise: Noise, tolerance: Tolerance, used: float
) -> Verdict:
    """Finds the loss of precision that each element's own allowance is too wide to show."""
    got, want = actual[:: noise.stride], expected.value.reshape(-1)[:: noise.stride]
    errors = np.abs(got.astype(np.float64) - want)
    errors[~np.isfinite(errors)] = 0
    dtype = DTYPES[actual.dtype.name]
    scale = noise.normwise_scale if tolerance.normwise else noise.scale
    flushed = tolerance.factor * expected.floor + dtype.smallest_normal
    limit = noise.rounding + min(tolerance.factor, noise.max_factor) * noise.share * scale + flushed
    rms = math.sqrt(float(np.square(errors).sum()) / max(errors.size, 1))
    if rms > limit:
        cause = f"the root mean square error of {name} is {rms:.3g}, {rms / limit:.3g} times what rounding explains"
    elif noise.max_factor == 1 and _ends_in_zeros(got, noise.solid & (errors > 2.0**-16 * np.abs(want) + flushed)):
        cause = f"every element of {name} has 10 bits of mantissa or fewer"
    else:
        return Verdict(max(used, rms / limit))
    shares = np.nan_to_num(np.abs(actual.astype(np.float64) - expected.value.reshape(-1)), posinf=0)
    wrong = (shares > min(limit, rms / 2)).reshape(expected.value.shape)
    worst = _element(name, actual, expected, int(shares.argmax()))
    message = f"too few bits, or a term lost: {cause}; {wrong.sum()} of {wrong.size} elements differ; {worst}"
    message += f"; {clusters(wrong)}" + _ALLOWANCE_KEYS * (1 < rms / limit < 4)
    return Verdict(max(rms / limit, math.nextafter(1, 2)), message, wrong)


def _ends_in_zeros(got: Array, telling: Array) -> bool:
    """Whether the values were cut to 10 bits. A few that merely happen to be round are not enough."""
    if got.dtype != np.float32 or (got.view(np.uint32) & _LOW_BITS).any():
        return False
    return np.unique(got[telling & (got != 0)]).size >= 3


def _only_low_bits_differ(actual: Array, expected: Expected, shares: Array) -> bool:
    """Whether many elements are wrong, each by less than a percent of the usual size."""
    wrong = np.flatnonzero(shares > 1)[:_CHUNK]
    if actual.dtype != np.float32 or wrong.size < np.count_nonzero(expected.value) / 4:
        return False
    want = expected.value.reshape(-1)[wrong]
    return bool((np.abs(actual[wrong] - want) <= 0.004 * (np.abs(want) + np.abs(want).mean())).all())


def _element(name: str, actual: Array, expected: Expected, index: int) -> str:
    where = [int(coordinate) for coordinate in np.unravel_index(index, expected.value.shape)]
    want, got = expected.value.flat[index], actual.flat[index]
    if expected.value.dtype.kind != "f":
        return f"the worst is {name}{where}: expected {want}, got {got}"
    return f"the worst is {name}{where}: expected {float(want):.9g}, got {float(got):.9g}"


def describe(name: str, actual: Array, expected: Expected, shares: Array, kind: str = "wrong values") -> str:
    wrong, worst = (shares > 1).reshape(expected.value.shape), int(shares.argmax())
    if kind != "wrong values":
        kind = f"wrong values, with {kind} of precision"
    message = f"{kind}: {int(wrong.sum())} of {wrong.size} elements of {name} differ; "
    message += _element(name, actual, expected, worst)
    if expected.exact:
        message += " (this op is exact)"
    elif np.isfinite(shares[worst]):
        message += f" ({shares[worst]:.3g} times the allowance)"
    if actual.dtype.kind == "f" and (stray := int((wrong.reshape(-1) & ~np.isfinite(actual.reshape(-1))).sum())):
        message += f"; {stray} are NaN or infinite, from an overflow or from reading memory out of bounds or unwritten"
    return f"{message}; {clusters(wrong)}"


def unpacked(spec: Buffer, stored: Array, expected: Expected) -> Array:
    """An output, flat and dense. OpenCL lets write_imagef round towards zero, so a half image may saturate."""
    actual = spec.unpack(stored)
    if spec.image and spec.dtype == "float16":
        want, largest = expected.value.reshape(-1), DTYPES["float16"].largest
        saturated = np.isfinite(want) & (np.abs(want) > largest) & (actual == np.copysign(largest, want))
        actual[saturated] *= np.inf
    return actual


def padding_fault(spec: Buffer, stored: Array, poisoned: Callable[[Array], Array] | None = None) -> str | None:
    """The next kernel takes an output's padding for zeros. `poisoned` marks the elements that were never written."""
    if spec.view and poisoned:
        spec.view.select(untouched := poisoned(stored))[...] = True
        cause = f"wrote outside its view of {spec.name}, first at index {untouched.argmin()} of the buffer"
        return None if untouched.all() else f"{cause}; with VIEWS = True, a template must store through the accessor"
    if not spec.layout or spec.size == math.prod(spec.shape):
        return None
    layout = parse_layout(spec.layout)
    padded = layout.unpack_padded(stored, spec.shape)
    with np.errstate(invalid="ignore"):
        dirty = padded != 0
    dirty[tuple(map(slice, spec.shape))] = False
    if not dirty.any():
        return None
    index = [int(coordinate) for coordinate in np.unravel_index(dirty.argmax(), dirty.shape)]
    axis = next(axis for axis, extent in enumerate(spec.shape) if index[axis] >= extent)
    unwritten = poisoned and layout.unpack_padded(poisoned(stored), spec.shape)[*index]
    found = "it was not written" if unwritten else f"it holds {float(padded[*index]):.9g}"
    count = f'{dirty.sum()} of the {spec.size - math.prod(spec.shape)} elements that pad {spec.name} in "{spec.layout}"'
    first = f"{spec.name}{index}, where {layout.axes[axis]} has {spec.shape[axis]}"
    return f"padding not zero: {count} are not 0; the first is {first}: {found}; a kernel must write zeros there"


def clusters(wrong: Array) -> str:
    """Names the axes along which the wrong elements are confined, or else the borders that they fill."""
    axes = range(wrong.ndim)
    shares = [wrong.mean(axis=tuple(other for other in axes if other != axis)) for axis in axes]
    if notes := [note for axis in axes if (note := _confined(axis, shares[axis] > 0))]:
        return f"they cluster on {' and '.join(notes)}"
    rest = wrong
    for axis in axes:
        if note := _confined(axis, filled := shares[axis] > 0.75):
            notes.append(note)
            rest = rest.compress(~filled, axis)
    return f"they cluster on {' or '.join(notes)}" if notes and not rest.any() else SCATTERED


def _confined(axis: int, marked: Array) -> str | None:
    hit, extent = np.flatnonzero(marked), marked.size
    if 0 < hit.size <= min(4, extent - 1):
        return f"axis {axis} at {', '.join(map(str, hit))} of {extent}"
    if hit.size and hit[-1] - hit[0] < 0.75 * extent - 1:
        return f"axis {axis} in {hit[0]}..{hit[-1]} of {extent}"
    return None


def error_map(name: str, wrong: Array) -> ErrorMap:
    shares = wrong.reshape(-1, wrong.shape[-1] if wrong.ndim else 1)
    for axis in (1, 0):
        extent = shares.shape[axis]
        starts = np.linspace(0, extent, min(extent, _MAP_CELLS), endpoint=False).astype(int)
        widths = np.expand_dims(np.diff([*starts, extent]), 1 - axis)
        shares = np.add.reduceat(shares, starts, axis, np.float32) / widths
    # Rounded up, so that one wrong element in a large block still shows.
    return ErrorMap(name, wrong.shape, tuple(map(tuple, (np.ceil(shares * 1000) / 1000).clip(0, 1).tolist())))
