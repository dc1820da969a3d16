"""Holds every op's `shape`, `ref` and error model to tf.raw_ops."""

import itertools
import random

import numpy as np
import pytest

from kreg.cases.draws import Draw, draw_problem
from kreg.cases.fills import random_inputs
from kreg.cases.references import name_results, tensorflow_names
from kreg.check.compare import describe, shares_used
from kreg.check.expected import Tolerance, prepare
from kreg.core.case import Case
from kreg.core.digest import seed_of
from kreg.core.dtypes import FLOATS, numpy_dtype
from kreg.core.errors import KregError
from kreg.core.problem import Tensor
from kreg.frameworks import oracle
from kreg.frameworks.process import has_tensorflow, tensorflow_process
from kreg.registry import load_registry

pytestmark = pytest.mark.skipif(not has_tensorflow(), reason="needs TensorFlow")

OPS = {name: op for name, op in sorted(load_registry().ops.items()) if op.ref}
DRAWS = 16
KEYWORDS = {"squeeze_dims": "axis"}  # attributes that tf.raw_ops renames
NAN, INF = np.nan, np.inf
SPECIAL = np.array([NAN, INF, -INF, 0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 6.0, 100.0, -100.0], np.float32)


class TensorFlow:
    """Its own CPU kernels first. It has NCHW and dilated depthwise kernels only through oneDNN."""

    def __init__(self):
        self.children = {}

    def call(self, function, *args, onednn=False):
        if onednn not in self.children or not self.children[onednn].alive:
            self.children[onednn] = tensorflow_process("this test", TF_ENABLE_ONEDNN_OPTS=str(int(onednn)))
        return self.children[onednn].call(function, *args)

    def has(self, name):
        try:
            return bool(self.call(oracle._definition, name))
        except KregError as error:
            if "has no op" not in str(error):
                raise
            return False

    def run(self, op, problem, arrays, wide=False):
        """Its outputs by name, or why it refuses."""
        if wide:
            arrays = {name: a.astype(np.float64) if a.dtype.name in FLOATS else a for name, a in arrays.items()}
        grouped = op.group(arrays)
        inputs = {theirs: grouped[name] for name, theirs in tensorflow_names(op).items() if grouped[name] is not None}
        inputs |= {theirs: as_parameter(problem.attrs[name]) for name, theirs in op.table.params.items()}
        attrs = {KEYWORDS.get(key, key): value for key, value in problem.attrs.items() if key not in op.table.params}
        dilated = op.name.startswith("Depthwise") and max(attrs["dilations"]) > 1
        # Its own depthwise kernels silently ignore dilations, and oneDNN replaces only the forward one.
        if dilated and "Backprop" in op.name:
            return "it has no dilated kernel for CPUs"
        answer = self.call(oracle._run, op.name, inputs, attrs, onednn=dilated)
        if isinstance(answer, str) and not dilated and attrs.get("data_format", "").startswith("NC"):
            answer = self.call(oracle._run, op.name, inputs, attrs, onednn=True)
        if isinstance(answer, str):
            return answer
        return name_results(op, [np.frombuffer(data, numpy_dtype(kind)).reshape(shape) for kind, shape, data in answer])


def as_parameter(value):
    array = np.asarray(value)
    return array.astype(np.float32 if array.dtype.kind == "f" and array.size else np.int32)


@pytest.fixture(scope="module")
def tensorflow():
    process = TensorFlow()
    yield process
    for child in process.children.values():
        child.close()


def disagreement(problem, expected, results):
    for name, tensor in problem.outputs.items():
        actual = results[name]
        if actual.dtype == np.float64:
            with np.errstate(over="ignore"):
                actual = actual.astype(np.float32)
        if (actual.shape, actual.dtype.name) != (tensor.shape, tensor.dtype):
            return f"{name} is {tensor.dtype} {tensor.shape}, and TensorFlow's {actual.dtype} {actual.shape}"
        shares = shares_used(actual, expected[name], Tolerance())
        if shares.max(initial=0) > 1:
            return f"TensorFlow gives {describe(name, actual, expected[name], shares)}"
    return None


def compare(tensorflow, registry, problem, arrays):
    """Returns TensorFlow's reason if it refuses the problem."""
    op = registry.op_of(problem)
    results = tensorflow.run(op, problem, arrays)
    if isinstance(results, str):
        return results
    expected = prepare(registry, Case(problem, "edge", lambda: arrays)).expected
    fault = disagreement(problem, expected, results)
    # Some of its float32 functions are rougher than the error model allows. Its float64 ones then decide.
    if fault and not isinstance(results := tensorflow.run(op, problem, arrays, wide=True), str):
        fault = disagreement(problem, expected, results)
    assert not fault, f"{problem.label} {problem.attrs}: {fault}"
    return None


@pytest.mark.parametrize("name", OPS)
def test_shape_and_reference_agree_with_tensorflow(name, registry, tensorflow):
    if not tensorflow.has(name):
        pytest.skip("not one of TensorFlow's ops")
    op, rng = registry.op(name), random.Random(seed_of(name, "agreement"))
    dtypes = [dtype for dtype in op.dtypes if dtype not in ("float16", "bfloat16")]
    fills = itertools.cycle(["normal", "ties", "normal", "negative", "large"])
    agreed, refusals = 0, set()
    for attempt in range(10 * DRAWS):
        draw = Draw(rng.choice(dtypes) if attempt % 3 == 2 else dtypes[0], rng, allow_long=False)
        try:
            problem = draw_problem(registry, op, draw)
        except KregError as error:
            refusals.add(str(error))
            continue
        arrays = random_inputs(registry, problem, next(fills))
        refusal = compare(tensorflow, registry, problem, arrays)
        if refusal and "division by zero" in refusal:
            refusal = compare(tensorflow, registry, problem, {key: a + (a == 0) for key, a in arrays.items()})
        refusals |= {refusal} if refusal else set()
        agreed += not refusal
        if agreed == DRAWS:
            break
    assert agreed == DRAWS, refusals


def elementwise(op):
    return op.table.expr and "float32" in op.dtypes and not op.table.input_dtypes and not op.table.assume


@pytest.mark.parametrize("name", [name for name, op in OPS.items() if elementwise(op)])
def test_elementwise_references_treat_nan_and_infinities_as_tensorflow_does(name, registry, tensorflow):
    if not tensorflow.has(name):
        pytest.skip("not one of TensorFlow's ops")
    names = list(registry.op(name).inputs)
    grids = np.meshgrid(*[SPECIAL] * len(names))
    # Whole vectors: TensorFlow's scalar code for the last few elements can treat them differently.
    arrays = {key: np.repeat(grid.reshape(-1), 16) for key, grid in zip(names, grids, strict=True)}
    problem = registry.problem(name, {key: Tensor(array.shape) for key, array in arrays.items()})
    assert compare(tensorflow, registry, problem, arrays) is None


WINDOW = {"ksize": (1, 1, 3, 1), "strides": (1, 1, 1, 1), "padding": "VALID"}


@pytest.mark.parametrize(
    ("name", "attrs"),
    [
        *((name, {"axis": 3}) for name in ("Sum", "Mean", "Prod", "Max", "Min", "Cumsum")),
        *((name, {}) for name in ("Softmax", "LogSoftmax")),
        *((name, WINDOW) for name in ("MaxPool", "AvgPool")),
    ],
)
def test_reductions_treat_nan_and_infinities_as_tensorflow_does(name, attrs, registry, tensorflow):
    triples = np.array(list(itertools.product([NAN, INF, -INF, 0, 2], repeat=3)), np.float32)
    x = triples.reshape((-1, 1, 3, 1) if attrs is WINDOW else (-1, 1, 1, 3))
    assert compare(tensorflow, registry, registry.problem(name, {"x": Tensor(x.shape)}, attrs), {"x": x}) is None
