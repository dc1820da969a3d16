import contextlib
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from kreg.check.runner import LocalRunner
from kreg.cli import cli
from kreg.core.errors import KregError
from kreg.registry import load_registry
from kreg.runtime.devices import fault, list_devices, pick_device


@pytest.fixture(scope="session", autouse=True)
def shared_home(tmp_path_factory):
    """Keeps the tests away from the user's own results."""
    os.environ["KREG_HOME"] = str(tmp_path_factory.mktemp("home"))


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty KREG_HOME."""
    monkeypatch.setenv("KREG_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def test_data():
    if not os.environ.get("KREG_TEST_DATA"):
        pytest.skip("KREG_TEST_DATA does not name the folder of third-party models")
    return Path(os.environ["KREG_TEST_DATA"])


@pytest.fixture(scope="session")
def registry():
    return load_registry()


@pytest.fixture(scope="session")
def device(shared_home):
    return pick_device()


@pytest.fixture(scope="session")
def cpu_devices(shared_home):
    """One for each working CPU runtime."""
    return [device for device in list_devices() if device.kind == "cpu" and not fault(device)]


@pytest.fixture(scope="session")
def runner(device):
    runner = LocalRunner(device, slots=1)
    yield runner
    runner.close()


@pytest.fixture(scope="session")
def ptx_of():
    """Compiles a plan for NVIDIA with clang, which needs no GPU."""
    clang = next(filter(None, map(shutil.which, ["clang", *(f"clang-{version}" for version in range(14, 24))])), None)
    if not clang:
        pytest.skip("needs clang")

    def compile_plan(plan):
        (program,) = plan.programs
        command = [clang, "-xcl", "-Dasm=__asm__", "--target=nvptx64-nvidia-nvcl", "-march=sm_80", "-S", "-o-", "-"]
        done = subprocess.run(command, input=program.source, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return compile_plan


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def kreg_cli(tmp_path):
    """Runs the command line in `tmp_path`, and holds it to an exit status (None: any) and to no traceback."""

    def run(*args, status=0, env=None, cwd=tmp_path):
        command = [sys.executable, "-m", "kreg", *map(str, args)]
        done = subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=os.environ | (env or {}))
        assert "Traceback" not in done.stderr, done.stderr
        assert status in (None, done.returncode), done.stdout[-3000:] + done.stderr[-3000:]
        return Finished(done.returncode, done.stdout, done.stderr)

    return run


@dataclass
class Answer:
    status: int
    out: str
    error: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def kreg(home, runner, monkeypatch):
    """Runs a command in this process and on the shared worker, which is many times cheaper than `kreg_cli`."""
    monkeypatch.setattr("kreg.cli.common.CommonOptions.runner", lambda self: contextlib.nullcontext(runner))
    monkeypatch.setattr("kreg.cli.common.pick_device", lambda text: runner.device)

    def run(*arguments, status=0):
        arguments = [str(argument) for argument in arguments]
        monkeypatch.setattr("sys.argv", ["kreg", *arguments])
        done = CliRunner().invoke(cli, arguments, standalone_mode=False)
        if done.exception and not isinstance(done.exception, KregError | click.ClickException):
            raise done.exception
        answer = Answer(2 if done.exception else done.return_value or 0, done.stdout, str(done.exception or ""))
        assert answer.status == status, answer.out[-2000:] + answer.error
        return answer

    return run
