import contextlib
import signal
from collections.abc import Iterator
from pathlib import Path

import click

from kreg.cli.options import CommonOptions, common_options, target_option
from kreg.cli.output import print_json
from kreg.compile.planner import Options
from kreg.core.errors import KregError, suggestion
from kreg.core.size import example
from kreg.export import folder, subject
from kreg.export.open_sizes import of_open_model
from kreg.export.tables import ModelTables
from kreg.frameworks.request import Request
from kreg.model_check.subjects import open_for_export
from kreg.runtime.fit import misfit


@click.command()
@click.argument("what", metavar="MODEL|OP")
@click.option("-o", "destination", required=True, type=click.Path(path_type=Path), metavar="DIR")
@click.option("--name", default="net", show_default=True, help="Of the library, its header and its NAME_model.")
@target_option
@click.option("--case", "wanted", default="", metavar="TEXT", help="For an op: the first case with this in its name.")
@click.option("--kernel", default="*", metavar="GLOB", help="Use kernels with such names wherever one applies.")
@click.option("--no-fuse", is_flag=True, help="Launch every op by itself.")
@click.option(
    "--open-size",
    "open_sizes",
    multiple=True,
    metavar="AXES=MAX",
    help="Leave a size open, up to MAX. AXES is the model's name for it, `batch`, or INPUT@AXIS,...",
)
@common_options
def command(
    common: CommonOptions,
    what: str,
    destination: Path,
    name: str,
    wanted: str,
    kernel: str,
    no_fuse: bool,
    open_sizes: tuple[str, ...],
) -> None:
    folder.check_name(name)
    if len(common.batches) > 1 or (common.target and common.device_text):
        raise click.UsageError("an export has one batch size, and one of --device and --target")
    common = common.without_running()
    registry, device = common.registry, common.device
    selector = subject.DeviceSelector(registry, device, common.results)
    options = Options(common.precision, not no_fuse, kernel, alignment=subject.ALIGNMENT)
    if _names_op(common, what):
        if open_sizes:
            raise click.UsageError("--open-size names a model's axes; an op is exported for one case")
        exported = _op(common, selector, what, wanted, options)
    else:
        exported = _model(common, selector, Path(what), wanted, open_sizes, options)
    stages = [stage for sized in exported.schedules for stage in sized.schedule.stages]
    for stage in stages if common.target else ():
        if broken := misfit(example(stage.plan), device):
            raise KregError(f"{stage.name}: {stage.problem.op}.{stage.kernel} does not fit {device.name}: {broken}")
    tables = ModelTables(exported)
    files = folder.render(tables, device, name)
    with _interruptions_deferred():
        folder.write(destination, files)
    schedule = exported.at_maxima
    tuned = sum(next(selector.options(stage.problem))[2] == "tuned" for stage in schedule.stages)
    if common.as_json:
        about = {"device": str(device), "folder": str(destination), "layers": len(schedule.stages), "tuned": tuned}
        memory = {"weight_bytes": tables.weight_bytes, "activation_bytes": tables.activation_bytes}
        print_json(about | {"launches": schedule.launches, "schedules": len(exported.schedules)} | memory)
        return
    click.echo(
        f"{destination}: {len(schedule.stages)} layers ({tuned} tuned), {schedule.launches} launches, for {device}"
    )
    if exported.maxima:
        sizes = ", ".join(f"{label} up to {maximum}" for label, maximum in exported.maxima.items())
        click.echo(f"{sizes}: {len(exported.schedules)} schedules, with {len(exported.tests)} cases in the self-test")
    click.echo("In that folder: cmake -B build && cmake --build build && build/selftest")


@contextlib.contextmanager
def _interruptions_deferred() -> Iterator[None]:
    """Ctrl-C ends the process at once, which would leave a file half written."""
    caught: list[int] = []
    stopping = (signal.SIGINT, signal.SIGTERM)
    handlers = [signal.signal(number, lambda number, _: caught.append(number)) for number in stopping]
    try:
        yield
    finally:
        for number, handler in zip(stopping, handlers, strict=True):
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[0])


def _names_op(common: CommonOptions, what: str) -> bool:
    """A model's path comes first; the folder of an earlier export is no model."""
    path, registry = Path(what), common.registry
    is_op = bool(registry.find(what) or registry.find(what, quantized=True))
    if not is_op and not path.exists() and what.isidentifier():
        raise KregError(f'"{what}" is neither a model nor an op{suggestion(what, registry.names)}')
    return is_op and (not path.exists() or (path / folder.MANIFEST).exists())


def _op(
    common: CommonOptions, selector: subject.DeviceSelector, op: str, wanted: str, options: Options
) -> subject.Subject:
    cases = common.timed_cases([op], False, options.kernel)
    case = next((case for case in cases if wanted in case.name), None)
    if case is None:
        raise KregError(f'no case has "{wanted}" in its name; there are: {"; ".join(case.name for case in cases)}')
    return subject.of_case(selector, case, options)


def _model(
    common: CommonOptions,
    selector: subject.DeviceSelector,
    path: Path,
    wanted: str,
    open_sizes: tuple[str, ...],
    options: Options,
) -> subject.Subject:
    if common.model or common.shapes or wanted:
        raise click.UsageError("--model, --shapes and --case choose an op's case; they do not go with a model")
    if not common.kernels(common.registry.names, options.kernel):
        raise KregError(f'no kernel matches "{options.kernel}"; `kreg list` shows them all')
    asked = (common.outputs, common.model_fn, common.gradients, common.allow_code)
    request = Request(path, common.inputs, next(iter(common.batches), None), *asked)
    if open_sizes:
        return of_open_model(selector, request, open_sizes, options)
    return subject.of_model(selector, open_for_export(common.registry, request), options)
