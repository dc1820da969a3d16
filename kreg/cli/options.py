"""The options that several commands share."""

import inspect
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import wraps
from typing import Any

import click

from kreg.cases.keywords import keyword_matcher
from kreg.check.runner import DEFAULT_TIMEOUT
from kreg.cli.capture import MODEL_OPTIONS
from kreg.cli.common import CommonOptions
from kreg.cli.output import json_option
from kreg.core.dtypes import PRECISIONS

_MAX_BATCHES = 1024


class _Seconds(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        seconds = super().convert(value, param, ctx)
        return self.fail("nan is not a number of seconds", param, ctx) if math.isnan(seconds) else seconds


SECONDS = _Seconds(0, 1e6, min_open=True)


def _parse_batches(ctx: click.Context, param: click.Parameter, text: str | None) -> tuple[int, ...]:
    batches: list[int] = []
    for part in text.split(",") if text is not None else ():
        match = re.fullmatch(r"\s*(\d{1,9})(?:\s*-\s*(\d{1,9}))?\s*", part)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
        if not 0 < first <= last < first + _MAX_BATCHES - len(batches):
            raise click.BadParameter(f'"{part}": give up to {_MAX_BATCHES} positive sizes, as in 1,8 or 1-16')
        batches += range(first, last + 1)
    return tuple(dict.fromkeys(batches))


def _parse_settings(ctx: click.Context, param: click.Parameter, texts: Sequence[str]) -> dict[str, tuple[str, ...]]:
    settings = {}
    for text in texts:
        name, _, values = (part.strip() for part in text.partition("="))
        settings[name] = tuple(value.strip() for value in values.split(","))
        if not name or not all(settings[name]):
            raise click.BadParameter(f'"{text}": write it as NAME=VALUE, as in in_channels=256 or WG=64,128')
    return settings


def _parse_keyword(ctx: click.Context, param: click.Parameter, text: str) -> str:
    keyword_matcher(text)
    return text


registry_option = click.option(
    "--registry", "registries", multiple=True, metavar="FILE", help="Layer this over the built-in one."
)
device_option = click.option(
    "--device", "device_text", metavar="TEXT", help="Part of a platform or device name, ssh://HOST or adb://SERIAL."
)
target_option = click.option(
    "--target", metavar="NAME|FILE", help="Choose kernels as for that device, and hold them to its limits."
)
timeout_option = click.option(
    "--timeout", type=SECONDS, default=DEFAULT_TIMEOUT, metavar="SECONDS", help="For a kernel's run."
)
_COMMON = (
    registry_option,
    click.option("--model", metavar="MODEL|PACK", help="Take cases from this model, not the default one."),
    click.option("--input", "inputs", multiple=True, metavar="NAME=FILE|SHAPE|VALUE", help="Feed a model input."),
    *MODEL_OPTIONS,
    click.option("--shapes", metavar="CSV", help="Take cases from a shape table: a file, or a shipped one's name."),
    click.option("--batch", "batches", metavar="1,8|1-16", callback=_parse_batches, help="Batch sizes."),
    device_option,
    click.option("--precision", type=click.Choice(list(PRECISIONS), case_sensitive=False), default="fp32"),
    timeout_option,
    json_option,
)
_CASES = (
    click.option("-k", "keyword", default="", metavar="EXPR", callback=_parse_keyword, help="Only matching cases."),
    click.option(
        "--set",
        "settings",
        multiple=True,
        metavar="NAME=VALUE",
        callback=_parse_settings,
        help="Override a table column or a tunable.",
    ),
    click.option("--references", "references_folder", metavar="DIR", help="Where saved references are kept."),
    click.option("--no-fuse", is_flag=True, help="Take a model's ops one by one, not fused as `kreg run` has them."),
    click.option("--dry-run", is_flag=True, help="List what would run, and stop."),
)


def with_options(command: Callable[..., Any], options: Sequence[Callable[..., Any]]) -> Callable[..., Any]:
    for option in reversed(options):
        command = option(command)
    return command


def common_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the shared options, and passes them, with any `case_options`, as one `common` argument.

    An option that the command names among its own parameters is left to it.
    """

    @wraps(command)
    def wrapper(**options: Any) -> Any:
        own = inspect.signature(command, follow_wrapped=False).parameters
        names = [field.name for field in fields(CommonOptions) if field.name in options and field.name not in own]
        given = {name: options.pop(name) for name in names}
        return command(common=CommonOptions.of(given), **options)

    return with_options(wrapper, _COMMON)


def case_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the options that narrow or change the cases. `common_options` takes them over."""
    return with_options(command, _CASES)


def op_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds `ops`, `everything` and `kernel`."""
    command = click.option("--kernel", default="*", metavar="GLOB", help="Only kernels with such names.")(command)
    command = click.option("--all", "everything", is_flag=True, help="Every op in the registry.")(command)
    return click.argument("ops", nargs=-1, metavar="OP...")(command)
