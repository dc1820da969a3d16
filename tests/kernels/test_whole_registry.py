"""`kreg test --all`, on every CPU runtime that is installed."""

import shutil

import pytest

from kreg.runtime.devices import is_pocl


def passing(kreg_cli, registry, device, ops, *flags):
    """Tests the ops, and holds every kernel of theirs that suits any device in fp32 to a pass."""
    report = kreg_cli("test", *flags, "--json", "--device", device.platform).json
    assert report["uncovered"] == []
    passed = {(row["op"], row["kernel"]) for row in report["results"] if row["status"] == "pass"}
    kernels = [kernel for op in ops for kernel in registry.kernels(op) if "float" in kernel.table.arithmetic]
    assert {(kernel.op, kernel.name) for kernel in kernels if "device." not in str(kernel.table.when)} <= passed
    return report["results"]


@pytest.fixture
def pocl(cpu_devices):
    return next(filter(is_pocl, cpu_devices[1:]), None) or pytest.skip("PoCL is not installed beside another runtime")


@pytest.mark.parametrize("flags", [["--quick"], pytest.param([], marks=pytest.mark.thorough)], ids=["quick", "default"])
def test_every_kernel_passes(kreg_cli, registry, cpu_devices, flags):
    rows = passing(kreg_cli, registry, cpu_devices[0], registry.names, "--all", *flags)
    assert {row["origin"] for row in rows} >= {"captured", "derived", "edge"}


def test_the_kernels_that_compute_only_in_half_pass(kreg_cli, registry, cpu_devices):
    if not cpu_devices[0].half:
        pytest.skip("the runtime has no half arithmetic")
    kernels = [k for op in registry.names for k in registry.kernels(op) if "float" not in k.table.arithmetic]
    for kernel in kernels:
        flags = ("--kernel", kernel.name, "--precision", "half", "--quick", "-k", "edge", "--json")
        rows = kreg_cli("test", kernel.op, *flags, "--device", cpu_devices[0].platform).json["results"]
        assert "pass" in {row["status"] for row in rows}
    assert kernels


@pytest.mark.devices
def test_every_template_passes_on_pocl(kreg_cli, registry, pocl):
    by_template = {kernel.path: op for op in registry.names for kernel in registry.kernels(op)}
    ops = sorted(set(by_template.values()))
    assert passing(kreg_cli, registry, pocl, ops, *ops, "--quick", "-k", "edge")


@pytest.mark.slow
def test_every_kernel_passes_on_pocl(kreg_cli, registry, pocl):
    assert passing(kreg_cli, registry, pocl, registry.names, "--all", "--quick")


@pytest.mark.skipif(not shutil.which("oclgrind"), reason="Oclgrind is not installed")
def test_oclgrind_runs_a_kernel_that_prefetches(kreg_cli):
    rows = kreg_cli("test", "MatMul", "--kernel", "blocked", "--sanitize", "--quick", "-k", "oclgrind", "--json").json[
        "results"
    ]
    assert any(row["config"]["AHEAD"] for row in rows)
    assert {row["status"] for row in rows} == {"pass"}
