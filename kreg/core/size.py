"""Sizes that are only known at run time.

A Size stands where an int would, in a shape, an attribute or a launch. Arithmetic on it gives another Size, and its
text is a C expression. Each has an example value. A comparison is answered for the example, and noted as a condition
that other values must meet. Anything that needs the number itself raises FixedSizeNeeded. So code that was written
for plain numbers is either right for every value that meets the conditions, or refused.
"""

import dataclasses
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from numbers import Integral, Real
from typing import Any, NamedTuple, NoReturn, TypeVar

from kreg.core.errors import KregError, Unsupported

T = TypeVar("T")
_SERIALS = itertools.count()
_RELATIONS = {"==": operator.eq, "!=": operator.ne, ">=": operator.ge}


class FixedSizeNeeded(Unsupported):
    """Something has to know the value of a size that is open."""


class _Factor(NamedTuple):
    """An open size, or a quotient, minimum or maximum. It is never negative."""

    text: str
    example: int
    names: frozenset[str]


_Terms = dict[tuple[_Factor, ...], int]  # a polynomial: sorted factors to their coefficient


class OpenSizes:
    """A set of open sizes, and the conditions on them that have been relied on."""

    def __init__(self) -> None:
        self.examples: dict[str, int] = {}
        self.conditions: dict[tuple[str, str], None] = {}  # an expression, and its relation to 0
        self.serial = next(_SERIALS)  # keeps caches from serving one set's results, and their conditions, to another

    def add(self, name: str, example: int) -> Any:
        """The name is also that of the kernels' argument."""
        self.examples[name] = example
        return Size(self, {(_Factor(name, example, frozenset([name])),): 1})

    def test(self) -> Callable[[Mapping[str, int]], bool]:
        """Whether values meet the conditions so far."""
        clauses = [f"{text} {relation} 0" for text, relation in self.conditions]
        return _compiled(" and ".join([*(f"{name} >= 0" for name in self.examples), *clauses]) or "True")


class Size:
    """Arithmetic whose result no longer depends on an open size gives a plain int."""

    __slots__ = ("_terms", "example", "owner", "text")

    def __init__(self, owner: OpenSizes, terms: _Terms) -> None:
        self.owner, self._terms = owner, terms
        self.example: int = sum(c * math.prod(factor.example for factor in factors) for factors, c in terms.items())
        self.text = _spelled(terms)

    @property
    def names(self) -> frozenset[str]:
        return frozenset().union(*(factor.names for factors in self._terms for factor in factors))

    def _of(self, terms: _Terms) -> Any:
        terms = {factors: c for factors, c in terms.items() if c}
        return Size(self.owner, terms) if any(terms) else terms.get((), 0)

    def _terms_of(self, other: object) -> _Terms:
        if isinstance(other, Size) and other.owner is self.owner:
            return other._terms
        return {(): int(other)} if isinstance(other, Integral) else self._refuse()

    def __add__(self, other: Any) -> Any:
        if not _is_number(other):
            return NotImplemented
        terms = dict(self._terms)
        for factors, c in self._terms_of(other).items():
            terms[factors] = terms.get(factors, 0) + c
        return self._of(terms)

    def __mul__(self, other: Any) -> Any:
        if not _is_number(other):
            return NotImplemented
        terms: _Terms = {}
        for (left, a), (right, b) in itertools.product(self._terms.items(), self._terms_of(other).items()):
            factors = tuple(sorted(left + right))
            terms[factors] = terms.get(factors, 0) + a * b
        return self._of(terms)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __floordiv__(self, other: Any) -> Any:
        return self._quotient(self, other) if _is_number(other) else NotImplemented

    def __rfloordiv__(self, other: Any) -> Any:
        return self._quotient(other, self)

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    def __rmod__(self, other: Any) -> Any:
        return other - other // self * self

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def _quotient(self, above: Any, below: Any) -> Any:
        if below == 0:
            raise ZeroDivisionError("division by zero")
        if below < 0:
            above, below = -above, -below
        if (exact := self._exact_quotient(above, below)) is not None:
            return exact
        if max(self._terms_of(above).values()) < 0 or above < 0:  # C rounds towards zero
            return -self._quotient(below - 1 - above, below)
        if not isinstance(above, Size) and min(below._terms.values()) > above:  # as for an offset within a row
            return 0
        return self._factor("({} / {})", operator.floordiv, above, below)

    def _exact_quotient(self, above: Any, below: Any) -> Any:
        """Long division, which gives None unless it leaves a constant remainder of a constant divisor at most."""
        if not isinstance(below, Size):
            terms = self._terms_of(above)
            is_even = all(c % below == 0 for factors, c in terms.items() if factors)
            return self._of({factors: c // below for factors, c in terms.items()}) if is_even else None
        quotient, (divisors, divisor) = 0, _leading(below._terms)
        while isinstance(above, Size):
            factors, c = _leading(above._terms)
            rest = list(factors)
            for factor in divisors:
                if factor not in rest:
                    return None
                rest.remove(factor)
            if c % divisor:
                return None
            step = self._of({tuple(rest): c // divisor})
            quotient, above = quotient + step, above - step * below
        return None if above else quotient

    def _factor(self, form: str, function: Callable[[int, int], int], a: Any, b: Any) -> Any:
        if a < 0 or b < 0:
            self._refuse()
        names = frozenset().union(*(x.names for x in (a, b) if isinstance(x, Size)))
        return self._of({(_Factor(form.format(a, b), function(example(a), example(b)), names),): 1})

    def _holds(self, difference: Any, relation: str) -> bool:
        holds = bool(_RELATIONS[relation](example(difference), 0))
        if not isinstance(difference, Size):
            return holds
        if not holds:
            difference, relation = (-difference - 1, ">=") if relation == ">=" else (difference, "!=")
        if relation != ">=" or min(difference._terms.values()) < 0:
            self.owner.conditions[difference.text, relation] = None
        return holds

    def __eq__(self, other: object) -> bool:
        if not _is_number(other):
            return NotImplemented
        return self._holds(self - other, "==") if isinstance(other, Size | Integral) else self >= other >= self

    def __ge__(self, other: Any) -> bool:
        if not _is_number(other):
            return NotImplemented
        if isinstance(other, Size | Integral):
            return self._holds(self - other, ">=")
        return self >= math.ceil(other) if math.isfinite(other) else bool(other < 0)

    def __le__(self, other: Any) -> bool:
        return -self >= -other if _is_number(other) else NotImplemented

    def __gt__(self, other: Any) -> bool:
        return not self <= other if _is_number(other) else NotImplemented

    def __lt__(self, other: Any) -> bool:
        return not self >= other if _is_number(other) else NotImplemented

    def __bool__(self) -> bool:
        return not self._holds(self, "==")

    def __hash__(self) -> int:
        return hash((self.owner.serial, self.text))

    def __repr__(self) -> str:
        return self.text

    def __format__(self, _: str) -> str:
        return self.text

    def _refuse(self, *_: object) -> NoReturn:
        raise FixedSizeNeeded(f"it must know the value of {self}, a size that is open")

    __index__ = __int__ = __float__ = __truediv__ = __rtruediv__ = __pow__ = __rpow__ = bit_length = _refuse


def _is_number(value: object) -> bool:
    return isinstance(value, int | Size | Real)


def _leading(terms: _Terms) -> tuple[tuple[_Factor, ...], int]:
    return max(terms.items(), key=lambda term: (len(term[0]), term[0][::-1]))


def _spelled(terms: _Terms) -> str:
    parts = []
    for factors, c in sorted(terms.items(), key=lambda term: (term[1] < 0, -len(term[0]), term[0])):
        product = [*(factor.text for factor in factors), *([str(abs(c))] if abs(c) != 1 or not factors else [])]
        parts += ["-" if c < 0 else "+", " * ".join(product)]
    is_bare = list(terms.values()) == [1] and len(next(iter(terms))) == 1
    return parts[1] if is_bare else f"({' '.join(parts).removeprefix('+ ')})"


@lru_cache(maxsize=1024)
def _compiled(text: str) -> Callable[[Mapping[str, int]], Any]:
    code = compile(text.replace("/", "//"), "<sizes>", "eval")
    return lambda values: eval(code, {"min": min, "max": max}, values)


def evaluator(sizes: Iterable[Any]) -> Callable[[Mapping[str, int]], list[int]]:
    """A quick function from the open sizes' values, by name, to those of Sizes and ints."""
    return _compiled(f"[{', '.join(map(str, sizes))}]")


def least(a: Any, b: Any) -> Any:
    """The minimum of two sizes that are not negative. Unlike `min`, it sets no condition on which that is."""
    size = next(sizes_in((a, b)), None)
    return min(a, b) if size is None or not is_open(a - b) else size._factor("min({}, {})", min, a, b)


def most(a: Any, b: Any) -> Any:
    size = next(sizes_in((a, b)), None)
    return max(a, b) if size is None or not is_open(a - b) else size._factor("max({}, {})", max, a, b)


def is_multiple(size: Any, of: Any) -> bool:
    """Whether it is one at every value. Unlike `size % of == 0`, this sets no condition."""
    remainder = size % of
    return not isinstance(remainder, Size) and remainder == 0


def same(a: Any, b: Any) -> bool:
    """Whether two sizes, or two shapes, are equal at every value. Unlike `==`, this sets no condition."""
    if isinstance(a, tuple | list):
        return len(a) == len(b) and all(map(same, a, b))
    return not isinstance(a - b, Size) and a == b


def whole(number: Any) -> Any:
    """As `int`, but a Size stays as it is."""
    return number if isinstance(number, Size) else int(number)


def common_factor(*sizes: Any) -> int:
    """As `math.gcd`: the largest number that divides them all at every value."""
    return math.gcd(*(c for size in sizes for c in (size._terms.values() if isinstance(size, Size) else [size])))


def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
    """As NumPy's, for open sizes too. Raises KregError."""
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, extent in enumerate(shape, len(result) - len(shape)):
            known = result[axis]
            if same(known, 1):
                result[axis] = extent
            elif not same(extent, 1) and extent != known and extent != 1:
                if known != 1:
                    raise KregError(f"shapes {' and '.join(str(tuple(own)) for own in shapes)} do not broadcast")
                result[axis] = extent
    return tuple(result)


def names_in(value: Any) -> tuple[str, ...]:
    """Of the open sizes that it depends on, sorted."""
    return tuple(sorted({name for size in sizes_in(value) for name in size.names}))


def variables(value: Any) -> dict[str, Any]:
    """The open sizes themselves that it depends on, by name."""
    owner = next(sizes_in(value)).owner
    return {name: owner.add(name, owner.examples[name]) for name in names_in(value)}


def _parts(value: Any) -> Sequence[Any]:
    if isinstance(value, tuple | list):
        return value
    if isinstance(value, dict):
        return list(value.values())
    return [getattr(value, name) for name in getattr(value, "__dataclass_fields__", ())]


def sizes_in(value: Any) -> Iterator[Size]:
    """Looks through sequences, dicts and dataclasses."""
    if isinstance(value, Size):
        yield value
    elif type(value) not in (int, str, float, bool):
        for part in _parts(value):
            yield from sizes_in(part)


def is_open(value: Any) -> bool:
    return next(sizes_in(value), None) is not None


def example(value: T) -> T:
    """The value with each Size in it as its example. Choices that only affect speed are made on this."""
    return _replaced(value, lambda size: size.example)


def at_sizes(value: T, values: Mapping[str, int]) -> T:
    """The value with each Size in it as the number that it is, given the open sizes' values by name."""
    texts = list(dict.fromkeys(size.text for size in sizes_in(value)))
    numbers = dict(zip(texts, evaluator(texts)(values), strict=True))
    return _replaced(value, lambda size: numbers[size.text])


def _replaced(value: Any, number: Callable[[Size], int]) -> Any:
    if isinstance(value, Size):
        return number(value)
    if not is_open(value):
        return value
    parts = [_replaced(part, number) for part in _parts(value)]
    if isinstance(value, dict):
        return dict(zip(value, parts, strict=True))
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))(parts)
    return dataclasses.replace(value, **dict(zip(value.__dataclass_fields__, parts, strict=True)))
