import itertools
import random
import re
from pathlib import Path

import numpy as np
import pytest

from kreg.check.compare import judge, unpacked
from kreg.check.workload import Expected, Tolerance
from kreg.core.errors import KregError
from kreg.core.layout import parse_layout
from kreg.core.plan import Buffer


def random_order(rng, rank):
    pieces = []
    for name in "abcd"[:rank]:
        inner, middle = rng.choice([2, 3, 4]), rng.choice([2, 3])
        splits = [[name], [f"{name}/{inner}", f"{name}%{inner}"]]
        splits.append([f"{name}/{inner * middle}", f"{name}/{inner}%{middle}", f"{name}%{inner}"])
        pieces += rng.choice(splits[: rng.randint(1, 3)])
    rng.shuffle(pieces)
    return f"{' '.join('abcd'[:rank])} -> {' '.join(pieces)}"


def position(order, shape, coordinates):
    """Read straight from the notation."""
    axes, pieces = (side.split() for side in order.split("->"))
    at = 0
    for piece in pieces:
        name, step, count = re.fullmatch(r"(\w)(?:/(\d+))?(?:%(\d+))?", piece).groups()
        steps = int(count) if count else -(-shape[axes.index(name)] // int(step or 1))
        at = at * steps + coordinates[axes.index(name)] // int(step or 1) % steps
    return at


@pytest.mark.parametrize("seed", range(40))
def test_packing_follows_the_notation(seed):
    rng = random.Random(seed)
    shape = tuple(rng.randint(1, 7) for _ in range(rng.randint(1, 4)))
    order, array = random_order(rng, len(shape)), np.arange(1, np.prod(shape) + 1).reshape(shape)
    layout = parse_layout(order)
    expected = np.zeros(layout.size(shape), int)
    for coordinates in np.ndindex(shape):
        expected[position(order, shape, coordinates)] = array[coordinates]
    assert np.array_equal(layout.pack(array), expected)
    assert np.array_equal(layout.unpack(expected, shape), array)


def test_equal_arrangements_have_equal_bytes():
    rng, seen = random.Random(0), {None: list(range(1, 13))}
    shapes = [shape for rank in (1, 2, 3) for shape in itertools.product((1, 2, 3, 4, 6, 12), repeat=rank)]
    for shape in (shape for shape in shapes * 60 if np.prod(shape) == 12):
        layout = parse_layout(random_order(rng, len(shape)))
        stored = layout.pack(np.arange(1, 13).reshape(shape)).tolist()
        assert seen.setdefault(layout.arrangement(shape), stored) == stored, (layout.order, shape)


def test_a_pooled_image_is_a_matrix_image(registry):
    layouts = registry.layouts
    assert layouts["slices"].arrangement((2, 1, 1, 10)) == layouts["matrix_image"].arrangement((2, 10))
    assert layouts["nc4hw4"].arrangement((2, 1, 1, 8)) is None
    assert layouts["slices"].pixels((2, 3, 5, 10)) == (15, 6)


@pytest.mark.parametrize(
    ("order", "cause"),
    [
        ("n h w c", "then ->"),
        ("n h w c -> n h w", "leaves out the axis c"),
        ("n h w c -> n h w c%4", "needs c/4 too"),
        ("n h w c -> n h w c/4", "must cover it once"),
        ("n h w c -> n h w c/8 c%4", "must cover it once"),
        ("n h w c -> n h w c c", "must cover it once"),
        ("n n -> n", "each axis once"),
        ("n h w c -> n h w k", '"k" is not among the axes'),
        ("c -> c/0 c%0", "from 2 to 1024"),
        ("c -> c*4", "is not an axis or a piece"),
        ("n h w c -> n h | c/8 w | c%8", "4 lanes"),
        ("n h w c -> n h | w | c", "4 lanes"),
        ("n h w c -> n | h | c/4 w | c%4", "3 bars"),
    ],
)
def test_a_wrong_order_names_its_cause(own, order, cause):
    with pytest.raises(KregError, match=rf"registry.toml: layout.mine.order: .*{re.escape(cause)}"):
        own(f'[layout.mine]\norder = "{order}"')


def test_the_manual_lists_every_shipped_layout(registry):
    page = (Path(__file__).parents[2] / "docs/layouts.md").read_text().replace("\\|", "|")
    assert [name for name, layout in registry.layouts.items() if f"`{name}` | `{layout.order}`" not in page] == []


@pytest.mark.parametrize(("layout", "passes"), [("matrix_image", True), ("matrix4", False)])
def test_only_a_half_image_may_saturate(registry, layout, passes):
    spec = Buffer.holding("y", "output", "float16", (1, 4), registry.layouts[layout])

    def holds(wanted):
        expected = Expected(np.array([wanted], float))
        actual = unpacked(spec, np.array([65504, -65504, 1, 2], np.float16), expected)
        return judge("y", actual, expected, Tolerance()).wrong is None

    assert holds([1e5, -1e9, 1, 2]) == passes
    assert not any(map(holds, ([1e5, 1e9, 1, 2], [np.inf, -1e9, 1, 2], [6e4, -1e9, 1, 2])))
