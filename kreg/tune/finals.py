"""Picks a study's winner: vets the leaders, times them in turns, and stores the outcome."""

from collections.abc import Callable
from dataclasses import replace

from kreg.check.runner import Runner
from kreg.check.winners import edge_failure
from kreg.codegen import lower
from kreg.core.trial import Trial
from kreg.store.results import Results, StoredTrial, Winner
from kreg.tune.selection import Selector
from kreg.tune.study import Candidate, Study

FINAL_SECONDS = 0.1  # of interleaved timing, for each problem
_FINALISTS = 3


class Finals:
    def __init__(self, selector: Selector, runner: Runner, results: Results, time_left: Callable[[], float]) -> None:
        self.selector, self.runner, self.results, self.time_left = selector, runner, results, time_left
        self.registry, self.device = selector.registry, selector.device
        self._vetted: dict[object, Trial | None] = {}

    def conclude(self, study: Study) -> None:
        problem = study.case.problem
        ranked = self._ranked(study)
        # Other shapes will borrow a winner, so one binary that serves every shape must be right on every shape.
        best_of_kernel: dict[str, Candidate] = {}
        for candidate in ranked:
            if candidate.kernel.name not in best_of_kernel and self._holds_on_edges(study, candidate):
                best_of_kernel[candidate.kernel.name] = candidate
        for candidate in study.rejected:
            if candidate.plan:
                self.results.drop_winner(self.device, problem, candidate.plan.key)
        # The stored winner may lie outside what this run was asked to search.
        searched = {own.plan.key for own in study.candidates if own.plan}
        own = (c for c in ranked if c.plan and c.plan.key in searched and self._holds_on_edges(study, c))
        study.winner = next(own, None)
        winners = [
            Winner(problem, name, candidate.config, candidate.plan.key, candidate.us, place == 0)
            for place, (name, candidate) in enumerate(best_of_kernel.items())
            if candidate.plan
        ]
        self.results.set_winners(self.device, winners)

    def _ranked(self, study: Study) -> list[Candidate]:
        """The leaders, the stored winner and the untuned choice as they finish a fair race; then the rest."""
        passed = study.passed
        if not passed:
            return []
        default = study.by_plan.get(study.default_plan)
        entrants = [
            *passed[:_FINALISTS],
            self._incumbent(study),
            default if default and default.us < 3 * passed[0].us else None,
        ]
        finalists = {
            entrant.plan.key: entrant for entrant in entrants if entrant and entrant.plan and entrant.trial.passed
        }
        if len(finalists) > 1 and self.time_left() > FINAL_SECONDS * 3 + sum(c.us for c in finalists.values()) * 5e-6:
            jobs = [study.job(self.registry, c.kernel, c.plan) for c in finalists.values() if c.plan]
            trials = self.runner.compare(jobs, FINAL_SECONDS)
            if all(trial.passed for trial in trials):
                finalists = {key: replace(c, trial=t) for (key, c), t in zip(finalists.items(), trials, strict=True)}
        if study.default_plan in finalists:
            study.default_us = finalists[study.default_plan].us
        rest = [candidate for candidate in passed if candidate.plan and candidate.plan.key not in finalists]
        return [*sorted(finalists.values(), key=lambda candidate: candidate.us), *rest]

    def _holds_on_edges(self, study: Study, candidate: Candidate) -> bool:
        assert candidate.plan
        problem, kernel, config, plan = study.case.problem, candidate.kernel, candidate.config, candidate.plan
        key = (kernel, frozenset(config.items()), plan.programs)
        if key not in self._vetted:
            self._vetted[key] = edge_failure(self.registry, self.runner, kernel, problem, config, plan)
        if (failure := self._vetted[key]) and (tried := study.by_plan.get(plan.key)):
            study.overrule(tried, failure)
            self.results.add_trial(self.device, problem, StoredTrial(kernel.name, config, plan.key, failure))
        return failure is None

    def _incumbent(self, study: Study) -> Candidate | None:
        problem = study.case.problem
        for winner in self.selector.winners(problem.op):
            if winner.best and winner.problem == problem and self.selector.is_current(winner):
                kernel = self.registry.kernel(problem.op, winner.kernel)
                assert kernel
                plan = lower(self.registry, kernel, problem, winner.config, self.device)
                stored = Candidate(kernel, winner.config, plan, Trial("pass", us=winner.us))
                return study.by_plan.get(plan.key) or stored
        return None
