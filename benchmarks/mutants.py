"""Plants one small fault at a time in the built-in kernels' rendered source, and counts how many kreg catches.

    python benchmarks/mutants.py [--mutants 220] [--only TEXT...] [--log FILE]

A mutant is one edit to one line, made in every test's source that has that line. It faces the kernel's default edge
cases, then `--strict`, then `--sanitize`. One that passes them all is run beside the original on the problems of
other seeds: if any output bit differs there, or a check fails, it changes behaviour and counts as missed.
"""

import argparse
import contextlib
import itertools
import json
import random
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from kreg.cases.edge import Edges
from kreg.check.runner import LocalRunner
from kreg.check.sanitize import Sanitizer
from kreg.check.suite import Test, Tester, ruled_out
from kreg.codegen import lower
from kreg.core.plan import Plan
from kreg.registry import Kernel, load_registry
from kreg.runtime.devices import pick_device, standing_in_for
from kreg.runtime.profiles import read_target
from kreg.tune.selection import Selector

NAME = r"[A-Za-z_]\w*"
# Each kind of fault: (pattern, replacement) pairs.
EDITS = {
    "bound off by one": [(r" < (?=[^?]*$)", " <= "), (r" >= (?=[^?]*$)", " > "), (r"(?<=for \(int \w = )0;", "1;")],
    "swapped index": [
        (rf"\b({NAME}) \* (\d+) \+ ({NAME})\b(?![(\[])", r"\3 * \2 + \1"),
        (r"(?<=\w) / (?=\d+\b(?!\.))", " % "),
        (r"(?<=\w) % (?=\d)", " / "),
    ],
    "dropped barrier": [(r"\bbarrier\([^)]*\);", ";")],
    "dropped term": [(rf" \+ {NAME}(?: \* \d+)?(?=[\]),;])", ""), (r"(?<!for )(?<=\w) \+= (?=[^)]*;$)", " = ")],
    "dropped guard": [(r"^\s*if \(.*\) (?:return|continue);", ";"), (r" && [^&|()?]+(?=\) | &&| \?)", "")],
}
OTHER_SEEDS = (1, 2)


def precision_of(kernel: Kernel) -> str:
    """One that computes only in half is tested so."""
    return "fp32" if "float" in kernel.table.arithmetic else kernel.table.arithmetic[-1]


def outline(line: str) -> str:
    """A line without its numbers, which differ from one problem to the next."""
    return re.sub(r"\b\d+\b", "#", line.strip())


@dataclass(frozen=True)
class Mutant:
    kernel: Kernel
    kind: str
    line: str
    pattern: str
    replacement: str

    def edit(self, line: str) -> str:
        return re.sub(self.pattern, self.replacement, line, count=1)

    def applied(self, plan: Plan) -> Plan:
        programs = []
        for program in plan.programs:
            lines = program.source.splitlines()
            if places := [index for index, line in enumerate(lines) if outline(line) == outline(self.line)]:
                lines[places[0]] = self.edit(lines[places[0]])
            changed = lines != program.source.splitlines()
            programs.append(replace(program, source="\n".join(lines)) if changed else program)
        return replace(plan, programs=tuple(programs))

    def __str__(self) -> str:
        return f"{self.kernel}: {self.line.strip()}  ->  {self.edit(self.line).strip()}"


class Bench:
    def __init__(self, runner: LocalRunner, sanitizer: Sanitizer) -> None:
        self.registry, self.device = load_registry(), runner.device
        selector = Selector(self.registry, self.device)
        self._folders: dict[int, Path] = {}
        save_to: Callable[[Test], Path | None] = lambda test: self._folders.get(id(test))  # noqa: E731
        self.tester = Tester(self.registry, runner, selector, sanitizer=sanitizer, save_to=save_to)

    def tests(self, kernel: Kernel, level: str = "default", seed: int = 0, strict: bool = False) -> Iterator[Test]:
        edges = Edges(self.registry, kernel, self.device, precision_of(kernel), seed=seed, level=level)
        for case, config in edges.cases(strict):
            plan = lower(self.registry, kernel, case.problem, config, self.device)
            yield Test(kernel.op, kernel, case, config, plan=plan, sanitize=level == "small")

    def mutants(self, count: int, only: list[str]) -> list[Mutant]:
        """Spread evenly over the template files and the kinds of fault."""
        rng, by_file = random.Random(0), {}
        for op in self.registry.names:
            for kernel in self.registry.kernels(op):
                wanted = kernel.kind == "mako" and any(text in kernel.path.as_posix() for text in only)
                if wanted and not ruled_out(kernel, self.device, precision_of(kernel)):
                    by_file.setdefault(kernel.path, []).append(kernel)
        pools = [self._candidates(rng.choice(kernels), rng) for kernels in by_file.values()]
        rng.shuffle(pools)
        return [pool[turn] for turn in range(count) for pool in pools if turn < len(pool)]

    def _candidates(self, kernel: Kernel, rng: random.Random) -> list[Mutant]:
        sources = [program.source for test in itertools.islice(self.tests(kernel), 1) for program in test.plan.programs]
        lines = {outline(line): line for source in sources for line in source.splitlines()}
        code = [line for line in lines.values() if not line.lstrip().startswith(("//", "#"))]
        kinds = []
        for kind, edits in EDITS.items():
            found = [Mutant(kernel, kind, line, *edit) for line in code for edit in edits]
            found = [
                mutant for mutant in found if mutant.edit(mutant.line).split("//")[0] != mutant.line.split("//")[0]
            ]
            kinds.append(rng.sample(found, len(found)))
        rng.shuffle(kinds)
        return [found[turn] for turn in range(8) for found in kinds if turn < len(found)]

    def _pairs(self, mutant: Mutant, tests: Iterator[Test]) -> Iterator[tuple[Test, Test]]:
        for test in tests:
            if (plan := mutant.applied(test.plan)) != test.plan:
                yield test, replace(test, plan=plan)

    def fate(self, mutant: Mutant) -> tuple[str, str]:
        kernel = mutant.kernel
        stages = {
            "caught": self.tests(kernel),
            "caught by --strict": (t for t in self.tests(kernel, strict=True) if t.case.fill in ("nan", "infinite")),
            "caught by --sanitize": self.tests(kernel, "small"),
        }
        for stage, tests in stages.items():
            for original, mutated in self._pairs(mutant, tests):
                trial = self.tester.attempt(mutated).trial
                if trial.status == "build-error":
                    return "does not build", ""
                if trial.failed and self.tester.attempt(original).trial.passed:
                    return stage, trial.message.partition(":")[0]
        for seed in OTHER_SEEDS:
            for original, mutated in self._pairs(mutant, self.tests(kernel, seed=seed)):
                if mutated.case.fill == "normal" and self._outputs(mutated) != self._outputs(original):
                    return "missed", f"{mutated.case.name} with --seed {seed}"
        return "no change seen", ""

    def _outputs(self, test: Test) -> tuple[str, list[bytes]]:
        with tempfile.TemporaryDirectory() as folder:
            self._folders[id(test)] = Path(folder)
            status = self.tester.attempt(test).trial.status
            del self._folders[id(test)]
            return status, [path.read_bytes() for path in sorted(Path(folder).iterdir())]


def report(rows: list[dict[str, str]]) -> None:
    for row in rows:
        if row["fate"] in ("missed", "no change seen"):
            print(f"{row['fate']}: {row['mutant']} {row['detail']}")
    for kind in EDITS:
        print(f"{kind}: {dict(Counter(row['fate'] for row in rows if row['kind'] == kind))}")
    fates = Counter(row["fate"] for row in rows)
    caught = sum(count for fate, count in fates.items() if fate.startswith("caught"))
    print(f"{len(rows)} mutants: {dict(fates)}")
    print(f"caught {caught} of the {caught + fates['missed']} that change behaviour")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mutants", type=int, default=220)
    parser.add_argument("--only", nargs="+", default=[""], metavar="TEXT", help="templates with this in their paths")
    parser.add_argument("--device")
    parser.add_argument("--target", help="test as for this profile, which gives a phone's kernels all their cases")
    parser.add_argument("--log", type=Path, help="append each fate here, and skip the mutants already in it")
    options = parser.parse_args()
    device = pick_device(options.device)
    if device.kind != "cpu":
        parser.error("mutants crash and hang: choose a CPU with --device")
    if options.target:
        device = standing_in_for(read_target(options.target), options.device)
    logged = options.log.read_text().splitlines() if options.log and options.log.exists() else []
    done = {row["mutant"]: row for row in map(json.loads, logged)}
    with contextlib.closing(LocalRunner(device)) as runner, contextlib.closing(Sanitizer(device, 10)) as sanitizer:
        bench = Bench(runner, sanitizer)

        def settle(mutant: Mutant) -> dict[str, str]:
            if str(mutant) in done:
                return done[str(mutant)]
            fate, detail = bench.fate(mutant)
            row = {"mutant": str(mutant), "kind": mutant.kind, "fate": fate, "detail": detail}
            if options.log:
                with options.log.open("a") as log:
                    log.write(json.dumps(row) + "\n")
            return row

        with ThreadPoolExecutor(runner.slots) as pool:
            rows = list(pool.map(settle, bench.mutants(options.mutants, options.only)[: options.mutants]))
    report([row for row in rows if row["fate"] != "does not build"])


if __name__ == "__main__":
    main()
