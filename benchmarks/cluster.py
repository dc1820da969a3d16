"""How tuning scales over a cluster, on loopback.

    python benchmarks/cluster.py [--trials N] [--seconds S] [--json]

Scaling: one cold `kreg tune`, on 1 and then 2 real workers. Each has one core, caches and locks of its own, as a
board would. The coordinator and the scheduler run on the same cores, unless the machine has more.

Throughput (simulated): `kreg tune` against 64 workers that run no kernel, and answer at once with a time that the
scaling runs recorded. It shows the most trials a second that one coordinator can propose, generate, send and store.
"""

import argparse
import asyncio
import contextlib
import csv
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from kreg.check.verify import Job
from kreg.cluster.access import ClusterAccess, prepare_dask
from kreg.cluster.service import offering
from kreg.cluster.worker import DeviceWorker
from kreg.core.device import Device
from kreg.core.trial import Trial
from kreg.runtime.devices import pick_device

KREG = [sys.executable, "-m", "kreg"]
SIMULATED = 64


class Replayer:
    """A Runner that runs nothing."""

    slots = 1

    def __init__(self, device: Device, times: Sequence[float]) -> None:
        self.device, self._times = device, times

    def check(self, job: Job) -> Trial:
        return Trial("pass", us=self._times[int(job.plan.key, 16) % len(self._times)], spread=0.0)

    def measure(self, job: Job, best_us: float | None = None) -> Trial:
        return self.check(job)

    def compare(self, jobs: Sequence[Job], seconds: float) -> list[Trial]:
        return [self.check(job) for job in jobs]

    def cancel(self) -> None:
        """No job is ever under way."""

    close = cancel


async def replay(address: str, times: Sequence[float]) -> None:
    prepare_dask()
    device = pick_device()
    async with contextlib.AsyncExitStack() as stack:
        for _ in range(SIMULATED):
            device_worker = DeviceWorker([device], 1, lambda *_: Replayer(device, times))
            worker = await stack.enter_async_context(offering(ClusterAccess(address), device_worker))
        print("joined", file=sys.stderr, flush=True)
        await worker.finished()


@contextlib.contextmanager
def running(command: Sequence[str], ready: str, folder: Path, core: int | None = None) -> Iterator[str]:
    """Gives the line in which the process said that it was ready."""
    folder.mkdir(parents=True)
    log, env = folder / "log", os.environ | {"KREG_HOME": str(folder), "TMPDIR": str(folder)}
    pinned = [] if core is None else ["taskset", "--cpu-list", str(core)]
    with log.open("w") as output, subprocess.Popen([*pinned, *command], stdout=output, stderr=output, env=env) as child:
        try:
            while not (lines := [line for line in log.read_text().splitlines() if ready in line]):
                if child.poll() is not None:
                    raise SystemExit(log.read_text())
                time.sleep(0.1)
            yield lines[0]
        finally:
            child.kill()


def scheduler(stack: contextlib.ExitStack, folder: Path) -> str:
    flags = ["--host", "127.0.0.1", "--port", "0", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    command = [sys.executable, "-m", "distributed.cli.dask_scheduler", *flags]
    return stack.enter_context(running(command, "Scheduler at", folder / "scheduler")).split()[-1]


def kreg(folder: Path, *args: str) -> str:
    env = os.environ | {"KREG_HOME": str(folder / "coordinator")}
    return subprocess.run([*KREG, *args], stdout=subprocess.PIPE, text=True, env=env, check=True).stdout


def tune(folder: Path, address: str, workers: int, *flags: str) -> dict[str, Any]:
    began = time.perf_counter()
    report = json.loads(kreg(folder, "tune", "Conv2D", "--cluster", address, "--json", *flags))
    seconds, trials = time.perf_counter() - began, sum(row["trials"] for row in report["results"])
    return {"device": report["device"], "workers": workers, "trials": trials, "seconds": seconds}


def real(folder: Path, workers: int, trials: int) -> dict[str, Any]:
    cores, platform = sorted(os.sched_getaffinity(0)), pick_device().platform
    with contextlib.ExitStack() as stack:
        address = scheduler(stack, folder)
        for index in range(workers):
            command = [*KREG, "worker", address, "--slots", "1", "--device", platform]
            stack.enter_context(running(command, "joined", folder / str(index), cores[index % len(cores)]))
        return tune(folder, address, workers, "--trials", str(trials)) | {"simulated": False}


def simulated(folder: Path, times: Sequence[str], seconds: float) -> dict[str, Any]:
    with contextlib.ExitStack() as stack:
        address = scheduler(stack, folder)
        stack.enter_context(running([sys.executable, __file__, "--replay", address, *times], "joined", folder / "all"))
        return tune(folder, address, SIMULATED, "--budget", str(seconds)) | {"simulated": True}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=16, help="for each problem, in the scaling runs")
    parser.add_argument("--seconds", type=float, default=30, help="the simulated run's budget")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--replay", nargs="+", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.replay:
        asyncio.run(replay(args.replay[0], [float(text) for text in args.replay[1:]]))
        return
    with tempfile.TemporaryDirectory() as name:
        rows = [real(Path(name, str(workers)), workers, args.trials) for workers in (1, 2)]
        recorded = csv.DictReader(io.StringIO(kreg(Path(name, "2"), "trials")))
        rows.append(simulated(Path(name, "replay"), [row["us"] for row in recorded if row["us"]], args.seconds))
    if args.json:
        print(json.dumps({"runs": rows}, indent=1))
        return
    print(rows[0]["device"], "\nworkers  trials  seconds  trials/s")
    for row in rows:
        figures = f"{row['workers']:7}  {row['trials']:6}  {row['seconds']:7.1f}  {row['trials'] / row['seconds']:8.1f}"
        print(figures + "  (simulated)" * row["simulated"])


if __name__ == "__main__":
    main()
