import itertools
import random

import pytest

from kreg import KregError
from kreg.core.expr import Expr
from kreg.registry.space import ENUMERATION_LIMIT, Space


class Counted(Expr):
    calls = 0

    def __call__(self, scope):
        self.calls += 1
        return super().__call__(scope)


def space_of(tunables, *rules, **scope):
    return Space(tunables, [Counted(rule, "test") for rule in rules], scope)


@pytest.mark.parametrize("seed", range(60))
def test_a_small_space_is_listed_as_brute_force_would(seed):
    rng = random.Random(seed)
    tunables = {name: rng.sample(range(1, 9), rng.randint(1, 5)) for name in "ABCDE"[: rng.randint(1, 5)]}
    forms = ["{} * {} <= n", "{} % {} == 0", "{} > 2 or {} < 3", "{} + {} != 7", "n > 4", "{} > 3"]
    rules = [rng.choice(forms).format(*rng.choices(list(tunables), k=2)) for _ in range(rng.randint(0, 4))]
    space = space_of(tunables, *rules, n=rng.randint(1, 30))
    ranks = sorted(itertools.product(*(range(len(v)) for v in tunables.values())), key=lambda r: (sum(r), r))
    every = [{name: tunables[name][rank] for name, rank in zip(tunables, row, strict=True)} for row in ranks]
    expected = [config for config in every if space.allows(config)]
    assert list(space.configs()) == expected
    assert space.first() == next(iter(expected), None)


def test_an_earlier_rule_guards_a_later_one():
    space = space_of({"A": [0, 2], "B": [0, 1]}, "A * B > 0", "8 % A == 0")
    assert list(space.configs()) == [{"A": 2, "B": 1}]
    with pytest.raises(KregError, match='unknown name "C"'):
        space_of({"A": [0, 2]}, "A > 0", "C > 0").first()


BILLION = {f"T{index}": list(range(10)) for index in range(9)}


def test_a_huge_space_is_sampled():
    space = space_of(BILLION, "T0 + T8 > 3")
    configs = list(space.configs())
    assert ENUMERATION_LIMIT // 2 < len(configs) <= ENUMERATION_LIMIT
    assert len({tuple(config.values()) for config in configs}) == len(configs)
    assert all(map(space.allows, configs[::50]))
    assert all({config[name] for config in configs} == set(range(10)) for name in BILLION)


def test_a_needle_in_a_huge_space_is_found():
    space = space_of(BILLION, "T0 == 9", *(f"T{index} == T{index - 1}" for index in range(1, 9)))
    assert list(space.configs()) == [dict.fromkeys(BILLION, 9)]


@pytest.mark.parametrize("rules", [["T7 * T8 > 70"], ["n > 1"], ["T3 > 10"], ["T1 + T2 > 50"]])
def test_the_first_configuration_takes_few_evaluations_and_is_remembered(rules):
    space = space_of(BILLION, *rules, n=1)
    first = space.first()
    assert (calls := space.rules[0].calls) <= 101
    assert space.first() == first
    assert space.rules[0].calls == calls + 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("9 ** 9 ** 9", "256 bits"),
        ("1 << 10**9", "256 bits"),
        ("[0] * 10**12", "1000 items"),
        ("[[0] * 1000] * 1000", "only a sequence of numbers"),
        ("prod([[0], 10**12])", "1000 items"),
        ("prod([2**200] * 1000)", "256 bits"),
        ("'%999999999999d' % 1", "cannot format"),
        ("1 + " * 400 + "1", "1000 characters"),
        ("(" * 300 + "1" + ")" * 300, "not a Python expression"),
        ("[i for i in n]", "not allowed"),
        ("n.__class__", "private"),
        ("n.bit_length()", "methods cannot be called"),
        ("cdvi(n, 2)", 'did you mean "cdiv"'),
        ("n // 0", "by zero"),
        ("n = 3", "== to compare"),
    ],
)
def test_an_absurd_or_mistaken_expression_is_refused(text, message):
    with pytest.raises(KregError, match=message):
        Expr(text, "test")({"n": 3})


def test_an_expression_may_span_lines():
    assert Expr("cdiv(n, 2) == 2\n  and prod((n, 2)) % 4 == 2", "test")({"n": 3})
