"""Picks the best known kernel and configuration for a problem."""

import json
import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from kreg.codegen import lower
from kreg.core.device import Device
from kreg.core.digest import digest, python_in
from kreg.core.errors import KregError, Unsupported
from kreg.core.files import read_text
from kreg.core.plan import Plan
from kreg.core.problem import Config, Problem
from kreg.registry import Kernel, Registry
from kreg.registry.space import Space
from kreg.runtime.devices import refusal_to_build
from kreg.store.blobs import BlobCache
from kreg.store.results import Results, Winner
from kreg.tune.defaults import shipped_tiers

Basis = Literal["tuned", "borrowed", "shipped", "first", "given"]
_NEAR = 1.0  # past this distance, a kernel's own estimate is a better guide than a shipped winner


@dataclass(frozen=True)
class Choice:
    kernel: Kernel
    config: Config
    plan: Plan
    basis: Basis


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
        self._winners: dict[str, list[Winner]] = {}
        self._refusals: dict[Kernel, str | None] = {}
        self._current: dict[tuple[str, str], bool] = {}

    def choose(self, problem: Problem, kernel: Kernel | str = "*", config: Config | None = None) -> Choice:
        """`kernel` is one kernel, or a glob over their names."""
        if isinstance(kernel, Kernel) and config is not None:
            return self._choice(problem, kernel, config, "given")
        if isinstance(kernel, Kernel):
            return self._choice(problem, *next(self.options(problem, kernel)))
        for option in self.options(problem, kernel):
            choice = self._choice(problem, *option)
            if self._driver_takes(choice):
                break
        return choice

    def _driver_takes(self, choice: Choice) -> bool:
        """Rewriting a binary relies on what no driver promises, so it is tried before it is counted on."""
        if not any(program.rewrites for program in choice.plan.programs):
            return True
        kernel = choice.kernel
        if kernel not in self._refusals:
            self._refusals[kernel] = cause = refusal_to_build(self.device, choice.plan, read_text(kernel.path))
            if cause:
                logging.getLogger("kreg").warning("the driver refuses %s, so other kernels are used: %s", kernel, cause)
        return not self._refusals[kernel]

    @cached_property
    def without_winners(self) -> "Selector":
        return Selector(self.registry, self.device)

    def untuned(self, problem: Problem, pattern: str = "*") -> Choice:
        """What a machine without stored winners would run."""
        return self.without_winners.choose(problem, pattern)

    def options(self, problem: Problem, kernel: Kernel | str = "*") -> Iterator[tuple[Kernel, Config, Basis]]:
        """Legal choices, most promising first."""
        if isinstance(kernel, Kernel):
            legal = preferred = [kernel]
        else:
            legal = self.registry.applicable(problem, self.device, kernel)
            preferred = self.registry.preferred(problem, self.device, kernel)
        if not legal:
            raise self._no_kernel(problem)
        scope = self.registry.scope(problem, self.device)
        by_name = {kernel.name: kernel for kernel in legal}
        for winner in nearest(problem, self.winners(problem.op)):
            found, exact = by_name.get(winner.kernel), winner.problem == problem
            if found and (exact or winner.problem.precision == problem.precision):
                space = found.space(scope) if exact else found.search_space(scope)
                if space.allows(winner.config) and self.is_current(winner):
                    yield found, winner.config, "tuned" if exact else "borrowed"
        yield from self._defaults(problem, {kernel: kernel.search_space(scope) for kernel in preferred})

    def _defaults(self, problem: Problem, spaces: dict[Kernel, Space]) -> Iterator[tuple[Kernel, Config, Basis]]:
        by_name = {kernel.name: kernel for kernel in spaces}
        unguessed = dict(spaces)

        def guesses(kernels: Iterable[Kernel]) -> Iterator[_Guess]:
            made = (self._guess(kernel, problem, unguessed.pop(kernel)) for kernel in kernels if kernel in unguessed)
            return filter(None, made)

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
        self._winners = {}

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
        return Choice(kernel, config, lower(self.registry, kernel, problem, config, self.device), basis)

    def _no_kernel(self, problem: Problem) -> Unsupported:
        kernels = self.registry.kernels(problem.op)
        causes = [f"{k.name}: {self.registry.refusal(k, problem, self.device) or 'not selected'}" for k in kernels]
        return Unsupported(f"no kernel of {problem.op} applies to {problem.label} ({'; '.join(causes) or 'none'})")
