"""`kreg test --subgraph`: a block of a model, run as a whole on its captured inputs."""

from functools import partial

from kreg.check.suite import Result, Test
from kreg.compile.planner import Options
from kreg.core.case import Case
from kreg.core.errors import KregError
from kreg.core.trial import Trial
from kreg.importers.packs import PackContents, read_block
from kreg.model_check.expectations import Expectations
from kreg.model_check.running import RunSettings, run_graph
from kreg.model_check.subjects import as_captured, captured_in
from kreg.tune.selection import Selector


def block_results(
    selector: Selector, source: PackContents, span: str, options: Options, timeout: float
) -> list[Result]:
    """One for each layer that the block launches. The last also answers for the block's output."""
    registry = selector.registry
    graph = read_block(registry, source, span)
    settings = RunSettings(timeout, check=True, timed=False)
    outcome = run_graph(selector.for_testing, as_captured(graph, source), options, settings)
    planned, verdicts = outcome.batches.planned, outcome.verdicts
    if not planned.layers:
        raise KregError(f"--subgraph {span}: the block only reshapes, so nothing was tested")
    for verdict in verdicts.outputs.values():
        if verdict.status != "pass":
            verdicts.layers[-1].fail(verdict.status, verdict.message)
    meaning, results = Expectations(registry, planned.graph, captured_in(source)), []
    for layer, stage, verdict in zip(planned.layers, planned.schedule.stages, verdicts.layers, strict=True):
        inputs = partial(meaning.inputs, layer, stage.problem)
        case = Case(stage.problem, "captured", inputs, fill=f"subgraph:{layer.name}", source=layer.name)
        test = Test(stage.problem.op, registry.kernel(stage.problem.op, stage.kernel), case)
        trial = Trial(verdict.status, verdict.message and f"{layer.name}: {verdict.message}", used=verdict.used)
        results.append(Result(test, trial, stage.config, stage.plan))
    return results
