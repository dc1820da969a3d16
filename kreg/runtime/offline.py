"""Registers, spills and occupancy from a vendor's compiler, for a GPU that need not be here."""

import math
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from kreg.core.device import Device
from kreg.core.errors import BuildError, KregError
from kreg.core.plan import Launch, Plan, Program
from kreg.runtime.resources import Resources

_LIMIT = 300  # seconds for a compilation
_AMD_STAND_IN = "gfx1030"  # for a GPU that is newer than the installed device libraries
_INTEL_THREADS = {"tgllp": 112, "dg2": 128}  # in a core, which has 128 KB of local memory


def architecture(device: Device) -> str:
    """What the vendor's compiler calls the device."""
    if device.family == "intel":
        return "dg2" if "arc" in device.name.lower() else "tgllp"
    if device.family == "amd":
        return match[0] if (match := re.match(r"gfx\w+", device.name)) else "gfx1100"
    raise KregError(f"kreg knows offline compilers for Intel's and AMD's GPUs only; for {device.name}, use --device")


def offline_resources(plan: Plan, arch: str) -> list[Resources]:
    """One for each launch. `arch` is tgllp, dg2 or gfxNNNN."""
    compile_one = _with_clang if arch.startswith("gfx") else _with_ocloc
    found = []
    for index, program in enumerate(plan.programs):
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "kernel.cl")
            source.write_text(program.source, encoding="utf-8")
            found += compile_one(source, program, [call for call in plan.launches if call.program == index], arch)
    return found


def _run(command: list[str], source: Path) -> str:
    try:
        done = subprocess.run(command, cwd=source.parent, capture_output=True, text=True, timeout=_LIMIT, check=False)
    except subprocess.TimeoutExpired:
        raise BuildError(f"{command[0]} did not finish within {_LIMIT} s") from None
    if done.returncode:
        raise BuildError(f"{command[0]} failed: {(done.stdout + done.stderr).strip()[-2000:]}")
    return done.stdout + done.stderr


def _figure(label: str, text: str) -> int:
    return int(match[1]) if (match := re.search(rf"{re.escape(label)}: +(\d+)", text)) else 0


def _with_ocloc(source: Path, program: Program, launches: list[Launch], arch: str) -> list[Resources]:
    if not (ocloc := shutil.which("ocloc")):
        raise KregError(
            "Intel's offline compiler is not on the path: install ocloc (`apt-get install intel-opencl-icd`)"
        )
    options = ["-options", " ".join(program.options)] if program.options else []
    log = _run([ocloc, "compile", "-file", source.name, "-device", arch, "--format", "zebin", *options], source)
    # The binary describes its kernels in a section of YAML text.
    text = next(source.parent.glob("*.bin")).read_bytes().decode("latin-1").partition("kernels_misc_info")[0]
    sections = dict(re.findall(r"- name: +(\w+)\n(.*?)(?=\n  - name:|\Z)", text, re.DOTALL))
    spills = dict(re.findall(r"kernel (\w+) +compiled .* spilled around (\d+)", log))
    found = []
    for launch in launches:
        about = sections.get(launch.entry, "")
        lanes, local, most = _figure("simd_size", about) or 1, _figure("slm_size", about), _INTEL_THREADS[arch]
        threads = math.ceil(math.prod(launch.local or (lanes,)) / lanes)
        groups = min(most // threads, (128 << 10) >> (local - 1).bit_length() if local else most)
        registers = _figure("grf_count", about) * 8 // lanes  # a register has 32 bytes, which the lanes share
        spilled = int(spills.get(launch.entry, 0)) * 32 // lanes
        found.append(
            Resources(launch.entry, f"ocloc for {arch}", registers, spilled, local, groups * threads / most, lanes)
        )
    return found


def _with_clang(source: Path, program: Program, launches: list[Launch], arch: str) -> list[Resources]:
    names = [*(f"clang-{version}" for version in range(30, 14, -1)), "clang"]
    if not (clang := next(filter(None, map(shutil.which, names)), None)):
        raise KregError("clang 15 or later is not on the path: `apt-get install clang-15 rocm-device-libs`")
    folder = os.environ.get("HIP_DEVICE_LIB_PATH") or next(Path("/usr/lib").glob("*/amdgcn/bitcode"), None)
    libraries = [f"--rocm-device-lib-path={folder}"] if folder else []
    if folder and not Path(folder, f"oclc_isa_version_{arch.removeprefix('gfx')}.bc").exists():
        arch = _AMD_STAND_IN
    command = [clang, "-x", "cl", "-cl-std=CL1.2", "-target", "amdgcn-amd-amdhsa", f"-mcpu={arch}", "-O3", *libraries]
    log = _run([*command, "-Rpass-analysis=kernel-resource-usage", *program.options, "-S", source.name], source)
    sections = dict(re.findall(r"Function Name: (\w+)(.*?)(?=Function Name|\Z)", log, re.DOTALL))
    lanes, most_waves = (64, 10) if arch.startswith("gfx9") else (32, 20 if arch.startswith("gfx101") else 16)
    found = []
    for launch in launches:
        about = sections.get(launch.entry, "")
        figures = (_figure(" VGPRs", about), 4 * _figure("VGPRs Spill", about), _figure("[bytes/block]", about))
        occupancy = _figure("[waves/SIMD]", about) / most_waves
        found.append(
            Resources(launch.entry, f"clang for {arch}", *figures, occupancy, lanes, _figure("[bytes/lane]", about))
        )
    return found
