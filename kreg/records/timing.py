"""Records a bench run."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from kreg.check.runner import Runner
from kreg.core.case import Case
from kreg.core.errors import BuildError, KregError, UnusablePlan
from kreg.core.plan import Plan
from kreg.core.trial import Trial
from kreg.records.recorder import Recorder
from kreg.store.records import Record
from kreg.tune.bench import bench, selector_for
from kreg.tune.selection import Selector


def bench_cases(
    recorder: Recorder,
    selector: Selector,
    runner: Runner,
    cases: Sequence[Case],
    pattern: str = "*",
    repeat: int = 1,
    count: Callable[[Case, Plan], dict[str, float]] | None = None,
) -> Iterator[tuple[Record, str]]:
    """Each case's record, and what its kernel was chosen on. A resumed run keeps the times of unchanged plans."""
    earlier = {(record.op, record.case, record.plan): record for record in recorder.earlier}
    kept: list[Record] = []
    for case in cases:
        chooser = selector_for(selector, case.problem, pattern)
        try:
            choice = chooser.choose(case.problem, pattern)
        except KregError as error:
            kernel, config, basis = next(chooser.options(case.problem, pattern))
            failure = Trial.of(error if isinstance(error, UnusablePlan) else BuildError(str(error)))
            yield recorder.add_timed("bench", case, kernel, config, None, failure), basis
            continue
        if record := earlier.get((case.problem.op, case.name, choice.plan.key)):
            kept.append(record)
        else:
            choice, first = bench(chooser, runner, case, pattern)
            trials = [first]
            while len(trials) < repeat and trials[-1].passed:
                trials.append(bench(chooser, runner, case, pattern)[1])
            trial = pooled(trials)
            counted = count(case, choice.plan) if count and trial.passed else None
            record = recorder.add_timed("bench", case, choice.kernel, choice.config, choice.plan, trial, None, counted)
        yield record, choice.basis
    recorder.keep_only(kept)


def pooled(trials: Sequence[Trial]) -> Trial:
    """The median time. Its spread also covers how far the timings lie apart."""
    if not trials[-1].passed:
        return trials[-1]
    times = [trial.us or 0.0 for trial in trials]
    median = statistics.median(times)
    within = statistics.median(trial.spread or 0.0 for trial in trials)
    return replace(trials[-1], us=median, spread=max(within, (max(times) - min(times)) / 2 / (median or 1)))
