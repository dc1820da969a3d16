import numpy as np
import pytest

from kreg.core.dtypes import DTYPES, FLOATS, numpy_dtype
from kreg.core.problem import Step, Tensor

WIDTHS = (1, 2, 4, 8, 16)
OP = f"""
[op.Probe]
inputs = {{ x = "x" }}
attrs = {{ to = "float32", extents = [] }}
output_dtype = "to"
shape = "op.py:shape"
ref = "op.py:shape"
[kernel.Probe.mine]
source = "probe.mako"
dtypes = {list(DTYPES)}
"""
SHAPE = "def shape(x, extents):\n    return extents or x.shape"
# Each row of 48 is moved with one width. Unaligned vectors start at element 1, and scalars take the rest.
ROWS = f"""
${{kernel("probe", x, y, items=[1])}} {{
% for row, (width, aligned) in enumerate((width, aligned) for width in {WIDTHS} for aligned in (True, False)):
<% first, end = 48 * row + (not aligned), 48 * row + (not aligned) + 32 %>
    for (int i = ${{first}}; i < ${{end}}; i += ${{width}}) {{
        ${{y.store("i", x.load("i", width, aligned), width, aligned)}};
    }}
    for (int i = ${{48 * row}}; i < ${{48 * row + 48}}; i++) {{
        if (i < ${{first}} || i >= ${{end}}) ${{y.store("i", x.load("i"))}};
    }}
% endfor
}}
"""
SIZE = 48 * 2 * len(WIDTHS)


def probe(own, template, x, to, extents=()):
    registry = own(OP, {"op.py": SHAPE, "probe.mako": template})
    return registry, registry.problem("Probe", {"x": Tensor(x.shape, x.dtype.name)}, {"to": to, "extents": extents})


def awkward_floats():
    """Every row has special values, ties of both 16-bit types, and values that overflow or go subnormal in them."""
    special = [np.nan, np.inf, -np.inf, -0.0, 65504, 65520, 3.4e38, 1e-6, 1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-8]
    values = np.random.default_rng(0).standard_normal((SIZE // 48, 48)).astype(np.float32)
    values[:, 2 : 3 + len(special)] = [*special, 1 + 3 * 2**-8]
    values.view(np.uint32)[:, 20] = 0xFFFFFFFF  # a NaN that rounding would carry into zero
    return values.reshape(-1)


@pytest.mark.parametrize("dtype", [name for name in DTYPES if name not in FLOATS])
def test_integers_pass_through_every_width(own, plan_of, execute, dtype):
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    x = np.random.default_rng(0).integers(low, high, SIZE, endpoint=True).astype(dtype)
    x[5::48], x[6::48] = low, high
    registry, problem = probe(own, ROWS, x, dtype)
    np.testing.assert_array_equal(execute(plan_of(registry, problem), problem, x=x), x)


@pytest.mark.parametrize(("source", "to"), sorted({pair for d in FLOATS for pair in ((d, "float32"), ("float32", d))}))
def test_floats_widen_exactly_and_round_to_nearest_even(own, plan_of, execute, source, to):
    with np.errstate(all="ignore"):
        x = awkward_floats().astype(numpy_dtype(source))
        expected = x.astype(numpy_dtype(to)).astype(np.float32)
    registry, problem = probe(own, ROWS, x, to)
    np.testing.assert_array_equal(execute(plan_of(registry, problem), problem, x=x).astype(np.float32), expected)


@pytest.mark.parametrize("shape", [(), (8,), (3, 1), (2, 1, 8), (2, 1, 1), (2, 3, 8)])
def test_broadcast_loads(own, plan_of, execute, shape):
    template = """
    ${kernel("probe", x, y, items=[1])} {
    % for copy, (width, aligned) in enumerate([(1, False), (4, True), (4, False), (16, True)]):
        for (int i = 0; i < 48; i += ${width}) {
            ${y.store(f"i + {48 * copy}", x.load_broadcast("i", (2, 3, 8), width, aligned), width, aligned)};
        }
    % endfor
    }
    """
    x = np.arange(np.prod(shape, dtype=int), dtype=np.float32).reshape(shape) + 1
    registry, problem = probe(own, template, x, "float32", (4, 2, 3, 8))
    np.testing.assert_array_equal(execute(plan_of(registry, problem), problem, x=x), np.broadcast_to(x, (4, 2, 3, 8)))


STORES = {
    "scalar": ('for (int i = 0; i < 96; i++) ${y.store("i", x.load("i"))};', 1),
    "vector": ('for (int i = 0; i < 96; i += 8) ${y.store("i", x.load("i", 8), 8, aligned=True)};', 1),
    "column": ('for (int i = 0; i < 96; i += 4) ${y.store("i", x.load("i", 4), 4, column="i % 12")};', 1),
    "finish": ('for (int i = 0; i < 96; i++) ${y.ptr}[i] = ${y.finish("i", x.load("i"))};', 1),
    "pointer": ("for (int i = 0; i < 96; i++) ${y.ptr}[i] = ${x.ptr}[i];", 2),
}


@pytest.mark.parametrize(
    ("store", "dtype"), [*((store, "float32") for store in STORES), ("vector", "float16"), ("pointer", "bfloat16")]
)
def test_an_epilogue_is_fused_or_trails(own, plan_of, execute, store, dtype):
    body, launches = STORES[store]
    rng = np.random.default_rng(1)
    # Small whole numbers are exact in every type.
    shapes = {"x": (8, 12), "bias": (12,), "gain": (8, 1)}
    arrays = {name: rng.integers(-4, 5, shape).astype(numpy_dtype(dtype)) for name, shape in shapes.items()}
    registry, problem = probe(own, f'${{kernel("probe", x, y, items=[1])}} {{\n{body}\n}}', arrays["x"], dtype)
    steps = [
        Step("AddV2", ("$0", "bias")),
        Step("Relu", ("$1",)),
        Step("Mul", ("gain", "$2")),
        Step("Sub", ("$3", "$0")),
    ]
    problem = registry.with_epilogue(problem, steps, {name: Tensor(shapes[name], dtype) for name in ("bias", "gain")})
    plan = plan_of(registry, problem)
    x, bias, gain = (array.astype(np.float32) for array in arrays.values())
    assert len(plan.launches) == launches
    np.testing.assert_array_equal(
        execute(plan, problem, **arrays).astype(np.float32), gain * np.maximum(x + bias, 0) - x
    )
