"""Picks a study's winner: vets the leaders, times them in turns, and stores the outcome."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from kreg.check.choice import Choice
from kreg.check.runner import Runner
from kreg.codegen import lower
from kreg.core.trial import Trial
from kreg.runtime.timing import BATCH_SECONDS
from kreg.store.results import Results, Winner
from kreg.tune.selection import Selector
from kreg.tune.study import Candidate, Study

_RACE_SECONDS = 0.1  # of interleaved timing, for each problem
_FINALISTS = 3
_STEADY = 0.04  # how far a finalist's two timings may differ on a device whose speed holds still
_WIDE_FIELD = 12
_WIDE_SHARE = 0.15  # of a run, for the races on a device whose speed drifts
_MOST_SECONDS = 3.0
_LEAST_ROUNDS = 8
_VETTING_SECONDS = 15.0  # for the edge cases of one configuration of a user's kernel, each of which may need a build
Field = dict[str, Candidate]  # by plan


def _distinct(entrants: Iterable[Candidate | None]) -> Field:
    return {entrant.plan.key: entrant for entrant in entrants if entrant and entrant.plan and entrant.trial.passed}


def _at_pace_of(heat: Field, final: Field) -> Field:
    """The final's times, scaled so that its winner has the heat's best time. Then all can be compared."""
    scale = min(own.us for own in heat.values()) / max(min(own.us for own in final.values()), 1e-9)
    return {key: replace(own, trial=replace(own.trial, us=own.us * scale)) for key, own in final.items()}


def time_to_reserve(budget: float, problems: int, to_vet: int = 0) -> float:
    wide = min(_WIDE_SHARE * budget, 1.5 * _MOST_SECONDS * problems)
    return min(budget / 4, max(1 + 4 * _RACE_SECONDS * problems, wide)) + min(budget / 5, _VETTING_SECONDS * to_vet)


class Finals:
    """`searched` is how many seconds the search of all the `problems` took."""

    def __init__(
        self,
        selector: Selector,
        runner: Runner,
        results: Results,
        time_left: Callable[[], float],
        searched: float,
        problems: int,
    ) -> None:
        self.selector, self.runner, self.results, self.time_left = selector, runner, results, time_left
        self.registry, self.device = selector.registry, selector.device
        self._threads = max(runner.slots // max(problems, 1), 1)  # the problems conclude side by side
        self._spare = min(min(time_left(), _WIDE_SHARE * searched) / (2 * max(problems, 1)), _MOST_SECONDS)

    def conclude(self, study: Study) -> None:
        problem = study.case.problem
        ranked = self._ranked(study)
        # Other shapes will borrow a winner, so it must be right on them too.
        best_of_kernel: dict[str, Candidate] = {}
        for candidate in ranked:
            if candidate.kernel.name not in best_of_kernel and self._holds_on_edges(study, candidate):
                best_of_kernel[candidate.kernel.name] = candidate
        for candidate in study.rejected:
            if candidate.plan and not candidate.trial.circumstantial:
                self.results.drop_winner(self.device, problem, candidate.plan.key)
        # The stored winner may lie outside what this run was asked to search.
        searched = {own.plan.key for own in study.candidates if own.plan}
        own = (c for c in ranked if c.plan and c.plan.key in searched and self._holds_on_edges(study, c))
        study.winner = next(own, None)
        if study.winner:
            record = self.selector.track_record
            study.lent = record.may_lend(study.winner.kernel, study.winner.config, problem.precision)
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
        seeded = [self._incumbent(study), default if default and default.us < 3 * passed[0].us else None]
        field = _distinct([*passed[:_FINALISTS], *seeded])
        raced = self._race(study, field, _RACE_SECONDS) or field
        if any(abs(raced[key].us - own.us) > _STEADY * own.us for key, own in field.items()):
            raced = self._wide_race(study, raced) or raced
        if study.default_plan in raced:
            study.default_us = raced[study.default_plan].us
        rest = [candidate for candidate in passed if candidate.plan and candidate.plan.key not in raced]
        return [*sorted(raced.values(), key=lambda candidate: candidate.us), *rest]

    def _wide_race(self, study: Study, finalists: Field) -> Field:
        """Where speed drifts, the search's order is partly luck, so more of its leaders get a heat and a final."""
        passed, seconds = study.passed, self._spare * 2 / 3
        room = min(int(seconds / (_LEAST_ROUNDS * max(passed[0].us * 1e-6, BATCH_SECONDS))), _WIDE_FIELD)
        if room <= _FINALISTS:
            return {}
        heat = self._race(study, _distinct([*finalists.values(), *passed[:room]]), seconds)
        best = _distinct(sorted(heat.values(), key=lambda candidate: candidate.us)[:_FINALISTS])
        final = self._race(study, best, self._spare - seconds)
        return heat | _at_pace_of(best, final) if final else heat

    def _race(self, study: Study, field: Field, seconds: float) -> Field:
        """The field with new times, or nothing if there is no time for a race or it fails."""
        if len(field) < 2 or self.time_left() < seconds + 2 * _RACE_SECONDS + sum(c.us for c in field.values()) * 5e-6:
            return {}
        jobs = [study.job(self.registry, c.kernel, c.plan) for c in field.values() if c.plan]
        trials = self.runner.compare(jobs, seconds)
        if not all(trial.passed for trial in trials):
            return {}
        return {key: replace(own, trial=trial) for (key, own), trial in zip(field.items(), trials, strict=True)}

    def _holds_on_edges(self, study: Study, candidate: Candidate) -> bool:
        assert candidate.plan
        choice = Choice(candidate.kernel, candidate.config, candidate.plan, "tuned", study.case.problem)
        failure = self.selector.track_record.vet(self.runner, choice, self._threads, lambda: self.time_left() > 0)
        if failure and (tried := study.by_plan.get(candidate.plan.key)):
            study.overrule(tried, failure)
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
