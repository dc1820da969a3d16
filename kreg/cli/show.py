import json
from collections.abc import Sequence
from dataclasses import asdict, replace

import click

from kreg.cli.options import CommonOptions, common_options, target_option
from kreg.cli.output import print_json, print_table, show_config
from kreg.core.errors import KregError
from kreg.core.plan import Plan, Scalar
from kreg.core.problem import Problem
from kreg.core.size import OpenSizes, example
from kreg.registry import Registry
from kreg.runtime.offline import architecture, offline_resources
from kreg.runtime.resources import Resources, driver_resources
from kreg.runtime.session import Session


@click.command()
@click.argument("op")
@click.option("--kernel", default="*", metavar="GLOB", help="This kernel, not the best known one.")
@click.option("--case", "wanted", default="", metavar="TEXT", help="The first case with this in its name.")
@click.option(
    "--resources", is_flag=True, help="Registers, spills, local memory and occupancy, in place of the source."
)
@click.option(
    "--open", "opened", multiple=True, metavar="TENSOR:AXIS[,...]", help="Leave a size open: the one on these axes."
)
@target_option
@common_options
def command(common: CommonOptions, op: str, kernel: str, wanted: str, resources: bool, opened: Sequence[str]) -> None:
    common = common.without_running()
    cases = common.timed_cases([op], False, kernel)
    case = next((case for case in cases if wanted in case.name), None)
    if case is None:
        raise KregError(f'no case has "{wanted}" in its name; there are: {"; ".join(case.name for case in cases)}')
    problem = _with_open_sizes(common.registry, case.problem, opened) if opened else case.problem
    choice = common.selector.choose(problem, kernel)
    used = _resources(common, example(choice.plan)) if resources else []
    if common.as_json:
        about = {"op": case.problem.op, "case": case.name, "kernel": choice.kernel.name, "config": choice.config}
        print_json(
            about
            | ({"resources": list(map(asdict, used))} if resources else {})
            | {"plan": json.loads(example(choice.plan).to_json())}
        )
        return
    click.echo(f"// {choice.kernel} on {case.name}, for {common.device}")
    click.echo(f"// config ({choice.basis}): {show_config(choice.config)}")
    if resources:
        _print_resources(used)
        return
    for buffer in choice.plan.buffers:
        layout = f" as {buffer.layout}" if buffer.layout else ""
        image = f", an image of {buffer.image[0]} x {buffer.image[1]}" if buffer.image else ""
        click.echo(f"// {buffer.role} {buffer.name}: {buffer.size} x {buffer.dtype}{layout}{image}")
    for launch in choice.plan.launches:
        args = ", ".join(str(arg.value) if isinstance(arg, Scalar) else arg for arg in launch.args)
        sizes = f"items {launch.items}, local {launch.local}"
        click.echo(f"// launch {launch.entry}({args}): {sizes}{', once' if launch.once else ''}")
    for program in choice.plan.programs:
        options = f"// options: {' '.join(program.options)}\n" if program.options else ""
        click.echo(f"\n{options}{program.source}", nl=False)


def _with_open_sizes(registry: Registry, problem: Problem, opened: Sequence[str]) -> Problem:
    sizes, inputs, op = OpenSizes(), dict(problem.inputs), registry.op_of(problem)
    for number, axes in enumerate(opened):
        for name, _, axis in (text.strip().partition(":") for text in axes.split(",")):
            if name not in inputs or axis not in map(str, range(inputs[name].rank)):
                known = ", ".join(f"{name}={tensor}" for name, tensor in problem.inputs.items())
                raise KregError(f'--open "{axes}": write TENSOR:AXIS, with axes from 0; the inputs are {known}')
            shape, extent = list(inputs[name].shape), problem.inputs[name].shape[int(axis)]
            if extent != sizes.examples.get(f"open_{number}", extent):
                raise KregError(f'--open "{axes}": these axes have different extents, so they cannot be one size')
            shape[int(axis)] = sizes.add(f"open_{number}", extent)
            inputs[name] = replace(inputs[name], shape=tuple(shape))
    own = {name: tensor for name, tensor in op.group(inputs).items() if name in op.inputs and tensor}
    quant = next(iter(problem.outputs.values())).quant
    built = registry.problem(problem.op, own, problem.attrs, output_quant=quant, tf32=problem.tf32)
    operands = {name: tensor for name, tensor in inputs.items() if name not in built.inputs}
    built = registry.with_epilogue(built, problem.epilogue, operands) if problem.epilogue else built
    return replace(built, arithmetic=problem.arithmetic)


def _resources(common: CommonOptions, plan: Plan) -> list[Resources]:
    if common.device.address:
        raise KregError("--resources needs a device on this machine, or a --target")
    if common.target:
        return offline_resources(plan, architecture(common.device))
    return driver_resources(plan, Session.open(common.device))


def _print_resources(used: Sequence[Resources]) -> None:
    rows = []
    for one in used:
        occupancy = None if one.occupancy is None else f"{one.occupancy:.0%}"
        figures = (one.registers, one.spilled_bytes, one.private_bytes, one.local_bytes, occupancy, one.sub_group_size)
        rows.append([one.entry, *("-" if figure is None else figure for figure in (*figures, one.max_work_group))])
    columns = ["registers", "spilled bytes", "private bytes", "local bytes", "occupancy", "sub-group", "largest group"]
    print_table(["launch", *columns], rows)
    click.echo(f"from {used[0].source}; a dash is a figure that it does not give" if used else "nothing is launched")
