"""The commands that need no test or tuning run."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize("command", ["--help", "list"])
def test_quick_commands_load_no_heavy_library(command):
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "kreg", command], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert not imported & {"numpy", "pyopencl", "mako", "loopy", "tensorflow", "rich"}


def test_list_names_each_ops_kernels(kreg_cli):
    kernels = {row["op"]: row["kernels"] for row in kreg_cli("list", "--json").json["ops"]}
    assert {"plain", "blocked", "tiled", "winograd"} <= set(kernels["Conv2D"])
    assert "loopy" in kernels["MatMul"]


def test_a_mistyped_command_op_or_device_is_explained(kreg_cli):
    assert 'did you mean "tune"' in kreg_cli("tuen", status=2).err
    assert 'did you mean "Conv2D"' in kreg_cli("test", "conv2", status=2).err
    assert 'no device matches "abacus"' in kreg_cli("test", "relu", "--device", "abacus", status=2).err


def test_devices_says_what_to_install_when_there_is_none(tmp_path):
    hide = "from kreg.runtime import devices; devices.handles = dict; from kreg.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", hide, "devices"], capture_output=True, text=True)
    assert done.returncode == 2
    assert "pocl-opencl-icd" in done.stderr


def test_show_prints_source_and_launches(kreg_cli):
    shown = kreg_cli("show", "conv2d", "--kernel", "winograd").out
    assert "__kernel void spread_input(" in shown
    assert "// launch pack(w, filters)" in shown


def test_the_cache_is_shown_trimmed_and_cleared(kreg_cli, home):
    def binaries(*args):
        return kreg_cli("cache", *args, "--json").json["caches"][0]["files"]

    kreg_cli("test", "relu", "--quick")
    assert binaries() > 0
    assert kreg_cli("test", "relu", "--quick", "--json").json["compiled"] == 0
    assert binaries("--limit", "100") > 0
    assert binaries("clear") == 0
