"""Remakes report.png from real runs, one of a kernel with a planted fault: python docs/images/report.py"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from kreg.capture.models import DEFAULT_PACK
from kreg.runtime.devices import fault, is_pocl, list_devices

OPS = ("Conv2D", "MatMul", "DepthwiseConv2dNative", "MaxPool", "Mean", "Relu", "Softmax", "Transpose")
REGISTRY = """
[kernel.MatMul.mine]
source = "mine.cl"
when = ["not (transpose_a or transpose_b)", "M > 32", "N > 32"]
launch = [{ entry = "mine", args = ["a", "b", "y", "int32(M)", "int32(N)", "int32(K)"], items = ["N", "M"] }]
"""
# The fault: partial tiles, at the right and bottom edges, lose their last term.
SOURCE = """
__kernel void mine(__global const float *a, __global const float *b, __global float *y, int M, int N, int K) {
    const int column = get_global_id(0), row = get_global_id(1);
    const bool partial = column >= N / 28 * 28 || row >= M / 28 * 28;
    float sum = 0;
    for (int k = 0; k < K - partial; k++) sum += a[row * K + k] * b[k * N + column];
    y[row * N + column] = sum;
}
"""


def record_runs(folder: Path) -> None:
    def kreg(*arguments: str) -> None:
        command, environment = [sys.executable, "-m", "kreg", *arguments], os.environ | {"KREG_HOME": str(folder)}
        if subprocess.run(command, cwd=folder, env=environment).returncode > 1:
            sys.exit(f"kreg {' '.join(arguments)} failed")

    (folder / "mine.toml").write_text(REGISTRY)
    (folder / "mine.cl").write_text(SOURCE)
    shutil.copy(DEFAULT_PACK, folder)
    for device in [device for device in list_devices() if not fault(device)][:2]:
        kreg(
            "test",
            *OPS,
            "--quick",
            "--no-fuse",
            "-k",
            "not edge" if is_pocl(device) else "",
            "--device",
            device.platform,
        )
    kreg("test", "MatMul", "--registry", "mine.toml", "--kernel", "mine")
    kreg("tune", "Conv2D", "--shapes", "resnet50", "-k", "x=1x28x28x128,w=3x3", "--trials", "40")
    kreg("bench", "Conv2D", "--shapes", "resnet50", "-k", "x=1x56 or x=1x28")
    kreg("bench", "DepthwiseConv2dNative", "MaxPool", "Softmax", "BiasAdd")
    kreg("run", DEFAULT_PACK.name, "--profile")
    kreg("report", "-o", "report.html")


def photograph(page_file: Path, image: Path) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1400, "height": 900})
        page.goto(page_file.as_uri())
        cut = page.locator("#progress").bounding_box()
        assert cut
        page.screenshot(path=image, full_page=True, clip={"x": 0, "y": 0, "width": 1400, "height": cut["y"] - 1})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        record_runs(Path(scratch))
        photograph(Path(scratch) / "report.html", Path(__file__).with_suffix(".png"))
