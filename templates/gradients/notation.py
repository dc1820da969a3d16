"""The gradients that an op gets from its `expr` or its `contraction`."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

from kreg.core.dtypes import FLOATS
from kreg.graph.builder import Builder, Value
from kreg.passes.gradients import NoGradient, pullback
from kreg.registry import Op
from kreg.registry.contraction import parse_contraction

from .products import contracted


def of_expr(g: Builder, op: Op, seed: Value, wanted: Sequence[str], **names: Any) -> dict[str, Value]:
    from .expressions import built  # only these ops need the C parser

    def result(*varied: Value) -> list[Value]:
        inputs = {name: names[name] for name in op.inputs} | dict(zip(wanted, varied, strict=True))
        views = {name: x.reshape(names.get(f"{name}_view", x.shape)) for name, x in inputs.items()}
        dtype = names["dtype"] if names["dtype"] in FLOATS else seed.dtype
        y = built(g, op.expr_for(names["dtype"]), names["attrs"] | views, dtype).astype(seed.dtype)
        return [y if y.shape == seed.shape else g.BroadcastTo(y, seed.shape)]

    try:
        return dict(zip(wanted, pullback(g, result, [names[name] for name in wanted], [seed]), strict=True))
    except NoGradient as error:
        raise NoGradient(f"{op.name} gets no gradient from its `expr`, since {error}; give it a `grad`") from None


def of_contraction(g: Builder, op: Op, seed: Value, wanted: Sequence[str], **names: Any) -> dict[str, Value]:
    """Each use of an input in a term gives that term's other factors times the seed."""
    formula = parse_contraction(str(op.table.contraction))
    extents = formula.extents({name: names[name] for name in formula.inputs})
    parts: dict[str, list[Value]] = {name: [] for name in wanted}
    for term in formula.terms:
        used = {index for name in term.factors for index in formula.inputs[name]}
        scale = term.scale * math.prod(extents[index] for index in term.summed if index not in used)
        for at, name in enumerate(term.factors):
            if name in wanted:
                others = [(names[each], formula.inputs[each]) for each in term.factors[:at] + term.factors[at + 1 :]]
                part = contracted(g, op.name, [(seed, formula.kept), *others], names[name], formula.inputs[name])
                parts[name].append(part if scale == 1 else part * scale)
    return {name: reduce(g.AddV2, found) for name, found in parts.items()}
