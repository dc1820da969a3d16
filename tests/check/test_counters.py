"""Counters of a call, and the resources of a launch."""

import contextlib
import shutil
from dataclasses import replace

import pytest

from kreg.cases.fills import random_inputs
from kreg.check.counters import count, events_of_a_call
from kreg.codegen import lower
from kreg.core.errors import KregError
from kreg.core.plan import Launch
from kreg.core.problem import Tensor
from kreg.core.process import Child
from kreg.runtime.offline import architecture, offline_resources
from kreg.runtime.profiles import profiles
from kreg.runtime.resources import Resources, driver_resources, with_nvidia_log
from kreg.runtime.session import Session

TILE = {"BM": 64, "BN": 64, "BK": 8, "TM": 8, "TN": 4, "SPLIT": 1}
TILE_BYTES = 8 * 8 * (64 + 64 + 4)


def product(registry, device, kernel, config, dtype="float32", size=64):
    problem = registry.problem("MatMul", {"a": Tensor((size, size), dtype), "b": Tensor((size, size), dtype, True)})
    return lower(registry, registry.kernel("MatMul", kernel), problem, config, device), random_inputs(registry, problem)


@pytest.mark.skipif(not shutil.which("oclgrind"), reason="needs Oclgrind")
@pytest.mark.parametrize(("dtype", "size"), [("float32", 4), ("float16", 2)])
def test_simulated_counts_are_exact(registry, device, dtype, size):
    plan, inputs = product(registry, device, "plain", {"WG": 64}, dtype, 16)
    counts = count(plan, replace(device, kind="gpu"), inputs)
    assert counts.values["multiply-adds"] == 16**3
    assert counts.values["global bytes loaded"] == 2 * size * 16**3
    assert counts.values["global bytes stored"] == size * 16**2
    assert counts.notes == ["no hardware counters: they are read only for a CPU device on this machine"]
    assert "too large" in count(plan, replace(device, kind="gpu"), inputs, flops=1e12).notes[1]


def test_events_include_the_driver_s_threads(registry, device):
    """Virtual machines have no hardware counters, so the kernel's own clock of each thread stands in."""
    plan, inputs = product(registry, device, "plain", {"WG": 64}, size=256)
    with contextlib.closing(Child()) as child:
        try:
            events = child.call(events_of_a_call, plan, device, inputs, {"nanoseconds": (1, 1)}, limit=60)
        except KregError as error:
            pytest.skip(str(error))
    assert events["nanoseconds"] > 256**3 / 100  # no core does a hundred multiply-adds a nanosecond


def test_the_driver_gives_local_memory(registry, device):
    (used,) = driver_resources(product(registry, device, "tiled", TILE)[0], Session.open(device))
    assert used.entry == "gemm"
    assert used.local_bytes >= TILE_BYTES


def test_nvidia_s_log_gives_registers_and_spills(device):
    log = """ptxas info    : Function properties for gemm_add
ptxas         .     0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
ptxas info    : Used 12 registers, used 0 barriers
ptxas info    : Function properties for gemm
ptxas         .     24 bytes stack frame, 16 bytes spill stores, 20 bytes spill loads
ptxas info    : Used 128 registers, used 1 barriers"""
    launch, known = Launch(0, "gemm", (), (256,), (256,)), Resources("gemm", "the driver", local_bytes=16384)
    used = with_nvidia_log(known, log, launch, replace(device, sm=90))
    assert (used.registers, used.spilled_bytes, used.private_bytes, used.occupancy) == (128, 16, 24, 0.25)


@pytest.mark.skipif(not shutil.which("ocloc"), reason="needs Intel's offline compiler")
def test_ocloc_reports_spills(registry):
    device = profiles()["intel_xe_lp"]
    modest, greedy = (
        offline_resources(product(registry, device, "tiled", config, size=256)[0], architecture(device))[0]
        for config in (TILE, TILE | {"BN": 128, "TM": 16, "TN": 8})
    )
    assert (modest.spilled_bytes, modest.local_bytes) == (0, TILE_BYTES)
    assert greedy.spilled_bytes > 0


def test_a_target_with_no_offline_compiler_says_so():
    with pytest.raises(KregError, match="Intel's and AMD's GPUs only"):
        architecture(profiles()["adreno_650"])
