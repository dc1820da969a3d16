"""The sub-group operations and 8-bit dot products of templates/lib, in each vendor's spelling."""

import shutil
import subprocess
from dataclasses import replace

import pytest

from kreg.cases.fills import random_inputs
from kreg.check.expected import Tolerance, prepare
from kreg.check.verify import Job
from kreg.codegen import lower
from kreg.core.case import Case
from kreg.core.problem import Tensor
from kreg.core.shared import Shared
from kreg.registry import load_registry
from kreg.runtime.profiles import profiles

FILES = {
    "registry.toml": """
[op.Dots]
inputs = { a = "a", b = "b" }
input_dtypes = { b = "int8" }
dtypes = ["int8", "uint8"]
output_dtype = "int32"
shape = "ops.py:rows"
ref = "ops.py:dots"

[kernel.Dots.mine]
source = "dots.cl.mako"
dtypes = ["int8", "uint8"]

[op.Faults]
dtypes = ["int32"]
shape = "ops.py:same"
ref = "ops.py:none"

[kernel.Faults.mine]
source = "faults.cl.mako"
dtypes = ["int32"]
""",
    "ops.py": """
def rows(a):
    return a.shape[:1]

def dots(a, b):
    return (a.astype(int) * b).sum(1) + 7

def same(x):
    return x.shape

def none(x):
    return 0 * x
""",
    "dots.cl.mako": """
<%namespace name="dot8" file="lib/dot8.mako"/>
${dot8.preamble(a.dtype == "uint8")}
${kernel("dots", a, b, y, items=[y.size])} {
    const int i = get_global_id(0);
    y[i] = dot8(as_uint(vload4(i, a)), as_uint(vload4(i, b)), 7);
}
""",
    # Each work-item works out from memory what the operations should give, and sets a bit for each that does not.
    "faults.cl.mako": """
<%namespace name="subgroups" file="lib/subgroups.mako"/>
${subgroups.preamble(64)}
${kernel("faults", x, y, items=[x.size], local=[64])} {
    const int i = get_global_id(0), lane = subgroup_lane(), size = subgroup_size(), first = i - lane, last = size - 1;
    int sum = 0, top = INT_MIN, bottom = INT_MAX;
    for (int j = first; j < first + size; j++) sum += x[j], top = max(top, x[j]), bottom = min(bottom, x[j]);
    y[i] = (subgroup_add(x[i]) != sum) | (subgroup_max((float)x[i]) != top) << 1 | (subgroup_min(x[i]) != bottom) << 2
        | (subgroup_broadcast(x[i], (uint)last) != x[first + last]) << 3
        | (subgroup_shuffle((float)x[i], (uint)((lane + 1) % size)) != x[first + (lane + 1) % size]) << 4
        | (subgroup_shuffle_xor(x[i], (uint)last) != x[first + (lane ^ last)]) << 5
        | (subgroup_id() * size + lane != get_local_id(0) || subgroup_count() * size != 64) << 6;
}
""",
}
# Stand-ins for vendors' built-ins, written from their documentation. The local compiler's own go out of sight.
HIDDEN = "".join(
    f"#undef {name}\n" for name in ("cl_intel_subgroups", "cl_khr_subgroup_shuffle", "cl_khr_integer_dot_product")
)
PRODUCTS = """
int products(int4 a, int4 b) { const int4 p = a * b; return p.x + p.y + p.z + p.w; }
#define arm_dot(a, b) products(convert_int4(a), convert_int4(b))
#define cl_arm_integer_dot_product_int8 1
"""
ARM_ACCUMULATING = """
#define cl_arm_integer_dot_product_accumulate_int8 1
#define arm_dot_acc(a, b, c) (arm_dot(a, b) + c)
"""
QUALCOMM = """
#define cl_qcom_dot_product8 1
#define qcom_dot8_acc(s, u, c) (arm_dot(as_char4(s), as_uchar4(u)) + c)
"""
VENDORS = [
    ("arm", PRODUCTS),
    ("arm", PRODUCTS + ARM_ACCUMULATING),
    ("qcom", PRODUCTS + QUALCOMM),
    ("khr", ""),
    ("", ""),
]


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    folder = tmp_path_factory.mktemp("primitives")
    for name, text in FILES.items():
        (folder / name).write_text(text)
    return load_registry([folder / "registry.toml"])


def dots(own, dtype):
    return own.problem("Dots", {"a": Tensor((999, 4), dtype), "b": Tensor((999, 4), "int8")})


def faults(own):
    return own.problem("Faults", {"x": Tensor((256,), "int32")})


def check(own, runner, problem, device, prefix=""):
    plan = lower(own, own.kernel(problem.op, "mine"), problem, {}, device)
    plan = replace(plan, programs=tuple(replace(part, source=prefix + part.source) for part in plan.programs))
    workload = prepare(own, Case(problem, "edge", lambda: random_inputs(own, problem)))
    trial = runner.check(Job(plan, Shared(workload), Tolerance()))
    assert trial.passed, trial.message


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_every_spelling_of_the_dot_product_agrees(own, runner, device, dtype):
    check(own, runner, dots(own, dtype), device)
    for spelling, built_ins in VENDORS:
        check(own, runner, dots(own, dtype), replace(device, dot_product=spelling), HIDDEN + built_ins)


def test_sub_group_operations_agree_with_memory(own, runner, device):
    check(own, runner, faults(own), device)
    check(own, runner, faults(own), replace(device, sub_groups=False, sm=0))
    # As on a Mali, which has Khronos's broadcasts and no shuffles.
    bare = replace(device, extensions=("cl_khr_subgroups",), opencl_c=200, sm=0)
    check(own, runner, faults(own), bare, HIDDEN + "#define cl_khr_subgroups 1\n" * device.sub_groups)


@pytest.mark.skipif(not shutil.which("clang-15"), reason="needs clang-15")
@pytest.mark.parametrize("target", ["mali_g610", "adreno_650", "intel_xe_lp", "amd_rdna3"])
def test_source_for_a_target_is_standard_opencl(own, target):
    for problem in (faults(own), dots(own, "uint8")):
        (program,) = lower(own, own.kernel(problem.op, "mine"), problem, {}, profiles()[target]).programs
        command = ["clang-15", "-x", "cl", "-target", "spir64", "-cl-no-stdinc", "-include", "opencl-c.h"]
        command += ["-fsyntax-only", *program.options, "-"]
        result = subprocess.run(command, input=program.source, text=True, capture_output=True, check=False)
        assert result.returncode == 0, result.stderr
