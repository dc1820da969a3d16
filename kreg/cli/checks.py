"""The options that say how hard to test."""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from kreg.check.settings import Checks, Level


def _finite(ctx: click.Context, param: click.Parameter, value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise click.BadParameter(f"{value} is not a finite number")
    return value


def _number(name: str, limits: click.FloatRange, metavar: str, text: str) -> Callable[..., Any]:
    return click.option(name, type=limits, callback=_finite, metavar=metavar, help=text)


_OPTIONS = (
    click.option("--quick", is_flag=True, help="Only about two builds for each kernel."),
    click.option("--full", is_flag=True, help="Every combination of edge sizes and attributes, not just pairs."),
    click.option("--strict", is_flag=True, help="Add NaN, infinities and empty tensors."),
    click.option("--sanitize", is_flag=True, help="Add small cases under Oclgrind, for races and bad reads."),
    _number("--fuzz", click.FloatRange(0, 1e6, min_open=True), "SECONDS", "Draw random problems and configurations."),
    click.option("--draw", metavar="TEXT", help="Run just the case that --fuzz reported."),
    click.option("--seed", type=click.IntRange(0, 2**63 - 1), default=0, metavar="N", help="For the generated cases."),
    _number("--rtol", click.FloatRange(0), "R", "Replace the error model with a relative tolerance."),
    _number("--atol", click.FloatRange(0), "A", "Replace the error model with an absolute tolerance."),
)


def check_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the options, and passes them as one `checks` argument."""

    @wraps(command)
    def wrapper(quick: bool, full: bool, **options: Any) -> Any:
        if quick and full:
            raise click.UsageError("give --quick or --full, not both")
        if options["fuzz"] and options["draw"]:
            raise click.UsageError("give --fuzz or --draw, not both")
        level: Level = "quick" if quick else "full" if full else "default"
        given = {name: options.pop(name) for name in ("strict", "sanitize", "fuzz", "draw", "seed", "rtol", "atol")}
        return command(checks=Checks(level, **given), **options)

    for option in reversed(_OPTIONS):
        wrapper = option(wrapper)
    return wrapper
