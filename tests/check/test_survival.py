import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest


def marked(home):
    """The processes that have this KREG_HOME."""
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            found += [int(path.parent.name)] * (f"KREG_HOME={home}\0".encode() in path.read_bytes())
    return [pid for pid in found if pid != os.getpid()]


def wait_until(condition):
    end = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.1)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_no_worker_outlives_the_command(home, faults, cpu_devices, how):
    options = ["--registry", faults / "registry.toml", "--device", cpu_devices[0].platform, "--timeout", "600"]
    command = subprocess.Popen(
        [sys.executable, "-m", "kreg", "test", "Relu", "--kernel", "bad_hangs", "--quick", *options]
    )
    try:
        wait_until(lambda: (home / "results.sqlite").exists() and len(marked(home)) > 1)
        time.sleep(1)
        command.send_signal(how)
        assert command.wait() in (130, -signal.SIGKILL)
        wait_until(lambda: not marked(home))
    finally:
        command.kill()


def test_damaged_binaries_and_results_change_no_verdict(kreg_cli, home):
    words = ("test", "Relu", "--kernel", "plain", "--quick", "--json")
    cold = kreg_cli(*words).json
    assert kreg_cli(*words).json["compiled"] == 0
    for path in filter(Path.is_file, home.rglob("*")):
        data = path.read_bytes()
        path.write_bytes(data[: len(data) // 2])
    again = kreg_cli(*words).json
    assert again["compiled"] > 0
    assert [(row["case"], row["status"]) for row in again["results"]] == [(r["case"], "pass") for r in cold["results"]]
