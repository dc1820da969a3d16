import json

import click

from kreg.cli.options import CommonOptions, common_options
from kreg.cli.output import print_json, show_config
from kreg.core.errors import KregError
from kreg.core.plan import Scalar


@click.command()
@click.argument("op")
@click.option("--kernel", default="*", metavar="GLOB", help="This kernel, not the best known one.")
@click.option("--case", "wanted", default="", metavar="TEXT", help="The first case with this in its name.")
@common_options
def command(common: CommonOptions, op: str, kernel: str, wanted: str) -> None:
    cases = common.timed_cases([op], False, kernel)
    case = next((case for case in cases if wanted in case.name), None)
    if case is None:
        raise KregError(f'no case has "{wanted}" in its name; there are: {"; ".join(case.name for case in cases)}')
    choice = common.selector.choose(case.problem, kernel)
    if common.as_json:
        about = {"op": case.problem.op, "case": case.name, "kernel": choice.kernel.name, "config": choice.config}
        print_json(about | {"plan": json.loads(choice.plan.to_json())})
        return
    click.echo(f"// {choice.kernel} on {case.name}, for {common.device}")
    click.echo(f"// config ({choice.basis}): {show_config(choice.config)}")
    for buffer in choice.plan.buffers:
        click.echo(f"// {buffer.role} {buffer.name}: {buffer.size} x {buffer.dtype}")
    for launch in choice.plan.launches:
        args = ", ".join(str(arg.value) if isinstance(arg, Scalar) else arg for arg in launch.args)
        sizes = f"items {launch.items}, local {launch.local}"
        click.echo(f"// launch {launch.entry}({args}): {sizes}{', once' if launch.once else ''}")
    for program in choice.plan.programs:
        options = f"// options: {' '.join(program.options)}\n" if program.options else ""
        click.echo(f"\n{options}{program.source}", nl=False)
