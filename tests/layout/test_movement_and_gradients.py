"""What `kreg test` and the comparison with TensorFlow leave open for the movement, product and gradient ops."""

import random

import numpy as np
import pytest

import kreg
from kreg import KregError
from kreg.cases.draws import Draw, draw_problem
from kreg.cases.fills import random_inputs
from kreg.cases.references import reference
from kreg.codegen import lower
from kreg.core.problem import Tensor

# Gradient op: the forward op, the input that it is the gradient of, and the parameter that gives that input's shape.
ADJOINTS = {
    "Conv2DBackpropInput": ("Conv2D", "x", "input_sizes"),
    "Conv2DBackpropFilter": ("Conv2D", "w", "filter_sizes"),
    "DepthwiseConv2dNativeBackpropInput": ("DepthwiseConv2dNative", "x", "input_sizes"),
    "DepthwiseConv2dNativeBackpropFilter": ("DepthwiseConv2dNative", "w", "filter_sizes"),
    "AvgPoolGrad": ("AvgPool", "x", "input_shape"),
    "MaxPoolGrad": ("MaxPool", "x", None),
    "StridedSliceGrad": ("StridedSlice", "x", "shape"),
}


@pytest.mark.parametrize("name", ADJOINTS)
def test_a_gradient_is_the_adjoint_of_its_op(registry, name):
    """This reaches the dilations and formats that TensorFlow's CPU kernels lack."""
    forward_name, varied, shape_parameter = ADJOINTS[name]
    rng = random.Random(name)
    for _ in range(24):
        problem = draw_problem(registry, registry.op(name), Draw("float32", rng, allow_long=False))
        arrays = random_inputs(registry, problem)
        gradient = reference(registry, problem, arrays)["y"]
        inputs = {key: arrays[key] for key in ("x", "w") if key in arrays}
        inputs.setdefault(varied, np.random.default_rng(0).standard_normal(gradient.shape, np.float32))
        attrs = {key: value for key, value in problem.attrs.items() if key != shape_parameter}
        forward = registry.problem(forward_name, {key: Tensor(x.shape) for key, x in inputs.items()}, attrs)
        y = reference(registry, forward, inputs)["y"]
        assert np.sum(y * arrays["dy"]) == pytest.approx(np.sum(gradient * inputs[varied]), rel=1e-9, abs=1e-9)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_moving_changes_no_bit(dtype):
    unsigned = f"uint{dtype[-2:]}"
    bits = np.random.default_rng(0).integers(0, np.iinfo(unsigned).max, (67, 132), unsigned)  # NaNs and subnormals too
    np.testing.assert_array_equal(kreg.ops.Transpose(x=bits.view(dtype), perm=[1, 0]).view(unsigned), bits.T)


def test_empty_pieces():
    x, empty = np.arange(6, dtype=np.float32).reshape(2, 3), np.zeros((0, 3), np.float32)
    np.testing.assert_array_equal(kreg.ops.ConcatV2(values=[empty, x, empty], axis=0), x)
    np.testing.assert_array_equal(kreg.ops.Pad(input=empty, paddings=[[1, 1], [0, 0]]), np.zeros((2, 3)))
    assert [part.shape for part in kreg.ops.SplitV(value=x, size_splits=[0, -1], axis=1, num_split=2)] == [
        (2, 0),
        (2, 3),
    ]
    product = kreg.ops.BatchMatMulV2(x=np.zeros((2, 3, 0), np.float32), y=np.zeros((2, 0, 4), np.float32))
    np.testing.assert_array_equal(product, np.zeros((2, 3, 4)))


def test_an_index_outside_the_table_reads_zeros():
    table = np.arange(1, 7, dtype=np.float32).reshape(3, 2)
    rows = kreg.ops.GatherV2(params=table, indices=np.array([2, -1, 3, 2**32 + 1]), axis=0)
    np.testing.assert_array_equal(rows, [[5, 6], [0, 0], [0, 0], [0, 0]])


def test_bilinear_places_are_rounded_as_float32():
    ramp = np.arange(1080, dtype=np.float32).reshape(1, 1, -1, 1)
    y = kreg.ops.ResizeBilinear(images=ramp, size=[1, 800], half_pixel_centers=True)
    places = (np.arange(800, dtype=np.float32) + np.float32(0.5)) * (np.float32(1080) / np.float32(800))
    np.testing.assert_array_equal(y.ravel(), places - np.float32(0.5))


def test_a_concatenation_is_one_launch(registry, device):
    problem = registry.problem("ConcatV2", {"x": [Tensor((7, count)) for count in (4, 3, 8, 16)]}, {"axis": 1})
    plan = lower(registry, registry.kernel("ConcatV2", "plain"), problem, {"BYTES": 16, "WG": 16}, device)
    assert len(plan.launches) == 1


@pytest.mark.parametrize("equation", ["abc,cde->abde", "aecd,abcd->acbe", "acbe,aecd->abcd", "abcd,cde->abe"])
def test_attention_takes_the_fast_products(registry, equation):
    extents = dict(zip("abcde", (2, 9, 3, 8, 7), strict=True))
    inputs = [Tensor(tuple(map(extents.get, term))) for term in equation.split("->")[0].split(",")]
    assert registry.scope(registry.problem("Einsum", {"x": inputs}, {"equation": equation}))["gemm"]


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "cause"),
    [
        ("Reshape", {"x": (2, 3)}, {"shape": [4, -1]}, "6 elements of 2x3 do not make"),
        ("Reshape", {"x": (2, 3)}, {"shape": [-1, -1]}, "do not make"),
        ("Transpose", {"x": (2, 3)}, {"perm": [0, 0]}, "each axis once"),
        ("Pad", {"x": (2, 3)}, {"paddings": [[0, -1], [0, 0]]}, "no value below 0"),
        ("MirrorPad", {"x": (2,)}, {"paddings": [[2, 0]]}, "too short"),
        ("ConcatV2", {"x": [(2, 3), (3, 3)]}, {"axis": 1}, "differ on axis 1 only"),
        ("Split", {"x": (5,)}, {"axis": 0, "num_split": 2}, "equal parts"),
        ("Slice", {"x": (5,)}, {"begin": [3], "size": [3]}, "reach outside"),
        ("StridedSlice", {"x": (5,)}, {"begin": [0], "end": [5], "strides": [0]}, "cannot be 0"),
        ("BatchToSpaceND", {"x": (3, 2)}, {"block_shape": [2], "crops": [[0, 0]]}, "whole blocks"),
        ("ResizeBilinear", {"x": (1, 2, 2, 1)}, {"size": [0, 2]}, "no value below 1"),
        ("BatchMatMulV2", {"a": (2, 3, 1), "b": (2, 4, 5)}, {}, "both 1 and 4"),
        ("Einsum", {"x": [(2, 3)]}, {"equation": "ij->k"}, "must come from an input"),
        ("Conv2DBackpropInput", {"w": (3, 3, 2, 4), "dy": (1, 5, 5, 4)}, {"input_sizes": [1, 5, 5, 2]}, "gives"),
    ],
)
def test_invalid_problems_say_why(registry, op, inputs, attrs, cause):
    specs = {name: list(map(Tensor, x)) if isinstance(x, list) else Tensor(x) for name, x in inputs.items()}
    with pytest.raises(KregError, match=f"{op}: .*{cause}"):
        registry.problem(op, specs, attrs)
