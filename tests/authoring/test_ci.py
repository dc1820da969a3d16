"""The pytest plugin, and JUnit files."""

import os
import subprocess
import sys
from xml.etree import ElementTree

from kreg.report.junit import write_junit

KERNELS = """
[kernel.Relu.right]
source = "relu.cl"
options = ["-DFLOOR=0"]
launch = [{ entry = "relu", args = ["x", "y"], items = ["y.size"] }]
[kernel.Relu.wrong]
like = "Relu.right"
options = ["-DFLOOR=9"]
"""
RELU = """
__kernel void relu(__global const float *x, __global float *y) {
    y[get_global_id(0)] = x[get_global_id(0)] < FLOOR ? FLOOR : x[get_global_id(0)];
}
"""


def run_pytest(folder, *args):
    command = [sys.executable, "-m", "pytest", "-p", "kreg.pytest_plugin", "-q", *args]
    env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.run(command, capture_output=True, text=True, cwd=folder, env=env)


def test_pytest_runs_a_registrys_own_tests(own, tmp_path):
    own(KERNELS, {"relu.cl": RELU, "pytest.ini": "[pytest]\nkreg_registries = registry.toml"})
    run_pytest(tmp_path, "-k", "negative", "--junit-xml", "out.xml")
    outcomes = {
        (case.get("name").partition("[")[0], case.find("failure") is None)
        for case in ElementTree.parse(tmp_path / "out.xml").iter("testcase")
    }
    assert outcomes == {("Relu.right", True), ("Relu.wrong", False)}


def test_pytest_reports_a_broken_registry(tmp_path):
    (tmp_path / "mine.toml").write_text("[kernel.Rleu.mine]")
    assert 'did you mean "Relu"' in run_pytest(tmp_path, "mine.toml").stdout


def test_the_plugin_loads_nothing_when_it_is_not_used(own, tmp_path):
    probe = "import sys\ndef test(): assert not {'numpy', 'kreg.registry', 'kreg.authoring'} & sys.modules.keys()"
    own("schema = 1", {"test_other.py": probe})
    assert "1 passed" in run_pytest(tmp_path).stdout


def test_junit_counts_outcomes_and_survives_any_text(tmp_path):
    row = {"op": "Relu", "kernel": "mine", "case": "x=<1>", "message": "\x1b[31m]]>&\nmore", "reproduce": "kreg test"}
    rows = [row | {"status": status} for status in ("pass", "fail", "crash", "timeout", "build-error", "skip")]
    write_junit(tmp_path / "new/out.xml", [*rows, rows[0] | {"device": "other"}], "first")
    root = ElementTree.parse(tmp_path / "new/out.xml").getroot()
    assert root.attrib == {"name": "kreg", "tests": "7", "failures": "1", "errors": "3"}
    assert [(suite.get("name"), suite.get("skipped")) for suite in root] == [("first", "1"), ("other", "0")]
    assert root.find(".//failure").text.endswith("]]>&\nmore\nreproduce: kreg test")
