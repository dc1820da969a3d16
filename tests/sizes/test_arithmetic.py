"""Code that was written for numbers gives the right result on a Size, wherever its conditions are met."""

import operator
import random

import numpy as np
import pytest

from kreg.core.expr import cdiv, round_up
from kreg.core.problem import Tensor
from kreg.core.size import FixedSizeNeeded, OpenSizes, at_sizes, example, is_multiple, least, most

STEPS = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, cdiv, round_up, min, max]
STEPS += [lambda a, b: a if a == b else a + 1, lambda a, b: a if a > b else 2 * b, lambda a, b: a or b]
STEPS += [lambda a, b: least(abs(a), abs(b)), lambda a, b: most(abs(a), abs(b))]


def run(steps, values):
    values = [*values, 1, 3, 8, -2]
    for step, first, second in steps:
        values.append(step(values[first % len(values)], values[second % len(values)]))
    return values


def test_random_programs_agree_with_plain_numbers():
    draw, compared = random.Random(0), 0
    for _ in range(400):
        steps = [(draw.choice(STEPS), draw.randrange(99), draw.randrange(99)) for _ in range(6)]
        sizes = OpenSizes()
        try:
            results = run(steps, [sizes.add(name, draw.randrange(20)) for name in "ab"])
        except ZeroDivisionError:
            continue
        assert example(results) == run(steps, sizes.examples.values())
        for values in filter(sizes.test(), ({name: draw.randrange(20) for name in "ab"} for _ in range(10))):
            assert at_sizes(results, values) == run(steps, values.values())
            compared += 1
    assert compared > 1000


def test_what_divides_exactly_sets_no_condition_but_on_the_divisor():
    sizes = OpenSizes()
    past, new = sizes.add("past", 5), sizes.add("new", 3)
    assert Tensor((past + new, new, 64)).size // (new * (past + new)) == 64
    assert is_multiple(new * 64, 16)
    assert not is_multiple(past + new, 8)
    assert str(cdiv(new, 8)) == "((new + 7) / 8)"
    assert sizes.test()({"past": 0, "new": 1000})
    assert not sizes.test()({"past": 4, "new": 0})


@pytest.mark.parametrize("use", [int, float, range, np.zeros, lambda size: size / 2, lambda size: size * 0.5])
def test_the_number_itself_is_refused(use):
    with pytest.raises((FixedSizeNeeded, TypeError)):
        use(OpenSizes().add("rows", 4))
