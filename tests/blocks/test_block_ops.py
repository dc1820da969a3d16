"""Block-quantised weights: the references against gguf's, the error model, and the kernels in every format."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import kreg
from kreg.cases.fills import FILLS, random_inputs
from kreg.cases.references import reference
from kreg.check.compare import judge
from kreg.check.expected import Tolerance, prepare
from kreg.codegen import lower
from kreg.core.case import Case
from kreg.core.files import TEMPLATES
from kreg.core.plan import Buffer, Launch, Plan, Program
from kreg.core.problem import Tensor
from kreg.core.size import OpenSizes
from kreg.registry.hooks import load_module
from kreg.runtime.executable import Executable
from kreg.runtime.profiles import profiles
from kreg.runtime.session import Session
from kreg.runtime.weights import packing_key
from kreg.tune.selection import Selector

formats = load_module(TEMPLATES / "blocks/formats.py")
GGUF = [block.name for block in formats.GGUF_FORMATS]
PAGE = (Path(__file__).parents[2] / "docs/blocks.md").read_text()
HOPPER = replace(profiles()["amd_rdna3"], sm=90, vendor="nvidia", family="nvidia")


def stored(name, n, k):
    return Tensor((n, formats.FORMATS[name].size_of(k)), "uint8", const=True)


def product(registry, name="Q4_0", m=3, n=40, k=512, dtype="float32", extras=(), **attrs):
    tensors = {
        "x": Tensor((m, k), dtype),
        "w": stored(name, n, k),
        "gain": Tensor((k,), dtype),
        "up": stored(name, n, k),
    }
    inputs = {key: tensors[key] for key in ("x", "w", *extras)}
    return registry.problem("NormedBlockMatMul" if extras else "BlockMatMul", inputs, {"format": name, **attrs})


def verdict(registry, problem, inputs, y):
    expected = prepare(registry, Case(problem, "edge", lambda: inputs)).expected["y"]
    return judge("y", y.astype(problem.outputs["y"].dtype), expected, Tolerance())


@pytest.mark.parametrize("name", GGUF)
def test_the_references_decode_as_gguf_does(registry, name):
    gguf = pytest.importorskip("gguf")
    problem = product(registry, name, extras=("gain", "up"))
    inputs = random_inputs(registry, problem)
    w, up = (gguf.dequantize(inputs[key], gguf.GGMLQuantizationType[name]) for key in ("w", "up"))
    np.testing.assert_allclose(formats.dequantized(inputs["w"], formats.FORMATS[name]), w, rtol=1e-7)
    x = inputs["x"] / np.sqrt(np.mean(inputs["x"] ** 2.0, -1, np.float64, keepdims=True) + 1e-5) * inputs["gain"]
    gated = x @ w.T / (1 + np.exp(-x @ w.T)) * (x @ up.T)
    np.testing.assert_allclose(reference(registry, problem, inputs)["y"], gated, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", formats.FORMATS)
def test_generated_blocks_are_valid(registry, name):
    for fill in FILLS:
        weights = formats.dequantized(
            random_inputs(registry, product(registry, name), fill)["w"], formats.FORMATS[name]
        )
        assert 0 < np.abs(weights).max() < 8


def rounded(x, length=32, to_integer=np.rint, step_type=np.float32):
    chunks = x.reshape(len(x), -1, length)
    steps = np.abs(chunks).max(axis=-1, keepdims=True) / np.float32(127)
    return (to_integer(chunks / steps) * steps.astype(step_type)).reshape(x.shape)


@pytest.mark.parametrize(
    ("activations", "change", "passes"),
    [
        ("int8", lambda x: x, True),
        ("int8", rounded, True),
        ("int8", lambda x: rounded(x, to_integer=lambda q: np.trunc(q + np.copysign(0.5, q))), True),
        ("int8", lambda x: rounded(x, to_integer=np.trunc), False),
        ("int8", lambda x: rounded(x, length=256), False),
        ("int8", lambda x: rounded(x, step_type=np.float16), False),
        ("int8", lambda x: rounded(x) * (np.arange(512) != 511), False),
        ("float", rounded, False),
    ],
)
def test_only_the_stated_rounding_of_activations_passes(registry, activations, change, passes):
    problem = product(registry, activations=activations)
    inputs = random_inputs(registry, problem)
    inputs["x"][0, :32] = np.resize([254, 1, 5, -9], 32)  # ties
    y = reference(registry, problem, inputs | {"x": change(inputs["x"])})["y"]
    assert (verdict(registry, problem, inputs, y).used <= 1) == passes


def test_activations_are_rounded_only_when_asked(registry):
    problem = product(registry)
    inputs = random_inputs(registry, problem)
    exact = reference(registry, problem, inputs)["y"]
    errors = [
        np.linalg.norm(kreg.ops.using(precision=precision).BlockMatMul(*inputs.values()) - exact)
        / np.linalg.norm(exact)
        for precision in ("fp32", "int8")
    ]
    assert errors[0] < 1e-6 and 1e-3 < errors[1] < 1e-2


# `kreg test` draws a few formats for each kernel. Between them, these cover each way in which the templates differ.
@pytest.mark.parametrize("kernel", ["cpu_float", "cpu_int8", "teams"])
@pytest.mark.parametrize(
    ("name", "m"),
    [
        ("Q6_K", 1),
        ("Q5_K", 3),
        *(pytest.param(name, m, marks=pytest.mark.slow) for name in formats.FORMATS for m in (1, 35)),
    ],
)
def test_a_kernel_in_a_format(registry, device, kernel, name, m):

    extras = ("gain", "up")[: len(name) % 3 if m > 3 else m - 1]
    problem = product(registry, name, m, extras=extras, activations="int8" if kernel == "cpu_int8" else "float")
    if registry.refusal(registry.kernel(problem.op, kernel), problem, device):
        pytest.skip("the device is no CPU")
    session, inputs = Session.open(device), random_inputs(registry, problem)
    executable = Executable(session, Selector(registry, device, None).choose(problem, kernel).plan)
    for key, array in inputs.items():
        session.upload(executable.buffers[key], array)
    executable.run_within(60)
    found = verdict(registry, problem, inputs, session.download(executable.buffers["y"], "float32", (m, 40)))
    assert found.used <= 1, found.message


def first_plan(registry, problem, device):
    kernel, config, _ = next(iter(Selector(registry, device, None).options(problem, "*")))
    return lower(registry, kernel, problem, config, device)


@pytest.mark.parametrize("name", ["Q4_0", "Q6_K"])
def test_a_prompt_a_token_and_an_embedding_share_one_packing(registry, device, name):
    lookup = registry.problem(
        "BlockLookup", {"w": stored(name, 40, 512), "indices": Tensor((3,), "int32")}, {"format": name}
    )
    for target, dtype in ((device, "float32"), (profiles()["mali_g610"], "float32"), (HOPPER, "float16")):
        problems = [
            lookup,
            product(registry, name, 1, dtype=dtype, activations="int8"),
            product(registry, name, OpenSizes().add("open_rows", 100), dtype=dtype, extras=("gain",)),
        ]
        (key,) = {packing_key(first_plan(registry, problem, target), {"w": 0}) for problem in problems}
        assert key


def test_only_what_can_affect_a_packing_tells_two_apart():
    def key(source):
        buffers = (Buffer("w", "input", "uint8", 4), Buffer("p", "packed", "uint8", 4))
        return packing_key(
            Plan((Program(source),), buffers, (Launch(0, "pack", ("w", "p"), (4,), None, True),)), {"w": 0}
        )

    pack, later = "kernel void pack(global uchar *w, global uchar *p) { *p = f(*w); }", "int f(int x) {{ return {}; }}"
    assert key(later.format(1) + pack) == key(later.format(1) + pack + "\n#if 1\ntypedef int other;\n#endif")
    assert key("int f(int);" + pack + later.format(1)) != key("int f(int);" + pack + later.format(2))
    assert len({key(f"#if A\n{pack}\n#else\n{pack.replace('*w)', n + ')')}\n#endif") for n in "12"}) == 2


def test_one_row_takes_one_launch_and_any_number_one_program(registry, device):
    plan = first_plan(registry, product(registry, m=1, extras=("gain", "up"), activations="int8"), device)
    assert [launch.once for launch in plan.launches] == [True, False]
    for target, dtype, kernel in ((device, "float32", "cpu_float"), (HOPPER, "float16", "mma")):
        problem = product(registry, m=OpenSizes().add("open_rows", 20), dtype=dtype, extras=("gain",))
        chosen, config, _ = next(iter(Selector(registry, target, None).options(problem, "*")))
        assert (
            chosen.name == kernel and "open_rows" in lower(registry, chosen, problem, config, target).programs[0].source
        )


@pytest.mark.parametrize(("name", "m", "extras"), [("Q4_K", 1, ("gain", "up")), ("UINT8_16", 50, ())])
def test_the_tensor_core_kernel_compiles(registry, ptx_of, name, m, extras):
    assert "mma.sync" in ptx_of(
        first_plan(registry, product(registry, name, m, dtype="float16", extras=extras), HOPPER)
    )


@pytest.mark.parametrize(
    ("x", "w", "attrs", "message"),
    [
        (64, 36, {"format": "Q2_K"}, 'format "Q2_K" is not supported'),
        (64, 35, {}, "whole runs of 18 bytes"),
        (32, 36, {}, "holds 64 weights in Q4_0"),
        (64, 36, {"activations": "int4"}, '"float" or "int8"'),
    ],
)
def test_bad_arguments_are_named(x, w, attrs, message):
    with pytest.raises(kreg.KregError, match=message):
        kreg.ops.BlockMatMul(np.zeros((1, x), np.float32), np.zeros((4, w), np.uint8), **attrs)


def example(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


def test_the_manuals_first_example():
    pytest.importorskip("gguf")
    names = {}
    exec(example("python"), names)
    assert np.corrcoef(names["y"].ravel(), (names["x"] @ names["weights"].T).ravel())[0, 1] > 0.99
    np.testing.assert_allclose(names["rows"], names["weights"][[7, 0]], atol=0.8)


@pytest.mark.parametrize(("fault", "status"), [("- 8", 0), pytest.param("- 7", 1, marks=pytest.mark.slow)])
def test_the_manuals_own_kernel_is_judged_on_blocks_as_stored(kreg, tmp_path, fault, status):
    (tmp_path / "registry.toml").write_text(example("toml"))
    (tmp_path / "q4_0.cl").write_text(example("c").replace("- 8", fault, 1))
    flags = ("--kernel", "mine", "--registry", tmp_path / "registry.toml", "--quick", "-k", "edge", "--json")
    rows = kreg("test", "BlockMatMul", *flags, status=status).json["results"]
    assert ("fail" if status else "pass") in {row["status"] for row in rows}
