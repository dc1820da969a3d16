"""Picks the best known kernel and configuration for a problem."""

import contextlib
import copy
import itertools
import json
import logging
import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeVar

from kreg.check.choice import Basis, Choice, Option
from kreg.codegen import lower
from kreg.core.case import Case
from kreg.core.device import Device
from kreg.core.digest import digest, python_in
from kreg.core.errors import BuildError, DoesNotFit, KregError, Unsupported, UnusablePlan
from kreg.core.files import read_text
from kreg.core.plan import Plan
from kreg.core.problem import Config, Problem
from kreg.core.size import FixedSizeNeeded, example
from kreg.core.trial import Trial
from kreg.registry import Kernel, Registry
from kreg.registry.space import Space
from kreg.runtime.devices import refusal_to_build
from kreg.runtime.fit import launch_misfit, misfit
from kreg.store.blobs import BlobCache
from kreg.store.results import Failure, Results, Winner
from kreg.tune.defaults import shipped_tiers
from kreg.tune.ranges import is_single, typical, winner_in_range
from kreg.tune.track_record import TrackRecord

T = TypeVar("T")
PassedOver = list[tuple[Choice, UnusablePlan | None]]
_NEAR = 1.0  # past this distance, a kernel's own estimate is a better guide than a shipped winner
# A kernel is given up for a problem after this many refusals by the driver, or this many configurations in all.
_BUILDS, _CONFIGS = 6, 64
log = logging.getLogger("kreg")


class AllFailed(Unsupported):
    """Every choice for a problem has given a wrong result on this device."""


@dataclass(frozen=True)
class _Guess:
    kernel: Kernel
    config: Config
    estimate: float


def distance(a: Problem, b: Problem) -> float:
    """How unlike two problems of one op are: summed log ratios of their extents, plus a step for each difference."""
    total = 2.0 * sum(a.attrs.get(name) != value for name, value in b.attrs.items())
    total += 0.25 * (a.epilogue != b.epilogue) + 20.0 * (a.precision != b.precision)
    theirs = b.tensors
    for name, tensor in a.tensors.items():
        if other := theirs.get(name):
            same_rank = tensor.rank == other.rank
            extents = zip(tensor.shape, other.shape, strict=True) if same_rank else [(tensor.size, other.size)]
            total += sum(abs(math.log2(max(x, 1) / max(y, 1))) for x, y in extents)
            total += (not same_rank) + (tensor.const != other.const) + 20.0 * (tensor.dtype != other.dtype)
    return total


def nearest(problem: Problem, winners: Iterable[Winner]) -> list[Winner]:
    """Nearest first; among one problem's winners, the best kernel's first."""
    return sorted(winners, key=lambda winner: (distance(problem, winner.problem), not winner.best, winner.us))


def estimates(kernel: Kernel, space: Space, configs: Sequence[Config]) -> list[float]:
    """The entry's predicted time for each configuration; nothing if it predicts none."""
    estimate = kernel.estimate
    return [estimate({**space.scope, **config}) for config in configs] if estimate else []


class Selector:
    """Looks at this problem's winner, the nearest winner, shipped defaults, then each tunable's first value."""

    def __init__(self, registry: Registry, device: Device, results: Results | None = None) -> None:
        self.registry, self.device, self.results = registry, device, results
        self.track_record = TrackRecord(registry, device, results)
        self._wary = True  # whether to pass over what has failed, and what may not be lent
        self._winners: dict[str, list[Winner]] = {}
        self._refusals: dict[Kernel, str | None] = {}
        self._current: dict[tuple[str, str], bool] = {}
        self._warned: set[Kernel] = set()
        self._needs_fixed: dict[Kernel, str] = {}  # why each last failed to render an open problem

    def _variant(self, **changes: object) -> Self:
        other = copy.copy(self)
        vars(other).update(changes)
        return other

    @property
    def for_testing(self) -> Self:
        """Also offers what has failed, or a fault would go unreported from the second test on."""
        return self._variant(_wary=False)

    @property
    def without_winners(self) -> Self:
        return self._variant(results=None, _winners={})

    def choose(self, problem: Problem, kernel: Kernel | str = "*", config: Config | None = None) -> Choice:
        """`kernel` is one kernel, or a glob over their names. Raises UnusablePlan once all have been rejected.

        For an open problem, the choice holds at every size that meets the conditions which choosing has set.
        """
        if problem.open_sizes and is_single(problem):
            return replace(self.choose(example(problem), kernel, config), problem=problem)
        if isinstance(kernel, Kernel) and config is not None:
            return self._choice(problem, kernel, config, "given")
        return self.choose_among(problem, self.options(problem, kernel), probe=not isinstance(kernel, Kernel))

    def choose_among(
        self,
        problem: Problem,
        options: Iterable[Option],
        accepts: Callable[[Choice], bool] = lambda choice: True,
        probe: bool = True,
    ) -> Choice:
        """A refused option gives way to other configurations of its kernel that `accepts` takes, then to the next."""
        passed_over: PassedOver = []
        spent = set()
        for option in options:
            if (kernel := option[0]) in spent:
                continue
            spent.add(kernel)
            for choice in self._usable(problem, kernel, [option], passed_over):
                if passed_over and passed_over[-1][0].kernel is kernel and not accepts(choice):
                    continue
                if probe and not self._driver_takes(choice):
                    passed_over.append((choice, None))
                    break
                self._explain(passed_over)
                return choice
        if not passed_over:
            raise self._no_kernel(problem)
        choice = passed_over[0][0]
        if self.track_record.was_refused_now(choice.plan) and (error := self.track_record.refusal(choice)):
            others = "; the device took no other configuration either" * (len(passed_over) > 1)
            error.args = (f"{error}{others}",)
            raise error.within(f"{choice.kernel} on {problem.label}")
        return choice  # with nothing else left, what an earlier run was refused gets another try

    def reject(self, choice: Choice, error: UnusablePlan) -> None:
        """Remembers that the driver would not build or launch a choice, so that `choose` gives the next one."""
        self.track_record.add_refusal(choice.kernel, choice.config, choice.plan, choice.problem, Trial.of(error))

    def first_usable(
        self, problem: Problem, attempt: Callable[[Choice], T], kernel: Kernel | str = "*"
    ) -> tuple[Choice, T]:
        """Goes from choice to choice, down to the plain kernel, until `attempt` does not raise UnusablePlan."""
        while True:
            choice = self.choose(problem, kernel)
            try:
                return choice, attempt(choice)
            except UnusablePlan as error:
                if self.track_record.was_refused_now(choice.plan):
                    raise
                self.reject(choice, error)

    def note(self, kernel: Kernel, config: Config, plan: Plan, case: Case, trial: Trial) -> None:
        """Takes in a checked run's verdict, for later choices."""
        self.track_record.note(kernel, config, plan, case, trial)

    def _usable(
        self, problem: Problem, kernel: Kernel, first: Iterable[Option], passed_over: PassedOver
    ) -> Iterator[Choice]:
        """The kernel's configurations that are known neither to break a limit nor to be refused."""
        builds = 0
        seen: list[Config] = []
        for _, config, basis in itertools.chain(first, self._further_options(problem, kernel)):
            if config in seen:
                continue
            if builds == _BUILDS or len(seen) == _CONFIGS:
                break
            seen.append(config)
            try:
                choice = self._choice(problem, kernel, config, basis)
            except FixedSizeNeeded as error:
                self._needs_fixed[kernel] = str(error)
                break
            refusal = self.track_record.refusal(choice)
            if isinstance(refusal, BuildError) and not self._wary:
                refusal = None
            if not (obstacle := self._misfit(choice.plan) or refusal):
                yield choice
                continue
            passed_over.append((choice, obstacle))
            builds += obstacle is refusal
            limit = refusal.work_group_limit if isinstance(refusal, DoesNotFit) else None
            if limit and limit < self.device.max_work_group:
                yield from self._usable_within(limit, problem, kernel, passed_over)
                break

    def _usable_within(self, limit: int, problem: Problem, kernel: Kernel, passed_over: PassedOver) -> Iterator[Choice]:
        """Chooses as for a device with the kernel's own work-group limit, which its rules and template then see."""
        extents = tuple(min(extent, limit) for extent in self.device.max_work_items)
        smaller = replace(self.device, max_work_group=limit, max_work_items=extents)
        if not self.registry.refusal(kernel, problem, smaller):
            yield from self._variant(device=smaller, _current={})._usable(problem, kernel, (), passed_over)

    def _further_options(self, problem: Problem, kernel: Kernel) -> Iterator[Option]:
        """The kernel's usual options, then a spread over its space, since neighbours tend to be refused alike."""
        if problem.open_sizes:
            return self._allowed_open(problem, self._further_options(typical(problem), kernel))

        def spread() -> Iterator[Option]:
            space = kernel.search_space(self.registry.scope(problem, self.device))
            configs = list(space.configs())
            rest = random.Random(0).sample(configs[3:], min(len(configs[3:]), _CONFIGS))
            yield from ((kernel, config, "first") for config in (*configs[:3], *rest))

        usual = itertools.islice(self._ranked(problem, [kernel], [kernel]), 3)
        return self._sound(problem, itertools.chain(usual, spread()), [])

    def _misfit(self, plan: Plan) -> DoesNotFit | None:
        # A real device's compiler often takes more than it reports, so there only the sizes are checked beforehand.
        is_profile = self.device.stand_in or not self.device.driver
        return misfit(example(plan), self.device) if is_profile else launch_misfit(plan, self.device)

    def _explain(self, passed_over: PassedOver) -> None:
        for choice, error in passed_over:
            if isinstance(error, BuildError):
                cause = str(error).strip().partition("\n")[0]
                self._warn(choice.kernel, f"{_named(choice.kernel, choice.config)} does not build ({cause})")

    def _warn(self, kernel: Kernel, fault: str) -> None:
        if kernel not in self._warned:
            self._warned.add(kernel)
            log.warning("%s, so it is not used; `kreg test %s --kernel %s` says more", fault, kernel.op, kernel.name)

    def _driver_takes(self, choice: Choice) -> bool:
        """Rewriting a binary relies on what no driver promises, so it is tried before it is counted on."""
        if not any(program.rewrites for program in choice.plan.programs):
            return True
        kernel = choice.kernel
        if kernel not in self._refusals:
            self._refusals[kernel] = cause = refusal_to_build(self.device, example(choice.plan), read_text(kernel.path))
            if cause:
                log.warning("the driver refuses %s, so other kernels are used: %s", kernel, cause)
        return not self._refusals[kernel]

    def untuned(self, problem: Problem, pattern: str = "*") -> Choice:
        """What a machine without stored winners would run."""
        return self.without_winners.choose(problem, pattern)

    def options(self, problem: Problem, kernel: Kernel | str = "*") -> Iterator[Option]:
        """Legal choices that have not failed, most promising first. Raises Unsupported if there is none."""
        if problem.open_sizes:
            options = self._open_options(problem, kernel)
        elif isinstance(kernel, Kernel):
            options = self._ranked(problem, [kernel], [kernel])
        else:
            legal = self.registry.applicable(problem, self.device, kernel)
            options = self._ranked(problem, legal, self.registry.preferred_among(legal, problem, self.device))
        failures: list[tuple[Kernel, Failure]] = []
        offered = False
        for option in self._sound(problem, options, failures):
            for failed, failure in failures:
                self._warn(failed, f"{_named(failed, failure.config)} has failed on {failure.case}")
            offered = True
            yield option
        if not offered:
            raise _all_failed(problem, *failures[0]) if failures else self._no_kernel(problem)

    def _open_options(self, problem: Problem, kernel: Kernel | str) -> Iterator[Option]:
        """Ranked for fixed sizes. Only the options that are reached see the open ones, and so set conditions."""
        registry, device, scope = self.registry, self.device, self.registry.scope(problem)
        asked = [kernel] if isinstance(kernel, Kernel) else registry.kernels(problem.op, kernel)
        able = {own.name: own for own in asked if not own.open_misfit(problem, scope)}

        def may_serve(winner: Winner) -> bool:
            found = able.get(winner.kernel)
            lends = found and (not self._wary or self.track_record.may_lend(found, winner.config, problem.precision))
            return bool(lends) and self.is_current(winner)

        if winner := winner_in_range(problem, self.winners(problem.op), may_serve):
            yield from self._allowed_open(problem, [(able[winner.kernel], winner.config, "tuned")])
        for fixed in dict.fromkeys((typical(problem), example(problem))):
            legal = [own for own in able.values() if not registry.refusal(own, fixed, device)]
            ranked = self._ranked(fixed, legal, registry.preferred_among(legal, fixed, device))
            yield from self._allowed_open(problem, ranked)

    def _allowed_open(self, problem: Problem, options: Iterable[Option]) -> Iterator[Option]:
        scope = self.registry.scope(problem, self.device)
        for kernel, config, basis in options:
            with contextlib.suppress(FixedSizeNeeded):
                if self.registry.refusal(kernel, problem, self.device):
                    continue
                space = kernel.space(scope)
                yield (kernel, config, basis) if space.allows(config) else (kernel, space.first() or {}, "first")

    def _sound(
        self, problem: Problem, options: Iterable[Option], failures: list[tuple[Kernel, Failure]]
    ) -> Iterator[Option]:
        for option in options:
            if failure := self._wary and self.track_record.failure(option[0], option[1], problem):
                failures.append((option[0], failure))
            else:
                yield option

    def _ranked(self, problem: Problem, legal: Sequence[Kernel], preferred: Sequence[Kernel]) -> Iterator[Option]:
        scope = self.registry.scope(problem, self.device)
        by_name = {kernel.name: kernel for kernel in legal}
        winners = nearest(problem, self.winners(problem.op))
        decided = {winner.problem for winner in winners if winner.best and winner.kernel in by_name}
        for winner in winners:
            found, exact = by_name.get(winner.kernel), winner.problem == problem
            if not (exact or winner.best) and winner.problem in decided:
                continue  # it lost to a kernel that applies here too, and that one's defaults are the better guess
            if found and (exact or winner.problem.precision == problem.precision):
                space = found.space(scope) if exact else found.search_space(scope)
                if not (space.allows(winner.config) and self.is_current(winner)):
                    continue
                if exact or not self._wary or self.track_record.may_lend(found, winner.config, problem.precision):
                    yield found, winner.config, "tuned" if exact else "borrowed"
        yield from self._defaults(problem, {kernel: kernel.search_space(scope) for kernel in preferred})
        for kernel in sorted(legal, key=lambda kernel: (bool(kernel.storage), -kernel.table.priority)):
            if kernel not in preferred and (first := kernel.search_space(scope).first()) is not None:
                yield kernel, first, "first"

    def _defaults(self, problem: Problem, spaces: dict[Kernel, Space]) -> Iterator[Option]:
        by_name = {kernel.name: kernel for kernel in spaces}
        unguessed = dict(spaces)

        def guesses(kernels: Iterable[Kernel]) -> Iterator[_Guess]:
            made = (self._guess(kernel, problem, unguessed.pop(kernel)) for kernel in kernels if kernel in unguessed)
            return filter(None, made)

        # Shipped winners are all dense, so they say nothing against a kernel with layouts that is meant for the device.
        foremost = [kernel for kernel in list(spaces)[:1] if kernel.storage and kernel.prefer]
        yield from ((guess.kernel, guess.config, "first") for guess in guesses(foremost))
        for tier in shipped_tiers(self.device, problem.op):
            alike = [w for w in tier if w.kernel in by_name and w.problem.precision == problem.precision]
            estimated = [kernel for kernel in spaces if kernel.estimate and any(w.kernel == kernel.name for w in alike)]
            for winner in nearest(problem, alike):
                found, near = by_name[winner.kernel], distance(problem, winner.problem) <= _NEAR
                if (near or not found.estimate) and spaces[found].allows(winner.config):
                    yield found, winner.config, "shipped"
                elif near or found.estimate:
                    # A far winner says little about which kernel suits, so estimates rank all that have won here.
                    for guess in sorted(guesses([found] if near else estimated), key=lambda guess: guess.estimate):
                        yield guess.kernel, guess.config, "shipped"
        yield from ((guess.kernel, guess.config, "first") for guess in guesses(spaces))

    def _guess(self, kernel: Kernel, problem: Problem, space: Space) -> _Guess | None:
        """The best predicted configuration on a device that the kernel is meant for; else the first."""
        if not kernel.estimate or not all(rule(space.scope) for rule in kernel.prefer):
            return None if (first := space.first()) is None else _Guess(kernel, first, math.inf)
        # Ranking a large space takes a tenth of a second, so the answer is cached.
        blobs, code = BlobCache("sources"), python_in(kernel.estimate.path.parent)
        key = digest("guess", code, kernel.table, kernel.tunables, problem.key, self.device)
        if not ((stored := blobs.get(key)) and space.allows(best := json.loads(stored))):
            configs = list(space.configs())
            if not (times := estimates(kernel, space, configs)):
                return None
            best = configs[times.index(min(times))]
            blobs.put(key, json.dumps(best).encode())
        return _Guess(kernel, best, estimates(kernel, space, [best])[0])

    def winners(self, op: str) -> list[Winner]:
        if op not in self._winners:
            self._winners[op] = self.results.winners(self.device, op) if self.results else []
        return self._winners[op]

    def forget(self) -> None:
        """Makes the next choice read the stored winners again."""
        self._winners.clear()

    def is_current(self, winner: Winner) -> bool:
        """Whether the winner's kernel still gives the plan that was measured."""
        key = (winner.problem.key, winner.plan)
        if key not in self._current:
            kernel = self.registry.kernel(winner.problem.op, winner.kernel)
            try:
                plan = lower(self.registry, kernel, winner.problem, winner.config, self.device) if kernel else None
            except KregError:
                plan = None
            self._current[key] = plan is not None and plan.key == winner.plan
        return self._current[key]

    def _choice(self, problem: Problem, kernel: Kernel, config: Config, basis: Basis) -> Choice:
        return Choice(kernel, config, lower(self.registry, kernel, problem, config, self.device), basis, problem)

    def _no_kernel(self, problem: Problem) -> Unsupported:
        kernels = self.registry.kernels(problem.op)
        passed_over = self._needs_fixed if problem.open_sizes else {}
        causes = [
            f"{k.name}: {self.registry.refusal(k, problem, self.device) or passed_over.get(k, 'not selected')}"
            for k in kernels
        ]
        return Unsupported(f"no kernel of {problem.op} applies to {problem.label} ({'; '.join(causes) or 'none'})")


def _named(kernel: Kernel, config: Config) -> str:
    return " ".join([str(kernel), *(f"{name}={value}" for name, value in config.items())])


def _all_failed(problem: Problem, kernel: Kernel, failure: Failure) -> AllFailed:
    cause = failure.trial.message.partition("\n")[0]
    selected = f"{kernel.op} --kernel {kernel.name}"
    return AllFailed(
        f"{_named(kernel, failure.config)} has failed on {failure.case} ({cause}), and no other choice is left for "
        f"{problem.label}; fix the kernel, or drop that verdict with `kreg tune {selected} --forget`"
    )
