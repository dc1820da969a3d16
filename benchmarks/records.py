"""What recording adds to a warm test run, and how quick the report is with many trials. Needs chromium."""

import argparse
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from playwright.sync_api import sync_playwright

from kreg.cases.tables import read_table, table_cases
from kreg.core.files import state_dir
from kreg.registry import load_registry
from kreg.report.page import render
from kreg.runtime.devices import pick_device
from kreg.store.records import Record, Records, Run
from kreg.tune.selection import Selector


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def recording_cost(ops: list[str], rounds: int) -> None:
    def test(*flags: str) -> float:
        command = [sys.executable, "-m", "kreg", "test", *ops, *flags]
        return seconds(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))

    test()
    pairs = [(test(), test("--no-record")) for _ in range(rounds)]
    recorded, unrecorded = (statistics.median(times) for times in zip(*pairs, strict=True))
    store = Records()
    results = len(store.records(store.run("last")))
    size = sum(path.stat().st_size for path in state_dir().glob("results.sqlite*"))
    print(f"warm test of {results:,} results: {recorded:.2f} s recorded, {unrecorded:.2f} s not (median of {rounds})")
    print(f"database after {rounds + 1} recorded runs: {size / 1e6:.1f} MB")


def made_up_trials(store: Records, count: int) -> None:
    """Times are random. Each trial has a source of its own: a real convolution's, with its number in a comment."""
    registry, device, rng = load_registry(), pick_device(), random.Random(0)
    cases = table_cases(registry, registry.op("Conv2D"), read_table("resnet50"))
    run = Run("tune", ["conv2d"], {}, ".", device, {}, time.time(), exit=0)
    store.begin(run)
    for index, case in enumerate(cases):
        choice = Selector(registry, device).choose(case.problem)
        records, plans = [], []
        for number in range(index * count // len(cases), (index + 1) * count // len(cases)):
            programs = tuple(replace(own, source=f"// {number}\n{own.source}") for own in choice.plan.programs)
            plans.append(replace(choice.plan, programs=programs))
            config = {name: rng.choice(values) for name, values in choice.kernel.tunables.items()}
            about = {"config": config, "us": rng.lognormvariate(7, 0.5), "plan": plans[-1].key, "number": number + 1}
            records.append(Record("trial", "Conv2D", choice.kernel.name, case.name, "pass", run=run.id, **about))
        store.append(run, records, plans)


def report_speed(count: int) -> None:
    store, path = Records(), state_dir() / "report.html"
    made_up_trials(store, count)
    writing = seconds(lambda: path.write_bytes(render(store, store.runs(), lambda device: None)))
    print(f"report of {count:,} made-up trials: {path.stat().st_size / 1e6:.1f} MB, written in {writing:.1f} s")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        steps = {
            "open": lambda: page.goto(path.as_uri()),
            "sort by time": lambda: page.click("#results th >> text=Time"),
            "filter": lambda: page.fill("#results input", "56x56"),
            "show a source": lambda: (page.click("#results tbody tr"), page.wait_for_selector("#detail pre")),
        }
        for name, step in steps.items():
            print(f"  {name}: {seconds(step):.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", help="default: all")
    parser.add_argument("--rounds", type=int, default=3, help="of testing; 0 leaves that part out")
    parser.add_argument("--trials", type=int, default=100_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.rounds:
            os.environ["KREG_HOME"] = str(Path(scratch) / "tests")
            recording_cost(arguments.ops or ["--all"], arguments.rounds)
        os.environ["KREG_HOME"] = str(Path(scratch) / "trials")
        report_speed(arguments.trials)
