"""`kreg test --all`, on every CPU runtime that is installed."""

import shutil

import pytest

from kreg.runtime.devices import is_pocl


@pytest.mark.parametrize("runtime", ["best", "pocl"])
def test_every_kernel_passes(kreg_cli, registry, cpu_devices, runtime):
    device = cpu_devices[0] if runtime == "best" else next(filter(is_pocl, cpu_devices[1:]), None)
    if device is None:
        pytest.skip("PoCL is not installed beside another runtime")
    # PoCL takes a second a build, so it gets a few edge cases of each kernel.
    fewer = ["--quick", "-k", "edge"] if is_pocl(device) else []
    report = kreg_cli("test", "--all", "--json", "--device", device.platform, *fewer).json
    assert report["uncovered"] == []
    passed = {(row["op"], row["kernel"]) for row in report["results"] if row["status"] == "pass"}
    kernels = [kernel for op in registry.names for kernel in registry.kernels(op)]
    portable = {(kernel.op, kernel.name) for kernel in kernels if "device." not in str(kernel.table.when)}
    assert portable <= passed
    assert {row["origin"] for row in report["results"]} >= ({"edge"} if fewer else {"captured", "derived", "edge"})


@pytest.mark.skipif(not shutil.which("oclgrind"), reason="Oclgrind is not installed")
def test_oclgrind_runs_a_kernel_that_prefetches(kreg_cli):
    rows = kreg_cli("test", "MatMul", "--kernel", "blocked", "--sanitize", "--quick", "-k", "oclgrind", "--json").json[
        "results"
    ]
    assert any(row["config"]["AHEAD"] for row in rows)
    assert {row["status"] for row in rows} == {"pass"}
