"""Verifies other people's winners on the local device, and stores those that hold."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from kreg.cases.fills import random_inputs
from kreg.cases.tables import check_size
from kreg.check.expected import Tolerance, prepare
from kreg.check.runner import Runner
from kreg.check.verify import Job
from kreg.core.case import Case
from kreg.core.errors import KregError, suggestion
from kreg.core.problem import Problem
from kreg.core.shared import Shared
from kreg.core.trial import Trial
from kreg.records.references import References
from kreg.records.winners_file import WinnerEntry
from kreg.runtime.remote.link import LinkLost
from kreg.store.results import Results, Winner
from kreg.tune.selection import Choice, Selector

_SECONDS = 0.1  # of interleaved timing, for each problem


@dataclass(frozen=True)
class Outcome:
    entry: WinnerEntry
    case: str
    trial: Trial
    imported: bool = False


class Adoption:
    def __init__(self, selector: Selector, runner: Runner, results: Results, references: References) -> None:
        self.selector, self.runner, self.results, self.references = selector, runner, results, references
        self.registry, self.device = selector.registry, runner.device

    def adopt(self, entries: Sequence[WinnerEntry]) -> Iterator[Outcome]:
        """Where a problem has an entry from this device model, other devices' entries for it are passed over."""
        by_problem: dict[Problem, list[WinnerEntry]] = defaultdict(list)
        for entry in entries:
            try:
                problem = entry.problem(self.registry)
                check_size(problem)
                by_problem[problem].append(entry)
            except KregError as error:
                yield Outcome(entry, "", Trial("skip", str(error)))
        for problem, group in by_problem.items():
            for entry in [entry for entry in group if entry.device == str(self.device)] or group:
                try:
                    trial, imported = self._try(entry, problem)
                except LinkLost:
                    raise
                except KregError as error:
                    trial, imported = Trial("skip", str(error)), False
                yield Outcome(entry, problem.label, trial, imported)

    def _try(self, entry: WinnerEntry, problem: Problem) -> tuple[Trial, bool]:
        choice = self._choice(entry, problem)
        saved = (case for case in self.references.cases(problem.op).values() if case.problem == problem)
        case = next(saved, Case(problem, "table", partial(random_inputs, self.registry, problem)))
        workload = Shared(prepare(self.registry, case))

        def job(of: Choice) -> Job:
            return Job(of.plan, workload, Tolerance.of(self.registry.op_of(problem), of.kernel))

        if not (trial := self.runner.check(job(choice))).passed:
            return trial, False
        if failure := self.selector.track_record.vet(self.runner, choice, self.runner.slots):
            return failure, False
        # An entry must beat a winner tuned here; one from another device must beat whatever would run now.
        current = self.selector.for_testing.choose(problem)
        contested = current.plan != choice.plan and (current.basis == "tuned" or entry.device != str(self.device))
        rivals = [job(current)] if contested and self.runner.check(job(current)).passed else []
        trial, *others = self.runner.compare([job(choice), *rivals], _SECONDS)
        if trial.us is None:
            return trial, False
        if others and (others[0].us or 0) < trial.us:
            return Trial("pass", f"the local choice is faster: {others[0].us:.1f} us", us=trial.us), False
        winner = Winner(problem, choice.kernel.name, choice.config, choice.plan.key, trial.us)
        self.results.set_winners(self.device, [winner])
        self.selector.forget()
        return trial, True

    def _choice(self, entry: WinnerEntry, problem: Problem) -> Choice:
        kernel = self.registry.kernel(problem.op, entry.kernel)
        if not kernel:
            hint = suggestion(entry.kernel, [known.name for known in self.registry.kernels(problem.op)])
            raise KregError(f'{problem.op} has no kernel "{entry.kernel}"{hint or "; is a --registry missing?"}')
        if cause := self.registry.refusal(kernel, problem, self.device):
            raise KregError(f"{kernel} does not apply here: {cause}")
        if not kernel.space(self.registry.scope(problem, self.device)).allows(entry.config):
            raise KregError(f"{kernel} does not allow this configuration here; tune it again")
        return self.selector.choose(problem, kernel, entry.config)
