"""A real scheduler and real worker processes, all on loopback."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from kreg import KregError
from kreg.capture.models import open_model
from kreg.cases.supply import CaseSupply
from kreg.check.runner import Cancelled
from kreg.check.settings import Checks
from kreg.check.suite import Suite
from kreg.cluster.access import ClusterAccess
from kreg.registry import load_registry
from kreg.runtime.turns import Turns
from kreg.tune.selection import Selector

pytest.importorskip("distributed")

from kreg.cluster.runner import cluster_runners

REGISTRY = """
[kernel.Relu.right]
source = "relu.cl"
tune = { WG = [64], FLOOR = [0] }
launch = [{ entry = "relu", args = ["x", "y", "int32(y.size)"], items = ["y.size"], local = ["WG"] }]
[kernel.Relu.wrong]
like = "Relu.right"
tune = { WG = [64], FLOOR = [1] }
[kernel.Relu.mixed]
like = "Relu.right"
tune = { WG = [64], FLOOR = [1, 0] }
[kernel.Relu.waits]
source = "waits.py:relu"
host = true
"""
RELU = """
__kernel void relu(__global const float *x, __global float *y, int n) {
    const int i = get_global_id(0);
    if (i < n) y[i] = x[i] < FLOOR ? FLOOR : x[i];
}
"""
# Says which worker it is under, then holds its job open for as long as a file exists.
WAITS = """
import os, pathlib, time
def relu(x, y):
    folder = pathlib.Path({folder!r})
    (folder / f"under-{{os.getppid()}}").touch()
    while (folder / "hold").exists():
        time.sleep(0.05)
    y[...] = x.clip(0)
"""


def wait_until(condition, seconds=180):
    give_up = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < give_up
        time.sleep(0.05)
    return found


class Farm:
    def __init__(self, stack, folder, *scheduler_flags):
        self.stack, self.folder, self.logs = stack, folder, 0
        flags = ["--host", "127.0.0.1", "--port", "0", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        file = folder / "scheduler.json"
        self.scheduler, _ = self.start(
            "distributed.cli.dask_scheduler", *flags, "--scheduler-file", file, *scheduler_flags
        )
        self.address = json.loads(
            wait_until(lambda: file.exists() and file.read_text().endswith("}") and file.read_text())
        )["address"]

    def start(self, module, *args):
        self.logs += 1
        log = self.folder / f"{self.logs}.log"
        with log.open("w") as output:
            process = subprocess.Popen([sys.executable, "-m", module, *map(str, args)], stdout=output, stderr=output)
        self.stack.callback(process.wait)
        self.stack.callback(process.kill)
        return process, log

    def workers(self, *flag_lists):
        started = [self.start("kreg", "worker", self.address, "--slots", 1, *flags) for flags in flag_lists]
        for process, log in started:
            wait_until(lambda process=process, log=log: "joined" in log.read_text() or process.poll() is not None)
            assert process.poll() is None, log.read_text()
        return [process for process, _ in started]

    def counts(self, name):
        from distributed import Client

        with Client(self.address, set_as_default=False) as client:
            return list(client.run(lambda dask_worker: getattr(dask_worker.kreg_worker, name)).values())


@pytest.fixture(scope="module")
def farm(tmp_path_factory, cpu_devices):
    """One worker for each CPU runtime."""
    with contextlib.ExitStack() as stack:
        farm = Farm(stack, tmp_path_factory.mktemp("farm"))
        farm.workers(*(["--device", device.platform] for device in cpu_devices))
        yield farm


@pytest.fixture
def files(tmp_path):
    for name, text in {
        "registry.toml": REGISTRY,
        "relu.cl": RELU,
        "waits.py": WAITS.format(folder=str(tmp_path)),
    }.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def suite_on(runner, folder):
    registry = load_registry([folder])
    return Suite(CaseSupply(registry, open_model(None)), runner, Selector(registry, runner.device), Checks())


def test_each_device_model_gets_its_own_verdicts(farm, files, cpu_devices, kreg_cli):
    flags = ("--cluster", farm.address, "--json", "-k", "negative", "--kernel", "[rw][ir]*")
    report = kreg_cli("test", "Relu", *flags, status=1, env={"KREG_DEVICE": ""}).json
    assert {"device", "results", "uncovered"} <= report.keys()
    expected = {(str(d), *pair) for d in cpu_devices for pair in (("right", "pass"), ("wrong", "fail"))}
    assert {
        (row.get("device", report["device"]), row["kernel"], row["status"])
        for row in report["results"]
        if row["status"] != "skip"
    } == expected


def test_each_device_model_gets_its_own_winners(farm, files, cpu_devices, kreg_cli, home):
    (files / "one.csv").write_text("rows,columns\n8,512\n")
    flags = ("Relu", "--kernel", "mixed", "--json", "--shapes", "one.csv")
    rows = kreg_cli("tune", *flags, "--cluster", farm.address, env={"KREG_DEVICE": ""}).json["results"]
    assert [(row["config"]["FLOOR"], row["trials"], len(row["rejected"])) for row in rows] == [(0, 2, 1)] * len(
        cpu_devices
    )
    for device in cpu_devices:
        (row,) = kreg_cli("bench", *flags, "--device", device.platform).json["results"]
        assert row["basis"] == "tuned"


def test_tensors_travel_once_and_outputs_come_back(farm, files, device):
    before = sum(farm.counts("received"))
    for _ in range(2):
        with cluster_runners(ClusterAccess(farm.address), device.platform, 60) as (runner,):
            registry = load_registry([files])
            supply, selector = CaseSupply(registry, open_model(None)), Selector(registry, device)
            suite = Suite(supply, runner, selector, Checks(), lambda test: files / test.kernel.name)
            tests = [suite.collect(["Relu"], name)[0] for name in ("right", "wrong", "right")]
            unseen = {name: -abs(array) - 77 for name, array in tests[0].case.inputs().items()}
            tests = [
                replace(test, case=replace(tests[0].case, inputs=unseen.copy, captured_outputs=None)) for test in tests
            ]
            assert [result.trial.status for result in suite.run(tests)] == ["pass", "fail", "pass"]
    assert sum(farm.counts("received")) == before + 1
    assert (files / "wrong/y.npy").is_file()


def test_a_cancelled_job_leaves_the_runner_usable(farm, files, device):
    (files / "hold").touch()
    with cluster_runners(ClusterAccess(farm.address), device.platform, 600) as (runner,), ThreadPoolExecutor() as pool:
        suite = suite_on(runner, files)
        waiting = pool.submit(list, suite.run(suite.collect(["Relu"], "waits")[:1]))
        wait_until(lambda: list(files.glob("under-*")))
        runner.cancel()
        with pytest.raises(Cancelled):
            waiting.result()
        assert [result.trial.status for result in suite.run(suite.collect(["Relu"], "right")[:1])] == ["pass"]


def test_killing_a_worker_changes_no_verdict(files, device, runner):
    (files / "hold").touch()
    with contextlib.ExitStack() as stack, ThreadPoolExecutor() as pool:
        stack.callback((files / "hold").unlink, missing_ok=True)
        farm = Farm(stack, files)
        workers = farm.workers(*[["--device", device.platform]] * 2)
        (remote,) = stack.enter_context(cluster_runners(ClusterAccess(farm.address), None, 600, patience=1))
        assert remote.slots == 2
        suite = suite_on(remote, files)
        tests = [test for name in ("right", "waits", "wrong") for test in suite.collect(["Relu"], name)[:2]]
        running = pool.submit(list, suite.run(tests))
        marker = wait_until(lambda: next(files.glob("under-*"), None))
        next(worker for worker in workers if marker.name == f"under-{worker.pid}").kill()
        (files / "hold").unlink()
        trials = [result.trial for result in running.result()]
        assert [trial.status for trial in trials] == [r.trial.status for r in suite_on(runner, files).run(tests)]
        assert [trial.status for trial in trials[:5]] == ["pass"] * 4 + ["fail"]

        for worker in workers:
            worker.kill()
            worker.wait()
        with pytest.raises(KregError, match="no worker has offered"):
            list(suite.run(tests[:1]))
        farm.scheduler.kill()

        def refusal():
            with pytest.raises(KregError) as raised:
                list(suite.run(tests[:1]))
            return str(raised.value)

        wait_until(lambda: "scheduler went away" in refusal())


def test_a_local_cluster_needs_no_set_up(files, device, kreg_cli):
    flags = ("--kernel", "right", "-k", "negative", "--device", device.platform, "--json")
    report = kreg_cli("test", "Relu", "--cluster", "local", *flags).json
    assert report["device"] == str(device)
    assert {row["status"] for row in report["results"]} == {"pass"}


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificates")
def test_tls_admits_only_the_clusters_own_certificate(files, device):
    def certificate(name):
        cert, key = str(files / f"{name}.pem"), str(files / f"{name}.key")
        request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}"]
        subprocess.run([*request, "-out", cert, "-keyout", key], check=True, capture_output=True)
        return cert, cert, key

    ours, theirs = certificate("ours"), certificate("theirs")
    flags = [word for pair in zip(("--tls-ca-file", "--tls-cert", "--tls-key"), ours, strict=True) for word in pair]
    with contextlib.ExitStack() as stack:
        farm = Farm(stack, files, *flags)
        assert farm.address.startswith("tls://127.0.0.1")
        farm.workers(["--device", device.platform, *flags])
        with cluster_runners(ClusterAccess(farm.address, *ours), None, 60) as (runner,):
            suite = suite_on(runner, files)
            assert [result.trial.status for result in suite.run(suite.collect(["Relu"], "right")[:1])] == ["pass"]
        for access, message in (
            (ClusterAccess(farm.address, *theirs), "handshake"),
            (ClusterAccess(farm.address), "needs --tls"),
        ):
            with pytest.raises(KregError, match=message), cluster_runners(access, None, 60):
                pass


# These only parse addresses: nothing is contacted.
@pytest.mark.parametrize(
    "text", ["farm.invalid:8786", "tcp://192.0.2.1", "0.0.0.0:1", "127.0.0.1.invalid", "[2001:db8::1]"]
)
def test_beyond_loopback_needs_tls_or_an_opt_out(text):
    with pytest.raises(KregError, match="beyond loopback"):
        ClusterAccess(text).endpoint()
    assert ClusterAccess(text, insecure=True).address().startswith("tcp://")
    assert ClusterAccess(text.removeprefix("tcp://"), "ca", "cert", "key").address().startswith("tls://")


def test_addresses_are_read_or_refused():
    spellings = {"localhost": "tcp://localhost:8786", "[::1]:9": "tcp://[::1]:9", "127.0.0.1:9": "tcp://127.0.0.1:9"}
    assert {text: ClusterAccess(text).address() for text in spellings} == spellings
    for text in ("", "http://localhost", "localhost:port", "localhost:99999", "localhost:1/path", "a@localhost"):
        with pytest.raises(KregError, match="not a scheduler's address"):
            ClusterAccess(text).address()


def test_a_measurement_has_the_device_to_itself(device, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", os.fspath(tmp_path))
    inside, seen, lock = [], [], threading.Lock()

    def take(kind):
        with getattr(Turns(device), kind)():
            with lock:
                inside.append(kind)
                seen.append(list(inside))
            time.sleep(0.002)
            with lock:
                inside.remove(kind)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(take, ["shared", "shared", "alone"] * 30))
    assert [together for together in seen if "alone" in together] == [["alone"]] * 30
