"""The rescaling arithmetic, in NumPy and on the device."""

from dataclasses import replace
from fractions import Fraction
from math import floor

import numpy as np
import pytest

from kreg.cases.references import reference
from kreg.codegen import lower
from kreg.core.errors import KregError, Unsupported
from kreg.core.files import TEMPLATES
from kreg.core.problem import Quant, Tensor
from kreg.registry.hooks import load_module
from kreg.runtime.devices import pick_device
from kreg.runtime.executable import Executable
from kreg.runtime.fit import misfit
from kreg.runtime.session import Session

fixedpoint = load_module(TEMPLATES / "quantized/fixedpoint.py")
UNIT = Quant((1.0,), (0,))


def run(registry, device, problem, kernel, arrays, **config):
    kernel = registry.kernel(problem.op, kernel)
    config = dict(kernel.search_space(registry.scope(problem, device)).first()) | config
    session, plan = Session.open(pick_device(device.name)), lower(registry, kernel, problem, config, device)
    assert misfit(plan, device) is None
    executable = Executable(session, plan)
    for name, array in arrays.items():
        session.upload(executable.buffers[name], array)
    executable.pack()
    executable.enqueue()
    return session.download(executable.buffers["y"], problem.outputs["y"].dtype, problem.outputs["y"].shape)


def requantized(registry, device, sums, scales, output_scale, rounding, kernel="q8_direct"):
    """Each sum times its scale, by a product of zeros with the sums as its bias."""
    count = len(sums)
    b = Tensor((1, count), "int8", quant=Quant(tuple(scales), (0,) * count, 1))
    inputs = {"a": Tensor((1, 1), "int8", quant=UNIT), "b": b, "bias": Tensor((count,), "int32")}
    problem = registry.problem("MatMul", inputs, {"rounding": rounding}, output_quant=Quant((output_scale,), (0,)))
    arrays = {"a": np.zeros(1, np.int8), "b": np.zeros(count, np.int8), "bias": np.array(sums, np.int32)}
    return run(registry, device, problem, kernel, arrays)[0], registry.scope(problem)["requant"]


@pytest.mark.parametrize(("rounding", "expected"), [("twice", 12), ("once", 11), ("float64", 11)])
def test_rounding_is_an_attribute(registry, device, rounding, expected):
    if rounding != "float64":
        assert fixedpoint.rescale(7984, 1583594044, -9, rounding) == expected
    scale = float(np.float32(1583594044 * 2.0**-40))
    assert requantized(registry, device, [7984], [scale], 1.0, rounding)[0] == expected


def test_rescaling_follows_its_definition():
    rng = np.random.default_rng(0)
    for _ in range(3000):
        x, shift = int(rng.integers(-(2**20), 2**20)), int(rng.integers(-31, 8))
        multiplier = int(rng.choice([2**30, 3 * 2**29, rng.integers(2**30, 2**31)]))
        exact = Fraction(x * multiplier, 2 ** (31 - shift))
        assert fixedpoint.rescale(x, multiplier, shift, "once") == floor(exact + Fraction(1, 2))
        right = 2 ** max(-shift, 0)
        first = floor(exact * right + Fraction(1, 2))
        second = floor(Fraction(abs(first), right) + Fraction(1, 2))
        assert fixedpoint.rescale(x, multiplier, shift, "twice") == (second if first > 0 else -second)


@pytest.mark.parametrize(
    ("kernel", "small"), [("q8_direct", False), ("q8_gemm", False), ("q8_direct", True), ("q8_tiled", True)]
)
@pytest.mark.parametrize("rounding", ["twice", "once", "float64"])
def test_the_device_rounds_halves_as_numpy_does(registry, device, rounding, kernel, small):
    device = replace(device, int64=False, constant_memory=1024) if small else device
    # Over 6 these factors have no exact double, so only a product rounded as a double is lands on the half.
    rng = np.random.default_rng(1)
    powers = rng.integers(-3, 22, 1024)
    sums = (3 * (2 * rng.integers(-140, 140, 1024) + 1) * 2.0**powers).astype(np.int64) + rng.integers(-1, 2, 1024)
    sums[:3] = 0, -(2**31), 2**31 - 1
    got, requant = requantized(registry, device, sums, (2.0**-powers).tolist(), 6.0, rounding, kernel)
    assert np.array_equal(got, requant(sums))
    if rounding == "float64":
        assert np.array_equal(got, np.clip(fixedpoint.round_away(sums * (2.0**-powers / 6)), -128, 127))


@pytest.mark.parametrize("rounding", ["twice", "once", "float64"])
def test_any_factor_is_exact_without_64_bit_integers(registry, device, rounding):
    rng = np.random.default_rng(3)
    scales = (2.0 ** rng.uniform(-30, 8, 2048)).astype(np.float32)
    steps = (rng.integers(-140, 140, 2048) + 0.5) * rng.choice([1, 1, 1, 2.0**20], 2048)
    sums = np.clip(np.round(steps * 0.7 / scales) + rng.integers(-1, 2, 2048), -(2**31), 2**31 - 1).astype(np.int64)
    got, requant = requantized(registry, replace(device, int64=False), sums, scales.tolist(), 0.7, rounding)
    assert np.array_equal(got, requant(sums))


@pytest.mark.parametrize("rounding", ["twice", "once"])
def test_factors_below_a_half_are_exact_on_a_cpus_vectors(registry, device, rounding):
    rng = np.random.default_rng(4)
    scales = (2.0 ** np.concatenate([rng.uniform(-34, -1.01, 1024), rng.integers(-31, -1, 1024)])).astype(np.float32)
    halves = (rng.integers(-140, 140, 2048) + 0.5) * rng.choice([1, 1, 1, 2.0**20], 2048)
    sums = np.clip(np.round(halves / scales) + rng.integers(-2, 3, 2048), -(2**31), 2**31 - 1).astype(np.int64)
    got, requant = requantized(registry, device, sums, scales.tolist(), 1.0, rounding, "q8_gemm")
    assert requant.rescaling.only_shrinks
    assert np.array_equal(got, requant(sums))


@pytest.mark.parametrize(("op", "dtype", "zero"), [("AddV2", "int8", -20), ("Sub", "uint8", 131)])
def test_sums_are_exact_for_every_two_values(registry, device, op, dtype, zero):
    codes = np.arange(256).astype(dtype)
    arrays = {"a": np.repeat(codes, 256), "b": np.tile(codes, 256)}
    quants = [Quant((float(np.float32(scale)),), (zero + step,)) for step, scale in enumerate((0.0431, 0.0117, 0.05))]
    inputs = {name: Tensor((65536,), dtype, quant=quant) for name, quant in zip("ab", quants, strict=False)}
    problem = registry.problem(op, inputs, output_quant=quants[2])
    assert np.array_equal(run(registry, device, problem, "q8_plain", arrays), reference(registry, problem, arrays)["y"])


def test_quantize_is_exact_beside_every_half_step(registry, device):
    scales = np.random.default_rng(2).uniform(0.001, 3, 40).astype(np.float32)
    halves = (np.arange(-130, 130)[:, None] + 0.5).astype(np.float32) * scales
    x = np.concatenate([halves, np.nextafter(halves, np.float32(9e9)), np.nextafter(halves, np.float32(-9e9))])
    x[0, :3] = np.inf, -np.inf, 1e38
    quant = Quant(tuple(scales.tolist()), (3,) * 40, 1)
    problem = registry.problem("Quantize", {"x": Tensor(x.shape)}, output_quant=quant)
    with np.errstate(over="ignore"):
        expected = np.clip(fixedpoint.round_away(x / scales) + 3, -128, 127)
    assert np.array_equal(run(registry, device, problem, "q8_plain", {"x": x}), expected)


@pytest.mark.parametrize(
    ("x", "attrs", "error", "message"),
    [
        (Tensor((4,), "int8", quant=UNIT), {"rounding": "up"}, KregError, "twice, once, float64"),
        (Tensor((4,), "int8", quant=UNIT), {"activation": "TANH"}, Unsupported, "RELU6"),
        (Tensor((4,), "int16", quant=UNIT), {}, Unsupported, "int16"),
        (Tensor((4,), "int8", quant=Quant((0.0,), (0,))), {}, Unsupported, "positive"),
        (Tensor((4,), "uint8", quant=Quant((1.0,), (-1,))), {}, Unsupported, "zero point"),
        (Tensor((2,), "int8", quant=Quant((1.0, 2.0), (0, 0), 0)), {}, Unsupported, "one scale"),
    ],
)
def test_what_is_not_handled_is_refused(registry, x, attrs, error, message):
    with pytest.raises(error, match=message):
        registry.problem("AddV2", {"a": x, "b": x}, attrs, output_quant=UNIT)
