"""kreg works outside its checkout and without TensorFlow, however it was installed."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGED = ["kreg", "templates", "registry.toml", "pyproject.toml", "README.md"]


def git_url(folder):
    folder.mkdir()
    for name in PACKAGED:
        copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
        copy(ROOT / name, folder / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Test"]):
        subprocess.run(["git", *command], cwd=folder, check=True)
    return f"git+{folder.as_uri()}"


def wheel(folder):
    subprocess.run([sys.executable, "-m", "build", "-n", "-w", "-o", folder, ROOT], check=True, capture_output=True)
    return next(folder.glob("*.whl"))


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_tests_and_tunes(source, tmp_path):
    site = tmp_path / "site"
    install = ["install", "-q", "--no-deps", "--no-index", "--no-build-isolation", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", *install, source(tmp_path / "source")], check=True)
    (site / "tensorflow.py").write_text("raise ImportError('TensorFlow must not be needed')")

    def run(*args):
        command = [sys.executable, *args]
        return subprocess.check_output(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}, text=True)

    assert run("-c", "import kreg.core.files as files; print(files.TEMPLATES)").startswith(str(site))
    tested = json.loads(run("-m", "kreg", "test", "conv2d", "softmax", "--kernel", "plain", "--quick", "--json"))
    assert "captured" in {row["origin"] for row in tested["results"] if row["status"] == "pass"}
    tuned = json.loads(run("-m", "kreg", "tune", "conv2d", "--trials", "1", "--json"))
    assert all(row["best_us"] > 0 for row in tuned["results"])
