import pytest

from kreg.core.errors import KregError
from kreg.core.problem import Tensor

IMAGE, FOUR = Tensor((1, 5, 5, 4)), Tensor((4,))
NORM = {"x": IMAGE, "scale": FOUR, "offset": FOUR, "mean": FOUR, "variance": FOUR}
PADDED = {"ksize": (1, 2, 2, 1), "padding": "EXPLICIT", "explicit_paddings": (0, 0, 2, 0, 0, 0, 0, 0)}


@pytest.mark.parametrize(
    ("name", "inputs", "attrs", "cause"),
    [
        ("BiasAdd", {"a": IMAGE, "b": Tensor((1,))}, {}, "a vector of 4 values"),
        ("BiasAdd", {"a": IMAGE, "b": FOUR}, {"data_format": "NCHW"}, "a vector of 5 values"),
        ("BiasAdd", {"a": IMAGE, "b": FOUR}, {"data_format": "HWCN"}, "must be NHWC or NCHW"),
        ("Sum", {"x": IMAGE}, {"axis": 4}, "no axis 4"),
        ("Sum", {"x": IMAGE}, {"axis": 1.5}, "no axis 1.5"),
        ("Mean", {"x": IMAGE}, {"axis": (3, -1)}, "one axis twice"),
        ("ArgMax", {"x": Tensor((2, 0))}, {"axis": 1}, "is empty"),
        ("ArgMax", {"x": IMAGE}, {"axis": (1, 2)}, "one axis"),
        ("ArgMax", {"x": IMAGE}, {"axis": 1, "output_type": "float32"}, "output_type"),
        ("Softmax", {"x": Tensor(())}, {}, "at least one axis"),
        ("MaxPool", {"x": IMAGE}, PADDED, "narrower than the window"),
        ("MaxPool", {"x": IMAGE}, {"ksize": (1, 1, 1, 3), "strides": (1, 1, 1, 3)}, "across channels"),
        ("MaxPool", {"x": IMAGE}, {"ksize": (2, 2)}, "4 values"),
        ("AvgPool", {"x": IMAGE}, {"ksize": (2, 1, 1, 1)}, "batch and channels"),
        ("AvgPool", {"x": IMAGE}, {"padding": "EXPLICIT"}, "EXPLICIT"),
        ("DepthwiseConv2dNative", {"x": IMAGE, "w": Tensor((3, 3, 2, 1))}, {}, "has 4 channels"),
        ("FusedBatchNormV3", NORM | {"mean": Tensor((0,))}, {"is_training": False}, "mean must be a vector of 4"),
        ("FusedBatchNormV3", NORM | {"scale": Tensor((4,), "float16")}, {}, "float32"),
        ("ReluGrad", {"a": IMAGE, "b": FOUR}, {}, "one shape"),
        ("AddN", {"x": [IMAGE, FOUR]}, {}, "one shape"),
        ("Select", {"condition": Tensor((4,), "bool"), "a": IMAGE, "b": IMAGE}, {}, "the condition must"),
        ("Cast", {"x": IMAGE}, {"DstT": "complex64"}, "complex64"),
        ("FakeQuantWithMinMaxArgs", {"x": IMAGE}, {"min": 1.0, "max": 1.0}, "below max"),
        ("LRN", {"x": IMAGE}, {"depth_radius": -1}, "negative"),
    ],
)
def test_invalid_problems_are_refused_with_their_cause(name, inputs, attrs, cause, registry):
    with pytest.raises(KregError, match=f"{name}.*{cause}"):
        registry.problem(name, inputs, attrs)
