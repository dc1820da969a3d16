"""Device descriptions, shipped profiles, and plans held to their limits."""

import math
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from kreg.cases.edge import Edges
from kreg.check.suite import ruled_out
from kreg.core.errors import DoesNotFit, KregError
from kreg.core.plan import Buffer, Launch, Plan, Program, Scalar
from kreg.runtime import devices
from kreg.runtime.description import device_from
from kreg.runtime.devices import standing_in_for
from kreg.runtime.drivers import handles
from kreg.runtime.executable import BreaksTarget, Executable, require_fit
from kreg.runtime.fit import misfit
from kreg.runtime.guards import Guards
from kreg.runtime.profiles import profiles, read_target
from kreg.runtime.session import Session


def plan_of(body="y[0] = 1;", head="", local=(1,), extra=()):
    parameters = "".join(f", int a{index}" for index, _ in enumerate(extra))
    source = f"{head}\n__kernel void k(__global float *y{parameters}) {{ {body} }}"
    launch = Launch(0, "k", ("y", *extra), local, local)
    return Plan((Program(source),), (Buffer("y", "output", "float32", 4),), (launch,))


def test_a_description_agrees_with_pyopencl(device):
    handle = handles()[device]
    assert device.max_work_items == tuple(handle.max_work_item_sizes)
    assert device.constant_memory == handle.max_constant_buffer_size
    assert device.max_argument_bytes == handle.max_parameter_size
    assert device.alignment * 8 == handle.mem_base_addr_align
    assert (device.images, device.max_image_width) == (bool(handle.image_support), handle.image2d_max_width)
    assert device.half == ("cl_khr_fp16" in handle.extensions)


def test_fields_are_worked_out_from_a_driver_s_answers():
    sizes = dict.fromkeys(("compute_units", "max_work_group", "local_memory", "global_memory", "max_buffer"), 8)
    answers = sizes | {"name": " Mali-G52  (Panfrost)", "platform": "rusticl", "kind": "gpu", "vendor": "Mesa"}
    mali = device_from(answers | {"profile": "EMBEDDED_PROFILE", "c_version": "OpenCL C 1.2", "c_versions": [3 << 22]})
    assert (mali.name, mali.family, mali.opencl_c, mali.int64) == ("Mali-G52 (Panfrost)", "mali", 300, False)
    board = device_from(answers | {"kind": "cpu", "arch": "neon", "extensions": "cl_khr_fp16 cl_qcom_dot_product8"})
    assert (board.family, board.vector_width, board.half, board.dot_product) == ("", 4, True, "qcom")


def test_a_missing_figure_is_the_specification_s_least():
    assert len(profiles()) == 16
    assert (read_target("adreno_750").max_work_group, read_target("adreno_750").local_memory) == (1, 32768)
    assert (read_target("powervr_ge8320").constant_memory, read_target("powervr_ge8320").int64) == (1024, False)
    with pytest.raises(KregError, match='did you mean "adreno_650"'):
        read_target("adreno650")


@pytest.mark.parametrize(
    ("target", "plan", "cause"),
    [
        ("raspberry_pi3_vc4cl", plan_of(local=(16,)), "allows 12 items"),
        ("mali_g71", plan_of(local=(384,)), "along its dimensions"),
        ("raspberry_pi3_vc4cl", plan_of("y[0] = (long)y[1];"), "64-bit integers (long)"),
        ("apple_m1", plan_of("half4 h = 0;"), "half arithmetic"),
        ("apple_m1", plan_of("y[0] = sub_group_reduce_add(1);"), "sub-groups"),
        ("adreno_650", plan_of(head="__constant int t[16385] = {0};"), "65,540 bytes of constants"),
        ("powervr_ge8320", plan_of(extra=[Scalar("int32", 0)] * 63), "64 arguments in 260 bytes"),
    ],
)
def test_each_limit_is_held(target, plan, cause):
    assert cause in str(misfit(plan, read_target(target)))


def test_comments_conditions_and_names_break_no_limit():
    head = "// long\n#ifdef cl_khr_fp16\n#if 1\n#endif\nhalf4 h;\n#endif\n"
    assert misfit(plan_of("int along, long_side = vload_half(0, y);", head), read_target("raspberry_pi3_vc4cl")) is None


def test_a_stand_in_holds_local_memory_to_the_target_and_keeps_its_results_apart(device):
    small = standing_in_for(read_target("powervr_ge8320"))
    assert len({small.key, small.model_key, device.key}) == 3
    with pytest.raises(BreaksTarget, match="local memory; the device has 4096"):
        Executable(Session.open(small), plan_of("volatile __local float t[2048]; t[(int)y[1]] = 1; y[0] = t[7];"))


def test_what_only_the_stand_in_lacks_is_no_failure(device):
    target = replace(read_target("adreno_650"), stand_in=replace(device, half=False, sm=0))
    with pytest.raises(DoesNotFit, match="the stand-in cannot run it") as raised:
        require_fit(plan_of("half4 h = 0;"), target)
    assert not isinstance(raised.value, BreaksTarget)


def test_the_command_line_fails_a_kernel_that_breaks_the_target(kreg_cli, tmp_path):
    (tmp_path / "k.cl").write_text(
        "__kernel void k(__global const float *x, __global float *y, int n) {"
        " const long i = get_global_id(0); if (i < n) y[i] = fmax(x[i], 0.0f); }"
    )
    (tmp_path / "registry.toml").write_text(
        '[kernel.Relu.wide]\nsource = "k.cl"\n'
        'launch = [{ entry = "k", args = ["x", "y", "int32(y.size)"], items = ["y.size"] }]\n'
    )
    request = ("Relu", "--kernel", "wide", "--quick", "--no-fuse", "--target", "powervr_ge8320")
    assert "64-bit integers (long)" in kreg_cli("test", *request, status=1).out


def test_a_kernel_with_no_configuration_for_a_device_is_skipped_at_once(registry):
    tiled = registry.kernel("Conv2D", "tiled")
    assert "does not fit this device" in ruled_out(tiled, read_target("raspberry_pi3_vc4cl"), "fp32")
    assert ruled_out(tiled, read_target("mali_g71"), "fp32") is None


def test_a_slow_gpu_gets_smaller_cases(device, registry, monkeypatch):
    gpu = replace(read_target("mali_g610"), stand_in=device)
    monkeypatch.setattr(devices, "_SLOW_RATE", math.inf)
    assert devices._run_probe(gpu) > 0 == devices._run_probe(replace(gpu, kind="cpu"))
    edges = Edges(registry, registry.kernel("MatMul", "plain"), replace(gpu, most_work=4096), level="quick")
    assert 0 < max(point.work for point in edges.points) <= 4096


def test_rusticl_s_switch_is_mentioned_where_mesa_is_installed(tmp_path, monkeypatch):
    (vendors := tmp_path / "vendors").mkdir()
    monkeypatch.setenv("OCL_ICD_VENDORS", str(vendors))
    assert "RUSTICL_ENABLE" not in devices.install_advice()
    (vendors / "rusticl.icd").touch()
    assert "RUSTICL_ENABLE" in devices.install_advice()


def test_a_kernel_s_own_work_group_limit_is_asked_for(device, monkeypatch):
    monkeypatch.setattr("kreg.runtime.session.work_group_limit", lambda kernel, handle: 64)
    with pytest.raises(DoesNotFit) as raised:
        Executable(Session.open(device), plan_of(local=(128,)))
    assert raised.value.work_group_limit == 64
    # NVIDIA's figure is too low.
    Executable(Session(Session.open(device).queue, replace(device, sm=90)), plan_of(local=(128,)))


def test_the_stain_shrinks_until_it_fits(device, monkeypatch):
    session = Session.open(replace(read_target("apple_m1"), stand_in=device))
    real = session.demands
    monkeypatch.setattr(session, "demands", lambda kernel: (2 * real(kernel)[0], real(kernel)[1]))
    guards = Guards(session)
    guards.stain_local_memory(0x7FC0)
    assert "-DWORDS=3968" in guards._stain.plan.programs[0].options


def test_images_and_image_views_carry_their_contents(device):
    source = """__kernel void k(read_only image2d_t a, read_only image1d_buffer_t b, write_only image2d_t y) {
        const int2 at = (int2)(get_global_id(0), get_global_id(1));
        write_imagef(y, at, read_imagef(a, at) + read_imagef(b, at.y * 3 + at.x));
    }"""
    specs = [Buffer(name, "input", "float32", 24, () if name == "b" else (3, 2)) for name in "aby"]
    launch = Launch(0, "k", ("a", "b", "y"), (3, 2), None, as_images=(1,))
    session, values = Session.open(device), np.arange(24, dtype="f")
    executable = Executable(session, Plan((Program(source),), tuple(specs), (launch,)))
    executable.bind("b", session.allocate(96))
    session.upload(executable.buffers["a"], values)
    session.upload(executable.buffers["b"], values * 10)
    executable.enqueue()
    np.testing.assert_array_equal(session.download(executable.buffers["y"], "float32", (24,)), values * 11)


def test_one_driver_may_be_named_by_its_icd_file(monkeypatch):
    if not (file := Path("/etc/OpenCL/vendors/pocl.icd")).is_file():
        pytest.skip("needs PoCL")
    monkeypatch.setenv("OCL_ICD_VENDORS", str(file))
    code = "from kreg.runtime.drivers import handles; print(*handles())"
    assert "Portable Computing" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
